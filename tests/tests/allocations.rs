//! What calls take from the heap. A binary of its own, since it replaces the allocator.

use allfold::Collective::{self, *};
use allfold::op::{Avg, Op, PerElement, Sum, from_fn};
use allfold::{Call, Communicator, InPlace, Input, Operator, f16};
use allfold_harness::{Job, Medium, choices};
use bytemuck::Pod;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

const ROOT: usize = 1;
const MOST_RANKS: usize = 18;

thread_local! {
    /// The bytes that this thread has asked for. No allocation is of zero bytes.
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: all is passed on to the system's allocator. The counter has no destructor and allocates
// nothing, and the provided `realloc` and `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: passed on from our caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: passed on from our caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn bytes_allocated_by(work: impl FnOnce()) -> usize {
    let before = ALLOCATED.get();
    work();
    ALLOCATED.get() - before
}

/// `work` may allocate the first time, and not after that.
#[track_caller]
fn assert_free_when_repeated(what: &str, mut work: impl FnMut()) {
    work();
    assert_eq!(bytes_allocated_by(|| (0..4).for_each(|_| work())), 0, "bytes for {what}");
}

/// Buffers for any collective, with `block` elements for each rank.
struct Buffers<T> {
    input: Vec<T>,
    output: Vec<T>,
    block: usize,
}

impl<T: Pod> Buffers<T> {
    fn new(comm: &Communicator, block: usize) -> Self {
        let vector = || vec![T::zeroed(); block * comm.size()];
        Self { input: vector(), output: vector(), block }
    }

    fn call(&mut self, comm: &Communicator, of: Collective, in_place: bool, op: impl Op<T> + Send) {
        let (input, output) = (&self.input[..], &mut self.output[..]);
        match of {
            _ if in_place => call_in_place(comm, of, output, op),
            ReduceScatter | Scatter | Scatterv => {
                call(comm, (of, self.block), input, &mut output[..self.block], op)
            }
            Allgather | Allgatherv | Gather | Gatherv => {
                call(comm, (of, self.block), &input[..self.block], output, op)
            }
            _ => call(comm, (of, self.block), input, output, op),
        }
    }
}

fn call_in_place<T: Pod>(
    comm: &Communicator,
    of: Collective,
    vector: &mut [T],
    op: impl Op<T> + Send,
) {
    let block = vector.len() / comm.size();
    let has_one_block = of.has_root() && of.has_blocks() && comm.rank() != ROOT;
    let len = if has_one_block { block } else { vector.len() };
    call(comm, (of, block), InPlace, &mut vector[..len], op);
}

fn call<T: Pod>(
    comm: &Communicator,
    (collective, block): (Collective, usize),
    input: impl Input<T>,
    output: &mut [T],
    op: impl Op<T> + Send,
) {
    let counts = &[block; MOST_RANKS][..comm.size()];
    let result = match collective {
        Allreduce => comm.allreduce(input, output, op),
        Reduce => comm.reduce(input, output, op, ROOT).map(drop),
        Scan => comm.scan(input, output, op),
        Exscan => comm.exscan(input, output, op).map(drop),
        ReduceScatter => comm.reduce_scatter_block(input, output, op),
        Barrier => comm.barrier(),
        Broadcast => comm.broadcast(output, ROOT),
        Allgather => comm.allgather(input, output),
        Gather => comm.gather(input, output, ROOT).map(drop),
        Scatter => comm.scatter(input, output, ROOT),
        Alltoall => comm.alltoall(input, output),
        Allgatherv => comm.allgatherv(input, output, counts),
        Gatherv => comm.gatherv(input, output, counts, ROOT).map(drop),
        Scatterv => comm.scatterv(input, counts, output, ROOT),
        Alltoallv => comm.alltoallv(input, counts, output, counts),
        _ => panic!("this test does not know how to call {collective}"),
    };
    result.unwrap();
}

#[test]
fn the_allocator_counts() {
    assert_eq!(bytes_allocated_by(|| drop(std::hint::black_box(vec![0_u8; 10]))), 10);
}

#[test]
fn a_repeated_call_allocates_nothing() {
    for size in [2, 5] {
        Job::new(size, Medium::Processes).run(|comm| {
            // In one cache line, in one piece, and in several with a short last one.
            for block in [1, 100, 12_345] {
                let mut buffers = Buffers::<f64>::new(&comm, block);
                for (&of, in_place) in
                    Collective::ALL.iter().flat_map(|of| [(of, false), (of, true)])
                {
                    let what = format!("{of} of {block} for each rank, in place: {in_place}");
                    assert_free_when_repeated(&what, || buffers.call(&comm, of, in_place, Sum));
                }
            }
        });
    }
}

#[test]
fn nor_does_it_with_any_algorithm() {
    for (&collective, size) in Collective::ALL.iter().flat_map(|of| [(of, 3), (of, MOST_RANKS)]) {
        for algorithm in choices(collective).iter().filter_map(|choice| choice.algorithm) {
            let mut job = Job::new(size, Medium::SharedMemory).pieces_of(1024);
            job.config.algorithms.insert(collective, algorithm);
            job.run(|comm| {
                let mut buffers = Buffers::<f16>::new(&comm, 700 / size);
                assert_free_when_repeated("f16", || buffers.call(&comm, collective, false, Avg));
                // A rank that waits allocates a list of the ranks that have left.
                comm.barrier().unwrap();
            });
        }
    }
}

#[test]
fn nor_does_a_loop_of_different_calls() {
    Job::new(3, Medium::SharedMemory).pieces_of(256).run(|comm| {
        let (mut numbers, mut large) = (Buffers::<u32>::new(&comm, 50), Buffers::new(&comm, 1));
        let list = PerElement([Operator::Sum, Operator::Max].repeat(75));
        let first = from_fn(|left: &[u8; 1000], _| *left);
        assert_free_when_repeated("the loop", || {
            assert_eq!(comm.allreduce_scalar(1, Sum), Ok(3));
            numbers.call(&comm, Scan, false, &list);
            large.call(&comm, Allreduce, true, first);
            comm.reduce_scatter(InPlace, &mut numbers.output, &[140, 0, 10], Sum).unwrap();
        });
    });
}

#[test]
fn nor_does_a_count_that_has_never_been_seen() {
    Job::new(3, Medium::SharedMemory).run(|comm| {
        let mut vector = vec![0.0_f64; 1 << 20];
        let mut calls = |count: usize| {
            for &of in Collective::ALL {
                call_in_place(&comm, of, &mut vector[..3 * count], Sum);
            }
            let uneven = [count + 1, 2 * count, 0];
            comm.reduce_scatter(InPlace, &mut vector[..3 * count + 1], &uneven, Sum).unwrap();
        };
        // Only the first count beyond a switch point needs a new plan.
        [0, 1, 2, 4, 8, 16, 32, 64, 80_000].into_iter().for_each(&mut calls);
        assert_eq!(bytes_allocated_by(|| (0..64).chain([80_001, 80_002]).for_each(calls)), 0);
    });
}

#[test]
fn nor_does_waiting_for_a_late_rank() {
    Job::new(2, Medium::SharedMemory).run(|comm| {
        assert_free_when_repeated("a long wait", || {
            std::thread::sleep(std::time::Duration::from_millis(25) * comm.rank() as u32);
            comm.barrier().unwrap();
        });
    });
}

#[test]
fn nor_do_persistent_calls_that_outnumber_the_cached_plans() {
    Job::new(3, Medium::SharedMemory).run(|comm| {
        // A list of another length is another operator.
        let sums = |count| PerElement(vec![Operator::Sum; count]);
        let prepare = |count| comm.prepare(Call::scan(InPlace, vec![0.0; count], sums(count)));
        let mut calls = Vec::from_iter((1..=600).map(|count| prepare(count).unwrap()));
        assert_free_when_repeated("600 kinds", || {
            calls.iter_mut().for_each(|call| call.start(&comm).unwrap());
            calls.iter_mut().for_each(|call| call.wait().unwrap());
            calls.iter_mut().for_each(|call| call.run(&comm).unwrap());
        });
    });
}

#[test]
fn no_temporary_grows_with_the_vector() {
    Job::new(3, Medium::SharedMemory).run(|comm| {
        let mut buffers = Buffers::<f16>::new(&comm, 2 << 20);
        for &collective in Collective::ALL {
            let bytes = bytes_allocated_by(|| buffers.call(&comm, collective, true, Sum));
            assert!(bytes < 1 << 20, "{collective} of 12 MiB allocated {bytes} bytes");
        }
    });
}
