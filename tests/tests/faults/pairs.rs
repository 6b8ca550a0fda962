//! A peer that is killed during a send or a receive is named within a second.

use crate::executor::block_on;
use crate::harness::{Job, LONG, Rank};
use allfold::ErrorKind::Died;
use allfold::{Call, Communicator, Result};
use allfold_harness::{assert_fails, die};

/// Rank 1 does its `part` and dies, once all the others have started their calls. On two nodes, rank 0 shares the
/// victim's node and the others do not.
#[track_caller]
fn check(
    part: impl Fn(&Rank, &Communicator),
    call: impl Fn(&Communicator, &dyn Fn()) -> Result<()>,
) {
    Job::new(4).run(|me, comm| {
        if me.rank == 1 {
            me.wait_until_passed("started", me.others());
            part(me, &comm);
            me.mark("the fault");
            die();
        }
        let error = assert_fails(call(&comm, &|| me.pass("started")), Died, &[1], &["rank 1 died"]);
        me.assert_prompt("the fault");
        assert_eq!(comm.barrier(), Err(error));
    });
}

/// Takes a few turns of a long message to or from each peer, and leaves the calls under way.
fn a_few_turns(me: &Rank, comm: &Communicator, sends: bool) {
    for peer in me.others() {
        let vector = vec![1_u64; 4 * LONG];
        if sends {
            let mut send = comm.start(Call::send(vector, peer, 0));
            (0..3).for_each(|_| assert_eq!(send.test(), Ok(false)));
            std::mem::forget(send);
        } else {
            let mut receive = comm.start(Call::receive(vector, peer, 0));
            (0..3).for_each(|_| assert_eq!(receive.test(), Ok(false)));
            std::mem::forget(receive);
        }
    }
}

#[test]
fn a_receive_from_a_peer_that_has_sent_nothing() {
    check(|_, _| (), |comm, started| (started(), comm.receive(&mut [0], 1, 0)).1.map(drop));
}

#[test]
fn a_receive_in_the_middle_of_its_message() {
    check(
        |me, comm| a_few_turns(me, comm, true),
        |comm, started| (started(), comm.receive(&mut vec![0_u64; 4 * LONG], 1, 0)).1.map(drop),
    );
}

#[test]
fn a_send_in_the_middle_of_its_message() {
    check(
        |me, comm| a_few_turns(me, comm, false),
        |comm, started| (started(), comm.send(&vec![1_u64; 4 * LONG], 1, 0)).1,
    );
}

#[test]
fn a_receive_that_is_a_future() {
    check(
        |_, _| (),
        |comm, started| block_on(comm.start(Call::receive([0], 1, 0)), started).0.map(drop),
    );
}

#[test]
fn a_long_send_that_is_a_future() {
    check(
        |_, _| (),
        |comm, started| {
            block_on(comm.start(Call::send(vec![1_u64; LONG], 1, 0)), started).0.map(drop)
        },
    );
}

#[test]
fn a_rank_that_waits_for_a_survivor_gets_the_first_cause() {
    check(
        |_, _| (),
        |comm, started| {
            let from = [1, 1, 0, 2][comm.rank()];
            (started(), comm.receive(&mut [0], from, 0)).1.map(drop)
        },
    );
}
