"""Installs and launches the MPI libraries, and runs race.c under them."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from results import Failure

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "allfold")
# Far above the longest run.
HANG_SECONDS = 1800

Loop = Literal["isolated", "sweep", "back-to-back", "no-barrier"]


def start(command: Sequence[str], variables: Mapping[str, str] | None = None) -> subprocess.Popen[str]:
    environment, pipe = {**os.environ, **(variables or {})}, subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True)


def finish(process: subprocess.Popen[str]) -> str:
    """Waits for a process that must succeed. Returns its standard output, followed by its standard error."""
    output = "".join(process.communicate(timeout=HANG_SECONDS))
    if process.returncode != 0:
        raise Failure(f"{process.args!r} ended with status {process.returncode}:\n{output}")
    return output


def run(command: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
    return finish(start(command, variables))


def find(pattern: str, text: str, what: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    if found is None:
        raise Failure(f"cannot find {what} in:\n{text}")
    return found[1]


def require(program: str, remedy: str) -> None:
    if shutil.which(program) is None:
        print(f"{program} is missing; {remedy}", file=sys.stderr)
        sys.exit(2)


@dataclass(frozen=True)
class Package:
    """Software in a folder of its own, from conda-forge or from PyPI."""

    prefix: Path
    conda: Sequence[str] = ()
    pip: Sequence[str] = ()

    def install(self) -> None:
        if self.conda and not (self.prefix / "bin/mpiexec").exists():
            require("micromamba", f"install it, so that {' '.join(self.conda)} can be fetched")
            run(["micromamba", "create", "--yes", f"--prefix={self.prefix}", "--channel=conda-forge", *self.conda])
        if self.pip:
            if not (self.prefix / "bin/pip").exists():
                run([sys.executable, "-m", "venv", str(self.prefix)])
            run([f"{self.prefix}/bin/pip", "install", "--disable-pip-version-check", *self.pip])


class Round(NamedTuple):
    """One block of calls by each contestant. race.c describes the fields."""

    calls: int
    barrier_us: float
    us: list[float]


class Timed(NamedTuple):
    version: str
    rounds: dict[int, list[Round]]
    """By the size in bytes."""
    output: str


@dataclass(frozen=True)
class Library:
    """An MPI library with its settings."""

    name: str
    package: Package | None
    """None is Debian's Open MPI."""
    flags: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    when_crowded: Mapping[str, str] = field(default_factory=dict)
    """The variables that make a waiting rank yield its core."""
    proof: str = ""
    """Text that the library prints only if its settings took effect."""

    def with_variables(self, **variables: str) -> "Library":
        return replace(self, variables={**self.variables, **variables})

    def launch(self, program: Sequence[str], cpus: Sequence[int], ranks: int = 2, preload: str = "") -> str:
        """Runs a job whose ranks are bound to `cpus` in turn, and returns its output."""
        command, variables = ["mpirun.openmpi", *self.flags], dict(self.variables)
        if self.package:
            prefix = self.package.prefix
            command[0] = f"{prefix}/bin/mpiexec"
            variables |= {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "I_MPI_ROOT": str(prefix)}
        if ranks > len(cpus):
            variables |= {"RACE_CROWDED": str(len(cpus)), **self.when_crowded}
        for rank in range(ranks):
            command += [":"] * (rank > 0) + ["-n", "1", *bound(cpus[rank % len(cpus)], preload), *program]
        return run(command, variables)

    def timer(self) -> str:
        """Builds race.c for this library on first use. The program disappears with the private /dev/shm."""
        program = Path("/dev/shm", f"race for {self.name}".replace(" ", "-"))
        if not program.exists():
            command = ["cc", "-O3", "-march=native", f"{HERE}/race.c", f"-I{CHECKOUT}/engine/capi/include"]
            if self.package:
                prefix = self.package.prefix
                command += [f"-I{prefix}/include", f"-L{prefix}/lib", "-Xlinker", f"-rpath={prefix}/lib", "-lmpi"]
            else:
                command[0] = "mpicc.openmpi"
            run([*command, "-ldl", "-lrt", "-pthread", "-o", str(program)])
        return str(program)

    def time(
        self,
        loop: Loop,
        contestants: Sequence[str],
        sizes: Sequence[int],
        rounds: int,
        cpus: Sequence[int],
        collective: str = "allreduce",
        shared: bool = False,
        ranks: int = 2,
        preload: str = "",
        pattern: str = "repeated",
    ) -> Timed:
        """Launches race.c once. The sizes must rise."""
        arguments = [loop, pattern, collective, "shared" if shared else "plain", str(rounds), ",".join(map(str, sizes))]
        output = self.launch([self.timer(), *arguments, *contestants], cpus, ranks, preload)
        found: dict[int, list[Round]] = {size: [] for size in sizes}
        for size, calls, barrier_us, us in re.findall(r"^round (\d+) (\d+) (\S+) (.+)$", output, re.MULTILINE):
            found[int(size)].append(Round(int(calls), float(barrier_us), [float(time) for time in us.split()]))
        if self.proof not in output or any(len(some) != rounds for some in found.values()):
            raise Failure(f"{self.name} did not run as it was told to:\n{output}")
        return Timed(" ".join(find(r"^library (.*)$", output, "the library's version").split()), found, output)


def bound(cpu: int, preload: str) -> list[str]:
    """The words that run the command after them on one CPU, with a library preloaded if one is named."""
    return ["taskset", "-c", str(cpu), *(["env", f"LD_PRELOAD={preload}"] if preload else [])]


OPEN_MPI = Library(
    "Open MPI",
    Package(CACHE / "openmpi", conda=["openmpi=5", "ucc", "ucx"]),
    ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    when_crowded={"OMPI_MCA_mpi_yield_when_idle": "1"},
)
DEBIAN_OPEN_MPI = replace(OPEN_MPI, name="Debian Open MPI", package=None)
UCC = replace(OPEN_MPI, name="Open MPI with UCC", proof="COLL_SCORE_MAP").with_variables(
    OMPI_MCA_coll_ucc_enable="1", OMPI_MCA_coll_ucc_priority="100", UCC_LOG_LEVEL="info"
)
# Debian's MPICH is built on UCX and cannot use libfabric.
OWN_MPICH = os.environ.get("MPICH_PREFIX")
MPICH = Library(
    "MPICH",
    Package(Path(OWN_MPICH)) if OWN_MPICH else Package(CACHE / "mpich", conda=["mpich=5"]),
    ["-bind-to", "none"],
    when_crowded={"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "1"},
)
INTEL_MPI = Library(
    "Intel MPI",
    # Intel's packages depend on a libfabric that PyPI does not have, and that shared memory does not need.
    Package(CACHE / "intel", pip=["--no-deps", "impi-rt==2021.19.0", "impi-devel==2021.19.0"]),
    variables={"I_MPI_FABRICS": "shm", "I_MPI_PIN": "0"},
    when_crowded={"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"},
)


def isolate(libraries: Iterable[Library], prepare: Callable[[], None] = lambda: None) -> None:
    """Installs `libraries`, calls `prepare`, and starts this script again in namespaces. It returns only there.

    The namespaces have a private /dev/shm and only the loopback interface. Every rank ends when the script does.
    """
    if os.environ.get("RACE_ISOLATED"):
        return
    for program, package in ("cc", "gcc"), ("ip", "iproute2"), ("taskset", "util-linux"), ("unshare", "util-linux"):
        require(program, f"install Debian's {package}")
    print("installing and building what is missing", file=sys.stderr)
    for library in libraries:
        if library.package:
            library.package.install()
        else:
            require("mpicc.openmpi", "install Debian's openmpi-bin and libopenmpi-dev")
    prepare()
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    shell = ["sh", "-ec", 'ip link set lo up; mount -t tmpfs race /dev/shm; RACE_ISOLATED=1 exec "$@"', "sh"]
    os.execvp("unshare", [*unshare, *shell, sys.executable, "-B", *sys.argv])


def cores(most: int = 2) -> list[int]:
    """From two to `most` CPUs that this process may use, and that are not threads of one core."""
    by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        by_core.setdefault(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings").read_text(), cpu)
    if len(by_core) < 2:
        raise Failure("the comparison needs two cores, but may use only one")
    return list(by_core.values())[:most]


def run_script(name: str, main: Callable[[], None]) -> None:
    try:
        main()
    except (Failure, OSError, subprocess.TimeoutExpired) as failure:
        sys.exit(f"{name}: {failure}")
