//! One rank's part in a timed call: its buffers, the call itself, and the check.

use crate::check::Pattern;
use crate::{Error, Result};
use allfold::op::{Dynamic, Op, Sum};
use allfold::{Algorithm, Call, Collective, Communicator, DataType, InPlace, Input, Operator};
use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::MmapMut;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Everything about a call except its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) collective: Collective,
    pub(crate) data_type: DataType,
    /// If the collective only moves data, the operator just selects the test values.
    pub(crate) operator: Operator,
    pub(crate) root: usize,
    pub(crate) in_place: bool,
}

/// Two vectors that start at page boundaries.
pub(crate) struct Buffers {
    input: MmapMut,
    output: MmapMut,
}

impl Buffers {
    /// Touches every page, so that no timed call pays for a fault.
    pub(crate) fn new(bytes: usize, in_place: bool) -> Result<Self> {
        let touched = |bytes| {
            let mut map = MmapMut::map_anon(bytes)
                .map_err(|error| Error::System("allocate the vectors", error))?;
            map.fill(0);
            Ok::<_, Error>(map)
        };
        Ok(Self { input: touched(if in_place { 0 } else { bytes })?, output: touched(bytes)? })
    }

    /// The first `bytes` of the input and of the output.
    pub(crate) fn both(&mut self, bytes: usize) -> [&mut [u8]; 2] {
        [&mut self.input[..bytes], &mut self.output[..bytes]]
    }
}

/// One rank's buffers and expected results for a [`Case`].
pub(crate) struct Workload<'a> {
    comm: &'a Communicator,
    case: Case,
    buffers: &'a mut Buffers,
    input: Pattern,
    /// `None` on a rank that gets no result.
    result: Option<Pattern>,
    /// The size of the whole vector.
    bytes: usize,
    /// The offset into the patterns at which the vector starts.
    start: usize,
}

impl<'a> Workload<'a> {
    pub(crate) fn new(comm: &'a Communicator, case: Case, buffers: &'a mut Buffers) -> Self {
        let Case { collective, data_type, operator, root, .. } = case;
        let (rank, ranks) = (comm.rank(), comm.size());
        let operands = match collective {
            Collective::Reduce | Collective::Gather | Collective::Gatherv if rank != root => 0,
            Collective::Scatter | Collective::Scatterv if rank == root && case.in_place => 0,
            Collective::Scan => rank + 1,
            Collective::Exscan => rank,
            _ if reduces(collective) => ranks,
            _ => 1,
        };
        // A collective that only moves data uses one pattern, of which each rank writes its part.
        let source = if reduces(collective) { rank } else { 0 };
        let input = Pattern::input(data_type, operator, ranks, source);
        let result = (operands > 0).then(|| Pattern::result(data_type, operator, ranks, operands));
        Self { comm, case, buffers, input, result, bytes: 0, start: 0 }
    }

    /// The whole output buffer, which has the sweep's largest size.
    pub(crate) fn output_buffer(&self) -> &[u8] {
        &self.buffers.output
    }

    /// Sets the size of the whole vector, which is a whole number of elements and of blocks.
    pub(crate) fn resize(&mut self, bytes: usize) {
        self.bytes = bytes;
    }

    /// The bytes of the whole vector that this rank's input holds, and those that its output holds.
    fn parts(&self) -> [Range<usize>; 2] {
        let (rank, block) = (self.comm.rank(), self.bytes / self.comm.size());
        let (own, all) = (rank * block..(rank + 1) * block, 0..self.bytes);
        let is_root = rank == self.case.root;
        match self.case.collective.without_counts() {
            Collective::Broadcast if !is_root => [0..0, all],
            Collective::Gather if !is_root => [own, 0..0],
            Collective::Scatter if !is_root => [0..0, own],
            Collective::Allgather | Collective::Gather => [own, all],
            Collective::ReduceScatter | Collective::Scatter => [all, own],
            _ => [all.clone(), all],
        }
    }

    /// Writes an input that differs from the last one.
    pub(crate) fn rewrite(&mut self) {
        self.start += 1;
        let [input, output] = self.parts();
        let buffer = match self.case.in_place {
            true if output.len() == self.bytes => &mut self.buffers.output[input.clone()],
            true => &mut self.buffers.output[..input.len()],
            false => &mut self.buffers.input[..input.len()],
        };
        let start = |offset| self.start + offset / self.case.data_type.size();
        if self.case.collective.without_counts() != Collective::Alltoall {
            return self.input.write(start(input.start), buffer);
        }
        // The outputs of all ranks, end to end, then form the pattern.
        let block = self.bytes / self.comm.size();
        for (reader, part) in buffer.chunks_mut(block.max(1)).enumerate() {
            self.input.write(start(reader * self.bytes + self.comm.rank() * block), part);
        }
    }

    /// Reads this rank's result, and counts the elements that are wrong for the latest input.
    pub(crate) fn count_wrong(&self) -> u64 {
        let [_, part] = self.parts();
        let offset = match self.case.collective.without_counts() {
            Collective::Alltoall => self.comm.rank() * self.bytes,
            _ => part.start,
        };
        let start = self.start + offset / self.case.data_type.size();
        let output = &self.buffers.output[..part.len()];
        self.result.as_ref().map_or(0, |result| result.count_wrong(start, output))
    }

    /// The call's input, unless it is in place, and its output.
    pub(crate) fn arguments(&mut self) -> (Option<&[u8]>, &mut [u8]) {
        let [input, output] = self.parts().map(|part| part.len());
        match self.case.in_place {
            true => (None, &mut self.buffers.output[..input.max(output)]),
            false => (Some(&self.buffers.input[..input]), &mut self.buffers.output[..output]),
        }
    }

    /// Equal counts of bytes, if the collective takes counts.
    fn counts(&self) -> Vec<usize> {
        let (collective, ranks) = (self.case.collective, self.comm.size());
        vec![self.bytes / ranks; if collective == collective.without_counts() { 0 } else { ranks }]
    }

    /// Like [`time_call`](Self::time_call), with `algorithm` forced if there is one.
    pub(crate) fn time_with(&mut self, algorithm: Option<Algorithm>) -> Result<Duration> {
        let (comm, case, counts) = (self.comm, self.case, &self.counts());
        match self.arguments() {
            (None, output) => time_forced(comm, case, (InPlace, output, counts), algorithm),
            (Some(input), output) => time_forced(comm, case, (input, output, counts), algorithm),
        }
    }

    /// Passes a barrier, makes the call, and returns how long the call took on this rank.
    pub(crate) fn time_call(&mut self) -> Result<Duration> {
        let (comm, case, counts) = (self.comm, self.case, &self.counts());
        let Case { collective, data_type, operator, root, .. } = case;
        let dynamic = Dynamic::new(data_type, operator);
        // The default case uses the typed call that a user would write, with no dispatch at run
        // time.
        let is_typed = (data_type, operator) == (DataType::F64, Operator::Sum);
        match (collective, self.arguments()) {
            (Collective::Barrier, _) => timed(comm, || comm.barrier()),
            (Collective::Broadcast, (_, buffer)) => timed(comm, || comm.broadcast(buffer, root)),
            (_, (None, output)) if !reduces(collective) => {
                time_blocks(comm, case, (InPlace, output, counts))
            }
            (_, (Some(input), output)) if !reduces(collective) => {
                time_blocks(comm, case, (input, output, counts))
            }
            (_, (None, output)) if is_typed => {
                time_reduction::<f64>(comm, case, InPlace, cast_slice_mut(output), Sum)
            }
            (_, (Some(input), output)) if is_typed => {
                let input: &[f64] = cast_slice(input);
                time_reduction::<f64>(comm, case, input, cast_slice_mut(output), Sum)
            }
            (_, (None, output)) => time_reduction(comm, case, InPlace, output, dynamic),
            (_, (Some(input), output)) => time_reduction(comm, case, input, output, dynamic),
        }
    }
}

/// Times the call through a [`Call`], so that every algorithm in a comparison has the same
/// overhead.
fn time_forced<'a, I: Input<u8>>(
    comm: &Communicator,
    case: Case,
    (input, output, counts): (I, &'a mut [u8], &'a [usize]),
    algorithm: Option<Algorithm>,
) -> Result<Duration> {
    fn time<I: Input<u8>, O: AsMut<[u8]>>(
        comm: &Communicator,
        call: Call<'_, u8, I, O>,
        algorithm: Option<Algorithm>,
    ) -> Result<Duration> {
        let call = algorithm.into_iter().fold(call, Call::algorithm);
        timed(comm, || comm.run(call).map(drop))
    }
    let op = Dynamic::new(case.data_type, case.operator);
    let call: Call<'a, _, _, _> = match case.collective {
        Collective::Barrier => return time(comm, Call::barrier(), algorithm),
        Collective::Broadcast => return time(comm, Call::broadcast(output, case.root), algorithm),
        Collective::Allgather => Call::allgather(input, output),
        Collective::Gather => Call::gather(input, output, case.root),
        Collective::Scatter => Call::scatter(input, output, case.root),
        Collective::Alltoall => Call::alltoall(input, output),
        Collective::Allgatherv => Call::allgatherv(input, output, counts),
        Collective::Gatherv => Call::gatherv(input, output, counts, case.root),
        Collective::Scatterv => Call::scatterv(input, counts, output, case.root),
        Collective::Alltoallv => Call::alltoallv(input, counts, output, counts),
        Collective::Allreduce => Call::allreduce(input, output, op),
        Collective::Reduce => Call::reduce(input, output, op, case.root),
        Collective::Scan => Call::scan(input, output, op),
        Collective::Exscan => Call::exscan(input, output, op),
        Collective::ReduceScatter => Call::reduce_scatter_block(input, output, op),
        other => unreachable!("the benchmark does not know the collective {other}"),
    };
    time(comm, call, algorithm)
}

/// Whether a collective takes an operator.
pub fn reduces(collective: Collective) -> bool {
    collective.is_a_reduction()
}

fn time_blocks(
    comm: &Communicator,
    Case { collective, root, .. }: Case,
    (input, output, counts): (impl Input<u8>, &mut [u8], &[usize]),
) -> Result<Duration> {
    match collective {
        Collective::Allgather => timed(comm, || comm.allgather(input, output)),
        Collective::Gather => timed(comm, || comm.gather(input, output, root).map(drop)),
        Collective::Scatter => timed(comm, || comm.scatter(input, output, root)),
        Collective::Alltoall => timed(comm, || comm.alltoall(input, output)),
        Collective::Allgatherv => timed(comm, || comm.allgatherv(input, output, counts)),
        Collective::Gatherv => timed(comm, || comm.gatherv(input, output, counts, root).map(drop)),
        Collective::Scatterv => timed(comm, || comm.scatterv(input, counts, output, root)),
        Collective::Alltoallv => timed(comm, || comm.alltoallv(input, counts, output, counts)),
        other => unreachable!("the benchmark does not know the collective {other}"),
    }
}

fn time_reduction<T>(
    comm: &Communicator,
    case: Case,
    input: impl Input<T>,
    output: &mut [T],
    op: impl Op<T> + Send,
) -> Result<Duration> {
    match case.collective {
        Collective::Allreduce => timed(comm, || comm.allreduce(input, output, op)),
        Collective::Reduce => timed(comm, || comm.reduce(input, output, op, case.root).map(drop)),
        Collective::Scan => timed(comm, || comm.scan(input, output, op)),
        Collective::Exscan => timed(comm, || comm.exscan(input, output, op).map(drop)),
        Collective::ReduceScatter => timed(comm, || comm.reduce_scatter_block(input, output, op)),
        other => unreachable!("the benchmark does not know the collective {other}"),
    }
}

/// Passes a barrier and times `call`. The barrier is in this function so that no dispatch comes
/// between the barrier and the clock.
#[inline]
pub(crate) fn timed<E>(
    comm: &Communicator,
    call: impl FnOnce() -> Result<(), E>,
) -> Result<Duration>
where
    Error: From<E>,
{
    comm.barrier().map_err(Error::Engine)?;
    let began = Instant::now();
    call()?;
    Ok(began.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_was_left_out_is_noticed_wherever_it_would_have_written() {
        for &collective in Collective::ALL.iter().filter(|&&of| of != Collective::Barrier) {
            let (data_type, operator) = (DataType::I64, Operator::Sum);
            let in_place = collective == Collective::Broadcast;
            let case = Case { collective, data_type, operator, root: 1, in_place };
            let wrong = allfold::loopback(3, |comm| {
                let mut buffers = Buffers::new(48, in_place).unwrap();
                let mut workload = Workload::new(&comm, case, &mut buffers);
                workload.resize(48);
                workload.rewrite();
                workload.time_call().unwrap();
                assert_eq!(workload.count_wrong(), 0, "{collective}");
                workload.rewrite();
                comm.barrier().unwrap();
                workload.count_wrong()
            });
            let expected = match collective.without_counts() {
                Collective::Reduce | Collective::Gather => [0, 6, 0],
                Collective::Exscan => [0, 6, 6],
                Collective::ReduceScatter | Collective::Scatter => [2, 2, 2],
                Collective::Broadcast => [6, 0, 6],
                _ => [6, 6, 6],
            };
            assert_eq!(wrong, expected, "{collective}");
        }
    }
}
