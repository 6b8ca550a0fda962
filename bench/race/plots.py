"""Usage: plots.py FOLDER. Draws the race.json in FOLDER. Only this file needs matplotlib."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib  # type: ignore[import-not-found, unused-ignore]
from cases import MOVE_GOALS
from matplotlib.figure import Figure  # type: ignore[import-not-found, unused-ignore]
from results import Case, Results, size_name, write

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]
MARKERS = "os^vDPX"

# Text stays text and is never taken for a formula, and the same results give the same file.
matplotlib.rcParams.update({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "allfold"})


def frame(axes: Any, sizes: Sequence[int], labels: int) -> None:
    ticks = sorted(set(sizes))
    if ticks[0] == 0:
        # A barrier's size has no logarithm.
        axes.set_xscale("symlog", base=2, linthresh=16)
        axes.autoscale(axis="x")
    else:
        axes.set_xscale("log", base=2)
    ticks = ticks[:: -(-len(ticks) // labels)]
    axes.set_xticks(ticks, [size_name(size) for size in ticks])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.minorticks_off()
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)


def curve(axes: Any, index: int, label: str, case: Case, values: Sequence[float]) -> None:
    colour, marker = COLOURS[index % len(COLOURS)], MARKERS[(index + index // len(COLOURS)) % len(MARKERS)]
    axes.plot(case.sizes, values, label=label, color=colour, marker=marker, markersize=3.5, linewidth=1.5)


def svg(figure: Any) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def families(results: Results) -> list[list[Case]]:
    """The moves, and the reductions that have the same ranks and the same longest size."""
    found: dict[tuple[int, ...], list[Case]] = {}
    for case in results.heats:
        found.setdefault(() if case.collective in MOVE_GOALS else (case.ranks, case.sizes[-1]), []).append(case)
    return list(found.values())


def speeds(results: Results) -> str:
    """Each case's speed against the fastest peer at each size. A panel for each family keeps the curves apart."""
    panels = families(results)
    heights = [max(3.6, 0.3 * len(cases)) for cases in panels]
    figure = Figure(figsize=(10.5, 0.8 + sum(heights)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, cases in zip(column, panels, strict=True):
        for index, case in enumerate(cases):
            curve(axes, index, f"{case.name}: {case.mean_speed():.2f}", case, list(map(case.speed, case.sizes)))
        frame(axes, [size for case in cases for size in case.sizes], 8)
        axes.axhline(1, color="black", linewidth=1)
        low, high = axes.get_ylim()
        axes.set_yticks([tick for tick in (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32) if low <= tick <= high])
        axes.set(xlabel="a rank's longest vector", ylabel="fastest peer's time / allfold's")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), title="Geometric mean", frameon=False, alignment="left")
    figure.suptitle(f"Vectors of f64, against the fastest of {', '.join(results.rivals())}")
    return svg(figure)


def times(results: Results) -> str:
    """A panel for each case. A peer's time is allfold's median times their ratio, since the cores move."""
    columns = min(len(results.heats), 3)
    rows = -(-len(results.heats) // columns)
    figure = Figure(figsize=(4 * columns, 3.2 * rows), layout="constrained")
    for number, case in enumerate(results.heats):
        axes = figure.add_subplot(rows, columns, 1 + number, title=case.name, ylabel="µs")
        ours = {size: median(pair.allfold_us for of in case.pairs.values() for pair in of[size]) for size in case.sizes}
        curve(axes, 0, "allfold", case, list(ours.values()))
        for index, peer in enumerate(case.pairs, 1):
            curve(axes, index, peer, case, [time * case.speed_over(peer, size) for size, time in ours.items()])
        frame(axes, case.sizes, 5)
    figure.axes[0].legend(frameon=False)
    return svg(figure)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, draw in ("speeds.svg", speeds), ("times.svg", times):
        write(folder / name, draw(Results.load(folder / "race.json")))
