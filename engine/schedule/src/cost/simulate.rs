//! Runs all ranks' schedules in virtual time.
//!
//! Every rank has a clock. In a step it sends, waits for its messages, and then combines them.
//!
//! - On a node, a message is written once. The writer and each reader spend half of its transfer
//!   time, and the operator runs mostly while the message is read.
//! - Between nodes, every reader gets its own copy, and transfers do not overlap with the operator.
//!   A rank sends and receives at the same time. The ranks that use a node's adapter in the same
//!   round share it evenly.
//! - In a [pipeline](crate::pipeline), the adapter moves the messages of a started round while the rank
//!   does other pieces' steps.
//!
//! Buffers never run out, and there is no other contention.

use super::load::{Scale, Volume};
use super::{Costs, Picos, Vector};
use crate::pipeline::Pipeline;
use crate::{MAX_FAN, Method, Rank, Schedule, Shape, Step, schedule};
use std::ops::Range;

/// The most messages in one piece. The simulator stores a few dozen bytes for each.
const MOST_MESSAGES: usize = 1 << 21;

/// The most messages in all pieces of a call. Simulating this many takes some seconds.
const MOST_EVENTS: u128 = 1 << 28;

/// A described machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// The costs inside a node. Their `operator` cost applies to all messages.
    pub node: Costs,
    /// Between nodes.
    pub fabric: Costs,
    /// The most bytes in a piece.
    pub piece_bytes: usize,
}

/// A call that is too large to be simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooLarge {
    /// The call has too many messages in each piece.
    #[error("it has more than {MOST_MESSAGES} messages for each piece; take fewer ranks")]
    Piece,
    /// The call has too many messages in all pieces together.
    #[error("it has more than {MOST_EVENTS} messages in all; take longer pieces")]
    Call,
    /// The clocks would overflow.
    #[error("it takes more than 200 days; take a shorter vector")]
    Time,
}

/// One end of a message.
#[derive(Clone, Copy)]
struct MessageEnd {
    volume: Volume,
    /// The message's index among the messages of its round.
    slot: u32,
    /// A send's readers on other nodes; for a receive, 1 if it comes from another node.
    remote: u8,
    /// Whether a send has readers on its own node.
    local: bool,
}

/// A step, reduced to what its timing depends on.
struct TimedStep {
    round: usize,
    rank: Rank,
    sends: Range<usize>,
    receives: Range<usize>,
    combined: Volume,
    /// The ranks that share this one's adapter in the round, going out and coming in.
    sharing: [u64; 2],
}

/// All ranks' schedules for one kind of call, ready to be run for any count.
pub struct Simulator {
    cluster: Cluster,
    size: usize,
    blocks: usize,
    ends: Vec<MessageEnd>,
    /// The steps of each phase, sorted by round and node.
    phases: [Vec<TimedStep>; 2],
    pipeline: Option<Pipeline>,
}

impl Simulator {
    /// `method` must serve `shape`. Unless it has a placement, each rank is on a node of its own.
    pub fn new(
        method: impl Into<Method>,
        shape: Shape,
        cluster: Cluster,
    ) -> Result<Self, TooLarge> {
        Self::read(&method.into(), shape, cluster)
    }

    fn read(method: &Method, shape: Shape, cluster: Cluster) -> Result<Self, TooLarge> {
        let node_of = |rank| method.placement.as_ref().map_or(rank, |nodes| nodes.node_of(rank));
        let count = |schedule: &Schedule| -> usize {
            schedule.steps.iter().map(|step| step.receives.len()).sum()
        };
        // Building schedules up to the limit takes seconds. Give up at once if each of a few ranks
        // has over twice its share of the limit.
        let few = [shape.size / 3, shape.size / 2, shape.size - 1];
        let is_long = |rank| count(&schedule(method, shape, rank)) * shape.size > 2 * MOST_MESSAGES;
        if few.into_iter().all(is_long) {
            return Err(TooLarge::Piece);
        }
        let mut this = Self {
            cluster,
            size: shape.size,
            blocks: 1,
            ends: Vec::new(),
            phases: Default::default(),
            pipeline: None,
        };
        let mut messages = 0;
        for rank in 0..shape.size {
            let schedule = schedule(method, shape, rank);
            this.blocks = schedule.blocks;
            messages += count(&schedule);
            if messages > MOST_MESSAGES {
                return Err(TooLarge::Piece);
            }
            for (phase, steps) in schedule.laps().enumerate() {
                let is_remote = |peer| node_of(peer) != node_of(rank);
                steps.iter().for_each(|step| this.add(phase, rank, step, is_remote));
            }
            this.pipeline = schedule.pipeline;
        }
        for phase in &mut this.phases {
            let node = |step: &TimedStep| (step.round, node_of(step.rank));
            phase.sort_by_key(node);
            for on_node in phase.chunk_by_mut(|a, b| node(a) == node(b)) {
                let users = |way: usize| on_node.iter().map(|step| step.sharing[way]).sum();
                let sharing = [users(0), users(1)];
                on_node.iter_mut().for_each(|step| step.sharing = sharing);
            }
        }
        Ok(this)
    }

    fn add(&mut self, phase: usize, rank: Rank, step: &Step, is_remote: impl Fn(Rank) -> bool) {
        let slot = |writer: Rank, lane: u64| (writer * MAX_FAN) as u32 + lane as u32;
        let first = self.ends.len();
        self.ends.extend(step.sends.iter().map(|send| {
            let remote = send.readers.iter().filter(|&&reader| is_remote(reader)).count();
            MessageEnd {
                volume: Volume::new(&send.blocks, send.form, 1),
                slot: slot(rank, send.lane),
                remote: remote as u8,
                local: remote < send.readers.len(),
            }
        }));
        let sends = first..self.ends.len();
        self.ends.extend(step.receives.iter().map(|receive| MessageEnd {
            volume: Volume::new(&receive.blocks, receive.form, 1),
            slot: slot(receive.writer, receive.lane),
            remote: is_remote(receive.writer).into(),
            local: false,
        }));
        let receives = sends.end..self.ends.len();
        let sharing = [&sends, &receives]
            .map(|ends| self.ends[ends.clone()].iter().any(|end| end.remote > 0).into());
        let (round, combined) = (step.round, Volume::combined_in(step));
        self.phases[phase].push(TimedStep { round, rank, sends, receives, combined, sharing });
    }

    /// The time from when all ranks enter a call on `vector` until the last leaves it.
    pub fn run(&self, vector: &Vector) -> Result<Picos, TooLarge> {
        self.run_in_pieces(vector, self.cluster.piece_bytes)
    }

    /// Like [`run`](Self::run), with at most `piece_bytes` in a piece.
    pub fn run_in_pieces(&self, vector: &Vector, piece_bytes: usize) -> Result<Picos, TooLarge> {
        let pieces = vector.pieces(piece_bytes);
        if (self.ends.len() / 2 + self.size) as u128 * pieces as u128 > MOST_EVENTS {
            return Err(TooLarge::Call);
        }
        let mut run = Run {
            simulator: self,
            scale: Scale::new(vector, pieces, self.blocks),
            clocks: vec![Clock::default(); self.size],
            arrivals: vec![Arrival::default(); self.size * MAX_FAN],
        };
        for phase in &self.phases {
            let rounds = Vec::from_iter(phase.chunk_by(|a, b| a.round == b.round));
            match self.pipeline.as_ref().filter(|_| pieces > 1) {
                Some(pipeline) => run.interleave(pipeline, &rounds, pieces),
                None => (0..pieces).flat_map(|_| &rounds).for_each(|steps| run.round(steps, false)),
            }
        }
        let last = run.clocks.iter().map(|clock| clock.now).max();
        last.filter(|&time| time < Picos::MAX).ok_or(TooLarge::Time)
    }
}

#[derive(Clone, Copy, Default)]
struct Clock {
    now: Picos,
    /// When the adapter has sent all of the step's messages.
    sent: Picos,
    /// When the rank has started the round that is under way on the fabric.
    started: Picos,
}

/// When a message gets to its readers.
#[derive(Clone, Copy, Default)]
struct Arrival {
    on_the_node: Picos,
    /// On other nodes. The copies for several readers go out side by side.
    first_byte: Picos,
    last_byte: Picos,
}

struct Run<'a> {
    simulator: &'a Simulator,
    scale: Scale,
    clocks: Vec<Clock>,
    /// By slot.
    arrivals: Vec<Arrival>,
}

impl Run<'_> {
    fn interleave(&mut self, pipeline: &Pipeline, rounds: &[&[TimedStep]], pieces: usize) {
        for iteration in 0..Pipeline::iterations(pieces) {
            for run in pipeline.runs.iter().filter(|run| run.piece(iteration, pieces).is_some()) {
                for steps in rounds.iter().filter(|steps| run.rounds.contains(&steps[0].round)) {
                    match run.only_starts {
                        true => steps.iter().for_each(|step| self.start(step)),
                        false => self.round(steps, pipeline.starts_early(steps[0].round)),
                    }
                }
            }
        }
    }

    fn start(&mut self, step: &TimedStep) {
        self.send(step, |end| !end.local);
        let clock = &mut self.clocks[step.rank];
        clock.started = clock.now;
    }

    fn round(&mut self, steps: &[TimedStep], is_started: bool) {
        steps.iter().for_each(|step| self.send(step, |end| end.local || !is_started));
        steps.iter().for_each(|step| self.receive_and_combine(step, is_started));
    }

    fn send(&mut self, step: &TimedStep, is_due: impl Fn(&MessageEnd) -> bool) {
        let Cluster { node, fabric, .. } = self.simulator.cluster;
        let Clock { now, sent, .. } = &mut self.clocks[step.rank];
        for end in self.simulator.ends[step.sends.clone()].iter().filter(|end| is_due(end)) {
            let arrival = &mut self.arrivals[end.slot as usize];
            if end.local {
                let writing = self.scale.times(end.volume, node.transfer / 2);
                *now = now.saturating_add(node.message).saturating_add(writing);
                arrival.on_the_node = now.saturating_add(node.latency);
            }
            if end.remote > 0 {
                let copies = u64::from(end.remote);
                let per_byte = fabric.transfer.saturating_mul(copies * step.sharing[0]);
                *now = now.saturating_add(fabric.message.saturating_mul(copies));
                let start = (*sent).max(*now);
                *sent = start.saturating_add(self.scale.times(end.volume, per_byte));
                arrival.first_byte = start.saturating_add(fabric.latency);
                arrival.last_byte = sent.saturating_add(fabric.latency);
            }
        }
    }

    fn receive_and_combine(&mut self, step: &TimedStep, is_started: bool) {
        let Cluster { node, fabric, .. } = self.simulator.cluster;
        let Clock { now, sent, started } = &mut self.clocks[step.rank];
        // The adapter receives one message after another, from the start of the step.
        let mut received_until = if is_started { *started } else { *now };
        let mut all_reading: Picos = 0;
        for end in &self.simulator.ends[step.receives.clone()] {
            let arrival = self.arrivals[end.slot as usize];
            *now = if end.remote == 0 {
                let reading = self.scale.times(end.volume, node.transfer.div_ceil(2));
                all_reading = all_reading.saturating_add(reading);
                (*now).max(arrival.on_the_node).saturating_add(node.message).saturating_add(reading)
            } else {
                let per_byte = fabric.transfer.saturating_mul(step.sharing[1]);
                let taking = self.scale.times(end.volume, per_byte);
                received_until = received_until.max(arrival.first_byte).saturating_add(taking);
                (*now).max(received_until).max(arrival.last_byte).saturating_add(fabric.message)
            };
        }
        let combining = self.scale.combining(step.combined, node.operator, all_reading);
        // A step inside the node does not wait for the sends of a started round.
        if self.simulator.ends[step.sends.clone()].iter().any(|end| end.remote > 0) {
            *now = (*now).max(*sent);
        }
        *now = now.saturating_add(combining);
    }
}
