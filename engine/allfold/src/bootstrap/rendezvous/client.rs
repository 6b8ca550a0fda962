//! The rendezvous on the ranks other than rank 0.

use super::protocol::{GRACE, HAS_RESULT, Parts, Reply, Request, ended, lost};
use super::relay::{self, Relay};
use crate::base::{ErrorKind, Result, Roster};
use crate::bootstrap::launch::Launch;
use crate::bootstrap::root::Root;
use crate::bootstrap::wire::Timed;
use allfold_oob::{CallError, Caller, Claim, Deadline, Key, Stream};
use std::io::ErrorKind::ConnectionRefused;
use std::io::{BufReader, Read, Write};
use std::time::Duration;

/// The longest pause between tries to reach rank 0. A longer one delays the job, and spares the host.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// How long an address may stay silent before the next is tried. The time doubles with each round of
/// tries: a short one gets past a firewall quickly, and a long one allows for a busy rank 0.
const FIRST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(8);

/// For this long, a refused call is taken to mean that rank 0 does not listen yet, and its later
/// addresses are not tried. Otherwise timing would decide which network the job starts on. A longer
/// time delays a job whose first address is rejected by a firewall.
const REFUSAL_TIME: Duration = Duration::from_millis(500);

/// Why this rank cannot join rank 0. These words go between rank 0's name and its address.
const OF_ANOTHER_JOB: &str =
    "has another ALLFOLD_TOKEN or is another job's, or a stranger listens in its place";
const OF_ANOTHER_VERSION: &str = "runs another version of allfold, which greets differently,";

pub(super) struct Client {
    roster: Roster,
    timeout: Option<Duration>,
    key: Key,
    pub(super) link: Stream,
    /// What has been read beyond a reply. Rank 0 reports a death without being asked.
    unread: Vec<u8>,
    pub(super) relay: Option<Relay>,
}

impl Client {
    /// Connects to rank 0 at one of its addresses, and waits until all ranks have connected.
    pub(super) fn connect(
        roster: &Roster,
        root: &Root,
        launch: &Launch,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let deadline = Deadline::after(timeout);
        let link = dial(roster, root, launch, deadline)?;
        tracing::debug!(root = launch.root, "admitted");
        let (roster, key) = (roster.clone(), launch.key());
        let mut client = Self { roster, timeout, key, link, unread: Vec::new(), relay: None };
        client.receive(0, with_grace(deadline.left()))?;
        Ok(client)
    }

    pub(super) fn allgather(&mut self, mine: &[u8]) -> Result<Parts> {
        let (rank, size) = (self.roster.rank, self.roster.size());
        let mut deadline = self.send(mine);
        let mut result = None;
        loop {
            result = match self.receive(size, deadline)? {
                Reply::Parts(parts) => return Ok(parts),
                Reply::Same(bytes) => return Ok(vec![bytes; size]),
                Reply::Done => return result.ok_or_else(|| ended(&self.roster, 0)),
                Reply::Failed(_) => unreachable!("`receive` makes it an error"),
                Reply::Listen => {
                    self.relay = Relay::open(&self.link, &self.key).ok();
                    deadline =
                        self.send(self.relay.as_ref().map_or("", |it| &it.address).as_bytes());
                    continue;
                }
                Reply::Relay(parts) => Some(parts),
                Reply::Fetch(Request { timeout, bytes: address }) => {
                    let claim = Claim { rank, size, deadline: Deadline::after(timeout) };
                    relay::fetch(&address, &self.link, &self.key, claim)
                }
            };
            deadline = self.send(if result.is_some() { HAS_RESULT } else { b"" });
            if let Some(relay) = self.relay.as_mut().filter(|_| self.unread.is_empty()) {
                relay.serve(result.as_ref(), &self.link, deadline);
            }
        }
    }

    /// Sends a request, and returns the deadline for its reply.
    pub(super) fn send(&self, bytes: &[u8]) -> Deadline {
        let deadline = with_grace(self.timeout);
        let request = Request { timeout: self.timeout, bytes: bytes.to_vec() };
        // If rank 0 has hung up, its last reply may still say why.
        let _ = Timed(&self.link, deadline).write_all(&request.encode());
        deadline
    }

    /// Reads a reply, whose result would have `count` parts. A reported failure becomes the error.
    pub(super) fn receive(&mut self, count: usize, deadline: Deadline) -> Result<Reply<Parts>> {
        let mut link = BufReader::new(self.unread.chain(Timed(&self.link, deadline)));
        let reply = Reply::read(&mut link, count).map_err(|error| lost(&self.roster, 0, &error))?;
        self.unread = link.buffer().to_vec();
        match reply {
            Reply::Failed(notice) => Err(self.roster.error(notice)),
            reply => Ok(reply),
        }
    }
}

fn with_grace(timeout: Option<Duration>) -> Deadline {
    Deadline::after(timeout.map(|timeout| timeout.saturating_add(GRACE)))
}

/// Tries rank 0's addresses in turn until a handshake succeeds.
fn dial(roster: &Roster, root: &Root, launch: &Launch, deadline: Deadline) -> Result<Stream> {
    let (mut pause, mut silence) = (Duration::from_micros(200), FIRST_SILENCE);
    let key = launch.key();
    let claim = Claim { rank: launch.rank, size: launch.size, deadline };
    let mut has_answered = vec![false; root.addresses.len()];
    let (refusals_end, may_be_rank_0) =
        (deadline.earlier(Deadline::after(Some(REFUSAL_TIME))), root.may_be_rank_0());
    loop {
        let (mut refusal, mut causes) = (None, Vec::new());
        for (index, address) in root.addresses.iter().enumerate() {
            let answer_by = deadline.earlier(Deadline::after(Some(silence)));
            match Caller::connect(address, &key, claim, answer_by) {
                Ok(link) => return Ok(link),
                Err(CallError::Refused) => refusal = Some(OF_ANOTHER_JOB),
                Err(CallError::OtherVersion) => refusal = Some(OF_ANOTHER_VERSION),
                Err(CallError::Dropped(error)) => {
                    has_answered[index] = true;
                    causes.push(error.to_string());
                }
                Err(CallError::Unanswered(error)) if allfold_oob::is_out_of_files(&error) => {
                    let what = format!("cannot open a socket: {}", allfold_oob::explain(&error));
                    return Err(roster.own_fault(ErrorKind::Startup, what));
                }
                Err(CallError::Unanswered(error))
                    if has_answered[index] && error.kind() == ConnectionRefused =>
                {
                    return Err(ended(roster, 0));
                }
                Err(CallError::Unanswered(error)) => {
                    causes.push(error.to_string());
                    let is_early = may_be_rank_0[index] && !refusals_end.has_passed();
                    if is_early && error.kind() == ConnectionRefused {
                        break;
                    }
                }
            }
        }
        if let Some(what) = refusal {
            return Err(roster.fault(ErrorKind::Startup, 0, format!("{what} at {}", launch.root)));
        }
        if deadline.has_passed() {
            causes.dedup();
            let what = format!("never listened at {}: {}", launch.root, causes.join("; "));
            return Err(roster.fault(ErrorKind::TimedOut, 0, what));
        }
        std::thread::sleep(pause);
        (pause, silence) = (LONGEST_PAUSE.min(2 * pause), LONGEST_SILENCE.min(2 * silence));
    }
}
