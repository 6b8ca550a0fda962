"""Measures what the drop-in adds to a call, and what it does to a solver, with Debian's Open MPI on two ranks."""

import argparse
import glob
from pathlib import Path
from statistics import median

import libraries
from cases import GOALS, MOVE_GOALS
from libraries import CHECKOUT, DEBIAN_OPEN_MPI, Library, Loop, Round, find
from results import Failure, median_ratio, quartiles

# The side of each grid, and the solves that fill about half a second.
GRIDS = {16: 2000, 64: 100, 256: 3}


def show(name: str, rounds: list[Round]) -> None:
    """Each round has a time to compare with, the same again for the noise, and the drop-in's time."""

    def added(index: int) -> str:
        low, middle, high = quartiles(1e3 * (one.us[index] - one.us[0]) for one in rounds)
        return f"{middle:5.1f} ({low:.1f} to {high:.1f})"

    ns = median(1e3 * one.us[0] for one in rounds)
    print(f"{name:24} {ns:6.1f} ns; the drop-in adds {added(2)}, and the same again {added(1)}", flush=True)


def overhead(folder: Path, rounds: int, cpus: list[int]) -> None:
    ours, drop_in = f"allfold={folder}/liballfold.so", f"{folder}/liballfold_mpi.so"

    def time(library: Library, other: str, collective: str, pattern: str = "repeated", ranks: int = 2) -> list[Round]:
        loop: Loop = "back-to-back" if collective == "allreduce" else "isolated"
        size = 8 if collective == "allreduce" else 16
        how = (collective, False, ranks, drop_in, pattern)
        return library.time(loop, [other, other, "mpi"], [size], rounds, cpus, *how).rounds[size]

    print("Against the C API:")
    for collective in [*GOALS, *(name for name in MOVE_GOALS if name != "ping-pong")]:
        show(collective, time(DEBIAN_OPEN_MPI, ours, collective))
    for pattern in "started", "persistent":
        show(pattern, time(DEBIAN_OPEN_MPI.with_variables(ALLFOLD_MPI_CALLS="all"), ours, "allreduce", pattern))

    print("Forwarded, against the library itself:")
    show("by the setting", time(DEBIAN_OPEN_MPI.with_variables(ALLFOLD_MPI_CALLS="none"), "pmpi", "allreduce", ranks=1))
    # A communicator on tcp has the same route as one that spans nodes.
    on_tcp = DEBIAN_OPEN_MPI.with_variables(ALLFOLD_TRANSPORT="tcp", ALLFOLD_INTERFACE="lo")
    show("by the communicator", time(on_tcp, "pmpi", "broadcast"))


def solver(folder: Path, repetitions: int, cpus: list[int]) -> None:
    petsc = glob.glob("/usr/lib/petscdir/*/*-real/lib/python3/dist-packages")
    if not petsc:
        raise Failure("the solver needs PETSc; install Debian's python3-petsc4py")
    library = DEBIAN_OPEN_MPI.with_variables(PYTHONPATH=petsc[0])

    def milliseconds(side: int, preload: str) -> float:
        program = ["/usr/bin/python3", "-B", f"{CHECKOUT}/bench/mpi/solver.py", f"--side={side}"]
        output = library.launch([*program, f"--solves={GRIDS[side]}"], cpus, preload=preload)
        return float(find(r"milliseconds (\S+)", output, "the solver's time"))

    for side in GRIDS:
        pairs = [
            (milliseconds(side, ""), milliseconds(side, f"{folder}/liballfold_mpi.so")) for _ in range(repetitions)
        ]
        without, with_it = map(median, zip(*pairs, strict=True))
        speed = f"the median pair is {median_ratio(pairs):.2f} times as fast"
        print(f"side {side}: {without:.4f} ms without, {with_it:.4f} ms with; {speed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="drop_in.sh", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="the folder with liballfold.so and liballfold_mpi.so, such as target/release")
    add("--rounds", type=int, default=96, help="the blocks of calls for each way to call [%(default)s]")
    add("--pairs", type=int, default=9, help="the solver's runs without and with the drop-in [%(default)s]")
    options = parser.parse_args()
    if not (options.folder / "liballfold_mpi.so").is_file() or min(options.rounds, options.pairs) < 1:
        parser.error("the folder must hold liballfold_mpi.so, and --rounds and --pairs must be at least 1")
    libraries.isolate([DEBIAN_OPEN_MPI])
    overhead(options.folder.resolve(), options.rounds, libraries.cores())
    solver(options.folder.resolve(), options.pairs, libraries.cores())


if __name__ == "__main__":
    libraries.run_script("drop_in.sh", main)
