//! Checks the collectives that only copy: each block must arrive, and nothing else may change.

use crate::case::has_bit;
use crate::reference::Value;
use crate::{Case, Guarded, random, vector_of};
use allfold::Collective::*;
use allfold::{Call, Communicator, Counts, InPlace, Input, Result};
use bytemuck::AnyBitPattern;

/// A block, as the rank that it comes from and the rank that it goes to. A block that goes to all
/// ranks counts as going to rank 0.
type Route = (usize, usize);

/// The blocks in one buffer.
struct Layout {
    routes: Vec<Route>,
    counts: Vec<usize>,
    starts: Vec<usize>,
    is_displaced: bool,
    len: usize,
}

impl Layout {
    fn counts(&self) -> Counts<'_> {
        match self.is_displaced {
            true => Counts::with_displacements(&self.counts, &self.starts),
            false => Counts::from(&self.counts),
        }
    }
}

impl Case {
    /// Checks a collective that has no operator. In a form with counts, the seed gives each buffer
    /// its displacements.
    #[inline(never)]
    pub fn check_copy<T: Value + AnyBitPattern>(&self, comm: &Communicator) {
        let (rank, size) = (comm.rank(), comm.size());
        let in_place = self.collective == Broadcast || has_bit(self.in_place, rank);
        let (sent, received) = self.layouts(rank, size);
        let has_result = match self.collective {
            Gather | Gatherv => rank == self.root,
            Scatter | Scatterv => rank != self.root || !in_place,
            _ => true,
        };
        let all = |_: Route| true;
        let (mut input, start) = match self.collective {
            _ if !in_place => (
                Some(self.buffer(rank, &self.content::<T>(&sent, size, &all))),
                self.content(&received, size, &|_| false),
            ),
            _ if !has_result => (None, self.content(&sent, size, &all)),
            Alltoall | Alltoallv => {
                let routes = sent.routes.clone();
                let (counts, starts) = (received.counts.clone(), received.starts.clone());
                assert_eq!(sent.counts, counts, "in place, the counts must be symmetric");
                (None, self.content(&Layout { routes, counts, starts, ..received }, size, &all))
            }
            _ => (None, self.content(&received, size, &|(from, _)| from == rank)),
        };
        let mut output = self.buffer(rank, &start);
        self.share_if_asked(comm, input.as_mut());
        self.share_if_asked(comm, Some(&mut output));
        let layouts = [&sent, &received];
        let outcome = match &mut input {
            None => self.copy(comm, InPlace, output.get(), layouts),
            Some(input) => self.copy(comm, &*input.get(), output.get(), layouts),
        };
        let is_untouched = input.as_ref().is_none_or(Guarded::is_untouched);
        assert!(is_untouched, "rank {rank}'s input was changed by {self:?}");
        let expected = has_result.then(|| self.content(&received, size, &all));
        self.compare(rank, &mut output, self.expect_ok(outcome), expected);
    }

    /// The layouts of `rank`'s input and output, if the two are apart.
    fn layouts(&self, rank: usize, size: usize) -> (Layout, Layout) {
        let root = self.root;
        let from_all = |to| Vec::from_iter((0..size).map(|from| (from, to)));
        let to_all = Vec::from_iter((0..size).map(|to| (rank, to)));
        let (sent, received) = match self.collective {
            Broadcast => (vec![], vec![(root, 0)]),
            Allgather | Allgatherv => (vec![(rank, 0)], from_all(0)),
            Gather | Gatherv => (vec![(rank, root)], from_all(root)),
            Scatter | Scatterv if rank == root => (to_all, vec![(root, rank)]),
            Scatter | Scatterv => (vec![], vec![(root, rank)]),
            Alltoall | Alltoallv => (to_all, from_all(rank)),
            other => panic!("{other} does more than copy"),
        };
        let lists = [[Scatterv, Alltoallv].as_slice(), &[Allgatherv, Gatherv, Alltoallv]];
        let [input, output] = [0, 1].map(|side| {
            lists[side].contains(&self.collective).then(|| random(self.seed, 2 * rank + side))
        });
        (self.layout(sent, size, input), self.layout(received, size, output))
    }

    /// With a `seed`, two layouts in three have gaps, and their blocks in a random order.
    fn layout(&self, routes: Vec<Route>, size: usize, seed: Option<u64>) -> Layout {
        let counts = Vec::from_iter(routes.iter().map(|&route| self.count_of(route, size)));
        let seed = seed.filter(|seed| !seed.is_multiple_of(3));
        let bits = |block| seed.map_or(0, |seed| random(seed, block) as usize);
        let mut order = Vec::from_iter(0..routes.len());
        order.sort_by_key(|&block| bits(block));
        let (mut starts, mut len) = (vec![0; routes.len()], bits(size) % 3);
        for block in order {
            starts[block] = len;
            len += counts[block] + bits(block) % 3;
        }
        Layout { routes, counts, starts, is_displaced: seed.is_some(), len }
    }

    fn count_of(&self, (from, to): Route, size: usize) -> usize {
        match (self.collective, &self.uneven) {
            (Allgatherv | Gatherv, Some(counts)) => counts[from],
            (Scatterv, Some(counts)) => counts[to],
            (Alltoallv, Some(counts)) => counts[from * size + to],
            // Both ways between two ranks are alike, so that any rank can call in place.
            (Allgatherv | Gatherv | Scatterv | Alltoallv, None) => {
                let bits = random(random(self.seed, from.min(to)), from.max(to));
                (self.count * (bits % 4) as usize).div_ceil(2)
            }
            _ => self.count,
        }
    }

    /// A buffer that holds the blocks that are `present`, and junk elsewhere.
    fn content<T: Value>(
        &self,
        layout: &Layout,
        size: usize,
        present: &dyn Fn(Route) -> bool,
    ) -> Vec<T> {
        let mut content = vector_of(layout.len, &|index| self.operand(size, index));
        for (block, &(from, to)) in layout.routes.iter().enumerate() {
            let items = &mut content[layout.starts[block]..][..layout.counts[block]];
            if present((from, to)) {
                for (index, item) in items.iter_mut().enumerate() {
                    *item = self.operand(from, index * size + to);
                }
            }
        }
        content
    }

    fn copy<'a, T: Value + AnyBitPattern>(
        &self,
        comm: &Communicator,
        input: impl Input<T> + Send + 'a,
        output: &'a mut [T],
        layouts: [&'a Layout; 2],
    ) -> Result<Option<usize>> {
        let (root, [sent, received]) = (self.root, layouts.map(Layout::counts));
        let call = match self.collective {
            Broadcast => return self.make(comm, Call::broadcast(output, root)),
            Allgather => Call::allgather(input, output),
            Gather => Call::gather(input, output, root),
            Scatter => Call::scatter(input, output, root),
            Alltoall => Call::alltoall(input, output),
            Allgatherv => Call::allgatherv(input, output, received),
            Gatherv => Call::gatherv(input, output, received, root),
            Scatterv => Call::scatterv(input, sent, output, root),
            Alltoallv => Call::alltoallv(input, sent, output, received),
            other => panic!("{other} does more than copy"),
        };
        self.make(comm, call)
    }
}
