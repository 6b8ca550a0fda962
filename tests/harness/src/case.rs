//! One call on seeded inputs, checked against the reference.
//!
//! The generic checks are `inline(never)`, so that the unoptimised test programs link to the
//! optimised copies that [`types`](crate::types) makes in this crate.

use crate::reference::{self, Model, Site, Value};
use crate::{Choice, Guarded, random, vector_of};
use allfold::Collective::{self, *};
use allfold::op::{Op, PerElement};
use allfold::{Call, Communicator, InPlace, Input, Operator, Result};
use std::ops::Range;

/// The collectives that have an operator.
pub const REDUCTIONS: [Collective; 5] = [Allreduce, Reduce, Scan, Exscan, ReduceScatter];

/// One element in this many has edge values on all ranks. Spread over all elements, NaNs would
/// swallow most results of a large job.
const EDGE_ODDS: u64 = 8;

/// A call that all ranks make.
#[derive(Clone, Debug)]
pub struct Case {
    /// Any collective but the barrier.
    pub collective: Collective,
    /// The elements of the vector, or of each block if it has blocks.
    pub count: usize,
    /// Block counts that replace `count`. An alltoallv has a row of them for each sender. Without
    /// them, a form with counts has seeded counts of 0 to 1.5 times `count`.
    pub uneven: Option<Vec<usize>>,
    /// Ignored by collectives that have none.
    pub root: usize,
    /// The algorithm.
    pub choice: Choice,
    /// A bit for each rank that calls in place, repeating after 64 ranks.
    pub in_place: u64,
    /// A bit for each rank that starts a request and waits for it, instead of blocking.
    pub started: u64,
    /// A bit for each rank whose vectors are shared buffers.
    pub shared: u64,
    /// Decides the inputs, and the alignment of the buffers.
    pub seed: u64,
}

/// One rank's buffers for a reduction.
#[derive(Debug)]
pub struct Buffers<T> {
    /// `None` for an in-place call.
    pub input: Option<Guarded<T>>,
    /// In an in-place call, it holds the input at first.
    pub output: Guarded<T>,
}

impl Case {
    /// A blocking call with separate buffers and root 0, left to the engine's choice.
    pub fn new(collective: Collective, count: usize) -> Self {
        let (choice, seed) = (Choice::AUTO, count as u64);
        let (in_place, started, shared) = (0, 0, 0);
        Self { collective, count, uneven: None, root: 0, choice, in_place, started, shared, seed }
    }

    /// The elements of the whole vector.
    pub fn len(&self, size: usize) -> usize {
        if self.collective.has_blocks() { self.block(size - 1).end } else { self.count }
    }

    /// Identifies this rank's result.
    pub fn site(&self, comm: &Communicator) -> Site {
        Site { collective: self.collective, size: comm.size(), rank: comm.rank(), root: self.root }
    }

    /// Checks a reduction with a built-in operator.
    #[inline(never)]
    pub fn check<T: reference::BuiltIn>(&self, comm: &Communicator, operator: Operator) {
        self.check_model::<T>(comm, &operator, &reference::Listed(&[operator]));
    }

    /// Checks a reduction with a list of operators that repeats `cycle`.
    #[inline(never)]
    pub fn check_list<T: reference::BuiltIn>(&self, comm: &Communicator, cycle: &[Operator]) {
        let list = vector_of(self.len(comm.size()), &|index| cycle[index % cycle.len()]);
        self.check_model::<T>(comm, &PerElement(list), &reference::Listed(cycle));
    }

    /// Checks a reduction with `op`, whose meaning `model` gives.
    #[inline(never)]
    pub fn check_model<T: Value>(
        &self,
        comm: &Communicator,
        op: &(dyn Op<T> + Sync),
        model: &dyn Model<T>,
    ) {
        let mut buffers = self.prepare(comm);
        let outcome = self.call(comm, &mut buffers, op);
        self.verify(comm, &mut buffers, &outcome, model);
        self.expect_ok(outcome);
    }

    /// Makes this rank's buffers. A reduction that may fail is checked in three stages: `prepare`,
    /// [`call`](Self::call) and [`verify`](Self::verify).
    #[inline(never)]
    pub fn prepare<T: Value>(&self, comm: &Communicator) -> Buffers<T> {
        let rank = comm.rank();
        let vector = vector_of(self.len(comm.size()), &|index| self.operand(rank, index));
        let input = self.buffer(rank, &vector);
        let (mut input, mut output) = match has_bit(self.in_place, rank) {
            true => (None, input),
            false => (Some(input), Guarded::junk(self.share(comm).len(), random(!self.seed, rank))),
        };
        self.share_if_asked(comm, input.as_mut());
        self.share_if_asked(comm, Some(&mut output));
        Buffers { input, output }
    }

    /// Moves `vector` to a shared buffer, if this rank's bit in `shared` is set. Allocation is
    /// collective, so all ranks allocate.
    pub(crate) fn share_if_asked<T: Value>(
        &self,
        comm: &Communicator,
        vector: Option<&mut Guarded<T>>,
    ) {
        if self.shared != 0 {
            let buffer =
                comm.shared_buffer(vector.as_deref().map_or(0, Guarded::len_with_guards)).unwrap();
            if let Some(vector) = vector.filter(|_| has_bit(self.shared, comm.rank())) {
                vector.move_to(buffer);
            }
        }
    }

    /// Makes the call. Returns the length of this rank's result, if the engine says that it has
    /// one.
    #[inline(never)]
    pub fn call<T: Value>(
        &self,
        comm: &Communicator,
        Buffers { input, output }: &mut Buffers<T>,
        op: &(dyn Op<T> + Sync),
    ) -> Result<Option<usize>> {
        match input {
            None => self.make(comm, self.reduction(InPlace, output.get(), op)),
            Some(input) => self.make(comm, self.reduction(&*input.get(), output.get(), op)),
        }
    }

    /// Checks the buffers after the call. After an error the output may hold anything, but nothing
    /// else may have changed.
    #[inline(never)]
    pub fn verify<T: Value>(
        &self,
        comm: &Communicator,
        Buffers { input, output }: &mut Buffers<T>,
        outcome: &Result<Option<usize>>,
        model: &dyn Model<T>,
    ) {
        let rank = comm.rank();
        let is_untouched = input.as_ref().is_none_or(Guarded::is_untouched);
        assert!(is_untouched, "rank {rank}'s input was changed by {self:?}");
        let &Ok(result_len) = outcome else {
            return assert!(output.guards_are_intact(), "rank {rank}'s guards, after {self:?}");
        };
        let has_result = match self.collective {
            Reduce => rank == self.root,
            Exscan => rank > 0,
            _ => true,
        };
        let expected = has_result.then(|| {
            let trees = self.choice.trees(self.site(comm));
            // If several orders are allowed, take the one that matches the element.
            let (share, actual) = (self.share(comm), &*output.get());
            vector_of(share.len(), &|at| {
                let index = share.start + at;
                let fold = |tree| model.fold(index, tree, &|rank| self.operand(rank, index));
                let found = trees[1..].iter().map(fold).find(|value| actual[at].same(value));
                found.unwrap_or_else(|| fold(&trees[0]))
            })
        });
        self.compare(rank, output, result_len, expected);
    }

    pub(crate) fn expect_ok(&self, outcome: Result<Option<usize>>) -> Option<usize> {
        outcome.unwrap_or_else(|error| panic!("{error:?}, in {self:?}"))
    }

    /// The elements of the whole result that this rank's output buffer covers.
    fn share(&self, comm: &Communicator) -> Range<usize> {
        match self.collective {
            ReduceScatter => self.block(comm.rank()),
            _ => 0..self.len(comm.size()),
        }
    }

    fn block(&self, rank: usize) -> Range<usize> {
        let edge = |block: usize| match &self.uneven {
            Some(counts) => counts[..block].iter().sum(),
            None => block * self.count,
        };
        edge(rank)..edge(rank + 1)
    }

    pub(crate) fn operand<T: Value>(&self, rank: usize, index: usize) -> T {
        let element = random(self.seed, index);
        let bits = random(element, rank);
        if element.is_multiple_of(EDGE_ODDS) { T::edge(bits) } else { T::plain(bits) }
    }

    pub(crate) fn buffer<T: Value>(&self, rank: usize, content: &[T]) -> Guarded<T> {
        Guarded::new(content, random(self.seed.rotate_left(32), rank))
    }

    fn reduction<'a, T, I: Input<T>>(
        &'a self,
        input: I,
        output: &'a mut [T],
        op: &'a (dyn Op<T> + Sync),
    ) -> Call<'a, T, I, &'a mut [T]> {
        match (self.collective, &self.uneven) {
            (Allreduce, _) => Call::allreduce(input, output, op),
            (Reduce, _) => Call::reduce(input, output, op, self.root),
            (Scan, _) => Call::scan(input, output, op),
            (Exscan, _) => Call::exscan(input, output, op),
            (ReduceScatter, None) => Call::reduce_scatter_block(input, output, op),
            (ReduceScatter, Some(counts)) => Call::reduce_scatter(input, output, counts, op),
            (other, _) => panic!("{other} is not a reduction"),
        }
    }

    /// Returns the length of this rank's result, if the engine says that it has one.
    pub(crate) fn make<'a, T: Value, I: Input<T> + Send + 'a>(
        &self,
        comm: &Communicator,
        mut call: Call<'a, T, I, &'a mut [T]>,
    ) -> Result<Option<usize>> {
        if let Some(algorithm) = self.choice.algorithm {
            call = call.algorithm(algorithm);
        }
        match has_bit(self.started, comm.rank()) {
            true => allfold::scope(|scope| {
                let outcome = scope.start(comm, call).wait()?;
                Ok(outcome.result().map(<[T]>::len))
            }),
            false => comm.run(call).map(|outcome| outcome.result().map(<[T]>::len)),
        }
    }

    pub(crate) fn compare<T: Value>(
        &self,
        rank: usize,
        output: &mut Guarded<T>,
        result_len: Option<usize>,
        expected: Option<Vec<T>>,
    ) {
        let name = std::any::type_name::<T>();
        let of = format_args!("on rank {rank}, for {name} and {self:?}");
        assert_eq!(result_len, expected.as_ref().map(Vec::len), "the result's length {of}");
        assert!(output.guards_are_intact(), "a guard was overwritten {of}");
        let Some(expected) = expected else {
            return assert!(output.is_untouched(), "an output without a result was written {of}");
        };
        for (index, (actual, expected)) in output.get().iter().zip(&expected).enumerate() {
            assert!(actual.same(expected), "element {index} is {actual:?}, not {expected:?}, {of}");
        }
    }
}

pub(crate) fn has_bit(ranks: u64, rank: usize) -> bool {
    ranks >> (rank % 64) & 1 == 1
}
