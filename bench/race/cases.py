"""The cases of the race, and how each is run."""

import argparse
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from libraries import Loop
from results import Case

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def parse_size(text: str) -> int:
    found = re.fullmatch(r"([1-9]\d*)([KMG]?)", text.upper())
    count = int(found[1]) * UNITS[found[2]] if found else 1
    if count % 8 or count > UNITS["G"]:
        raise argparse.ArgumentTypeError("expected a multiple of 8 bytes up to 1G, such as 8, 4K or 32M")
    return count


def doubling(first: int, last: int) -> list[int]:
    return [first << step for step in range((last // first).bit_length())]


SIZES = doubling(16, 32 << 20)
SHORT_SIZES = doubling(16, 1 << 20)
CROWDED_SIZES = [256, 4 << 10, 32 << 10, 256 << 10, 1 << 20]
GOALS = {"allreduce": 2, "reduce": 2, "scan": 3, "exscan": 2.5, "reduce-scatter": 2}
# The calls that reduce nothing. moves.h describes them.
MOVE_GOALS = dict.fromkeys(["barrier", "broadcast", "allgather", "gather", "scatter", "alltoall"], 1.5)
MOVE_GOALS["ping-pong"] = 1.2


class Heat(NamedTuple):
    """A case with its method. race.c describes the loops, and calls.h the patterns."""

    case: Case
    pattern: str = "repeated"
    loop: Loop = "isolated"
    is_drop_in: bool = False
    """Whether allfold is called through the drop-in, and not through the C API."""
    most_cores: int | None = None

    def has_floor(self) -> bool:
        """Whether bare.h has code for this case."""
        if self.loop == "no-barrier":
            return self.case.collective != "reduce"
        return self.case.ranks == 2 and self.pattern != "mix"


def heats(ranks: int) -> dict[str, Heat]:
    """By the name that --heats takes. The crowded cases have their own numbers of ranks."""

    def of(pattern: str, name: str, goal: float, collective: str = "allreduce", is_drop_in: bool = True) -> Heat:
        name += " (drop-in)" if is_drop_in else ""
        return Heat(Case(name, collective, SHORT_SIZES, goal, ranks), pattern, is_drop_in=is_drop_in)

    def crowded(collective: str, ranks: int) -> Heat:
        case = Case(f"{collective}, {ranks} ranks on 2 cores, no barrier", collective, CROWDED_SIZES, 1.2, ranks)
        return Heat(case, loop="no-barrier", most_cores=2)

    def move(name: str) -> Heat:
        return Heat(Case(name, name, [0] if name == "barrier" else SIZES, MOVE_GOALS[name], ranks))

    shared_sizes = doubling(256 << 10, 32 << 20)
    return {
        **{name: Heat(Case(name, name, SIZES, goal, ranks)) for name, goal in GOALS.items()},
        "shared": Heat(Case("allreduce in shared buffers", "allreduce", shared_sizes, 2, ranks, shared=True)),
        **{name: move(name) for name in MOVE_GOALS},
        "changing": of("changing", "allreduce with changing counts", 1.5),
        "uneven": of("changing", "reduce-scatter with changing counts", 1.5, "reduce-scatter"),
        "mix": of("mix", "200 kinds of call in random order", 1.5),
        "duplicate": of("duplicate", "dup, allreduce, free", 1.1),
        "operator": of("operator", "allreduce with a user's operator", 1.6),
        "started": of("started", "start and wait", 2, is_drop_in=False),
        "persistent": of("persistent", "persistent allreduce", 2, is_drop_in=False),
        "crowded": Heat(Case("allreduce, 8 ranks on 2 cores", "allreduce", SHORT_SIZES, 1.5, 8), most_cores=2),
        **{f"{name}-{ranks}": crowded(name, ranks) for ranks in (8, 32) for name in GOALS},
    }


def groups() -> dict[str, list[str]]:
    """The names that --heats takes for several cases at once."""
    every = heats(2)
    return {
        "reductions": [*GOALS, "shared"],
        "moves": list(MOVE_GOALS),
        "patterns": [name for name, heat in every.items() if heat.pattern != "repeated"],
        "oversubscribed": [name for name, heat in every.items() if heat.most_cores],
    }


def choose(names: Iterable[str], ranks: int, sizes: Collection[int] = ()) -> list[Heat]:
    """The named cases and groups, each case once. Any `sizes` replace those of all cases but the barrier."""
    every = heats(ranks)
    chosen = [every[one] for one in dict.fromkeys(one for name in names for one in groups().get(name, [name]))]
    for heat in chosen:
        if sizes and heat.case.collective != "barrier":
            heat.case.sizes = sorted(set(sizes))
    return chosen
