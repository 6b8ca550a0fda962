//! The start-up exchange, under every launcher: rank 0 listens, the others prove that they hold the
//! job's token, and each allgather goes through it. The sockets are closed once the transport stands.
//!
//! Rank 0 answers with a verdict, which is empty or a notice, and then every rank's bytes.

use super::door::{Door, RoomForFiles};
use super::handshake::{self, Claim, Knock};
use super::launch::Launch;
use super::root::Root;
use super::wire::{self, Deadline, Timed};
use crate::error::Notice;
use crate::roster::Roster;
use crate::{Error, ErrorKind, Result};
use allfold_transport::{Exchange, Rank};
use socket2::Socket;
use std::io::{self, BufReader, Write};
use std::time::Duration;

/// How much longer than rank 0 the others wait, so that they hear from it who was missing.
const GRACE: Duration = Duration::from_secs(1);

/// How long rank 0 goes on admitting ranks after one has claimed another size. More of them hear
/// the cause if it is longer, but those that rank 0 still counts on may not exist.
const DOOMED_PATIENCE: Duration = Duration::from_secs(2);

/// The longest pause between tries to reach rank 0: a little delay against a busy machine.
const LONGEST_REDIAL: Duration = Duration::from_millis(20);

/// How long an address may at first stay silent before the next is tried. It doubles with each round
/// of tries: a quick way past a firewall, against a busy rank 0.
const FIRST_SILENCE: Duration = Duration::from_secs(1);

/// Where that doubling ends.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);

/// The longest notice that rank 0 sends.
const NOTICE_BYTES: usize = 1 << 16;

pub(super) struct Rendezvous {
    roster: Roster,
    timeout: Option<Duration>,
    /// On rank 0, the sockets to ranks 1 and up; elsewhere, the one to rank 0.
    links: Vec<Socket>,
    _room: Option<RoomForFiles>,
}

impl Rendezvous {
    /// Returns once all ranks have come.
    pub(super) fn meet(launch: &Launch, timeout: Option<Duration>) -> Result<Self> {
        let roster = Roster::of_strangers(launch.rank, launch.size);
        let room = (launch.rank == 0).then(|| RoomForFiles::make(launch.size)).flatten();
        let mut this = Self { roster: roster.clone(), timeout, links: Vec::new(), _room: room };
        let unusable = |error: io::Error| {
            let cure = match error.raw_os_error() {
                Some(nix::libc::EMFILE) => "it needs a file for each rank, so raise `ulimit -n`",
                _ => "ALLFOLD_ROOT must be a free port on rank 0's host",
            };
            let what = format!("cannot use {} for the start-up: {error}; {cure}", launch.root);
            roster.own_fault(ErrorKind::Startup, what)
        };
        let root = Root::resolve(&launch.root).map_err(unusable)?;
        match (launch.rank == 0).then(|| Door::open(&root, launch)) {
            Some(Ok(door)) => {
                let verdict = this.admit(door).map_err(unusable).flatten();
                this.answer(verdict.map(|()| Vec::new()))?;
            }
            Some(Err(error)) => {
                // If another rank 0 of this job has the address, it should hear of its rival.
                this.timeout = Some(GRACE);
                let told =
                    (error.kind() == io::ErrorKind::AddrInUse).then(|| this.call(&root, launch));
                let about_us = |told: &Error| told.kind() == ErrorKind::InvalidSetting;
                return Err(told
                    .and_then(Result::err)
                    .filter(about_us)
                    .unwrap_or_else(|| unusable(error)));
            }
            None => this.call(&root, launch)?,
        }
        Ok(this)
    }

    /// Finds rank 0 at one of its addresses, and waits for its verdict.
    fn call(&mut self, root: &Root, launch: &Launch) -> Result<()> {
        let deadline = Deadline::after(self.timeout);
        let (mut pause, mut silence) = (Duration::from_micros(200), FIRST_SILENCE);
        loop {
            let (mut is_refused, mut causes) = (false, Vec::new());
            for address in &root.addresses {
                let answer_by = deadline.earlier(Deadline::after(Some(silence)));
                match handshake::knock(address, launch, answer_by, deadline) {
                    Ok(Knock::Admitted(link)) => {
                        self.links.push(link);
                        return self.ask(&[], 0, deadline).map(drop);
                    }
                    Ok(Knock::Refused) => is_refused = true,
                    Err(error) => causes.push(error.to_string()),
                }
            }
            if is_refused {
                let what = format!(
                    "has another ALLFOLD_TOKEN, or a stranger listens in its place at {}",
                    launch.root
                );
                return Err(self.roster.fault(ErrorKind::Startup, 0, what));
            }
            if deadline.has_passed() {
                causes.dedup();
                let what = format!("never listened at {}: {}", launch.root, causes.join("; "));
                return Err(self.roster.fault(ErrorKind::TimedOut, 0, what));
            }
            std::thread::sleep(pause);
            (pause, silence) = (LONGEST_REDIAL.min(2 * pause), LONGEST_SILENCE.min(2 * silence));
        }
    }

    /// Sends `request` to rank 0, and reads its verdict and `parts` frames.
    fn ask(&self, request: &[u8], parts: usize, deadline: Deadline) -> Result<Vec<Vec<u8>>> {
        let deadline = Deadline::after(deadline.left().map(|left| left.saturating_add(GRACE)));
        let mut link = BufReader::new(Timed(&self.links[0], deadline));
        // If rank 0 has hung up, its verdict may still say why.
        let _ = link.get_mut().write_all(request);
        let mut next = || wire::read_frame(&mut link).map_err(|error| self.lost(0, &error));
        match Notice::decode(&next()?) {
            Some(notice) => Err(self.roster.error(notice)),
            None => (0..parts).map(|_| next()).collect(),
        }
    }

    /// Lets guests in until there is one for each other rank. Returns whether they make up the job.
    fn admit(&mut self, mut door: Door<'_>) -> io::Result<Result<()>> {
        let mut deadline = Deadline::after(self.timeout);
        let mut guests: Vec<(Claim, Socket)> = Vec::new();
        while guests.len() < self.roster.size() - 1 && !deadline.has_passed() {
            for (claim, link) in door.next_guests(deadline)? {
                deadline = deadline.earlier(Deadline::after(Some(claim.patience)));
                if claim.size != self.roster.size() {
                    deadline = deadline.earlier(Deadline::after(Some(DOOMED_PATIENCE)));
                }
                guests.push((claim, link));
            }
        }
        guests.sort_by_key(|(claim, _)| claim.rank);
        let claims: Vec<_>;
        (claims, self.links) = guests.into_iter().unzip();
        Ok(self.check_guests(&claims))
    }

    fn check_guests(&self, guests: &[Claim]) -> Result<()> {
        let size = self.roster.size();
        let mut claims = vec![0; size];
        claims[0] = 1;
        for &Claim { rank, size: theirs, .. } in guests {
            if theirs != size || rank >= size {
                let message =
                    format!("rank {rank} has ALLFOLD_SIZE={theirs}, but rank 0 has {size}");
                return Err(self.roster.blame(ErrorKind::InvalidSetting, &[rank, 0], message));
            }
            claims[rank] += 1;
        }
        if let Some(rank) = claims.iter().position(|&claims| claims > 1) {
            let what = format!("is claimed by {} processes; check ALLFOLD_RANK", claims[rank]);
            return Err(self.roster.fault(ErrorKind::InvalidSetting, rank, what));
        }
        let absent: Vec<_> = (0..size).filter(|&rank| claims[rank] == 0).collect();
        if absent.is_empty() {
            return Ok(());
        }
        Err(absence(&self.roster, &absent))
    }

    /// Passes the outcome of a stage on to all other ranks.
    fn answer(&self, outcome: Result<Vec<Vec<u8>>>) -> Result<Vec<Vec<u8>>> {
        let bytes = match &outcome {
            Ok(parts) => wire::frames([&[][..]].into_iter().chain(parts.iter().map(Vec::as_slice))),
            Err(error) => wire::frames([&error.notice().encode(NOTICE_BYTES)[..]]),
        };
        let deadline = Deadline::after(self.timeout);
        for link in &self.links {
            // A rank that has gone is missed at the next stage, or in the first call.
            let _ = Timed(link, deadline).write_all(&bytes);
        }
        outcome
    }

    fn lost(&self, rank: Rank, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::WouldBlock => {
                self.roster.fault(ErrorKind::TimedOut, rank, "stopped answering during start-up")
            }
            _ => self.roster.fault(ErrorKind::Startup, rank, "ended during start-up"),
        }
    }
}

impl Exchange for Rendezvous {
    fn allgather(&mut self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let deadline = Deadline::after(self.timeout);
        let all = if self.roster.rank == 0 {
            let theirs = self.links.iter().zip(1..).map(|(link, rank)| {
                wire::read_frame(&mut Timed(link, deadline))
                    .map_err(|error| self.lost(rank, &error))
            });
            self.answer([Ok(mine.to_vec())].into_iter().chain(theirs).collect())
        } else {
            self.ask(&wire::frames([mine]), self.roster.size(), deadline)
        };
        all.map_err(io::Error::other)
    }
}

/// The error that `ranks` never came.
pub(super) fn absence(roster: &Roster, ranks: &[Rank]) -> Error {
    let message = format!("{} did not join the job in time", roster.names(ranks));
    roster.blame(ErrorKind::TimedOut, ranks, message)
}
