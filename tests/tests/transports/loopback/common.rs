//! Lets one thread drive all ranks, so that a test decides the order of their calls.

use allfold_loopback::{Loopback, LoopbackConnector, Options};
use allfold_transport::{Connector, Envelope, Group, Poll, Rank, Tag, Transport, thread_exchanges};
use std::thread;

/// Connects `N` ranks, whose ranks in the job are 100 higher.
pub(crate) fn connect<const N: usize>(set: impl FnOnce(&mut Options)) -> [Loopback; N] {
    let mut options = Options::default();
    set(&mut options);
    let connector = &LoopbackConnector::new(options);
    let mut ends = thread_exchanges(N).into_iter();
    thread::scope(|scope| {
        let threads = std::array::from_fn(|rank| {
            let (group, mut end) =
                (Group::new(rank, (100..100 + N).collect()), ends.next().unwrap());
            scope.spawn(move || connector.connect(&group, &mut end).unwrap())
        });
        threads.map(|thread| thread.join().unwrap())
    })
}

pub(crate) fn message(tag: Tag, len: usize) -> Envelope {
    Envelope::new(tag, 7, len)
}

/// Posts a message whose bytes are all 1.
pub(crate) fn write(end: &mut Loopback, message: Envelope, readers: &[Rank]) -> Poll<()> {
    let slot = end.reserve(message, readers)?;
    // SAFETY: a slot has the message's length.
    unsafe { slot.write_bytes(1, message.len) };
    end.post(message, readers);
    Ok(())
}

static DATA: [u8; 8] = [1; 8];

/// Attaches `attached` bytes of some data that never changes, and sends all eight.
pub(crate) fn send(end: &mut Loopback, tag: Tag, attached: usize) -> Poll<()> {
    end.attach(&[DATA[..attached].into()]);
    // SAFETY: the data is static. Whether it is attached is what the transport checks.
    unsafe { end.send(message(tag, DATA.len()), &[1], DATA.as_ptr()) }
}

pub(crate) fn expect(end: &mut Loopback, message: Envelope, writer: Rank) -> Poll<()> {
    // SAFETY: there is no landing.
    unsafe { end.expect(message, writer, None) }
}
