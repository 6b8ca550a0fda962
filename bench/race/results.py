"""What a race finds, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

VERSION = 1


class Failure(Exception):
    """A run, or a file, whose figures cannot be used."""


class Pair(NamedTuple):
    """Two blocks of calls that ran one after the other."""

    peer_us: float
    allfold_us: float
    hop_us: float


@dataclass
class Heat:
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
    """The same against bare code, if there are two ranks."""

    def speed_over(self, peer: str, size: int) -> float:
        return median(pair.peer_us / pair.allfold_us for pair in self.pairs[peer][size])

    def fastest_peer(self, size: int) -> str:
        return min(self.pairs, key=lambda peer: self.speed_over(peer, size))

    def speed(self, size: int) -> float:
        return self.speed_over(self.fastest_peer(size), size)

    def mean_speed(self) -> float:
        return geometric_mean(map(self.speed, self.sizes))

    def speed_of_floor(self, size: int) -> float:
        """What allfold's would be, if it took the bare code's time."""
        return self.speed(size) * median(pair.allfold_us / pair.peer_us for pair in self.floor[size])


@dataclass
class Results:
    cpu_model: str
    cpus: list[int]
    libraries: dict[str, str] = field(default_factory=dict)
    heats: list[Heat] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, "benchmark": "race", **asdict(self)}) + "\n"

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            stored = json.loads(path.read_bytes())
            if (stored["benchmark"], stored["version"]) != ("race", VERSION):
                found = f"version {stored['version']} of {stored['benchmark']}"
                raise Failure(f"{path} holds {found}, but this reads version {VERSION} of race")
            heats = [Heat(**heat) for heat in stored["heats"]]
            for heat in heats:
                heat.pairs = {peer: pairs_by_size(stored_pairs) for peer, stored_pairs in heat.pairs.items()}
                heat.floor = pairs_by_size(heat.floor)
            return Results(stored["cpu_model"], stored["cpus"], stored["libraries"], heats)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Failure(f"{path} does not hold the results of a race: {error!r}") from error


def pairs_by_size(stored: dict[int, list[Pair]]) -> dict[int, list[Pair]]:
    """JSON has made text of the sizes, and lists of the pairs."""
    return {int(size): [Pair(*pair) for pair in pairs] for size, pairs in stored.items()}


def size_name(size: int) -> str:
    unit, name = next((unit, name) for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")) if size % unit == 0)
    return f"{size // unit} {name}"
