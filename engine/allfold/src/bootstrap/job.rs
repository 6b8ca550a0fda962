//! Connects a job's first communicator over a start-up exchange.

use super::connect::{Connected, Context, Spawner, group_of};
use super::hello::{self, Hardware};
use super::log;
use crate::base::{Config, Error, ErrorKind, Progress, Result, Roster, check_rank};
use crate::exec::Team;
use crate::fault::{Control, Heartbeat, MOST_RANKS};
use crate::progress::{Hook, SPINS, Waiting, start_thread};
use crate::record::Record;
use allfold_transport::support::StartUpLog;
use allfold_transport::{ConnectError, Exchange};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

/// All ranks call this together. A rank whose `config` is an error takes part, so that all ranks get the error.
pub(crate) fn connect_job(
    (rank, size): (usize, usize),
    start_up_address: Option<SocketAddr>,
    config: Result<Config>,
    hook: Option<Hook>,
    spawner: &dyn Spawner,
    exchange: &mut dyn Exchange,
) -> Result<(Context, Roster, Connected)> {
    check_rank(rank, size).map_err(|problem| Error::local(ErrorKind::InvalidArgument, problem))?;
    let mut exchange = |mine: &[u8]| match exchange.allgather(mine)? {
        all if all.len() == size && all[rank] == mine => Ok(all),
        _ => Err(io::Error::other(format!("it did not return {size} ranks' bytes in rank order"))),
    };
    let mut waiting = Waiting { spins: SPINS, hook, ..Waiting::default() };
    let checked = config.and_then(|config| {
        let kernels = config.check()?;
        (waiting.uses_thread, waiting.thread_cpu) =
            (config.progress == Progress::Thread, config.progress_cpu);
        waiting.uses_thread.then(|| start_thread(&waiting)).transpose()?;
        Ok((kernels, Team::start(config.threads)?, config))
    });
    let config = checked.as_ref().map(|(.., config)| config);
    let (mut roster, hardware) =
        hello::exchange(&Roster::without_hosts(rank, size), config, &mut exchange)?;
    let Hardware {
        is_crowded_here,
        ranks_per_cpu_here,
        is_crowded_anywhere: is_crowded,
        locations,
    } = hardware;
    roster.start_up_address = start_up_address;
    let (kernels, team, config) = checked?;
    // A rank that spins would keep the peer that it waits for off the core.
    waiting.spins *= u32::from(!is_crowded_here);
    waiting.ranks_per_cpu = ranks_per_cpu_here;
    let record = Record::begin(&config, rank, &mut exchange).map_err(|error| match error {
        ConnectError::Refused { rank, reason } if rank < size => {
            roster.fault(ErrorKind::InvalidSetting, rank, reason)
        }
        error => roster.connect_error(error),
    })?;
    if let Some(record) = &record {
        // The executor's own retries would be timed as work.
        (waiting.spins, waiting.recorder) =
            (waiting.spins.min(1), Some(Arc::clone(&record.recorder)));
    }
    let problem = format!(
        "agree, shrink and regroup need a job of at most {MOST_RANKS} ranks, outside the MPI drop-in"
    );
    let control = Err(Error::local(ErrorKind::InvalidArgument, problem));
    let mut context = Context {
        config,
        kernels,
        team,
        is_crowded,
        locations,
        waiting,
        record,
        errors: Arc::default(),
        heartbeat: Heartbeat::default(),
        control,
    };
    let log = context.config.log.then(|| StartUpLog::begin(rank));
    log.iter().for_each(|_| log::hardware(&context, &roster));
    let connected = spawner.spawn(&context, &roster, &mut exchange);
    let connected = connected.map_err(|error| roster.connect_error(error))?;
    log.iter().for_each(|_| log::connection(&context.config, &roster, &connected));
    if spawner.can_recover() && size <= MOST_RANKS {
        // A job that lacks only the resources to recover still starts. All its ranks get the refusal.
        context.control = match connected.spawner.carrier(&group_of(&roster), &mut exchange) {
            Ok(carrier) => Ok(Arc::new(Control::new(carrier))),
            Err(error @ ConnectError::Refused { .. }) => Err(roster.connect_error(error)),
            Err(error) => return Err(roster.connect_error(error)),
        };
        context.control.iter().for_each(|control| context.heartbeat.attach(control));
    }
    tracing::debug!(rank, size, transport = connected.transport, is_crowded_here, "connected");
    Ok((context, roster, connected))
}
