//! Sends and receives, and the collectives that move blocks, with the checks of their results.

use allfold::{Call, Communicator, Result, wait_any};
use allfold_harness::random;
use fastrand::Rng;

/// One exchange, which all ranks of `comm` draw from the same `seed`.
pub(crate) fn make(comm: &Communicator, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let longest = if rng.u32(..50) == 0 { 20_000 } else { 20 };
    let (me, size, len) = (comm.rank(), comm.size(), rng.usize(..longest));
    let (root, ranks) = (rng.usize(..size), || 0..size);
    let block = |from: usize, to: usize, len: usize| {
        let first = random(seed, from * size + to);
        Vec::from_iter((0..len as u64).map(|index| first ^ index))
    };
    let uneven = |from: usize, to: usize| random(!seed, from * size + to) as usize % (len + 1);
    let input = || Vec::from_iter(ranks().flat_map(|to| block(me, to, len)));
    let expected = || Vec::from_iter(ranks().flat_map(|from| block(from, me, len)));
    let mut output = vec![0; size * len];
    match rng.u32(..6) {
        0 => {
            let (to, from) = ((me + root) % size, (me + size - root) % size);
            let received = comm.send_receive(&block(me, to, len), to, &mut output, from, 0)?;
            assert!(*received == block(from, me, len), "send_receive with seed {seed}");
        }
        1 => {
            let send = |to| comm.start(Call::send(block(me, to, uneven(me, to)), to, 1));
            let receive = |from| comm.start(Call::receive(vec![0_u64; len], from, 1));
            let sends = Vec::from_iter(ranks().map(send));
            let (mut receives, mut peers) =
                (Vec::from_iter(ranks().map(receive)), Vec::from_iter(ranks()));
            while let Some(index) = wait_any(&mut receives) {
                let (outcome, from) =
                    (receives.swap_remove(index).wait()?, peers.swap_remove(index));
                assert!(
                    outcome.result() == Some(&block(from, me, uneven(from, me))[..]),
                    "receive with seed {seed}"
                );
            }
            sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
        }
        2 => {
            let gathered = comm.gather(block(me, root, len), &mut output, root)?;
            assert!(
                gathered.as_deref() == (me == root).then(expected).as_deref(),
                "gather with seed {seed}"
            );
        }
        3 => {
            comm.scatter(input(), &mut output[..len], root)?;
            assert!(output[..len] == block(root, me, len), "scatter with seed {seed}");
        }
        4 => {
            let outcome = comm.start(Call::alltoall(input(), output)).wait()?;
            assert!(outcome.output == expected(), "alltoall with seed {seed}");
        }
        _ => {
            let sent = Vec::from_iter(ranks().map(|to| uneven(me, to)));
            let received = Vec::from_iter(ranks().map(|from| uneven(from, me)));
            let input = Vec::from_iter(ranks().flat_map(|to| block(me, to, sent[to])));
            output.truncate(received.iter().sum());
            comm.alltoallv(input, &sent, &mut output, &received)?;
            let expected = ranks().flat_map(|from| block(from, me, received[from]));
            assert!(output.into_iter().eq(expected), "alltoallv with seed {seed}");
        }
    }
    Ok(())
}
