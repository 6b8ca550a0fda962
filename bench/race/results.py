"""The results of a race, the statistics of all comparisons, and the file race.json."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median, quantiles
from typing import NamedTuple

VERSION = 1
# The name under which another build of allfold is stored among the peers.
BASELINE = "baseline"


class Failure(Exception):
    """A run, or a file, whose figures cannot be used."""


class Pair(NamedTuple):
    """Two blocks of calls that ran one after the other."""

    peer_us: float
    allfold_us: float
    barrier_us: float


def median_ratio(pairs: Iterable[Sequence[float]]) -> float:
    """Each pair's first time divided by its second. Dividing within pairs cancels the machine's drift."""
    return median(pair[0] / pair[1] for pair in pairs)


def quartiles(values: Iterable[float]) -> list[float]:
    samples = list(values)
    return quantiles(samples, method="inclusive") if len(samples) > 1 else samples * 3


@dataclass
class Case:
    """One collective over a range of sizes, against every peer."""

    name: str
    collective: str
    sizes: list[int]
    goal: float
    ranks: int = 2
    shared: bool = False
    pairs: dict[str, dict[int, list[Pair]]] = field(default_factory=dict)
    """By peer and size."""
    floor: dict[int, list[Pair]] = field(default_factory=dict)
    """The pairs against bare code, by size. Not every case has them."""

    def speed_over(self, peer: str, size: int) -> float:
        return median_ratio(self.pairs[peer][size])

    def fastest_peer(self, size: int) -> str:
        """The baseline counts only in a race without MPI libraries."""
        return min(self.pairs, key=lambda peer: (peer == BASELINE, self.speed_over(peer, size)))

    def speed(self, size: int) -> float:
        return self.speed_over(self.fastest_peer(size), size)

    def mean_speed(self) -> float:
        return geometric_mean(map(self.speed, self.sizes))

    def speed_of_floor(self, size: int) -> float:
        """The speed that allfold would have if it took the bare code's time."""
        return self.speed(size) * median(pair.allfold_us / pair.peer_us for pair in self.floor[size])


@dataclass
class Results:
    cpu_model: str
    cpus: list[int]
    libraries: dict[str, str] = field(default_factory=dict)
    heats: list[Case] = field(default_factory=list)
    """The cases, under the name that the file gives them."""

    def rivals(self) -> list[str]:
        """The peers that `Case.fastest_peer` chooses from."""
        return [name for name in self.libraries if name != BASELINE] or [BASELINE]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, "benchmark": "race", **asdict(self)}) + "\n"

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            stored = json.loads(path.read_bytes())
            if (stored["benchmark"], stored["version"]) != ("race", VERSION):
                found = f"version {stored['version']} of {stored['benchmark']}"
                raise Failure(f"{path} holds {found}, but this reads version {VERSION} of race")
            heats = [Case(**case) for case in stored["heats"]]
            for case in heats:
                case.pairs = {peer: pairs_by_size(stored_pairs) for peer, stored_pairs in case.pairs.items()}
                case.floor = pairs_by_size(case.floor)
            return Results(stored["cpu_model"], stored["cpus"], stored["libraries"], heats)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Failure(f"{path} does not hold the results of a race: {error!r}") from error


def pairs_by_size(stored: dict[int, list[Pair]]) -> dict[int, list[Pair]]:
    """In JSON the sizes are strings and the pairs are lists."""
    return {int(size): [Pair(*pair) for pair in pairs] for size, pairs in stored.items()}


def write(path: Path, text: str) -> None:
    """Leaves the old file or the new one, whatever happens."""
    draft = path.with_name(f".{path.name}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def size_name(size: int) -> str:
    for unit, name in (1 << 20, "MiB"), (1 << 10, "KiB"):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
