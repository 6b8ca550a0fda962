"""The MPI libraries, each set up for one node, and how race.c is built for them and run."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from results import Failure, Heat, Pair

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
# Far above the longest run.
HANG_SECONDS = 1800


@dataclass(frozen=True)
class Peer:
    name: str
    folder: str
    flags: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    when_crowded: Mapping[str, str] = field(default_factory=dict)
    """What makes it give way to ranks that share its core."""
    proof: str = ""
    """What it prints if it is set up as its name says."""

    @property
    def prefix(self) -> Path:
        return Path(os.environ["RACE_CACHE"], self.folder)

    def build(self, program: Path) -> None:
        ours = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target"), "release").resolve()
        command = ["cc", "-O3", "-march=native", str(HERE / "race.c"), "-o", str(program)]
        command += [f"-I{self.prefix}/include", f"-I{CHECKOUT}/engine/capi/include"]
        for folder, library in ((self.prefix / "lib", "mpi"), (ours, "allfold")):
            command += [f"-L{folder}", "-Xlinker", f"-rpath={folder}", f"-l{library}"]
        run(command, {})

    def race(
        self, program: Path, heat: Heat, cpus: Sequence[int], pairs: int, rival: Literal["mpi", "bare"] = "mpi"
    ) -> tuple[str, dict[int, list[Pair]]]:
        """Returns the library's own name for itself, and the pairs of each size."""
        arguments = [rival, heat.collective, "shared" if heat.shared else "plain", str(pairs), *map(str, heat.sizes)]
        command = [f"{self.prefix}/bin/mpiexec", *self.flags]
        for rank in range(heat.ranks):
            bound = ["taskset", "-c", str(cpus[rank % len(cpus)]), str(program), *arguments]
            command += [":"] * (rank > 0) + ["-n", "1", *bound]
        variables = {
            "PATH": f"{self.prefix}/bin:{os.environ['PATH']}",
            "I_MPI_ROOT": str(self.prefix),
            **self.variables,
        }
        if heat.ranks > len(cpus):
            variables |= {"RACE_CROWDED": "1", **self.when_crowded}
        output = run(command, variables)

        found: dict[int, list[Pair]] = {size: [] for size in heat.sizes}
        for size, *times in re.findall(r"^pair (\d+) (\S+) (\S+) (\S+)$", output, re.MULTILINE):
            found[int(size)].append(Pair(*map(float, times)))
        library = re.search(r"^library (.*)$", output, re.MULTILINE)
        if library is None or self.proof not in output or any(len(some) != pairs for some in found.values()):
            raise Failure(f"{self.name} did not run as it was told to:\n{output}")
        return " ".join(library[1].split()), found


def run(command: Sequence[str], variables: Mapping[str, str]) -> str:
    done = subprocess.run(
        command,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
        check=False,
    )
    if done.returncode != 0:
        raise Failure(f"{command[0]} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


OPEN_MPI = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
YIELDS = {"OMPI_MCA_mpi_yield_when_idle": "1"}
THROTTLED = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "1"}
UCC = {"OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100", "UCC_LOG_LEVEL": "info"}

PEERS = {
    "intel": Peer(
        "Intel MPI",
        "intel",
        [],
        {"I_MPI_FABRICS": "shm", "I_MPI_PIN": "0"},
        {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"},
    ),
    "openmpi": Peer("Open MPI", "openmpi", OPEN_MPI, when_crowded=YIELDS),
    "ucc": Peer("Open MPI with UCC", "openmpi", OPEN_MPI, UCC, YIELDS, proof="COLL_SCORE_MAP"),
    "mpich": Peer("MPICH", "mpich", ["-bind-to", "none"], when_crowded=THROTTLED),
}
