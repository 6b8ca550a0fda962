"""Runs applications under Debian's Open MPI, in turns without and with the drop-in.

For each application it checks that the results are the same, and gives the share of rank 0's collective calls that
the drop-in has handled, and a rank's mean time inside collectives. Much of that time is spent waiting for a rank
that is still computing. On two ranks it therefore also gives the time that is left after the later rank has arrived,
and the floor: the speed of a library that takes no time after the arrival.
"""

import argparse
import contextlib
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import libraries
from libraries import CHECKOUT, DEBIAN_OPEN_MPI, find
from results import Failure, quartiles

# The program of each application, and the Debian packages that it needs.
APPLICATIONS = {
    "lammps": ("lmp", "lammps"),
    "gromacs": ("gmx_mpi_d", "gromacs"),
    "espresso": ("pw.x", "quantum-espresso and quantum-espresso-data"),
    "nwchem": ("nwchem.openmpi", "nwchem-openmpi"),
    "hpcc": ("hpcc", "hpcc"),
}
TIMER = "/dev/shm/timer.so"


class Call(NamedTuple):
    function: str
    ranks: int
    entered: float
    left: float


class Run(NamedTuple):
    results: str
    log: str
    milliseconds: dict[str, float]


def read_calls(log: Path) -> list[Call]:
    lines = map(str.split, log.read_text().splitlines())
    return [Call(function, int(ranks), float(entered), float(left)) for function, ranks, entered, left in lines]


def mean_times(of_ranks: list[list[Call]]) -> dict[str, float]:
    """A rank's mean milliseconds: inside collectives, and on two ranks after the arrival, in all and by function."""
    seconds: dict[str, float] = defaultdict(float)
    seconds["inside"] = sum(call.left - call.entered for calls in of_ranks for call in calls)
    if len(of_ranks) == 2:
        pairs = zip(*([call for call in calls if call.ranks == 2] for calls in of_ranks), strict=True)
        alone = ((call,) for calls in of_ranks for call in calls if call.ranks == 1)
        for same in [*pairs, *alone]:
            arrival = max(call.entered for call in same)
            # A rank that only sends may leave before the other has arrived.
            time = sum(call.left - (arrival if arrival < call.left else call.entered) for call in same)
            seconds["after arrival"] += time
            seconds[f"  {same[0].function}"] += time
    return {name: 1e3 * time / len(of_ranks) for name, time in seconds.items()}


def run(name: str, ranks: int, preloads: list[str], is_reporting: bool = False) -> Run:
    is_crowded = ranks > len(libraries.cores(ranks))
    launcher = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks), "--bind-to"]
    launcher += ["none" if is_crowded else "core", "env", f"LD_PRELOAD={':'.join([TIMER, *preloads])}"]
    variables = {"ALLFOLD_MPI_REPORT": str(int(is_reporting)), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    variables |= DEBIAN_OPEN_MPI.when_crowded if is_crowded else {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        script = f"{CHECKOUT}/bench/mpi/applications/{name}.sh"
        log = libraries.run(["sh", "-c", '"$@" >results', "sh", script, *launcher], variables)
        calls = [read_calls(Path(f"calls-{rank}")) for rank in range(ranks)]
        return Run(Path("results").read_text(), log, mean_times(calls))


def compare(name: str, drop_in: str, ranks: int, pairs: int, by_function: bool) -> None:
    counted = run(name, ranks, [drop_in], is_reporting=True)
    runs = [(run(name, ranks, []), run(name, ranks, [drop_in])) for _ in range(pairs)]
    for other in (one for pair in runs for one in pair):
        if other.results != counted.results or not counted.results:
            raise Failure(f"{name} has given different results:\n{counted.results}\n{other.results}")
    handled, forwarded = map(int, find(r"handled (\d+, forwarded \d+)", counted.log, "the report").split(", forwarded"))
    print(f"{name}: the same results; {handled} of {handled + forwarded} calls handled", flush=True)
    for part in list(counted.milliseconds)[: None if by_function else 2]:
        times = [[one.milliseconds[part] for one in pair] for pair in runs]
        without, with_it = map(median, zip(*times, strict=True))
        low, ratio, high = quartiles(before / after for before, after in times)
        speed = f"{ratio:.2f} times less (quartiles {low:.2f} and {high:.2f})"
        print(f"  {part:14} {without:8.2f} ms without, {with_it:8.2f} ms with; {speed}", flush=True)
    if ranks == 2:
        shares = (without.milliseconds["after arrival"] / without.milliseconds["inside"] for without, _ in runs)
        print(f"  the floor is {1 / (1 - median(shares)):.2f} times less inside", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="applications.sh", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="the folder with liballfold_mpi.so, such as target/release")
    add("--only", nargs="+", type=str.lower, choices=APPLICATIONS, default=[*APPLICATIONS], help="some applications")
    add("-n", "--ranks", type=int, default=2, help="the number of ranks [%(default)s]")
    add("--pairs", type=int, default=9, help="the runs without and with the drop-in [%(default)s]")
    add("--by-function", action="store_true", help="split the time after arrival by collective")
    options = parser.parse_args()
    drop_in = options.folder.resolve() / "liballfold_mpi.so"
    if not drop_in.is_file() or min(options.ranks, options.pairs) < 2:
        parser.error("the folder must hold liballfold_mpi.so, and --ranks and --pairs must be at least 2")
    for program, packages in map(APPLICATIONS.__getitem__, options.only):
        libraries.require(program, f"install Debian's {packages}")
    libraries.isolate([DEBIAN_OPEN_MPI])
    libraries.run(["cc", "-O2", "-shared", "-fPIC", f"{CHECKOUT}/bench/mpi/timer.c", "-ldl", "-o", TIMER])
    for name in options.only:
        compare(name, str(drop_in), options.ranks, options.pairs, options.by_function)


if __name__ == "__main__":
    libraries.run_script("applications.sh", main)
