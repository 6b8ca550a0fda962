//! What a job keeps in `/dev/shm`, and what it leaves there.

use crate::harness::{EXCHANGE, Job, LONG, Transport, crash, is_killed_in, on_event, regions};
use allfold::ErrorKind::Resources;
use allfold::op::{Sum, from_fn};
use allfold::{Algorithm, Builder, Call, Config, InPlace, TransportKind};
use allfold_harness::assert_fails;
use nix::sys::statvfs::statvfs;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::thread;

/// In this node's shared memory, with a name or without.
fn bytes_in_use() -> u64 {
    let folder = statvfs("/dev/shm").unwrap();
    (folder.blocks() - folder.blocks_free()) * folder.fragment_size()
}

#[test]
fn they_are_private_unguessable_reserved_and_soon_nameless() {
    Job { transports: Transport::WITH_REGIONS, mount: "size=1g", ..Job::new(4) }.launch(|&me| {
        // Nothing but allfold's own choice keeps them private.
        nix::sys::stat::umask(nix::sys::stat::Mode::empty());
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let mut comms = Vec::new();
        for job in 0..2 {
            let seen = Arc::clone(&seen);
            let _trap = on_event(EXCHANGE, move |stage| {
                me.meet(&format!("job {job} at {stage}"));
                for path in regions() {
                    let file = path.metadata().unwrap();
                    assert_eq!(file.mode() & 0o7777, 0o600, "{path:?}");
                    seen.lock().unwrap().insert(path);
                }
                me.meet(&format!("job {job} seen at {stage}"));
            });
            comms.push(me.join());
            assert!(regions().is_empty());
        }

        let seen = seen.lock().unwrap();
        let names = seen.iter().map(|path| path.to_str()?.strip_prefix("/dev/shm/allfold-"));
        let ids = Vec::from_iter(names.map(|id| u128::from_str_radix(id.unwrap(), 16).unwrap()));
        // Each job has a region, and a sample for each rank. Random ones differ in about 64 bits.
        assert!(ids.len() >= 6, "{seen:?}");
        assert!(ids.windows(2).all(|pair| (pair[0] ^ pair[1]).count_ones() > 24), "{seen:?}");

        let reserved = bytes_in_use();
        me.meet("measured");
        comms[0].allreduce(InPlace, &mut vec![1_u64; LONG], Sum).unwrap();
        assert!(reserved > 0 && bytes_in_use() == reserved);
        me.meet("used");
        drop(comms);
        me.meet("dropped");
        assert_eq!(bytes_in_use(), 0);
    });
}

#[test]
fn shared_buffers_are_reserved_given_back_and_refused_when_there_is_no_room() {
    const MIB: usize = 1 << 20;
    let job = Job { transports: Transport::WITH_REGIONS, mount: "size=32m", ..Job::new(4) };
    job.run(|me, comm| {
        let on_node = if me.transport == Transport::Both { 2 } else { 4 };
        let before = bytes_in_use();
        let mib_taken = |point: &str| {
            me.meet(point);
            let taken = (bytes_in_use() - before) as usize / MIB;
            me.meet(&format!("{point} measured"));
            taken
        };
        assert_eq!(mib_taken("start"), 0);
        let too_long = comm.shared_buffer::<u8>(if me.rank == 3 { 33 * MIB } else { 1 });
        assert_fails(too_long, Resources, &[3], &["/dev/shm", "--shm-size"]);

        let mut buffer = comm.shared_buffer::<u8>(2 * MIB).unwrap();
        assert!(mib_taken("allocated") == 2 * on_node && regions().is_empty());
        buffer.fill(1);
        comm.allreduce(InPlace, &mut buffer, Sum).unwrap();
        // A forked child's copy is the same memory, but not its to free.
        let mut buffer = Some(buffer);
        assert!(!is_killed_in(|| drop(buffer.take())));
        let kept = buffer.filter(|_| me.rank % 2 == 0);
        assert_eq!(mib_taken("half dropped"), on_node);
        drop(comm);
        assert!(kept.iter().all(|buffer| buffer[..] == vec![4; 2 * MIB]));
        drop(kept);
        me.meet("dropped");
        assert_eq!(bytes_in_use(), 0);
    });
}

#[test]
fn all_ranks_killed_in_a_call_leave_nothing() {
    Job::new(4).launch(|me| {
        assert!(is_killed_in(|| {
            let comm = me.join();
            let twin = comm.duplicate().unwrap();
            let _unfinished = comm.start(Call::allreduce(InPlace, vec![1; LONG], Sum));
            // A rank in its operator sends nothing, so its peers may never get as far as their own operators.
            let endless = from_fn(|_: &u64, _| {
                me.mark("a fold");
                loop {
                    thread::park();
                }
            });
            let call = Call::reduce_scatter_block(InPlace, [1; 4], endless);
            thread::scope(|threads| {
                threads.spawn(|| {
                    me.wait_for("a fold");
                    me.meet("in the call");
                    crash()
                });
                // The call ends only if this rank notices a death in the moment before its own.
                twin.run(call.algorithm(Algorithm::Flat)).unwrap_err();
            });
        }));
        me.meet("killed");
        assert!(regions().is_empty() && bytes_in_use() == 0);
    });
}

#[test]
fn what_ranks_killed_during_start_up_leave_goes_with_the_next_job() {
    Job { transports: Transport::WITH_REGIONS, ..Job::new(4) }.launch(|&me| {
        me.warm_up();
        let mut stages_with_remains = 0;
        for stage in 0.. {
            let is_killed = is_killed_in(|| {
                let _trap = on_event(EXCHANGE, move |now| {
                    if now == stage {
                        me.meet(&format!("at {stage}"));
                        crash();
                    }
                });
                me.join();
            });
            if !is_killed {
                break;
            }
            me.meet(&format!("killed at {stage}"));
            stages_with_remains += usize::from(!regions().is_empty());
            me.meet(&format!("counted at {stage}"));

            // The next job may have no use for shared memory itself.
            let mut config = Config::default();
            if me.transport == Transport::Both {
                config.transport = TransportKind::Ofi;
            }
            if me.rank % 2 == 0 {
                Builder::default().config(config).connect(|mine| Ok(vec![mine.to_vec()])).unwrap();
            }
            me.meet(&format!("swept at {stage}"));
            assert!(regions().is_empty() && bytes_in_use() == 0, "stage {stage}");
            me.meet(&format!("checked at {stage}"));
        }
        assert!(stages_with_remains >= 4, "{stages_with_remains}");
    });
}

#[test]
fn a_job_that_starts_meanwhile_takes_nothing_away() {
    Job { transports: Transport::WITH_REGIONS, ..Job::new(4) }.launch(|me| {
        let _trap = on_event(EXCHANGE, |_| {
            Builder::default().connect(|mine| Ok(vec![mine.to_vec()])).unwrap();
        });
        assert_eq!(me.join().allreduce_scalar(1, Sum), Ok(4));
    });
}
