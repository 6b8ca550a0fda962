"""A race's results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean, median

from results import Heat, Results, size_name


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] + ["--:"] * (len(head) - 1), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join(f"| {' | '.join(map(str.rjust, line, widths))} |\n" for line in lines)


def summary(results: Results) -> str:
    def row(heat: Heat) -> list[str]:
        least = min(heat.sizes, key=heat.speed)
        sizes = f"{size_name(heat.sizes[0])} to {size_name(heat.sizes[-1])}"
        against = f"{heat.speed(least):.2f} at {size_name(least)}"
        floor = f"{geometric_mean(map(heat.speed_of_floor, heat.sizes)):.2f}" if heat.floor else ""
        means = [f"{heat.mean_speed():.2f}", f"{heat.goal:g}", floor]
        return [heat.name, sizes, *means, against, heat.fastest_peer(least)]

    return table(["", "Sizes", "Geometric mean", "Goal", "Floor", "Least", "Against"], map(row, results.heats))


def details(heat: Heat) -> str:
    def row(size: int) -> list[str]:
        pairs = heat.pairs[heat.fastest_peer(size)][size]
        times = [f"{median(column):.3f}" for column in zip(*pairs, strict=True)]
        speeds = [heat.speed_over(peer, size) for peer in heat.pairs] + [heat.speed(size)]
        floor = f"{heat.speed_of_floor(size):.2f}" if heat.floor else ""
        return [size_name(size), *(f"{speed:.2f}" for speed in speeds), floor, *times]

    head = ["Size", *heat.pairs, "Speed", "Floor", "Fastest peer (µs)", "allfold (µs)", "Hop (µs)"]
    return f"## {heat.name}\n\n{table(head, map(row, heat.sizes))}"


def page(results: Results) -> str:
    libraries = ", ".join(dict.fromkeys(results.libraries.values()))
    opening = (
        f"# The race\n\n{results.cpu_model}, CPUs {results.cpus}. {libraries}.\n\n"
        "A speed is a peer's time over allfold's, as the median of the pairs of blocks. The one that counts is\n"
        "the least at each size. The floor is the speed of bare code that adds the ranks' vectors where they lie,\n"
        "with no flag and no check. A hop is the time of a bare barrier between the blocks.\n"
    )
    return "\n".join([opening, summary(results), *map(details, results.heats)])
