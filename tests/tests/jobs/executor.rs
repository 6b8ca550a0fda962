//! The least executor: a task that sleeps until its waker is woken.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

struct Wakes(mpsc::Sender<()>);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Runs `future`, and returns its output and the number of polls. Calls `meanwhile` if the first poll leaves the
/// future pending.
pub(crate) fn block_on<F: Future>(future: F, meanwhile: impl FnOnce()) -> (F::Output, usize) {
    let (sender, wakes) = mpsc::channel();
    let waker = Waker::from(Arc::new(Wakes(sender)));
    let (mut future, mut meanwhile, mut polls) = (pin!(future), Some(meanwhile), 0);
    loop {
        polls += 1;
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return (output, polls);
        }
        if let Some(meanwhile) = meanwhile.take() {
            meanwhile();
        }
        wakes.recv_timeout(Duration::from_secs(40)).expect("the future was never woken");
    }
}
