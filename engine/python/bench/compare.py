"""Times the Python package against mpi4py on each MPI library, against Gloo, and with several threads in a rank."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import allfold
import with_threads
from libraries import INTEL_MPI, MPICH, OPEN_MPI, cores, find, isolate, run_script
from timing import SIZES

# Each library's file, which mpi4py loads, and how its version starts.
LIBRARIES = [
    (INTEL_MPI, "libmpi.so.12", "Intel"),
    (OPEN_MPI, "libmpi.so.40", "Open MPI"),
    (MPICH, "libmpi.so.12", "MPICH"),
]


def print_table(rows: Sequence[tuple[str, dict[str, float]]]) -> None:
    """Each row has the rival's name and the times, at one size."""
    print("| Bytes | allfold (µs) | Rival (µs) | Rival | Ratio |\n|--:|--:|--:|---|--:|")
    ratios = [times["rival"] / times["allfold"] for _, times in rows]
    for size, (rival, times), ratio in zip(SIZES, rows, ratios, strict=True):
        print(f"| {size:,} | {times['allfold']:,.2f} | {times['rival']:,.2f} | {rival} | {ratio:.2f} |")
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def against_mpi4py() -> None:
    runs = []
    for library, file, version in LIBRARIES:
        assert library.package
        loading = library.with_variables(MPI4PY_LIBMPI=str(library.package.prefix / "lib" / file))
        output = loading.launch([sys.executable, "-B", str(Path(__file__).with_name("against_mpi4py.py"))], cores())
        print(find(rf"^library ({version}.*)$", output, f"{library.name}'s version"))
        runs.append([(library.name, times) for times in json.loads(find(r"^times (.*)$", output, "the times"))])
    # At each size, the run in which allfold has the least lead.
    print_table([min(rows, key=lambda row: row[1]["rival"] / row[1]["allfold"]) for rows in zip(*runs, strict=True)])


def against_gloo() -> None:
    import against_gloo

    with tempfile.TemporaryDirectory() as folder:
        sizes, steps = allfold.run(2, against_gloo.time_all, f"{folder}/store", start_method="spawn")[0]
    print_table([("Gloo", times) for times in sizes])
    print("\n| Width, layers, batch | allfold (ms) | Gloo (ms) | Without DDP (ms) |\n|---|--:|--:|--:|")
    for model, times in zip(against_gloo.MODELS, steps, strict=True):
        print(
            f"| {str(model).strip('()')} |", *(f"{times[name] / 1e3:.2f} |" for name in ("allfold", "rival", "alone"))
        )


def against_one_thread() -> None:
    cpus = len(os.sched_getaffinity(0))
    ranks = 2 if cpus >= 4 else 1
    threaded = allfold.Job(ranks, threads=min(cpus // ranks, 256))
    rows = allfold.run(ranks, with_threads.time_all, threaded, start_method="spawn", threads=1)[0]
    print(f"| Bytes, {ranks} rank(s) | 1 thread (µs) | {cpus // ranks} threads (µs) |\n|--:|--:|--:|")
    for size, times in zip(with_threads.SIZES, rows, strict=True):
        print(f"| {size:,} | {times['one']:,.1f} | {times['several']:,.1f} |")


def main() -> None:
    parts = {"mpi4py": against_mpi4py, "gloo": against_gloo, "threads": against_one_thread}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, type=str.lower, help="leave out the other comparisons")
    only = parser.parse_args().only
    isolate([library for library, *_ in LIBRARIES] if only in (None, "mpi4py") else [])
    for compare in [parts[only]] if only else parts.values():
        compare()
        print(flush=True)


if __name__ == "__main__":
    run_script("compare", main)
