"""A race's results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean, median

from results import BASELINE, Case, Results, quartiles, size_name


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] + ["--:"] * (len(head) - 1), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join(f"| {' | '.join(map(str.rjust, line, widths))} |\n" for line in lines)


def against_mpi(results: Results) -> str:
    def row(case: Case) -> list[str]:
        least = min(case.sizes, key=case.speed)
        sizes = " to ".join(map(size_name, sorted({case.sizes[0], case.sizes[-1]})))
        against = f"{case.speed(least):.2f} at {size_name(least)}"
        floor = f"{geometric_mean(map(case.speed_of_floor, case.sizes)):.2f}" if case.floor else ""
        means = [f"{case.mean_speed():.2f}", f"{case.goal:g}", floor]
        floor_there = f"{case.speed_of_floor(least):.2f}" if case.floor else ""
        return [case.name, sizes, *means, against, case.fastest_peer(least), floor_there]

    head = ["", "Sizes", "Geometric mean", "Goal", "Floor", "Least", "Against", "Floor there"]
    return table(head, map(row, results.heats))


def against_baseline(results: Results) -> str:
    def row(case: Case) -> list[str]:
        speeds = {size: case.speed_over(BASELINE, size) for size in case.sizes}
        ends = [end(speeds, key=speeds.__getitem__) for end in (min, max)]
        # The noise shows in how the mean varies when it is taken from only one pair at each size.
        samples = zip(*case.pairs[BASELINE].values(), strict=True)
        low, _, high = quartiles(geometric_mean(pair.peer_us / pair.allfold_us for pair in one) for one in samples)
        means = [f"{geometric_mean(speeds.values()):.3f}", f"{low:.3f} to {high:.3f}"]
        return [case.name, *means, *(f"{speeds[size]:.2f} at {size_name(size)}" for size in ends)]

    head = ["Baseline's time / allfold's", "Geometric mean", "Quartiles", "Least", "Greatest"]
    return table(head, [row(case) for case in results.heats if BASELINE in case.pairs])


def summary(results: Results) -> str:
    parts = [against_mpi(results)] if results.rivals() != [BASELINE] else []
    return "\n".join(parts + ([against_baseline(results)] if BASELINE in results.libraries else []))


def details(case: Case) -> str:
    def row(size: int) -> list[str]:
        pairs = case.pairs[case.fastest_peer(size)][size]
        times = [f"{median(column):.3f}" for column in zip(*pairs, strict=True)]
        speeds = [case.speed_over(peer, size) for peer in case.pairs] + [case.speed(size)]
        floor = f"{case.speed_of_floor(size):.2f}" if case.floor else ""
        return [size_name(size), *(f"{speed:.2f}" for speed in speeds), floor, *times]

    head = ["Size", *case.pairs, "Speed", "Floor", "Fastest peer (µs)", "allfold (µs)", "Barrier (µs)"]
    return f"## {case.name}\n\n{table(head, map(row, case.sizes))}"


def page(results: Results) -> str:
    libraries = ", ".join(dict.fromkeys(results.libraries.values()))
    opening = (
        f"# The race\n\n{results.cpu_model}, CPUs {results.cpus}. {libraries}.\n\n"
        "A speed is a peer's time divided by allfold's, as the median over the pairs of blocks. At each size the\n"
        "fastest MPI library counts. The floor is the speed of bare code that reads the ranks' vectors in shared\n"
        "memory, with one flag and no check; bench/race/bare.h has each. *Floor there* is the floor at the size of the\n"
        "least speed. The barrier's time shows how far apart the cores were.\n"
    )
    return "\n".join([opening, summary(results), *map(details, results.heats)])
