"""Runs each program once, shows that it went the way that it was told to, and reads its times."""

import json
import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Times = dict[int, float]
"""Microseconds, by the size in bytes."""

# Far above the longest run.
HANG_SECONDS = 300
# Settings of the caller's would reach only some of the contestants. libfabric's reach all that use it.
FOREIGN_PREFIXES = ("ALLFOLD_", "MPIR_CVAR_", "OMPI_MCA_")
# Where fi_pingpong's server waits for its client.
CONTROL_PORT = 47592
# Longer makes what is taken off for fi_pingpong's connection matter less.
PINGPONG_US = 250_000


class Failure(Exception):
    """A run whose figures cannot be used."""


def start(command: Sequence[str], variables: Mapping[str, str] | None = None) -> subprocess.Popen[str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN_PREFIXES)}
    environment = {**inherited, "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", **(variables or {})}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True)


def finish(process: subprocess.Popen[str]) -> str:
    """Returns the standard output of a process that succeeds."""
    output, errors = process.communicate(timeout=HANG_SECONDS)
    if process.returncode != 0:
        raise Failure(f"{process.args!r} ended with status {process.returncode}:\n{output}{errors}")
    return output


def find(pattern: str, text: str, what: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    if found is None:
        raise Failure(f"cannot find {what} in:\n{text}")
    return found[1]


def loopback_bytes() -> int:
    return int(find(r"^ *lo: *(\d+)", Path("/proc/net/dev").read_text(), "the loopback interface"))


def check_allreduce(name: str, rows: Sequence[tuple[int, int, float, int]], bytes_before: int) -> Times:
    """Each row has a size, a number of calls, a time and a count of wrong elements."""
    for size, _, _, wrong in rows:
        if wrong:
            raise Failure(f"{name} gave {wrong} wrong elements at {size} bytes")
    # However two ranks go about it, a vector's worth crosses each way.
    least, crossed = sum(2 * size * calls for size, calls, _, _ in rows), loopback_bytes() - bytes_before
    if crossed < least:
        raise Failure(f"{name} went round tcp: its calls needed {least} bytes, but {crossed} crossed loopback")
    return {size: us for size, _, us, _ in rows}


def run_allfold(program: str, libfabric: str, benchmark: str, flags: Sequence[str]) -> Any:
    command = [program, "bench", benchmark, "-n", "2", "--bind", "core", "--json", "-", *flags]
    return json.loads(finish(start(command, {"ALLFOLD_TRANSPORT": "ofi", "LD_PRELOAD": libfabric})))


@dataclass(frozen=True)
class Field:
    """What all contestants have in common. allfold chooses, and the others are held to its choice."""

    allfold: str
    libfabric: str
    version: str
    provider: str
    cpu_model: str
    cpus: list[str]

    @staticmethod
    def survey(allfold: str, libfabric: str | None) -> "Field":
        if libfabric is None:
            linked = finish(start(["sh", "-c", 'ldd "$(command -v fi_pingpong)"']))
            libfabric = find(r"libfabric\.so\.1 => (\S+)", linked, "fi_pingpong's libfabric")
        ranks = run_allfold(allfold, libfabric, "allreduce", ["-e", "8", "--iters", "1"])["machine"]["ranks"]
        fabric, cpus = ranks[0]["fabric"], [",".join(map(str, rank["cpus"])) for rank in ranks]
        if cpus[0] == cpus[1]:
            raise Failure("the comparison needs two CPUs, but may use only one")
        return Field(allfold, libfabric, fabric["library"], fabric["provider"], ranks[0]["cpu_model"], cpus)

    def bound(self, rank: int, command: Sequence[str]) -> list[str]:
        """A preloaded libfabric takes the place of any that the program names."""
        return ["taskset", "-c", self.cpus[rank], "env", f"LD_PRELOAD={self.libfabric}", *command]

    def allfold_rows(self, benchmark: str, sizes: Sequence[int]) -> Any:
        factor = sizes[1] // sizes[0] if len(sizes) > 1 else 2
        flags = ["-b", str(sizes[0]), "-e", str(sizes[-1]), "-f", str(factor)]
        types = ["-d", "f64", "-o", "sum"] if benchmark == "allreduce" else []
        return run_allfold(self.allfold, self.libfabric, benchmark, flags + types)["rows"]

    def allfold_latency(self, sizes: Sequence[int]) -> Times:
        """The mean, since fi_pingpong gives nothing else."""
        return {row["size_bytes"]: row["mean_us"] for row in self.allfold_rows("latency", sizes)}

    def allfold_allreduce(self, sizes: Sequence[int]) -> Times:
        before, rows = loopback_bytes(), self.allfold_rows("allreduce", sizes)
        return check_allreduce(
            "allfold", [(row["size_bytes"], row["iters"], row["median_us"], row["wrong"]) for row in rows], before
        )

    def pingpong_us(self, size: int, trips: int) -> float:
        """The time of all the round trips."""
        command = ["fi_pingpong", "-p", self.provider, "-e", "rdm", "-S", str(size), "-I", str(trips)]
        server = start(self.bound(0, [*command, "-B", str(CONTROL_PORT)]))
        deadline = time.monotonic() + HANG_SECONDS
        while f":{CONTROL_PORT:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                raise Failure(f"{shlex.join(command)} did not listen:\n{''.join(server.communicate())}")
            time.sleep(0.01)
        table = finish(start(self.bound(1, [*command, "-P", str(CONTROL_PORT), "127.0.0.1"])))
        finish(server)
        return 2 * trips * float(find(r" ([\d.]+) +[\d.]+$", table, "usec/xfer"))

    def fi_pingpong(self, sizes: Sequence[int]) -> Times:
        """It has no warm-up and times the making of its connection, so one first trip is taken off."""
        first, times = self.pingpong_us(sizes[0], 1), {}
        for size in sizes:
            # A guess of 10 microseconds and 3 GB/s.
            trips = 10 + int(PINGPONG_US / (2 * (10 + size / 3000)))
            times[size] = (self.pingpong_us(size, 1 + trips) - first) / (2 * trips)
        return times

    def mpi(self, name: str, launcher: Sequence[str], sizes: Sequence[int]) -> tuple[Times, str]:
        program = [f"{os.environ['MPI_PROGRAMS']}/{name}", *map(str, sizes)]
        before = loopback_bytes()
        output = finish(start([*launcher, "-n", "1", *self.bound(0, program), ":", "-n", "1", *self.bound(1, program)]))
        rows = re.findall(r"^row (\d+) (\d+) (\S+) (\d+)$", output, re.MULTILINE)
        if len(rows) != len(sizes):
            raise Failure(f"{name} did not time every size:\n{output}")
        return check_allreduce(name, [(int(a), int(b), float(c), int(d)) for a, b, c, d in rows], before), output

    def mpich(self, sizes: Sequence[int]) -> Times:
        launcher = [mpich_launcher(), "-bind-to", "none"]
        for setting in ("CH4_NETMOD=ofi", "NOLOCAL=1", "DEBUG_SUMMARY=1"):
            launcher += ["-genv", *f"MPIR_CVAR_{setting}".split("=")]
        times, output = self.mpi("mpich", launcher, sizes)
        provider = find(r"^libfabric provider: (\S+)", output, "MPICH's provider")
        major, minor = divmod(int(find(r"current version: (\w+)", output, "MPICH's libfabric"), 16), 1 << 16)
        if (provider, f"{major}.{minor}") != (self.provider, self.version):
            ours = f"{self.provider} of {self.version}"
            raise Failure(f"MPICH used {provider} of libfabric {major}.{minor}, but allfold used {ours}")
        return times

    def open_mpi(self, sizes: Sequence[int]) -> Times:
        launcher = ["mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none"]
        for setting in ("pml=ob1", "btl=tcp,self", "btl_tcp_if_include=lo", "oob_tcp_if_include=lo"):
            launcher += ["--mca", *setting.split("=")]
        return self.mpi("openmpi", launcher, sizes)[0]


def mpich_launcher() -> str:
    return f"{os.environ['MPICH_PREFIX']}/bin/mpiexec"


def mpi_versions() -> str:
    mpich = find(r"Version: +(\S+)", finish(start([mpich_launcher(), "--version"])), "MPICH's version")
    open_mpi = find(r"\) (\S+)", finish(start(["mpirun.openmpi", "--version"])), "Open MPI's version")
    return f"MPICH {mpich} (ch4:ofi), Open MPI {open_mpi} (TCP BTL)"
