//! Requests as futures.

use crate::executor::block_on;
use crate::traffic::message;
use allfold::ErrorKind::{Aborted, Left, Mismatch, TimedOut};
use allfold::op::Sum;
use allfold::{Call, InPlace};
use allfold_harness::{Job, Medium, assert_fails, on_every_medium, panic_quietly};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

const LONG: usize = 300_000;

/// A buffer that hands over its bytes when it is dropped.
struct Reported(Vec<u8>, mpsc::Sender<Vec<u8>>);

impl AsMut<[u8]> for Reported {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Reported {
    fn drop(&mut self) {
        let _ = self.1.send(std::mem::take(&mut self.0));
    }
}

#[track_caller]
fn assert_pending(future: &mut (impl Future + Unpin), waker: &Waker) {
    assert!(Pin::new(future).poll(&mut Context::from_waker(waker)).is_pending());
}

/// Rank 1 makes each call only after rank 0's first poll.
#[test]
fn a_future_is_polled_once_at_its_start_and_once_at_its_end() {
    on_every_medium(2, |comm| {
        let (twin, peer) = (comm.duplicate().unwrap(), 1 - comm.rank());
        let sum = Call::allreduce(InPlace, vec![1; LONG], Sum);
        let swap = Call::send_receive(message(comm.rank(), LONG), peer, vec![0; LONG], peer, 0);
        let meet = || twin.barrier().unwrap();
        let (sum, swap) = if comm.rank() == 0 {
            let (sum, swap) = (block_on(comm.start(sum), meet), block_on(comm.start(swap), meet));
            assert_eq!((sum.1, swap.1), (2, 2));
            (sum.0, swap.0)
        } else {
            ((meet(), comm.run(sum)).1, (meet(), comm.run(swap)).1)
        };
        assert!(
            sum.unwrap().output == vec![2; LONG] && swap.unwrap().output == message(peer, LONG)
        );
    });
}

#[test]
fn an_abandoned_call_goes_on_and_drops_its_buffers_even_after_its_communicator() {
    for drops_communicator in [false, true] {
        on_every_medium(2, |comm| {
            let twin = comm.duplicate().unwrap();
            if comm.rank() == 1 {
                comm.barrier().unwrap();
                twin.send(&message(0, LONG), 0, 0).unwrap();
                assert_eq!(twin.allreduce_scalar(2_u8, Sum), Ok(3));
                return assert_eq!(
                    twin.barrier().map_err(|error| error.kind()).err(),
                    drops_communicator.then_some(Left)
                );
            }
            let (sender, dropped) = mpsc::channel();
            let mut receive =
                twin.start(Call::receive(Reported(vec![0; LONG], sender.clone()), 1, 0));
            assert_pending(&mut receive, Waker::noop());
            let sum = twin.start(Call::allreduce(InPlace, Reported(vec![1], sender), Sum));
            drop((receive, sum.detach_on_drop()));
            let twin = (!drops_communicator).then_some(twin);
            assert!(dropped.try_recv().is_err());
            comm.barrier().unwrap();
            let mut buffers = Vec::from_iter(dropped);
            buffers.sort_by_key(Vec::len);
            assert!(buffers == [vec![3], message(0, LONG)]);
            twin.inspect(|twin| twin.barrier().unwrap());
        });
    }
}

#[test]
fn every_kind_of_error_wakes_the_future() {
    for (kind, ranks) in [(Left, &[1][..]), (Mismatch, &[1, 0]), (TimedOut, &[1]), (Aborted, &[0])]
    {
        Job::new(2, Medium::SharedMemory).run(|comm| {
            let twin = comm.duplicate().unwrap();
            if comm.rank() == 0 {
                let timeout =
                    if kind == TimedOut { Duration::from_millis(20) } else { Duration::MAX };
                let receive = twin.start(Call::receive([0_u8], 1, 0).timeout(timeout));
                let (outcome, polls) = block_on(receive, || {
                    comm.barrier().unwrap();
                    (kind == Aborted).then(|| twin.abort_handle().abort("enough"));
                });
                assert_fails(outcome.map(drop), kind, ranks, &[]);
                assert_eq!(polls, 2);
                comm.barrier().unwrap();
            } else {
                comm.barrier().unwrap();
                (kind == Mismatch).then(|| twin.send(&[0_u8; 2], 0, 0).unwrap());
                let _twin = (kind != Left).then_some(twin);
                comm.barrier().unwrap();
            }
        });
    }
}

/// An abort ends all the calls in one turn, so the wakers are woken in one batch.
#[test]
fn a_waker_that_panics_keeps_no_other_from_being_woken() {
    struct Panics(mpsc::Sender<()>);
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
            panic_quietly();
        }
    }
    allfold::loopback(1, |comm| {
        let (sender, wakes) = mpsc::channel();
        let mut receives = Vec::from_iter((0..3).map(|tag| comm.start(Call::receive([0], 0, tag))));
        for receive in &mut receives {
            assert_pending(receive, &Arc::new(Panics(sender.clone())).into());
        }
        drop(sender);
        comm.abort_handle().abort("enough");
        assert_eq!(wakes.iter().count(), 3);
    });
}

#[test]
fn an_abandoned_receive_whose_message_never_comes_breaks_nothing() {
    Job::new(3, Medium::SharedMemory).run(|comm| {
        match comm.rank() {
            0 => {}
            1 => return assert_eq!(comm.receive(&mut [0_u8], 0, 1).unwrap(), [5]),
            _ => return,
        }
        // Rank 1 stays until the time-out has passed, and rank 2 leaves.
        for (from, timeout) in [(1, Duration::from_millis(20)), (2, Duration::MAX)] {
            let (sender, dropped) = mpsc::channel();
            drop(
                comm.start(Call::receive(Reported(vec![0], sender), from, 0).timeout(timeout))
                    .detach_on_drop(),
            );
            assert_eq!(dropped.recv(), Ok(vec![0]));
        }
        comm.send(&[5_u8], 1, 1).unwrap();
    });
}

/// It need only compile.
#[expect(dead_code)]
fn a_request_is_covariant<'a>(
    request: allfold::Request<'static, &'static [u8], Vec<u8>>,
) -> allfold::Request<'a, &'a [u8], Vec<u8>> {
    request
}
