//! Timed messages between two ranks.
//!
//! A message is a broadcast in a communicator of the two ranks. It therefore works on any
//! transport, includes the engine's overhead, and fails with an error if the other rank has died.

use crate::check::Pattern;
use crate::workload::Buffers;
use crate::{Error, Result};
use allfold::{Communicator, DataType, Operator};
use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::time::Instant;

/// What one repeat sends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Traffic {
    /// A message, and one as long in return.
    PingPong,
    /// This many messages, and a byte in return once all have arrived.
    Window(usize),
}

/// Refuses a job that has no pair.
pub(crate) fn check_ranks(benchmark: impl Display, ranks: usize) -> Result<()> {
    match ranks {
        2.. => Ok(()),
        _ => Err(Error::Refused(format!("{benchmark} needs a pair: start 2 or more ranks"))),
    }
}

/// One rank's end of a pair. Like `Communicator`, its methods take `&self`.
pub(crate) struct Pair<'a> {
    comm: Communicator,
    buffers: RefCell<&'a mut Buffers>,
    /// The payload of each of the two ranks. Every rank of the job has a different payload.
    payloads: [Pattern; 2],
    /// The offset into the payloads at which the messages start.
    start: Cell<usize>,
    /// The wrong bytes that this rank has received since the last `take_wrong`.
    wrong: Cell<u64>,
}

impl<'a> Pair<'a> {
    /// All ranks of `job` call this with the same `pairs`, in which no rank appears twice. The two
    /// ranks of a pair become ranks 0 and 1 of its communicator, in the order given.
    pub(crate) fn connect(
        job: &Communicator,
        pairs: &[[usize; 2]],
        buffers: &'a mut Buffers,
    ) -> Result<Option<Self>> {
        let mine = pairs.iter().find(|pair| pair.contains(&job.rank()));
        let is_second = mine.is_some_and(|pair| pair[1] == job.rank());
        let comm = job.split_or_skip(mine.map(|pair| pair[0]), u8::from(is_second))?;
        Ok(comm.zip(mine).map(|(comm, ranks)| {
            let payload = |rank| Pattern::input(DataType::U8, Operator::Sum, job.size(), rank);
            let (buffers, payloads) = (RefCell::new(buffers), ranks.map(payload));
            Self { comm, buffers, payloads, start: Cell::new(0), wrong: Cell::new(0) }
        }))
    }

    pub(crate) fn comm(&self) -> &Communicator {
        &self.comm
    }

    /// Writes a new payload, sends it `repeats` times from `sender`, and checks the last message.
    /// On the sender, returns each repeat's one-way microseconds per message. On the other rank,
    /// returns an empty list.
    pub(crate) fn time(
        &self,
        traffic: Traffic,
        sender: usize,
        bytes: usize,
        repeats: usize,
    ) -> Result<Vec<f64>> {
        let (comm, rank) = (&self.comm, self.comm.rank());
        let mut buffers = self.buffers.borrow_mut();
        let [outgoing, incoming] = buffers.both(bytes);
        self.start.update(|start| start + 1);
        self.payloads[rank].write(self.start.get(), outgoing);
        // The vector is filled now, so that no page fault is timed.
        let mut stamps = vec![Instant::now(); if rank == sender { repeats + 1 } else { 0 }];
        match (traffic, rank == sender) {
            (Traffic::PingPong, true) => ping(comm, outgoing, incoming, &mut stamps)?,
            (Traffic::PingPong, false) => pong(comm, outgoing, incoming, repeats + 1)?,
            (Traffic::Window(window), true) => stream(comm, outgoing, window, &mut stamps)?,
            (Traffic::Window(window), false) => drain(comm, incoming, window, repeats)?,
        }
        let (messages, has_received) = match traffic {
            Traffic::PingPong => (2, true),
            Traffic::Window(window) => (window, rank != sender),
        };
        if has_received {
            let wrong = self.payloads[1 - rank].count_wrong(self.start.get(), incoming);
            self.wrong.update(|before| before + wrong);
        }
        Ok(micros_each(&stamps, messages))
    }

    /// Returns the number of wrong bytes that this rank has received, and resets it.
    pub(crate) fn take_wrong(&self) -> u64 {
        self.wrong.take()
    }

    /// Both ranks call this together.
    pub(crate) fn finish(self) -> Result<()> {
        Ok(self.comm.finish()?)
    }
}

/// The microseconds for one message in each repeat, which has `messages` and lies between two stamps.
pub(crate) fn micros_each(stamps: &[Instant], messages: usize) -> Vec<f64> {
    // A coarse clock can give a time of zero, and JSON has no infinity for the rate.
    let nanos = stamps.windows(2).map(|two| (two[1] - two[0]).as_nanos().max(1));
    nanos.map(|nanos| nanos as f64 / 1e3 / messages as f64).collect()
}

/// The clock is read while the message is in flight, when this rank would only wait. The time
/// between two readings is still a whole round trip.
fn ping(
    comm: &Communicator,
    outgoing: &mut [u8],
    incoming: &mut [u8],
    stamps: &mut [Instant],
) -> Result<()> {
    let rank = comm.rank();
    for stamp in stamps {
        comm.broadcast(outgoing, rank)?;
        *stamp = Instant::now();
        comm.broadcast(incoming, 1 - rank)?;
    }
    Ok(())
}

fn pong(comm: &Communicator, outgoing: &mut [u8], incoming: &mut [u8], trips: usize) -> Result<()> {
    let rank = comm.rank();
    for _ in 0..trips {
        comm.broadcast(incoming, 1 - rank)?;
        comm.broadcast(outgoing, rank)?;
    }
    Ok(())
}

/// The first time stamp follows an empty window, whose answer shows that the other rank is ready.
fn stream(
    comm: &Communicator,
    outgoing: &mut [u8],
    window: usize,
    stamps: &mut [Instant],
) -> Result<()> {
    let rank = comm.rank();
    for (index, stamp) in stamps.iter_mut().enumerate() {
        for _ in 0..window * index.min(1) {
            comm.broadcast(outgoing, rank)?;
        }
        comm.broadcast(&mut [0_u8], 1 - rank)?;
        *stamp = Instant::now();
    }
    Ok(())
}

fn drain(comm: &Communicator, incoming: &mut [u8], window: usize, windows: usize) -> Result<()> {
    let rank = comm.rank();
    comm.broadcast(&mut [0_u8], rank)?;
    for _ in 0..windows {
        for _ in 0..window {
            comm.broadcast(incoming, 1 - rank)?;
        }
        comm.broadcast(&mut [0_u8], rank)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each rank that is in the pair: the number of times it measured, and whether it found
    /// wrong bytes.
    fn outcomes(traffic: Traffic, sender: usize, is_skewed: bool) -> Vec<Option<(usize, bool)>> {
        allfold::loopback(3, |job| {
            let mut buffers = Buffers::new(100, false).unwrap();
            let pair = Pair::connect(&job, &[[2, 0]], &mut buffers).unwrap()?;
            pair.start.set(usize::from(is_skewed && job.rank() == 0));
            let times = pair.time(traffic, sender, 100, 3).unwrap();
            Some((times.len(), pair.take_wrong() > 0))
        })
    }

    #[test]
    fn only_the_sender_has_times() {
        for traffic in [Traffic::PingPong, Traffic::Window(4)] {
            assert_eq!(outcomes(traffic, 0, false), [Some((0, false)), None, Some((3, false))]);
            assert_eq!(outcomes(traffic, 1, false), [Some((3, false)), None, Some((0, false))]);
        }
    }

    #[test]
    fn a_stale_payload_is_noticed_by_whoever_receives_it() {
        assert_eq!(outcomes(Traffic::PingPong, 0, true), [Some((0, true)), None, Some((3, true))]);
        let streamed = outcomes(Traffic::Window(4), 0, true);
        assert_eq!(streamed, [Some((0, true)), None, Some((3, false))]);
    }
}
