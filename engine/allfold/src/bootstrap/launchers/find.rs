//! Which job this process belongs to: allfold's own variables decide, and else the innermost launcher.

use super::launcher::Launcher;
use super::{pmi, pmix, session};
use crate::base::{Error, ErrorKind, Result, Variables, check_rank};
use crate::bootstrap::launch::{Launch, cannot_join, read_number, read_root};
use allfold_transport::support::StartUpLog;
use std::time::Duration;

/// `None` for a process that is on its own. It waits only if a launcher has to be asked.
pub(crate) fn find_launch(
    variables: &Variables,
    timeout: Option<Duration>,
) -> Result<Option<Launch>> {
    let invalid = |problem: String| Error::local(ErrorKind::InvalidSetting, problem);
    let missing = |name| {
        invalid(format!(
            "{name} is not set: a rank needs ALLFOLD_RANK, ALLFOLD_SIZE, ALLFOLD_ROOT and ALLFOLD_TOKEN"
        ))
    };
    let number = |name| read_number(variables, name);
    let (rank, size) = match (number("ALLFOLD_RANK")?, number("ALLFOLD_SIZE")?) {
        (Some(rank), Some(size)) => (rank, size),
        (None, None) => return ask_launcher(variables, timeout),
        (None, _) => return Err(missing("ALLFOLD_RANK")),
        (_, None) => return Err(missing("ALLFOLD_SIZE")),
    };
    check_rank(rank, size)
        .map_err(|problem| invalid(format!("ALLFOLD_RANK and ALLFOLD_SIZE: {problem}")))?;
    if size == 1 {
        return Ok(None);
    }
    let root = read_root(variables)?;
    let token = variables.get("ALLFOLD_TOKEN").ok_or_else(|| missing("ALLFOLD_TOKEN"))?;
    let root = root.ok_or_else(|| missing("ALLFOLD_ROOT"))?;
    Ok(Some(Launch { rank, size, root, token: Some(token.to_owned()), is_one_host: false }))
}

/// This process's rank and its job's size, as far as the variables tell them.
pub(crate) fn launched_as(variables: &Variables) -> Option<(usize, Option<usize>)> {
    let number = |name| read_number(variables, name).ok().flatten();
    let (rank, size) = match variables.get("ALLFOLD_RANK") {
        Some(_) => ("ALLFOLD_RANK", Some("ALLFOLD_SIZE")),
        None => Launcher::innermost(variables)?.variable_names(variables),
    };
    Some((number(rank)?, size.and_then(number)))
}

/// Logs the outcome of [`find_launch`], before the ranks wait for each other.
pub(crate) fn log_launch(variables: &Variables, launch: Option<&Launch>) {
    let (launcher, reason) = match (variables.get("ALLFOLD_RANK"), Launcher::innermost(variables)) {
        (Some(_), _) => ("allfold run or a script", "ALLFOLD_RANK is set".to_owned()),
        (None, Some(it)) => (
            it.name(),
            format!("{} is the innermost launcher's rank", it.variable_names(variables).0),
        ),
        (None, None) => ("none", "no launcher's variables are set".to_owned()),
    };
    let job = launch.map_or("this process is alone".to_owned(), |it| {
        format!("{} ranks meet at {}", it.size, it.root)
    });
    let _log = StartUpLog::begin(launch.map_or(0, |launch| launch.rank));
    StartUpLog::line("launcher", launcher, format_args!("{reason}; {job}"));
}

/// The job of the innermost launcher. `None` if there is none, or if it started only this process.
fn ask_launcher(variables: &Variables, timeout: Option<Duration>) -> Result<Option<Launch>> {
    if let Some(outcome) = session::earlier() {
        return outcome;
    }
    let Some(launcher) = Launcher::innermost(variables) else {
        return check_alone(variables).map(|()| None);
    };
    let has_root =
        ["ALLFOLD_ROOT", "ALLFOLD_TOKEN"].iter().all(|name| variables.get(name).is_some());
    match (launcher, launcher.read_rank_and_size(variables)?) {
        (_, Some((_, 1))) => Ok(None),
        (Launcher::Pmi, Some((rank, size))) if !has_root => {
            let socket = pmi::inherited_socket(variables).map_err(|problem| {
                cannot_join(format_args!("this process is one of {} ranks, but {problem}", size))
            })?;
            session::once(timeout, move |deadline| {
                pmi::Pmi::on_socket(socket, (rank, size), deadline)
            })
        }
        (Launcher::Pmix, known) if !has_root || known.is_none() => {
            session::once(timeout, |_| pmix::Pmix::open())
        }
        (_, Some(known)) => launcher.launch(variables, known).map(Some),
        (_, None) => {
            let port = variables.get("PMI_PORT").unwrap_or_default().to_owned();
            let id = read_number(variables, "PMI_ID")?.unwrap_or_default();
            session::once(timeout, move |deadline| pmi::Pmi::at_port(&port, id, deadline))
        }
    }
}

/// The variables for the rank and the size of launchers whose jobs cannot be joined, and of those that have passed on
/// too little.
const OTHER_LAUNCHERS: [(&str, Option<&str>); 8] = [
    ("MV2_COMM_WORLD_RANK", Some("MV2_COMM_WORLD_SIZE")),
    ("JSM_NAMESPACE_RANK", Some("JSM_NAMESPACE_SIZE")),
    ("FLUX_TASK_RANK", Some("FLUX_JOB_SIZE")),
    ("PALS_RANKID", None),
    ("ALPS_APP_PE", None),
    ("PMI_RANK", None),
    ("PMIX_RANK", None),
    ("OMPI_COMM_WORLD_RANK", None),
];

/// Refuses to be rank 0 of 1 in a process that may be one of several.
fn check_alone(variables: &Variables) -> Result<()> {
    let is_one_of_several =
        |&(rank, size): &(&str, Option<&str>)| match size.and_then(|size| variables.get(size)) {
            Some(size) => size != "1",
            None => variables.get(rank).is_some(),
        };
    let Some((rank, _)) = OTHER_LAUNCHERS.into_iter().find(is_one_of_several) else {
        return Ok(());
    };
    Err(cannot_join(format_args!(
        "a launcher that sets {rank} may have started this process as one of several, and gives them no way to meet"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(settings: &str) -> Result<Option<Launch>> {
        let pairs = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
        find_launch(&Variables::new(pairs), None)
    }

    #[test]
    fn a_process_is_alone_unless_a_launcher_says_otherwise() {
        for alone in
            ["", "ALLFOLD_RANK=0 ALLFOLD_SIZE=1 PMI_SIZE=4", "PMI_SIZE=1", "SLURM_NTASKS=8"]
        {
            assert!(read(alone).unwrap().is_none(), "{alone}");
        }
        assert_eq!(read("OMPI_COMM_WORLD_SIZE=4").unwrap_err().kind(), ErrorKind::Startup);
    }

    #[test]
    fn a_rank_of_another_launcher_is_not_taken_for_a_job_of_one() {
        for settings in
            ["PMI_RANK=1", "PALS_RANKID=0", "MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2"]
        {
            let error = read(settings).unwrap_err().to_string();
            assert!(error.contains(settings.split('=').next().unwrap()), "{error}");
            assert!(read(&format!("{settings} ALLFOLD_RANK=0 ALLFOLD_SIZE=1")).unwrap().is_none());
        }
        assert!(read("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=1").unwrap().is_none());
    }

    #[test]
    fn a_half_described_job_is_refused() {
        for (settings, cause) in [
            ("ALLFOLD_SIZE=2", "ALLFOLD_RANK is not set"),
            ("ALLFOLD_RANK=0", "ALLFOLD_SIZE is not set"),
            ("ALLFOLD_RANK=one ALLFOLD_SIZE=2", "ALLFOLD_RANK=\"one\": expected a whole number"),
            ("ALLFOLD_RANK=2 ALLFOLD_SIZE=2", "rank 2 is out of range"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=99999", "1 to 65536 ranks"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_TOKEN=t", "ALLFOLD_ROOT is not set"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_ROOT=@job", "ALLFOLD_TOKEN is not set"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_ROOT=localhost", "expected host:port"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_ROOT=localhost:0", "expected host:port"),
            ("ALLFOLD_RANK=0 ALLFOLD_SIZE=2 ALLFOLD_ROOT=:9", "expected host:port"),
        ] {
            let error = read(settings).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
