//! Waiting for whichever call ends first.

use allfold::ErrorKind::Left;
use allfold::{Call, Waitable, wait_any};
use allfold_harness::{assert_fails, on_every_medium};

/// Rank 1 ends each call only once rank 0 has seen the end of the one before.
#[test]
fn calls_of_any_kind_and_communicator_are_reported_once_as_they_end() {
    on_every_medium(2, |comm| {
        let [twin, doomed] = [(); 2].map(|()| comm.duplicate().unwrap());
        let turn = || {
            comm.send_receive(&[0], 1 - comm.rank(), &mut [0], 1 - comm.rank(), 9)
                .map(drop)
                .unwrap()
        };
        if comm.rank() == 1 {
            twin.barrier().unwrap();
            turn();
            drop(doomed);
            turn();
            comm.send(&[5], 0, 0).unwrap();
            return turn();
        }
        let mut receive = comm.prepare(Call::receive([0], 1, 0)).unwrap();
        let mut unstarted = comm.prepare(Call::barrier()).unwrap();
        receive.start(&comm).unwrap();
        let (mut failing, mut barrier) =
            (doomed.start(Call::barrier()), twin.start(Call::barrier()));
        let mut all: [&mut dyn Waitable; 4] =
            [&mut unstarted, &mut receive, &mut failing, &mut barrier];
        for index in [3, 2, 1] {
            assert_eq!(wait_any(&mut all), Some(index));
            turn();
        }
        assert_eq!((wait_any(&mut all), wait_any(&mut all[..0])), (None, None));
        assert_eq!((barrier.test(), receive.result()), (Ok(true), Some(&[5][..])));
        assert_fails(failing.wait().map(drop), Left, &[1], &[]);
    });
}
