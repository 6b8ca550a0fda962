"""Times allfold against MPI libraries on this machine, and writes race.md, race.json, speeds.svg and times.svg."""

import argparse
import itertools
import os
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import libraries
import tables
from cases import Heat, choose, groups, heats, parse_size
from libraries import CACHE, CHECKOUT, HERE, Library, Package, run
from results import BASELINE, Pair, Results, write

MATPLOTLIB = Package(CACHE / "plots", pip=["matplotlib"])
PEERS = {"intel": libraries.INTEL_MPI, "openmpi": libraries.OPEN_MPI, "ucc": libraries.UCC, "mpich": libraries.MPICH}
CASES = list(heats(2))


def some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [name.strip().lower() for name in text.split(",")]
        for name in chosen:
            if name not in names:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return list(dict.fromkeys(chosen))

    return parse


def sizes(text: str) -> list[int]:
    return [parse_size(word.strip()) for word in text.split(",")]


def library_in(folder: str) -> Path:
    if not Path(folder, "liballfold.so").is_file():
        raise argparse.ArgumentTypeError(f"{folder} has no liballfold.so; give a folder such as target/release")
    return Path(folder, "liballfold.so").resolve()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("-n", "--ranks", type=int, default=2, help="the ranks, each on a core of its own if there is one [%(default)s]")
    cases = f"the cases to time; some of: %(default)s; or of the groups: {', '.join(groups())}"
    add("--heats", type=some_of([*CASES, *groups()]), default=", ".join(CASES), help=cases)
    add("--sizes", type=sizes, default=[], help="the sizes to time, such as 16,4K,1M [each case's own]")
    add("--peers", type=some_of([*PEERS, "none"]), default=", ".join(PEERS), help="none, or some of: %(default)s")
    add("--baseline", type=library_in, metavar="FOLDER", help="also time the liballfold.so of another build")
    add("--build", type=library_in, metavar="FOLDER", help="the build to measure [a new release build]")
    add("--laps", type=int, default=5, help="repetitions: how often each case is launched for each peer [%(default)s]")
    add("--pairs", type=int, default=3, help="the pairs of blocks at each size, in one launch [%(default)s]")
    add("--into", type=Path, default=CHECKOUT / "target/race", metavar="FOLDER", help="for the files [target/race]")
    add("--from", type=Path, dest="stored", metavar="FILE", help="time nothing, and report on this race.json")
    options = parser.parse_args()
    options.peers = [PEERS[name] for name in options.peers if name != "none"]
    if not all(1 <= number <= 1000 for number in (options.laps, options.pairs)):
        parser.error("--laps and --pairs must be from 1 to 1000")
    if not 2 <= options.ranks <= 4096:
        parser.error("-n must be from 2 to 4096")
    # A process can have only one drop-in, so only an MPI library can be its rival.
    options.heats = choose(options.heats, options.ranks, options.sizes)
    options.heats = [heat for heat in options.heats if options.peers or not heat.is_drop_in]
    if not options.heats:
        parser.error("the drop-in's cases need an MPI library in --peers")
    if not options.peers and not options.baseline:
        parser.error("--peers none leaves nothing to compare with; add --baseline")
    return options


def race(options: argparse.Namespace) -> Results:
    def prepare() -> None:
        MATPLOTLIB.install()
        if not options.build:
            libraries.require("cargo", "install Rust, or name a finished build with --build")
            run(["cargo", "build", "--release", "--locked", f"--manifest-path={CHECKOUT}/Cargo.toml"])

    # Contestants that are not MPI libraries still need one to launch them.
    launcher: Library = options.peers[-1] if options.peers else libraries.MPICH
    libraries.isolate(options.peers or [launcher], prepare)
    release = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target"), "release/liballfold.so").resolve()
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    results = Results(model[1] if model else os.uname().machine, libraries.cores(options.ranks))
    results.heats = [heat.case for heat in options.heats]
    build: Path = options.build or release

    def launch(library: Library, rival: str, heat: Heat, pairs: dict[int, list[Pair]], swap: bool = False) -> str:
        """Adds one launch's pairs of blocks to `pairs`, and returns the library's version."""
        order, case, cpus = -1 if swap else 1, heat.case, results.cpus[: heat.most_cores]
        both = [rival, "mpi" if heat.is_drop_in else f"allfold={build}"][::order]
        preload = str(build.with_name("liballfold_mpi.so")) if heat.is_drop_in else ""
        how = (case.collective, case.shared, case.ranks, preload, heat.pattern)
        timed = library.time(heat.loop, both, case.sizes, options.pairs, cpus, *how)
        for size, rounds in timed.rounds.items():
            pairs.setdefault(size, []).extend(Pair._make([*one.us[::order], one.barrier_us]) for one in rounds)
        return timed.version

    # A duplicate's cost is mostly the MPI library's, so that case has a floor under each peer.
    duplicate_floors: dict[str, dict[int, list[Pair]]] = {}
    # Times depend on the pages and cores that a launch gets, so each figure pools launches that lie far apart.
    for repetition, heat in itertools.product(range(options.laps), options.heats):
        case = heat.case
        print(f"repetition {repetition + 1} of {options.laps}: {case.name}", file=sys.stderr)
        for peer in options.peers:
            rival = "pmpi" if heat.is_drop_in else "mpi"
            results.libraries[peer.name] = launch(peer, rival, heat, case.pairs.setdefault(peer.name, {}))
        if heat.pattern == "duplicate" and heat.has_floor():
            for peer in options.peers:
                launch(peer, "bare", heat, duplicate_floors.setdefault(peer.name, {}))
            case.floor = {size: duplicate_floors[case.fastest_peer(size)][size] for size in case.sizes}
        elif options.peers and heat.has_floor():
            launch(launcher, "bare", heat, case.floor)
        if options.baseline and not heat.is_drop_in:
            # The builds take turns at being loaded first, so that neither always gets the same addresses.
            pairs = case.pairs.setdefault(BASELINE, {})
            launch(launcher, f"allfold={options.baseline}", heat, pairs, swap=repetition % 2 == 1)
            results.libraries[BASELINE] = f"baseline {options.baseline}"
    return results


def main() -> None:
    options = arguments()
    options.into.mkdir(parents=True, exist_ok=True)
    if options.stored:
        MATPLOTLIB.install()
    results = Results.load(options.stored) if options.stored else race(options)
    write(options.into / "race.json", results.to_json())
    write(options.into / "race.md", tables.page(results))
    run([f"{MATPLOTLIB.prefix}/bin/python", "-B", f"{HERE}/plots.py", str(options.into)])
    print(f"{tables.summary(results)}\nThe times and the plots are in {options.into}.")


if __name__ == "__main__":
    libraries.run_script("run.sh", main)
