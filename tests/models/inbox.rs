//! Model-checks the engine's `progress/inbox.rs` itself, compiled against loom's locks.
//!
//! The model's sleeps have no time limit, so a lost wake-up is a deadlock, which fails the test.

#[path = "../../engine/allfold/src/progress/inbox.rs"]
mod inbox;

mod locks {
    pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};
}

use allfold_transport::{Bell, Rank};
use inbox::{Handle, Inbox};
use locks::{Condvar, Mutex};
use loom::thread;
use std::sync::Arc;
use std::time::Duration;

const PEER: Rank = 1;

/// A bell whose peer never rings. An interrupt ends only the sleeps whose tickets have been given.
#[derive(Default)]
struct SilentBell(Mutex<u32>, Condvar);

impl Bell for SilentBell {
    fn arm(&self, _: Rank) -> u32 {
        *self.0.lock().unwrap()
    }

    fn sleep(&self, _: Rank, ticket: u32, _: Duration) {
        let mut interrupts = self.0.lock().unwrap();
        while *interrupts == ticket {
            interrupts = self.1.wait(interrupts).unwrap();
        }
    }

    fn interrupt(&self, peer: Rank) {
        assert_eq!(peer, PEER);
        *self.0.lock().unwrap() += 1;
        self.1.notify_all();
    }
}

#[derive(Clone, Copy)]
enum Sleep {
    OnCondition,
    OnBell,
}

/// The progress thread's loop, with each kind of sleep in turn. It ends when it has `wanted` items, or the inbox is
/// closed. As in the real loop, a look at the inbox comes between the arming and the sleep.
fn serve(inbox: &Inbox<u32>, sleeps: [Sleep; 2], wanted: usize) -> Vec<u32> {
    let bell: Arc<dyn Bell> = Arc::new(SilentBell::default());
    let mut items = Vec::new();
    for sleep in sleeps.into_iter().cycle() {
        let ticket = bell.arm(PEER);
        if inbox.collect(&mut items).is_none() || items.len() == wanted {
            break;
        }
        match sleep {
            Sleep::OnCondition => inbox.sleep(None),
            Sleep::OnBell => inbox.sleep_on(&bell, (PEER, ticket), Duration::MAX),
        }
    }
    items
}

fn with_every_sleep(model: fn([Sleep; 2])) {
    use Sleep::*;
    for sleeps in [[OnCondition; 2], [OnBell; 2], [OnCondition, OnBell], [OnBell, OnCondition]] {
        loom::model(move || model(sleeps));
    }
}

#[test]
fn items_from_two_threads_each_end_a_sleep() {
    with_every_sleep(|sleeps| {
        let inbox = Arc::new(Inbox::new());
        for item in [1, 2] {
            let inbox = Arc::clone(&inbox);
            thread::spawn(move || inbox.notify(Some(item)));
        }
        let mut items = serve(&inbox, sleeps, 2);
        items.sort_unstable();
        assert_eq!(items, [1, 2]);
    });
}

#[test]
fn closing_ends_the_thread_and_loses_no_item() {
    with_every_sleep(|sleeps| {
        let inbox = Arc::new(Inbox::new());
        let handle = Handle(Arc::clone(&inbox));
        thread::spawn(move || {
            handle.0.notify(None);
            handle.0.notify(Some(1));
        });
        assert_eq!(serve(&inbox, sleeps, usize::MAX), [1]);
    });
}

#[test]
fn news_without_an_item_ends_a_sleep_and_is_reported_once() {
    loom::model(|| {
        let inbox = Arc::new(Inbox::<u32>::new());
        let other = Arc::clone(&inbox);
        thread::spawn(move || other.notify(None));
        inbox.sleep(None);
        assert_eq!([(); 2].map(|()| inbox.collect(&mut Vec::new())), [Some(true), Some(false)]);
    });
}
