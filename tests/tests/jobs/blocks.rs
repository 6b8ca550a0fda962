//! Gather, scatter, alltoall and the forms with counts: their lengths, layouts, arguments and mismatches.

use allfold::Collective::{self, *};
use allfold::ErrorKind::{InvalidArgument, Mismatch};
use allfold::op::Sum;
use allfold::{Algorithm, Call, Communicator, Counts, InPlace, Operator, Result};
use allfold_harness::{Case, Guarded, Job, Medium, assert_fails, choices, on_every_medium, random};
use allfold_schedule::records::{HEADER_BYTES, record_bytes};

const WITH_COUNTS: [Collective; 4] = [Allgatherv, Gatherv, Scatterv, Alltoallv];
const ALL: [Collective; 7] = [Gather, Scatter, Alltoall, Allgatherv, Gatherv, Scatterv, Alltoallv];

/// A call whose root, layouts, and ranks that call in place or start a request all follow from `seed`.
fn mixed(collective: Collective, count: usize, size: usize, seed: usize) -> Case {
    let [seed, root, in_place, started] = [0, 1, 2, 3].map(|index| random(seed as u64, index));
    Case { seed, root: root as usize % size, in_place, started, ..Case::new(collective, count) }
}

/// Counts for `collective` that are `short`, except between ranks 1 and `size - 1`.
fn one_long_pair(collective: Collective, size: usize, [short, long]: [usize; 2]) -> Vec<usize> {
    let mut counts = vec![short; if collective == Alltoallv { size * size } else { size }];
    counts[size - 1] = long;
    if collective == Alltoallv {
        (counts[size - 1], counts[2 * size - 1], counts[(size - 1) * size + 1]) =
            (short, long, long);
    }
    counts
}

#[test]
fn many_calls_in_a_row_among_other_collectives() {
    for &medium in Medium::ALL {
        Job::new(4, medium).pieces_of(1400).run(|comm| {
            for turn in 0..140 {
                let count = [0, 1, 20, 300, 1100][random(1, turn) as usize % 5];
                mixed(ALL[random(2, turn) as usize % 7], count, 4, turn).check_copy::<u8>(&comm);
                if turn % 5 == 0 {
                    Case::new(Scan, count).check::<i32>(&comm, Operator::Sum);
                }
            }
        });
    }
}

#[test]
fn lengths_around_the_room_in_a_record_and_the_ends_of_pieces() {
    const CHUNK: usize = 512;
    let room = record_bytes(Alltoallv, 3) - HEADER_BYTES;
    for medium in [Medium::Starved, Medium::StarvedFabric, Medium::SharedMemory] {
        Job::new(3, medium).pieces_of(3 * CHUNK).run(|comm| {
            for long in [1, room, CHUNK, 2 * CHUNK].into_iter().flat_map(|edge| edge - 1..=edge + 1)
            {
                for (turn, collective) in ALL.into_iter().enumerate() {
                    let uneven = Some(one_long_pair(collective, 3, [long % 2, long]));
                    Case { uneven, ..mixed(collective, long, 3, long + turn) }
                        .check_copy::<u8>(&comm);
                }
            }
        });
    }
}

/// The ranks that have no long block must keep their tags in step with those that have.
#[test]
fn one_long_block_among_empty_ones() {
    for (size, medium) in
        [(5, Medium::Starved), (18, Medium::StarvedFabric), (6, Medium::SharedMemory)]
    {
        Job::new(size, medium).pieces_of(1024).run(|comm| {
            for (turn, collective) in WITH_COUNTS.into_iter().cycle().take(12).enumerate() {
                let uneven = Some(one_long_pair(collective, size, [0, 3001]));
                Case { uneven, ..mixed(collective, 0, size, turn) }.check_copy::<u8>(&comm);
                assert_eq!(comm.allreduce_scalar(1, Sum), Ok(size));
            }
        });
    }
}

#[test]
fn a_pair_may_send_more_one_way_than_the_other() {
    for &medium in Medium::ALL {
        Job::new(5, medium).pieces_of(2048).run(|comm| {
            for (seed, most) in [3, 100, 2000].into_iter().enumerate() {
                let count = |pair| random(seed as u64, pair) as usize % most * (pair % 3).min(1);
                let uneven = Some((0..25).map(count).collect());
                Case { uneven, in_place: 0, ..mixed(Alltoallv, 0, 5, seed) }
                    .check_copy::<u16>(&comm);
            }
        });
    }
}

/// A round takes 16 peers, and the least piece has less than two bytes for each rank.
#[test]
fn several_rounds_of_peers_in_tiny_pieces() {
    for (size, medium) in [(17, Medium::Fabric), (32, Medium::SharedMemory), (35, Medium::Loopback)]
    {
        Job::new(size, medium).pieces_of(64).run(|comm| {
            for (turn, collective) in ALL.into_iter().enumerate() {
                let long = record_bytes(collective, size) - HEADER_BYTES + 5;
                let uneven = Some(one_long_pair(collective, size, [3, long]));
                for choice in choices(collective).into_iter().skip(1) {
                    let case = mixed(collective, 5, size, turn);
                    Case { choice, uneven: uneven.clone(), ..case }.check_copy::<u8>(&comm);
                }
            }
        });
    }
}

#[test]
fn ranks_on_several_nodes() {
    for nodes in [[0, 0, 0, 1, 1, 2], [0, 1, 2, 0, 1, 2]] {
        Job::on_nodes(&nodes, Medium::StarvedFabric).pieces_of(4096).run(|comm| {
            for (turn, collective) in ALL.into_iter().enumerate() {
                for count in [1, 300] {
                    mixed(collective, count, 6, turn + count).check_copy::<u64>(&comm);
                }
            }
        });
    }
}

#[test]
fn short_and_long_blocks_get_different_algorithms() {
    Job::new(64, Medium::Fabric).run(|comm| {
        for (bytes, algorithm) in [(1, Algorithm::Bruck), (8192, Algorithm::Pairwise)] {
            comm.alltoall(InPlace, &mut vec![0_u8; 64 * bytes]).unwrap();
            assert_eq!(comm.last_algorithm(), Some(algorithm));
        }
    });
}

#[test]
fn persistent_calls_take_new_inputs_at_each_start() {
    on_every_medium(3, |comm| {
        let rank = comm.rank();
        for len in [2, 3000] {
            let (own, all) = (|| vec![0; len], || vec![0; 3 * len]);
            let reversed = || Counts::with_displacements(vec![len; 3], vec![2 * len, len, 0]);
            // Each call, the ranks that this rank's result comes from, and the block that they send it.
            let mut calls = [
                (Call::gather(own(), all(), 1), if rank == 1 { vec![0, 1, 2] } else { vec![] }, 0),
                (Call::scatter(all(), own(), 1), vec![1], rank),
                (Call::alltoall(all(), all()), vec![0, 1, 2], rank),
                (Call::allgatherv(own(), all(), reversed()), vec![2, 1, 0], 0),
                (
                    Call::gatherv(own(), all(), reversed(), 1),
                    if rank == 1 { vec![2, 1, 0] } else { vec![] },
                    0,
                ),
                (Call::scatterv(all(), reversed(), own(), 1), vec![1], 2 - rank),
                (Call::alltoallv(all(), [len; 3], all(), reversed()), vec![2, 1, 0], rank),
            ]
            .map(|(call, senders, block)| (comm.prepare(call).unwrap(), senders, block));
            for turn in 1..=3 {
                let value = |sender: usize, index: usize| 10 * (10 * index + sender) + turn;
                for (call, ..) in &mut calls {
                    let input = call.input_mut().iter_mut().enumerate();
                    input.for_each(|(index, item)| *item = value(rank, index));
                    call.start(&comm).unwrap();
                }
                for (call, senders, block) in &mut calls {
                    call.wait().unwrap();
                    let indices = *block * len..(*block + 1) * len;
                    let sent =
                        |&sender: &usize| indices.clone().map(move |index| value(sender, index));
                    let expected = Vec::from_iter(senders.iter().flat_map(sent));
                    assert_eq!(call.result().unwrap_or_default(), expected, "{call:?}");
                }
            }
        }
    });
}

#[test]
fn ranks_may_differ_in_their_types_if_the_bytes_agree() {
    fn exchange<T: bytemuck::Pod>(comm: &Communicator, words: usize) -> [Vec<u32>; 4] {
        let input = vec![comm.rank() as u32 + 1; 2 * words];
        let (input, count) = (bytemuck::cast_slice::<_, T>(&input), 4 * words / size_of::<T>());
        let mut outputs = [2, 2, 2, 1].map(|blocks| vec![0_u32; blocks * words]);
        let [a, b, c, d] = outputs.each_mut().map(|output| bytemuck::cast_slice_mut(output));
        comm.alltoall(input, a).unwrap();
        comm.alltoallv(input, [count; 2], b, [count; 2]).unwrap();
        comm.allgatherv(&input[..count], c, [count; 2]).unwrap();
        comm.scatterv(input, [count; 2], d, 1).unwrap();
        outputs
    }
    Job::new(2, Medium::Loopback).run(|comm| {
        for words in [1, 5000] {
            let outputs = [exchange::<u8>, exchange::<u32>][comm.rank()](&comm, words);
            let both = [vec![1; words], vec![2; words]].concat();
            assert_eq!(outputs, [&both[..], &both, &both, &both[words..]]);
        }
    });
}

#[test]
fn elements_of_no_size_move_nothing() {
    Job::new(3, Medium::Loopback).run(|comm| {
        let huge = || Counts::with_displacements(&[usize::MAX; 3], &[usize::MAX; 3]);
        let results = [
            comm.gather([(); 2], &mut [(); 6], 1).map(drop),
            comm.scatter([(); 6], &mut [(); 2], 1),
            comm.alltoall([(); 6], &mut [(); 6]),
            comm.allgatherv([(); 2], &mut [(); 6], [2; 3]),
            comm.gatherv([(); 2], &mut [(); 6], huge(), 1).map(drop),
            comm.scatterv([(); 6], [2; 3], &mut [(); 2], 1),
            comm.alltoallv([(); 6], huge(), &mut [(); 6], [2; 3]),
        ];
        assert_eq!(results, [const { Ok(()) }; 7]);
    });
}

#[test]
fn an_input_s_blocks_may_overlap_and_an_empty_block_may_be_anywhere() {
    Job::new(3, Medium::Loopback).run(|comm| {
        let (rank, counts) =
            (comm.rank(), Counts::with_displacements(&[2, 0, 3], &[1, usize::MAX, 0]));
        let mut output = vec![0; [2, 0, 3][rank]];
        comm.scatterv([7, 8, 9], counts, &mut output, 2).unwrap();
        assert_eq!(output, [&[8, 9][..], &[], &[7, 8, 9]][rank]);
    });
}

#[test]
fn each_bad_argument_is_named_on_all_ranks() {
    type Attempt = fn(&Communicator, &mut [u16]) -> Result<()>;
    fn at(displacements: &[usize]) -> Counts<'_> {
        Counts::with_displacements(&[2; 3], displacements)
    }
    let attempts: [(&str, Attempt); 19] = [
        ("gather: root 3 is out of range", |comm, out| comm.gather([1; 2], out, 3).map(drop)),
        ("scatterv: root 3 is out of range", |comm, out| comm.scatterv([], [0; 3], out, 3)),
        ("gather: the output has length 6, but must have length 9", |comm, out| {
            comm.gather([1; 3], out, 1).map(drop)
        }),
        ("scatter: the output has length 6, but must have length 2", |comm, out| {
            comm.scatter([1; 6], out, 1)
        }),
        ("scatter: a vector of 7 elements cannot be cut into 3", |comm, out| {
            comm.scatter([1; 7], out, 1)
        }),
        ("alltoall: a vector of 5 elements cannot be cut into 3", |comm, out| {
            comm.alltoall(InPlace, &mut out[1..])
        }),
        ("alltoall: the output has length 6, but must have length 3", |comm, out| {
            comm.alltoall([1; 3], out)
        }),
        ("allgatherv: there are 2 block counts for 3 ranks", |comm, out| {
            comm.allgatherv([1; 3], out, [3; 2])
        }),
        ("gatherv: there are 2 displacements for 3 ranks", |comm, out| {
            comm.gatherv([1; 2], out, at(&[0, 2]), 1).map(drop)
        }),
        ("block 1 ends at element 7, but the output has length 6", |comm, out| {
            comm.allgatherv([1; 2], out, at(&[0, 5, 2]))
        }),
        ("block 2 ends at element 6, but the input has length 5", |comm, out| {
            comm.alltoallv([1; 5], [2; 3], out, [2; 3])
        }),
        ("block 0 ends at element", |comm, out| {
            comm.allgatherv([1; 2], out, at(&[usize::MAX, 0, 2]))
        }),
        ("block 2 ends at element", |comm, out| {
            comm.alltoallv(InPlace, [0; 3], out, [1, 1, usize::MAX])
        }),
        ("blocks 2 and 0 of the output overlap", |comm, out| {
            comm.alltoallv([1; 6], [2; 3], out, at(&[1, 4, 0]))
        }),
        ("own block has length 3 in the input, but 2 in the output", |comm, out| {
            comm.gatherv([1; 3], out, [2; 3], 1).map(drop)
        }),
        ("own block has length 1 in the input, but 2 in the output", |comm, out| {
            comm.alltoallv([1; 6], [2, 1, 2], out, [2; 3])
        }),
        ("scatterv: the output has length 6, but must have length 2", |comm, out| {
            comm.scatterv([1; 6], [2; 3], out, 1)
        }),
        ("flat cannot do alltoall; pairwise, bruck can", |comm, out| {
            comm.run(Call::alltoall(InPlace, out).algorithm(Algorithm::Flat)).map(drop)
        }),
        ("bruck cannot do alltoallv; pairwise can", |comm, out| {
            comm.run(Call::alltoallv([1; 6], [2; 3], out, [2; 3]).algorithm(Algorithm::Bruck))
                .map(drop)
        }),
    ];
    for (cause, attempt) in attempts {
        Job::new(3, Medium::Loopback).run(|comm| {
            let mut output = Guarded::junk(6, 0);
            let result =
                if comm.rank() == 1 { attempt(&comm, output.get()) } else { comm.barrier() };
            assert_fails(result, InvalidArgument, &[1], &["rank 1", cause]);
            assert!(output.is_untouched());
        });
    }
}

/// A rank that needs nothing from the two may complete its call, and learns of the fault in `finish`.
#[test]
fn counts_that_differ_name_the_pair_and_both_lengths() {
    for medium in [Medium::Starved, Medium::Fabric, Medium::SharedMemory] {
        for (sent, expected) in [(0, 1), (1, 0), (3, 2), (5000, 5001), (1, 5000), (5000, 0)] {
            for collective in [Gatherv, Scatterv, Alltoallv] {
                Job::new(4, medium).run(|comm| {
                    let (mut sends, mut receives) = ([2; 4], [2; 4]);
                    match comm.rank() {
                        3 => sends[1] = sent,
                        1 => receives[3] = expected,
                        _ => {}
                    }
                    let (input, mut guarded) = ([7_u8; 6000], Guarded::junk(6000, 0));
                    let output = guarded.get();
                    let result = match collective {
                        Gatherv => comm.gatherv(&input[..sends[1]], output, receives, 1).map(drop),
                        Scatterv => comm.scatterv(input, sends, &mut output[..receives[3]], 3),
                        _ => comm.alltoallv(input, sends, output, receives),
                    };
                    assert!(guarded.guards_are_intact());
                    let words = format!("rank 3 sends {sent} bytes to rank 1, which expects {expected} bytes, in {collective}");
                    assert_fails(result.and_then(|()| comm.finish()), Mismatch, &[3, 1], &[&words]);
                });
            }
        }
    }
}

#[test]
fn other_differences_show_both_calls() {
    type Attempt = fn(&Communicator) -> Result<()>;
    let attempts: [([&str; 2], Attempt); 6] = [
        (["gather(2 bytes, root 0)", "gather(4 bytes, root 0)"], |comm| {
            comm.gather(vec![0_u8; 1 + comm.rank()], &mut [0; 2], 0).map(drop)
        }),
        (["scatter(0 bytes, root 0)", "scatter(2 bytes, root 0)"], |comm| {
            comm.scatter([0_u8; 0], &mut vec![0; comm.rank()], 0)
        }),
        (["alltoall(0 bytes)", "alltoall(2 bytes)"], |comm| {
            comm.alltoall(InPlace, &mut vec![0_u8; 2 * comm.rank()])
        }),
        (["allgatherv(3 bytes, block counts #"; 2], |comm| {
            comm.allgatherv(InPlace, &mut [0_u8; 3], [1 + comm.rank(), 2 - comm.rank()])
        }),
        (["gatherv(root 0)", "gatherv(root 1)"], |comm| {
            comm.gatherv([0_u8], &mut [0; 2], [1; 2], comm.rank()).map(drop)
        }),
        (["called gatherv(root 1)", "called scatterv(root 1)"], |comm| match comm.rank() {
            0 => comm.gatherv([0_u8], &mut [], [], 1).map(drop),
            _ => comm.scatterv([0_u8; 2], [1; 2], &mut [0], 1),
        }),
    ];
    for (calls, attempt) in attempts {
        for medium in [Medium::Starved, Medium::Fabric, Medium::SharedMemory] {
            Job::new(2, medium).run(|comm| {
                let error = attempt(&comm).and_then(|()| comm.finish()).unwrap_err();
                assert_eq!((error.kind(), error.culprits().len()), (Mismatch, 2), "{error}");
                assert!(calls.iter().all(|call| error.to_string().contains(call)), "{error}");
            });
        }
    }
}
