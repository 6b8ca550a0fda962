"""Compares allfold with fi_pingpong, MPICH and Open MPI: two ranks, over TCP on the loopback interface."""

import argparse
import json
import os
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import libraries
from cases import parse_size
from libraries import HANG_SECONDS, Library, Timed, bound, find, finish, run, start
from results import Failure, size_name
from tables import table

# Plain sockets, and libfabric's tcp provider.
TRANSPORTS = ("tcp", "ofi")
# fi_pingpong's buffers hold little more than this.
LONGEST_MESSAGE = 4 << 20
# Where fi_pingpong's server waits for its client.
CONTROL_PORT = 47592
# The length of a run of fi_pingpong. In a longer run, the time to connect matters less.
PINGPONG_US = 250_000

MPICH = libraries.MPICH.with_variables(MPIR_CVAR_CH4_NETMOD="ofi", MPIR_CVAR_NOLOCAL="1", MPIR_CVAR_DEBUG_SUMMARY="1")
OPEN_MPI = libraries.DEBIAN_OPEN_MPI.with_variables(
    OMPI_MCA_pml="ob1", OMPI_MCA_btl="tcp,self", OMPI_MCA_btl_tcp_if_include="lo", OMPI_MCA_oob_tcp_if_include="lo"
)

Times = list[float]
"""Microseconds, for each size."""


def arguments() -> argparse.Namespace:
    epilog = "MPICH is the one in MPICH_PREFIX, which needs the device ch4:ofi, or else conda-forge's."
    parser = argparse.ArgumentParser(prog="compare.sh", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("allfold", help="the path of a release build of the command")
    add("-b", "--minbytes", type=parse_size, default="8", help="the first size [%(default)s]")
    add(
        "-e",
        "--maxbytes",
        type=parse_size,
        default="32M",
        help="the upper limit on the size [%(default)s; messages: 4M]",
    )
    add("-f", "--stepfactor", type=int, default=4, help="multiply each size by this [%(default)s]")
    add("-r", "--repetitions", type=int, default=5, help="how often each program runs [%(default)s]")
    add("--only", choices=["latency", "allreduce"], help="make one of the two comparisons")
    add("--libfabric", metavar="FILE", help="the libfabric.so.1 for all programs [fi_pingpong's own]")
    options = parser.parse_args()
    if options.stepfactor < 2 or options.repetitions < 1 or options.minbytes > options.maxbytes:
        parser.error("--stepfactor must be at least 2, --repetitions at least 1, and --maxbytes at least --minbytes")
    if options.only != "allreduce" and options.minbytes > LONGEST_MESSAGE:
        parser.error("messages end at 4M: lower --minbytes, or add --only allreduce")
    return options


def loopback_bytes() -> int:
    return int(find(r"^ *lo: *(\d+)", Path("/proc/net/dev").read_text(), "the loopback interface"))


def check_traffic(name: str, reduced_bytes: int, bytes_before: int) -> None:
    """Any allreduce on two ranks sends at least the vector's bytes in each direction."""
    least, crossed = 2 * reduced_bytes, loopback_bytes() - bytes_before
    if crossed < least:
        raise Failure(f"{name} bypassed tcp: its calls needed {least} bytes, but {crossed} crossed the interface")


def bench(allfold: str, libfabric: str, transport: str, benchmark: str, flags: Sequence[str]) -> Any:
    """The JSON document of `allfold bench`, which fails if an element is wrong."""
    command = [allfold, "bench", benchmark, "-n", "2", "--bind", "core", "--json", "-", *flags]
    return json.JSONDecoder().raw_decode(run(command, {"ALLFOLD_TRANSPORT": transport, "LD_PRELOAD": libfabric}))[0]


@dataclass(frozen=True)
class Programs:
    """Runs each program on the CPUs, the libfabric and the provider that allfold has chosen."""

    allfold: str
    libfabric: str
    """Preloaded, so that it replaces any libfabric that a program is linked with."""
    fabric: Mapping[str, str]
    cpus: list[int]
    versions: dict[str, str] = field(default_factory=dict)

    def allfold_rows(self, transport: str, benchmark: str, sizes: Sequence[int], *flags: str) -> Any:
        factor = sizes[1] // sizes[0] if len(sizes) > 1 else 2
        series = ["-b", str(sizes[0]), "-e", str(sizes[-1]), "-f", str(factor)]
        return bench(self.allfold, self.libfabric, transport, benchmark, [*series, *flags])["rows"]

    def allfold_latency(self, transport: str, sizes: Sequence[int]) -> Times:
        """The mean, since fi_pingpong gives nothing else."""
        return [row["mean_us"] for row in self.allfold_rows(transport, "latency", sizes)]

    def allfold_allreduce(self, transport: str, sizes: Sequence[int]) -> Times:
        before, rows = loopback_bytes(), self.allfold_rows(transport, "allreduce", sizes, "-d", "f64", "-o", "sum")
        check_traffic("allfold", sum(row["size_bytes"] * row["iters"] for row in rows), before)
        return [row["median_us"] for row in rows]

    def pingpong_us(self, size: int, trips: int) -> float:
        """The time of all the round trips together."""
        command = ["fi_pingpong", "-p", self.fabric["provider"], "-e", "rdm", "-S", str(size), "-I", str(trips)]
        server = start([*bound(self.cpus[0], self.libfabric), *command, "-B", str(CONTROL_PORT)])
        deadline = time.monotonic() + HANG_SECONDS
        while f":{CONTROL_PORT:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                raise Failure(f"{shlex.join(command)} did not listen:\n{''.join(server.communicate())}")
            time.sleep(0.01)
        output = run([*bound(self.cpus[1], self.libfabric), *command, "-P", str(CONTROL_PORT), "127.0.0.1"])
        finish(server)
        return 2 * trips * float(find(r" ([\d.]+) +[\d.]+$", output, "usec/xfer"))

    def fi_pingpong(self, sizes: Sequence[int]) -> Times:
        """fi_pingpong has no warm-up and includes the time to connect, so a run of one round trip is subtracted."""
        first = self.pingpong_us(sizes[0], 1)
        # From a guess of 10 microseconds and 3 GB/s.
        trips = {size: 10 + int(PINGPONG_US / (2 * (10 + size / 3000))) for size in sizes}
        return [(self.pingpong_us(size, 1 + count) - first) / (2 * count) for size, count in trips.items()]

    def mpi(self, library: Library, sizes: Sequence[int]) -> Times:
        before, timed = loopback_bytes(), library.time("sweep", ["mpi"], sizes, 1, self.cpus, preload=self.libfabric)
        check_traffic(library.name, sum(size * only.calls for size, (only,) in timed.rounds.items()), before)
        if library is MPICH:
            self.check_mpich_fabric(timed)
        self.versions[library.name] = timed.version
        return [only.us[0] for (only,) in timed.rounds.values()]

    def check_mpich_fabric(self, timed: Timed) -> None:
        provider = find(r"^libfabric provider: (\S+)", timed.output, "MPICH's provider")
        major, minor = divmod(int(find(r"current version: (\w+)", timed.output, "MPICH's libfabric"), 16), 1 << 16)
        theirs, ours = f"{provider} of libfabric {major}.{minor}", describe(self.fabric)
        if theirs != ours:
            raise Failure(f"MPICH used {theirs}, but allfold used {ours}")


def describe(fabric: Mapping[str, str]) -> str:
    return f"{fabric['provider']} of libfabric {fabric['library']}"


def compare(programs: Mapping[str, Callable[[Sequence[int]], Times]], sizes: Sequence[int], repetitions: int) -> None:
    """The first programs are allfold on TRANSPORTS. Each repetition starts with another program, to spread drift."""
    names = list(programs)
    runs: dict[str, list[Times]] = {name: [] for name in names}
    for repetition in range(repetitions):
        for turn in range(len(names)):
            name = names[(repetition + turn) % len(names)]
            runs[name].append(programs[name](sizes))
    rows = []
    speeds: dict[str, dict[int, float]] = {transport: {} for transport in TRANSPORTS}
    for index, size in enumerate(sizes):
        samples = [[times[index] for times in runs[name]] for name in names]
        for transport, times in zip(TRANSPORTS, samples, strict=False):
            speeds[transport][size] = min(map(median, samples[len(TRANSPORTS) :])) / median(times)
        cells = [f"{median(times):.2f} ({(max(times) - min(times)) / median(times):.0%})" for times in samples]
        rows.append([size_name(size), *cells, *(f"{speed[size]:.2f}" for speed in speeds.values())])
    print(table(["Size", *names, *(f"Speed on {transport}" for transport in TRANSPORTS)], rows), end="")
    for transport, speed in speeds.items():
        mean, worst = geometric_mean(speed.values()), min(speed, key=speed.__getitem__)
        print(f"{transport}: geometric mean {mean:.2f}, worst {speed[worst]:.2f} at {size_name(worst)}", flush=True)


def on_each_transport(time: Callable[[str, Sequence[int]], Times]) -> dict[str, Callable[[Sequence[int]], Times]]:
    return {f"allfold on {transport}": partial(time, transport) for transport in TRANSPORTS}


def main() -> None:
    options = arguments()
    libraries.require("fi_pingpong", "install Debian's libfabric-bin")
    libraries.isolate([] if options.only == "latency" else [MPICH, OPEN_MPI])
    # The caller's settings for one library would favour or hinder it. Settings for libfabric apply to all, and stay.
    for name in [name for name in os.environ if name.startswith(("ALLFOLD_", "MPIR_CVAR_", "OMPI_MCA_"))]:
        del os.environ[name]
    os.environ.update(FI_PROVIDER="tcp", FI_TCP_IFACE="lo")

    linked = run(["sh", "-c", 'ldd "$(command -v fi_pingpong)"'])
    libfabric = options.libfabric or find(r"libfabric\.so\.1 => (\S+)", linked, "fi_pingpong's libfabric")
    ranks = bench(options.allfold, libfabric, "ofi", "allreduce", ["-e", "8", "--iters", "1"])["machine"]["ranks"]
    programs = Programs(options.allfold, libfabric, ranks[0]["fabric"], [rank["cpus"][0] for rank in ranks])
    if programs.cpus[0] == programs.cpus[1]:
        raise Failure("the comparison needs two CPUs, but may use only one")
    print(f"# {ranks[0]['cpu_model']}; two ranks, on CPUs {programs.cpus}; provider {describe(programs.fabric)} on lo")
    print(f"# times in us: the median of {options.repetitions} runs, and their range as a share of it")
    print("# speed: the best time of another program divided by allfold's", flush=True)

    sizes = [options.minbytes]
    while sizes[-1] * options.stepfactor <= options.maxbytes:
        sizes.append(sizes[-1] * options.stepfactor)
    if options.only != "allreduce":
        print("\nHalf a round trip, the mean of each run", flush=True)
        short = [count for count in sizes if count <= LONGEST_MESSAGE]
        ours = on_each_transport(programs.allfold_latency)
        compare({**ours, "fi_pingpong": programs.fi_pingpong}, short, options.repetitions)
    if options.only != "latency":
        print("\nAllreduce, a sum of f64, the median of each run", flush=True)
        mpi = {"MPICH": partial(programs.mpi, MPICH), "Open MPI": partial(programs.mpi, OPEN_MPI)}
        compare({**on_each_transport(programs.allfold_allreduce), **mpi}, sizes, options.repetitions)
        print(f"# {'; '.join(programs.versions.values())}")


if __name__ == "__main__":
    libraries.run_script("compare.sh", main)
