//! A process that is a rank of one job after another.

use crate::footprint::Footprint;
use crate::job::{Job, Transport, Trigger};
use crate::protocol::{self, Report, Request};
use crate::status::{Phase, Status};
use crate::{recovery, sandbox, script};
use allfold::{Builder, Config, ErrorKind, Progress, Result, TransportKind};
use nix::libc;
use nix::sys::{prctl, signal::Signal};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Below the supervisor's time-out for a hang, since allfold's error says more. Either fails the
/// run.
const TIMEOUT: Duration = Duration::from_secs(45);

/// The worker's main loop. Standard input is a socket to the supervisor. Panics at any wrong result
/// or error.
pub(crate) fn serve(node: &Path, status: &Path) {
    prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
    // `malloc_trim` cannot shrink the arena of a second thread, whose free memory would look like a leak.
    // SAFETY: `mallopt` asks nothing of its caller.
    assert_eq!(unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) }, 1);
    let status = Status::open(status);
    sandbox::move_to(node);
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    let report = |report| protocol::send(&socket, &report).unwrap();
    report(Report::Started(Footprint::of_this_process()));
    while let Some(request) = next_request() {
        let Request::Join { job, rank } = request else { panic!("unexpected {request:?}") };
        let error = take_part(&job, rank, &status, &report).err().map(|error| format!("{error:?}"));
        report(Report::Ended { error, footprint: Footprint::of_this_process() });
    }
}

fn next_request() -> Option<Request> {
    protocol::receive(&mut io::stdin().lock())
}

fn take_part(job: &Job, rank: usize, status: &Status, report: &dyn Fn(Report)) -> Result<()> {
    let mut config = Config::default();
    (config.timeout, config.piece_bytes) = (Some(TIMEOUT), job.piece_bytes);
    config.interface = Some("lo".into());
    config.progress = if job.has_thread { Progress::Thread } else { Progress::Caller };
    if job.transport == Transport::Ofi {
        (config.transport, config.provider) = (TransportKind::Ofi, Some("tcp".into()));
    }

    let mut trigger = job.kill.filter(|kill| kill.victim == rank).map(|kill| kill.trigger);
    let mut trigger_if = |is_due: &dyn Fn(Trigger) -> bool| {
        if trigger.take_if(|trigger| is_due(*trigger)).is_some() {
            report(Report::Trigger);
        }
    };
    let (mut exchanges, mut was_refused) = (0, false);
    let connected = status.during(Phase::StartUp, || {
        Builder::new(rank, job.workers.len()).config(config).connect(|mine| {
            report(Report::Part(mine.to_vec()));
            trigger_if(&|trigger| trigger == Trigger::StartUp(exchanges));
            exchanges += 1;
            let Some(Request::Parts(parts)) = next_request() else {
                panic!("no answer to a start-up exchange")
            };
            was_refused |= parts.is_none();
            parts.ok_or_else(|| io::Error::other("a rank has been killed"))
        })
    });
    let world = connected.inspect_err(|error| {
        assert!(was_refused && error.kind() == ErrorKind::Startup, "at start-up: {error:?}");
    })?;
    assert_eq!(world.transport(), job.transport.name());
    trigger_if(&|trigger| matches!(trigger, Trigger::StartUp(_)));
    let world = script::Group { members: (0..world.size()).collect(), comm: world };
    let outcome = script::run(&world, job, status, &mut || trigger_if(&|_| true));
    let last = if outcome.is_ok() { world.comm } else { recovery::run(world, job, status, report) };
    status.during(Phase::Call, || last.finish()).unwrap();
    outcome
}
