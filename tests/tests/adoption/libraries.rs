//! The MPI libraries, and how to build and start a program with each.

use crate::sandbox::{HYDRA, OPEN_MPI};
use std::env;

/// Shell commands that set `$CC`, `$FC` and `$RUN`; and `$SPREAD`, the launcher's options that keep
/// MPI from sharing `/dev/shm` between the nodes in `$NODES`.
#[derive(Clone, Debug)]
pub(crate) struct Library(String);

/// On UCX's tcp, MPICH's `MPI_Finalize` hangs now and then.
const MPICH_SETTINGS: &str =
    "export UCX_TLS=sysv,self MPIR_CVAR_CH4_CMA_ENABLE=0 SPREAD='-genv MPIR_CVAR_NOLOCAL 1'";

/// Set by `ci/adoption.sh`.
pub(crate) fn variable(name: &str) -> String {
    env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run these tests with ci/adoption.sh"))
}

impl Library {
    /// Debian's Open MPI. Its single-copy mechanism would move long messages without their sender.
    pub(crate) fn open_mpi() -> Self {
        let debian = format!("CC=mpicc.openmpi FC=mpifort.openmpi RUN='{OPEN_MPI}'");
        Self::or_from("TEST_OPEN_MPI", "mpirun --allow-run-as-root --oversubscribe", &debian).with(
            "export OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_smsc=^cma
            export OMPI_MCA_pml=ob1 OMPI_MCA_btl_tcp_if_include=lo SPREAD='--mca btl tcp,self'",
        )
    }

    /// Debian's MPICH.
    pub(crate) fn mpich() -> Self {
        let debian = format!("CC=mpicc.mpich FC=mpifort.mpich RUN={HYDRA}");
        Self::or_from("TEST_MPICH", "mpiexec", &debian).with(MPICH_SETTINGS)
    }

    /// MPICH 5 from conda-forge, which has extensions and functions that Debian's lacks.
    pub(crate) fn newest_mpich() -> Self {
        Self::from(&variable("TEST_NEWEST_MPICH"), "mpiexec").with(MPICH_SETTINGS)
    }

    /// `default`, unless the variable names the prefix of another build.
    fn or_from(name: &str, launcher: &str, default: &str) -> Self {
        env::var(name).map_or(Self(default.to_owned()), |prefix| Self::from(&prefix, launcher))
    }

    fn from(prefix: &str, launcher: &str) -> Self {
        Self(format!(
            "CC={prefix}/bin/mpicc FC={prefix}/bin/mpifort RUN='{prefix}/bin/{launcher}'
            export MPICH_CC=cc OMPI_CC=cc MPICH_FC=gfortran OMPI_FC=gfortran LD_LIBRARY_PATH={prefix}/lib"
        ))
    }

    /// Intel MPI from PyPI, whose ABI is MPICH's. It has no `mpi_f08` for gfortran.
    pub(crate) fn intel() -> Self {
        let root = variable("TEST_INTEL_MPI");
        Self(format!(
            r#"export I_MPI_ROOT={root} I_MPI_FABRICS=shm PATH={root}/bin:$PATH LD_LIBRARY_PATH={root}/lib
            export I_MPI_THREAD_YIELD=1 I_MPI_SPIN_COUNT=1
            CC='mpicc -cc=cc' FC="mpifc -fc=gfortran -I{root}/include/mpi/gfortran/12.4.0" RUN=mpiexec NEWEST=2
            echo "$NODES" | tr abc 234 | sed 's/./127.0.0.&\n/g' >hosts
            SPREAD="-bootstrap ssh -bootstrap-exec $HERE/mpi/ssh.sh -machinefile hosts -genv I_MPI_FABRICS shm:ofi""#
        ))
    }

    /// Intel MPI with the ABI of MPI 5.0.
    pub(crate) fn standard() -> Self {
        Self::intel().with("CC='mpicc -cc=cc -mpi-abi'")
    }

    pub(crate) fn with(self, more: &str) -> Self {
        Self(format!("{}\n{more}", self.0))
    }

    /// `script`, in which `$PRELOAD` goes before a program.
    pub(crate) fn script(&self, script: &str) -> String {
        format!(
            r#"{}
            export FI_PROVIDER=tcp FI_TCP_IFACE=lo ALLFOLD_MPI_REPORT=1
            PRELOAD="env LD_PRELOAD=$PREFIX/lib/liballfold_mpi.so"
            {script}"#,
            self.0
        )
    }

    /// A script that builds one of our programs and runs `command`, which is the program's name and
    /// arguments. `nodes` has a letter for each rank.
    pub(crate) fn job(&self, command: &str, nodes: &str) -> String {
        let (program, ranks) = (command.split(' ').next().unwrap(), nodes.len());
        let launch = match nodes.contains('b') {
            true => format!("$RUN $SPREAD -n {ranks} unshare --mount sh $HERE/mpi/node.sh"),
            false => format!("$RUN -n {ranks}"),
        };
        let script = format!("{}\n{launch} $PRELOAD ./{command}", build(program));
        format!("export NODES={nodes}\n{}", self.script(&script))
    }
}

pub(crate) fn build(program: &str) -> String {
    format!(
        "$CC -O1 -Wall -Wextra -Werror -ffp-contract=off -pthread $HERE/mpi/{program}.c -o {program}"
    )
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
