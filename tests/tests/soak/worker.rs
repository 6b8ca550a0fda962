//! A process that is a rank of one job after another.

use crate::footprint::Footprint;
use crate::gauge::{Gauge, Phase};
use crate::job::{Cue, Job, Transport};
use crate::protocol::{self, Order, Report};
use crate::{sandbox, script};
use allfold::{Builder, Config, ErrorKind, Result, TransportKind};
use nix::sys::{prctl, signal::Signal};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Below the supervisor's patience, since the error says more. It fails the run all the same.
const TIMEOUT: Duration = Duration::from_secs(45);

/// Its input is a socket to the supervisor. It panics at any result or error that is not right.
pub(crate) fn serve(node: &Path, gauge: &Path) {
    prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
    let gauge = Gauge::open(gauge);
    sandbox::move_to(node);
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    let report = |report| protocol::send(&socket, &report).unwrap();
    report(Report::Born(Footprint::of_this_process()));
    while let Some(order) = next_order() {
        let Order::Join { job, rank } = order else { panic!("{order:?} is out of turn") };
        let error = take_part(&job, rank, &gauge, &report).err().map(|error| format!("{error:?}"));
        report(Report::Ended { error, footprint: Footprint::of_this_process() });
    }
}

fn next_order() -> Option<Order> {
    protocol::receive(&mut io::stdin().lock())
}

fn take_part(job: &Job, rank: usize, gauge: &Gauge, report: &dyn Fn(Report)) -> Result<()> {
    let mut config = Config::default();
    (config.timeout, config.piece_bytes) = (Some(TIMEOUT), job.piece_bytes);
    (config.provider, config.interface) = (Some("tcp".into()), Some("lo".into()));
    if job.transport == Transport::Ofi {
        config.transport = TransportKind::Ofi;
    }

    let mut cue = job.kill.filter(|kill| kill.victim == rank).map(|kill| kill.cue);
    let mut give_cue_if = |is_due: &dyn Fn(Cue) -> bool| {
        if cue.take_if(|cue| is_due(*cue)).is_some() {
            report(Report::Cue);
        }
    };
    let (mut exchanges, mut was_refused) = (0, false);
    let connected = gauge.during(Phase::StartUp, || {
        Builder::new(rank, job.workers.len()).config(config).connect(|mine| {
            report(Report::Part(mine.to_vec()));
            give_cue_if(&|cue| cue == Cue::StartUp(exchanges));
            exchanges += 1;
            let Some(Order::Parts(parts)) = next_order() else { panic!("no answer to a part") };
            was_refused |= parts.is_none();
            parts.ok_or_else(|| io::Error::other("a rank has been killed"))
        })
    });
    let world = connected.inspect_err(|error| {
        assert!(was_refused && error.kind() == ErrorKind::Startup, "at start-up: {error:?}");
    })?;
    assert_eq!(world.transport(), job.transport.name());
    give_cue_if(&|cue| matches!(cue, Cue::StartUp(_)));
    script::play(world, job, gauge, &mut || give_cue_if(&|_| true))
}
