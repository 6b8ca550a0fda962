//! The MPI libraries, and how to build and start a program with each.

use crate::sandbox::{HYDRA, OPEN_MPI};
use std::env;

/// Shell commands that set `$CC`, `$FC` and `$RUN`, and that keep MPI on tcp when `$OVER_TCP` is among a
/// rank's variables.
#[derive(Clone, Debug)]
pub(crate) struct Library(pub(crate) String);

const MPICH_OVER_TCP: &str = "MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self FI_PROVIDER=tcp";
const OPEN_MPI_OVER_TCP: &str =
    "OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo";

/// Set by `ci/adoption.sh`.
pub(crate) fn variable(name: &str) -> String {
    env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run these tests with ci/adoption.sh"))
}

impl Library {
    /// Debian's. With a single copy, long messages would move without their sender.
    pub(crate) fn open_mpi() -> Self {
        Self::or_from("TEST_OPEN_MPI", "mpirun --allow-run-as-root --oversubscribe", &format!(
            "CC=mpicc.openmpi FC=mpifort.openmpi RUN='{OPEN_MPI}'"
        ))
        .with(&format!("OVER_TCP='{OPEN_MPI_OVER_TCP}'"))
        .with("export OMPI_MCA_pml=ob1 OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_smsc=^cma")
    }

    /// Debian's.
    pub(crate) fn mpich() -> Self {
        Self::or_from(
            "TEST_MPICH",
            "mpiexec",
            &format!("CC=mpicc.mpich FC=mpifort.mpich RUN={HYDRA}"),
        )
        .with(&format!("OVER_TCP='{MPICH_OVER_TCP}'"))
        .with("export UCX_TLS=sysv,self MPIR_CVAR_CH4_CMA_ENABLE=0")
    }

    /// `default`, unless the variable names the prefix of another build.
    fn or_from(name: &str, launcher: &str, default: &str) -> Self {
        Self(env::var(name).map_or(default.to_owned(), |prefix| {
            format!(
                "CC={prefix}/bin/mpicc FC={prefix}/bin/mpifort RUN='{prefix}/bin/{launcher}'
                export MPICH_CC=cc OMPI_CC=cc MPICH_FC=gfortran OMPI_FC=gfortran"
            )
        }))
    }

    /// PyPI's, whose ABI is MPICH's.
    pub(crate) fn intel() -> Self {
        let root = variable("TEST_INTEL_MPI");
        Self(format!(
            "export I_MPI_ROOT={root} I_MPI_FABRICS=shm I_MPI_OFI_LIBRARY_INTERNAL=0 I_MPI_WAIT_MODE=0
            export I_MPI_THREAD_YIELD=1 I_MPI_SPIN_COUNT=1 PATH={root}/bin:$PATH
            CC='mpicc -cc=cc' FC='mpifc -fc=gfortran' RUN=mpiexec OVER_TCP='I_MPI_FABRICS=ofi FI_PROVIDER=tcp'"
        ))
    }

    /// The same, with the ABI of MPI 5.0.
    pub(crate) fn standard() -> Self {
        Self::intel().with("CC='mpicc -cc=cc -mpi-abi'")
    }

    fn with(self, more: &str) -> Self {
        Self(format!("{}\n{more}", self.0))
    }

    /// `script`, in which `$PRELOAD` goes before a program, and `$APART` before that for one that is to find
    /// itself on the node that `$NODES` gives its rank.
    pub(crate) fn script(&self, script: &str) -> String {
        format!(
            r#"{}
            export FI_TCP_IFACE=lo ALLFOLD_MPI_REPORT=1
            PRELOAD="env LD_PRELOAD=$PREFIX/lib/liballfold_mpi.so"
            APART="env $OVER_TCP unshare --mount sh $HERE/mpi/node.sh"
            {script}"#,
            self.0
        )
    }
}

/// The calls that the one report in `printed` gives as handled and as forwarded.
#[track_caller]
pub(crate) fn reported(printed: &str) -> (u64, u64) {
    let reports = Vec::from_iter(printed.split("allfold: handled ").skip(1));
    assert_eq!(reports.len(), 1, "{printed}");
    let (handled, forwarded) =
        reports[0].lines().next().unwrap().split_once(", forwarded ").unwrap();
    (handled.parse().unwrap(), forwarded.parse().unwrap())
}
