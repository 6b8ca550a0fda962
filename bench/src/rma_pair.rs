//! Timed RDMA writes and reads between two ranks, with the loops of perftest's `ib_write_lat` and its kin.
//!
//! The operations go straight to libfabric, which never reports a dead peer. So each rank keeps a receive
//! open on the job's communicator, for the message that ends a batch, and tests it whenever it has waited
//! for a while. The receive fails if the peer has died.

use crate::check::Pattern;
use crate::{Error, Result, job};
use allfold::transport::Group;
use allfold::{Call, Communicator, Config, DataType, Fabric, InPlace, Operator, Request};
use allfold_ofi::{Operation, Rma, Wish};
use std::io;
use std::time::{Duration, Instant};

/// The polls that find nothing between two looks at the clock. Fewer would disturb short waits.
const POLLS_PER_LOOK: u32 = 1024;

/// The time between two tests of the receive. A test delays an operation that comes just then, and a
/// longer time delays the end of each batch.
const TEST_INTERVAL: Duration = Duration::from_millis(2);

const END_TAG: u32 = 0;

/// One rank's end of a pair.
pub(crate) struct RmaPair<'a> {
    job: &'a Communicator,
    rma: Rma,
    operation: Operation,
    peer: usize,
    /// Whether this rank starts the operations, and times them.
    is_initiator: bool,
    /// The payloads of this rank and of its peer.
    payloads: [Pattern; 2],
    /// The offset into the payloads at which this batch's data starts.
    start: usize,
    /// How long an operation may take between two living ranks.
    silence: Duration,
}

/// The receive for the peer's message that it has no more operations in this batch.
type End = Request<'static, InPlace, [u8; 1]>;

impl<'a> RmaPair<'a> {
    /// All ranks of `job` call this with the same `pairs`, in which no rank appears twice. Each rank opens
    /// an endpoint on the device that `job` uses.
    pub(crate) fn connect(
        job: &'a Communicator,
        config: &Config,
        pairs: &[[usize; 2]],
        (operation, most_bytes): (Operation, usize),
    ) -> Result<Option<Self>> {
        let rank = job.rank();
        let mine = pairs.iter().find(|pair| pair.contains(&rank));
        let peer = mine.map(|pair| pair[usize::from(pair[0] == rank)]);
        let Some(Fabric { provider, device, interface, .. }) = job.fabric().cloned() else {
            return Err(Error::Refused("RMA needs the transport ofi".to_owned()));
        };
        let [provider, device, interface] = [provider, device, interface].map(Some);
        let request = Wish { provider, device, interface };
        let group = Group::new(rank, (0..job.size()).collect());
        let mut exchange = |mine: &[u8]| job::gather_bytes(job, mine).map_err(io::Error::other);
        let rma = Rma::connect(&request, (operation, most_bytes), peer, &group, &mut exchange);
        let rma = job::first_failure(job, rma.map_err(Error::from))?;
        Ok(rma.zip(peer).map(|(rma, peer)| Self {
            job,
            rma,
            operation,
            peer,
            is_initiator: mine == Some(&[rank, peer]),
            payloads: [rank, peer]
                .map(|of| Pattern::input(DataType::U8, Operator::Sum, job.size(), of)),
            start: 0,
            silence: config.silence.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX),
        }))
    }

    /// Writes a new payload, makes `repeats` repeats, and checks the bytes that have come. A repeat is a
    /// round trip of notifying writes, or else `window` operations and the wait for them. Returns each
    /// repeat's microseconds per operation, which only the initiator has, and the number of wrong bytes.
    pub(crate) fn time(
        &mut self,
        window: usize,
        bytes: usize,
        repeats: usize,
    ) -> Result<(Vec<f64>, u64)> {
        self.start += 1;
        // SAFETY: the last batch has ended on both ranks, and the peer starts the next after our message.
        let [outgoing, _] = unsafe { self.rma.buffers(bytes) };
        self.payloads[0].write(self.start, outgoing);
        // The vector is filled now, so that no page fault is timed.
        let mut stamps = vec![Instant::now(); if self.is_initiator { repeats + 1 } else { 0 }];
        self.job.send_receive(&[0_u8], self.peer, &mut [0], self.peer, END_TAG)?;

        let end = &mut self.job.start(Call::receive([0_u8], self.peer, END_TAG));
        let is_ping_pong = self.operation == Operation::WriteAndNotify;
        // The first repeat is not timed, since it may have to make the connection.
        match (is_ping_pong, self.is_initiator) {
            (true, true) => self.ping(bytes, &mut stamps, end)?,
            (true, false) => self.pong(bytes, repeats + 1, end)?,
            (false, true) => self.stream(bytes, window, &mut stamps, end)?,
            (false, false) => {}
        }
        self.finish_batch(end)?;

        let has_received = is_ping_pong || self.is_initiator == (self.operation == Operation::Read);
        // SAFETY: the batch has ended on both ranks.
        let [_, incoming] = unsafe { self.rma.buffers(bytes) };
        let wrong =
            if has_received { self.payloads[1].count_wrong(self.start, incoming) } else { 0 };
        let operations = if is_ping_pong { 2 } else { window };
        Ok((crate::pair::micros_each(&stamps, operations), wrong))
    }

    /// The clock is read while the write is in flight, when this rank would only wait.
    fn ping(&mut self, bytes: usize, stamps: &mut [Instant], end: &mut End) -> Result<()> {
        for stamp in stamps {
            self.poll_until(end, |rma| rma.post(bytes))?;
            *stamp = Instant::now();
            self.poll_until(end, |rma| Ok(rma.take_arrival()))?;
        }
        Ok(())
    }

    fn pong(&mut self, bytes: usize, trips: usize, end: &mut End) -> Result<()> {
        for _ in 0..trips {
            self.poll_until(end, |rma| Ok(rma.take_arrival()))?;
            self.poll_until(end, |rma| rma.post(bytes))?;
        }
        Ok(())
    }

    fn stream(
        &mut self,
        bytes: usize,
        window: usize,
        stamps: &mut [Instant],
        end: &mut End,
    ) -> Result<()> {
        for (index, stamp) in stamps.iter_mut().enumerate() {
            for _ in 0..if index == 0 { 1 } else { window } {
                self.poll_until(end, |rma| rma.post(bytes))?;
            }
            self.poll_until(end, |rma| Ok(rma.is_idle()))?;
            *stamp = Instant::now();
        }
        Ok(())
    }

    /// Each rank serves the other's operations until it hears that they have all completed. The target
    /// speaks second, since a send may block, and would hold up the operations that are being timed.
    fn finish_batch(&mut self, end: &mut End) -> Result<()> {
        self.poll_until(end, |rma| Ok(rma.is_idle()))?;
        if self.is_initiator {
            self.job.send(&[0_u8], self.peer, END_TAG)?;
        }
        let mut pause = Pause::default();
        while pause.next().is_none() || !end.test()? {
            self.rma.poll().map_err(|cause| self.failure(cause))?;
        }
        if !self.is_initiator {
            self.job.send(&[0_u8], self.peer, END_TAG)?;
        }
        Ok(())
    }

    /// Polls until `is_done`, which is asked first. Fails if the peer dies or nothing happens for too long.
    #[inline]
    fn poll_until(
        &mut self,
        end: &mut End,
        mut is_done: impl FnMut(&mut Rma) -> Result<bool, String>,
    ) -> Result<()> {
        let mut pause = Pause::default();
        while !is_done(&mut self.rma).map_err(|cause| self.failure(cause))? {
            if self.rma.poll().map_err(|cause| self.failure(cause))? {
                pause = Pause::default();
            } else if let Some(waited) = pause.next() {
                end.test()?;
                if waited > self.silence {
                    let seconds = self.silence.as_secs_f64();
                    return Err(
                        self.failure(format!("has seen no operation complete for {seconds} s"))
                    );
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn failure(&self, cause: String) -> Error {
        Error::Rma { ranks: [self.job.rank(), self.peer], cause }
    }
}

/// A run of polls that have found nothing.
#[derive(Default)]
struct Pause {
    polls: u32,
    /// The first look at the clock, and how long after that the last test was due.
    clock: Option<(Instant, Duration)>,
}

impl Pause {
    /// Counts a poll. If a test is due, returns how long the pause has lasted.
    #[inline]
    fn next(&mut self) -> Option<Duration> {
        self.polls = (self.polls + 1) % POLLS_PER_LOOK;
        if self.polls > 0 {
            return None;
        }
        // The peer may be waiting for this CPU.
        std::thread::yield_now();
        let (began, tested) = self.clock.get_or_insert_with(|| (Instant::now(), Duration::ZERO));
        let waited = began.elapsed();
        (waited >= *tested + TEST_INTERVAL).then(|| *tested = waited).map(|()| waited)
    }
}
