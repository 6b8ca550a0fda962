"""Compares allfold with fi_pingpong, MPICH and Open MPI: two ranks, over tcp on loopback."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from statistics import geometric_mean, median

from contestants import Failure, Field, Times, mpi_versions

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
# fi_pingpong's buffers end soon after this.
LONGEST_MESSAGE = 4 << 20

Contestant = Callable[[Sequence[int]], Times]


def size(text: str) -> int:
    found = re.fullmatch(r"([1-9]\d*)([KMG]?)", text.upper())
    count = int(found[1]) * UNITS[found[2]] if found else 1
    if count % 8 or count > UNITS["G"]:
        raise argparse.ArgumentTypeError("expected a multiple of 8 bytes up to 1G, such as 8, 4K or 32M")
    return count


def size_name(count: int) -> str:
    unit = max((unit for unit in UNITS if count % UNITS[unit] == 0), key=UNITS.__getitem__)
    return f"{count // UNITS[unit]} {unit}{'i' if unit else ''}B"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compare.sh",
        description=__doc__,
        epilog="MPICH is the one in MPICH_PREFIX, or else conda-forge's, which micromamba fetches once.",
    )
    add = parser.add_argument
    add("allfold", help="the path of a release build of the command")
    add("-b", "--minbytes", type=size, default="8", help="the first size [%(default)s]")
    add("-e", "--maxbytes", type=size, default="32M", help="the size not to go beyond [%(default)s; messages: 4M]")
    add("-f", "--stepfactor", type=int, default=4, help="multiply each size by this [%(default)s]")
    add("-r", "--repetitions", type=int, default=5, help="the turns of each contestant [%(default)s]")
    add("--only", choices=["latency", "allreduce"], help="make one of the two comparisons")
    add("--libfabric", metavar="FILE", help="the libfabric.so.1 for all contestants [fi_pingpong's own]")
    options = parser.parse_args()
    if options.stepfactor < 2 or options.repetitions < 1 or options.minbytes > options.maxbytes:
        parser.error("--stepfactor must be at least 2, --repetitions at least 1, and --maxbytes at least --minbytes")
    if options.only != "allreduce" and options.minbytes > LONGEST_MESSAGE:
        parser.error("messages end at 4M: lower --minbytes, or add --only allreduce")
    return options


def race(contestants: Mapping[str, Contestant], sizes: Sequence[int], repetitions: int) -> dict[str, list[Times]]:
    """The contestants take turns, and each repetition starts with the next, so that drift hits all alike."""
    names = list(contestants)
    runs: dict[str, list[Times]] = {name: [] for name in names}
    for repetition in range(repetitions):
        for turn in range(len(names)):
            name = names[(repetition + turn) % len(names)]
            runs[name].append(contestants[name](sizes))
    return runs


def report(runs: Mapping[str, Sequence[Times]], sizes: Sequence[int]) -> None:
    print(f"{'size':>8}" + "".join(f"{name:>13} {'spread':>6}" for name in runs) + f"{'speed':>9}")
    speeds = {}
    for count in sizes:
        line, medians = f"{size_name(count):>8}", {}
        for name, repetitions in runs.items():
            times = [one[count] for one in repetitions]
            medians[name] = median(times)
            line += f"{medians[name]:13.2f} {(max(times) - min(times)) / medians[name]:6.0%}"
        ours = medians.pop("allfold")
        speeds[count] = min(medians.values()) / ours
        print(f"{line}{speeds[count]:9.2f}")
    worst = min(speeds, key=speeds.__getitem__)
    mean = geometric_mean(speeds.values())
    print(f"speed: geometric mean {mean:.2f}, worst {speeds[worst]:.2f} at {size_name(worst)}", flush=True)


def main() -> None:
    options = arguments()
    sizes = [options.minbytes]
    while sizes[-1] * options.stepfactor <= options.maxbytes:
        sizes.append(sizes[-1] * options.stepfactor)
    field = Field.survey(options.allfold, options.libfabric)
    print(f"# {field.cpu_model}; two ranks, on CPUs {' and '.join(field.cpus)}")
    print(f"# provider {field.provider} of libfabric {field.version} on lo; {mpi_versions()}")
    print(f"# times in us: the median of {options.repetitions} runs in turn; spread: their range over that")
    print("# speed: the best other time over allfold's", flush=True)
    if options.only != "allreduce":
        print("\nHalf a round trip, the mean of each run", flush=True)
        short = [count for count in sizes if count <= LONGEST_MESSAGE]
        pair = {"allfold": field.allfold_latency, "fi_pingpong": field.fi_pingpong}
        report(race(pair, short, options.repetitions), short)
    if options.only != "latency":
        print("\nAllreduce, a sum of f64, the median of each run", flush=True)
        trio = {"allfold": field.allfold_allreduce, "MPICH": field.mpich, "Open MPI": field.open_mpi}
        report(race(trio, sizes, options.repetitions), sizes)


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError, subprocess.TimeoutExpired) as failure:
        sys.exit(f"compare.sh: {failure}")
