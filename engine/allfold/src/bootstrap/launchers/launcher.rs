//! Which launcher started this process, and what its variables say.

use super::{ancestry, pmi};
use crate::base::{Error, ErrorKind, Result, Variables, check_rank};
use crate::bootstrap::digest::digest;
use crate::bootstrap::launch::{Launch, cannot_join, is_host, read_number, read_root};
use crate::bootstrap::root::means_loopback;

/// Slurm numbers a batch script and the shell of `salloc` from here up, and real steps from 0.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// In the order in which launchers are usually nested, innermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Launcher {
    Torchrun,
    Pmix,
    /// PMI-1 at a TCP port.
    PmiPort,
    /// PMI-1 on an inherited socket.
    Pmi,
    /// Open MPI's variables without those of PMIx.
    OpenMpi,
    Slurm,
}

impl Launcher {
    pub(super) const ALL: [Self; 6] =
        [Self::Torchrun, Self::Pmix, Self::PmiPort, Self::Pmi, Self::OpenMpi, Self::Slurm];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Torchrun => "torchrun",
            Self::Pmix => "PMIx",
            Self::PmiPort | Self::Pmi => "PMI-1",
            Self::OpenMpi => "Open MPI's mpirun",
            Self::Slurm => "Slurm",
        }
    }

    /// Variables are inherited, so those of several launchers may be set.
    pub(super) fn innermost(variables: &Variables) -> Option<Self> {
        let present: Vec<_> = Self::ALL.into_iter().filter(|it| it.is_present(variables)).collect();
        let ancestors = if present.len() > 1 { ancestry::environments() } else { Vec::new() };
        Self::innermost_of(&present, variables, &ancestors)
    }

    pub(super) fn innermost_of(
        present: &[Self],
        variables: &Variables,
        ancestors: &[Variables],
    ) -> Option<Self> {
        present.iter().copied().min_by_key(|&launcher| {
            let lacks_rank = variables.get(launcher.variable_names(variables).0).is_none();
            let had_marks = |ancestor: &&Variables| {
                launcher.marks().iter().all(|name| ancestor.get(name) == variables.get(name))
            };
            let age = ancestors.iter().take_while(had_marks).count();
            // Other launchers close the PMI socket in the processes that they start.
            let has_socket = launcher == Self::Pmi && pmi::inherited_socket(variables).is_ok();
            (lacks_rank, age, !has_socket, launcher)
        })
    }

    pub(super) fn is_present(self, variables: &Variables) -> bool {
        let has = |name| variables.get(name).is_some();
        match self {
            // Images and clusters set a WORLD_SIZE of 1 for everything that runs in them.
            Self::Torchrun => variables
                .get("WORLD_SIZE")
                .is_some_and(|size| size != "1" || has("TORCHELASTIC_RUN_ID")),
            Self::Pmix => has("PMIX_NAMESPACE") && has("PMIX_RANK"),
            Self::PmiPort => has("PMI_PORT") && has("PMI_ID"),
            Self::Pmi => has("PMI_SIZE") || has("PMI_FD"),
            Self::OpenMpi => has("OMPI_COMM_WORLD_SIZE"),
            Self::Slurm => match variables.get("SLURM_STEP_ID") {
                Some(step) => step.parse::<u32>().is_ok_and(|step| step < FIRST_SPECIAL_STEP),
                None if has("SLURM_STEP_NUM_TASKS") => true,
                // A wrapper may pass on only some of Slurm's variables. A batch script is task 0 of a job.
                None => variables.get("SLURM_PROCID").is_some_and(|task| {
                    task != "0" || (has("ALLFOLD_TOKEN") && !has("SLURM_JOB_ID"))
                }),
            },
        }
    }

    /// The variables in which a rank differs from the process that started the launcher.
    fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Torchrun => &["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"],
            Self::Pmix => &["PMIX_RANK", "PMIX_NAMESPACE"],
            Self::PmiPort => &["PMI_ID", "PMI_PORT"],
            Self::Pmi => &["PMI_RANK", "PMI_SIZE", "PMI_FD"],
            Self::OpenMpi => &["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
            Self::Slurm => &["SLURM_PROCID", "SLURM_STEP_ID", "SLURM_JOB_ID"],
        }
    }

    /// The variables that hold the rank and the size. With some launchers no variable holds the size.
    pub(super) fn variable_names(
        self,
        variables: &Variables,
    ) -> (&'static str, Option<&'static str>) {
        let has = |name| variables.get(name).is_some();
        let is_slurms = |namespace: &str| namespace.starts_with("slurm.pmix.");
        let size = match self {
            Self::Torchrun => Some("WORLD_SIZE"),
            Self::Pmix if variables.get("PMIX_NAMESPACE").is_some_and(is_slurms) => {
                Self::Slurm.variable_names(variables).1
            }
            Self::Pmix | Self::OpenMpi => Some("OMPI_COMM_WORLD_SIZE").filter(|name| has(name)),
            Self::PmiPort => None,
            Self::Pmi => Some("PMI_SIZE"),
            Self::Slurm if has("SLURM_STEP_NUM_TASKS") => Some("SLURM_STEP_NUM_TASKS"),
            Self::Slurm => Some("SLURM_NTASKS"),
        };
        (self.marks()[0], size)
    }

    /// This process's rank and its job's size. `None` if the launcher has to be asked for them.
    pub(super) fn read_rank_and_size(
        self,
        variables: &Variables,
    ) -> Result<Option<(usize, usize)>> {
        let (rank_name, Some(size_name)) = self.variable_names(variables) else { return Ok(None) };
        let unset = |name| {
            let marks = self.marks().iter().filter(|mark| variables.get(mark).is_some());
            let marks = Vec::from_iter(marks.copied()).join(", ");
            cannot_join(format_args!(
                "a launcher's variables are set ({marks}), but {name} is not, so this process may be \
                 one of several, in a job that it cannot join"
            ))
        };
        let size = read_number(variables, size_name)?.ok_or_else(|| unset(size_name))?;
        let rank = read_number(variables, rank_name)?.or((size == 1).then_some(0));
        let rank = rank.ok_or_else(|| unset(rank_name))?;
        check_rank(rank, size).map_err(|problem| {
            let message = format!("{rank_name} and {size_name}: {problem}");
            Error::local(ErrorKind::InvalidSetting, message)
        })?;
        Ok(Some((rank, size)))
    }

    /// A name that no other job on this host has. `None` unless the variables say that all ranks are here.
    fn name_on_one_host(self, variables: &Variables) -> Option<String> {
        let get = |name| variables.get(name);
        match self {
            Self::Torchrun => {
                let is_one_host = get("LOCAL_WORLD_SIZE") == get("WORLD_SIZE")
                    || get("MASTER_ADDR").is_some_and(means_loopback);
                let run = [get("TORCHELASTIC_RUN_ID"), get("TORCHELASTIC_RESTART_COUNT")];
                let port = get("MASTER_PORT").filter(|_| is_one_host)?;
                Some(format!("torchrun {port} {run:?}"))
            }
            Self::Slurm if get("SLURM_STEP_NUM_NODES") == Some("1") => {
                Some(format!("slurm {}.{}", get("SLURM_JOB_ID")?, get("SLURM_STEP_ID")?))
            }
            _ => None,
        }
    }

    /// A text that is equal on all ranks of this job and differs in other jobs, as far as the variables
    /// allow.
    fn identity(self, variables: &Variables) -> String {
        let names: &[_] = match self {
            Self::Torchrun => &["MASTER_PORT", "TORCHELASTIC_RUN_ID"],
            Self::Pmix => &["PMIX_NAMESPACE"],
            Self::Pmi => &["PMI_JOBID"],
            Self::Slurm => &["SLURM_JOB_ID", "SLURM_STEP_ID"],
            Self::PmiPort | Self::OpenMpi => &[],
        };
        let values = Vec::from_iter(names.iter().map(|name| variables.get(name)));
        // MPICH's mpiexec names its job in no variable, but has one proxy for each host.
        let local = variables.get("MPI_LOCALNRANKS");
        let is_one_host =
            self == Self::Pmi && local.is_some() && local == variables.get("PMI_SIZE");
        format!("{values:?} {:?}", is_one_host.then(|| pmi::server_process(variables)))
    }

    /// Where rank 0 listens, going by the variables alone.
    pub(super) fn launch(
        self,
        variables: &Variables,
        (rank, size): (usize, usize),
    ) -> Result<Launch> {
        // A token that was exported in a shell reaches every job that is started from that shell.
        let token = (variables.get("ALLFOLD_TOKEN"))
            .map(|token| format!("{token} {}", self.identity(variables)));
        let name = self.name_on_one_host(variables);
        let is_one_host = name.is_some();
        let root =
            match (token.is_some().then(|| read_root(variables)).transpose()?.flatten(), name) {
                (Some(root), _) => Some(root),
                (None, Some(name)) => {
                    Some(format!("@allfold-{}", digest(&format!("{name} {token:?}"))))
                }
                (None, None) if self == Self::Torchrun && token.is_some() => {
                    root_beside_master(variables)?
                }
                (None, None) => None,
            };
        let Some(root) = root else {
            let size_name = self.variable_names(variables).1.unwrap_or_default();
            let cure = match self {
                Self::Torchrun if token.is_none() => {
                    "torchrun gives them no secret: set ALLFOLD_TOKEN to the same one on all hosts"
                }
                Self::Slurm => {
                    "plain srun gives them no way to meet: use `srun --mpi=pmi2` or `srun --mpi=pmix`"
                }
                _ => "its launcher gives them no way to meet",
            };
            return Err(cannot_join(format_args!(
                "{size_name} says that this process is one of {size} ranks, but {cure}"
            )));
        };
        Ok(Launch { rank, size, root, token, is_one_host })
    }
}

/// The root at the port after `MASTER_PORT`. torch's own store takes `MASTER_PORT` itself.
fn root_beside_master(variables: &Variables) -> Result<Option<String>> {
    let port =
        variables.read("MASTER_PORT", |text| text.parse::<u16>().or(Err("expected a port")))?;
    let host = variables.read("MASTER_ADDR", |text| {
        is_host(text).then(|| text.to_owned()).ok_or("expected a host's name or address")
    })?;
    Ok(host.zip(port).map(|(host, port)| {
        let port = port.checked_add(1).unwrap_or(u16::MAX - 1);
        match host.parse::<std::net::Ipv6Addr>() {
            Ok(_) => format!("[{host}]:{port}"),
            Err(_) => format!("{host}:{port}"),
        }
    }))
}
