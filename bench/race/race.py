"""Races allfold against MPI libraries on this machine, and writes race.md, race.json, speeds.svg and times.svg."""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

import plots
import tables
from peers import CHECKOUT, PEERS
from results import Failure, Heat, Pair, Results


def doubling(first: int, last: int) -> list[int]:
    return [first << step for step in range((last // first).bit_length())]


SIZES = doubling(16, 32 << 20)
HEATS = {
    "allreduce": Heat("allreduce", "allreduce", SIZES, goal=1.5),
    "reduce": Heat("reduce", "reduce", SIZES, goal=2),
    "scan": Heat("scan", "scan", SIZES, goal=3),
    "exscan": Heat("exscan", "exscan", SIZES, goal=2.5),
    "reduce-scatter": Heat("reduce-scatter", "reduce-scatter", SIZES, goal=2),
    "shared": Heat("allreduce in shared buffers", "allreduce", doubling(256 << 10, 32 << 20), goal=2, shared=True),
    "crowded": Heat("allreduce, 8 ranks on 2 cores", "allreduce", doubling(16, 1 << 20), goal=1.5, ranks=8),
}


def some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [name.strip().lower() for name in text.split(",")]
        for name in chosen:
            if name not in names:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return list(dict.fromkeys(chosen))

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--heats", type=some_of(HEATS), default=", ".join(HEATS), help="some of: %(default)s")
    add("--peers", type=some_of(PEERS), default=", ".join(PEERS), help="some of: %(default)s")
    add("--laps", type=int, default=5, help="how often each program is launched [%(default)s]")
    add("--pairs", type=int, default=3, help="the pairs of blocks at each size, in a lap [%(default)s]")
    add("--into", type=Path, default=CHECKOUT / "target/race", metavar="FOLDER", help="for the files [target/race]")
    add("--from", type=Path, dest="stored", metavar="FILE", help="run nothing, and report on this race.json")
    options = parser.parse_args()
    if not all(1 <= number <= 1000 for number in (options.laps, options.pairs)):
        parser.error("--laps and --pairs must be from 1 to 1000")
    return options


def two_cores() -> list[int]:
    """Two CPUs that this process may use, and that are not threads of one core."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        cores.setdefault(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings").read_text(), cpu)
    if len(cores) < 2:
        raise Failure("the race needs two cores, but may use only one")
    return list(cores.values())[:2]


def pool(pairs: dict[int, list[Pair]], more: dict[int, list[Pair]]) -> None:
    for size, some in more.items():
        pairs.setdefault(size, []).extend(some)


def race(options: argparse.Namespace) -> Results:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    results = Results(model[1] if model else os.uname().machine, two_cores())
    results.heats = [HEATS[name] for name in options.heats]
    with tempfile.TemporaryDirectory() as programs:
        for key in options.peers:
            PEERS[key].build(Path(programs, key))
        # A launch has its luck with pages and cores, so each figure pools several that lie minutes apart.
        for lap, heat in itertools.product(range(options.laps), results.heats):
            print(f"lap {lap + 1} of {options.laps}: {heat.name}", file=sys.stderr)
            for key in options.peers:
                peer, program = PEERS[key], Path(programs, key)
                results.libraries[peer.name], found = peer.race(program, heat, results.cpus, options.pairs)
                pool(heat.pairs.setdefault(peer.name, {}), found)
            if heat.ranks == 2:
                pool(heat.floor, peer.race(program, heat, results.cpus, options.pairs, "bare")[1])
    return results


def write(path: Path, text: str) -> None:
    """Leaves the old file or the new one, whatever happens."""
    draft = path.with_name(f".{path.name}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def main() -> None:
    options = arguments()
    options.into.mkdir(parents=True, exist_ok=True)
    results = Results.load(options.stored) if options.stored else race(options)
    write(options.into / "race.json", results.to_json())
    write(options.into / "race.md", tables.page(results))
    write(options.into / "speeds.svg", plots.speeds(results))
    write(options.into / "times.svg", plots.times(results))
    print(f"{tables.summary(results)}\nThe times and the plots are in {options.into}.")


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError, subprocess.TimeoutExpired) as failure:
        sys.exit(f"run.sh: {failure}")
