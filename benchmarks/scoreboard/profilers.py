"""The profilers on the scoreboard: how each is started, and how its file is read."""

import contextlib
import os
import subprocess
import sys
from collections import Counter
from typing import NamedTuple

import gdbprof
from benchmarks.targets import running
from gdbprof.comparison.crosscheck.peers import Peer, PeerProcess, PeerRequest, dotted, find_peer
from gdbprof.comparison.readers.detect import read_profile
from gdbprof.version import VERSION
from tests.live import machine

# Root keeps the right to trace, and loses those that an ordinary user or a container lacks.
_DROPPED = "-sys_admin,-perfmon,-bpf,-sys_nice"
UNPRIVILEGED = ("setpriv", "--bounding-set", _DROPPED, "--inh-caps", _DROPPED)


class Recorded(NamedTuple):
    """Each stack is a tuple of function names, root first."""

    counts: Counter
    weights: Counter
    lost: int  # samples that were taken, and have no stack


class Contestant(NamedTuple):
    name: str
    peer: Peer | None  # None for gdbprof
    python: str  # for its targets
    prefix: tuple[str, ...]

    @property
    def is_native(self):
        return self.peer is None or self.peer.request.native

    def command(self, pid, folder, rate, seconds, idle):
        if self.peer:
            words = self.peer.command(pid, self._output(folder), rate, seconds, idle)
        else:
            words = [sys.executable, "-m", "gdbprof", "record", f"--pid={pid}", f"--rate={rate}"]
            words += [f"--duration={seconds}", f"--output={self._output(folder)}"]
            words += ["--idle"] * idle
        return [*self.prefix, *words]

    @contextlib.contextmanager
    def attached(self, pid, folder, rate):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with running(self.command(pid, folder, rate, 3600, idle=False), **quiet) as process:
            yield process

    def record(self, pid, folder, rate, seconds, idle):
        """Sample for that long. Returns a function that reads the result."""
        command = self.command(pid, folder, rate, seconds, idle)
        if self.peer is None:
            subprocess.run(command, check=True, capture_output=True, timeout=seconds + 60)
            return lambda: _read_ours(self._output(folder))
        with PeerProcess(self.peer, command) as run:
            # py-spy counts samples and not seconds, so it runs on when it cannot hold its rate.
            if not run.wait(seconds + 1):
                run.interrupt()
            if not run.wait(30):
                raise run.failure()
        return lambda: _read_theirs(self._output(folder), self.peer.errors(run.log) or 0)

    def _output(self, folder):
        return folder / f"run{self.peer.request.suffix if self.peer else '.gdbprof'}"


def contestants(given):
    requests = {
        "py-spy": PeerRequest("py-spy", blocking=True),
        "py-spy --nonblocking": PeerRequest("py-spy"),
        "py-spy --native": PeerRequest("py-spy", native=True),
        "Austin": PeerRequest("austin", given.austin or machine.austin_4()),
        "Tachyon": PeerRequest("tachyon", machine.python("3.15")),
    }
    peers = {"gdbprof": None} | {name: find_peer(each) for name, each in requests.items()}
    ways = {"root": (), "user": UNPRIVILEGED} if os.geteuid() == 0 else {"user": ()}
    return [
        Contestant(
            f"{name} | {way}",
            peer,
            machine.python("3.15" if name == "Tachyon" else given.python),
            prefix,
        )
        for name, peer in peers.items()
        for way, prefix in ways.items()
        if not (peer and given.peers_once and way == "root")
    ]


def versions(found):
    peers = (f"{each.peer.name} {dotted(each.peer.version)}" for each in found if each.peer)
    asking = found[0].python, "--version"  # Python 2 answers on stderr
    python = subprocess.check_output(asking, stderr=subprocess.STDOUT, text=True).strip()
    return ", ".join([python, f"gdbprof {VERSION}", *dict.fromkeys(peers)])


def markdown(headings, rows, words=2):
    """The first `words` columns hold text, and the others numbers."""
    yield f"| {' | '.join(headings)} |"
    yield "|---" * words + "|--:" * (len(headings) - words) + "|"
    yield from (f"| {' | '.join(map(str, row))} |" for row in rows)


def _read_ours(path):
    counts, weights, lost = Counter(), Counter(), 0
    with gdbprof.open_recording(path) as recording:
        for sample in recording.samples():
            if not any(frame.kind is gdbprof.Kind.PYTHON for frame in sample.stack):
                lost += 1
                continue
            stack = tuple(frame.name for frame in sample.stack)
            counts[stack] += 1
            weights[stack] += sample.weight
    return Recorded(counts, weights, lost)


def _read_theirs(path, errors):
    counts, weights = Counter(), Counter()
    clocks = read_profile(path).clocks.values()
    widest = max(clocks, key=lambda stacks: sum(each.weight for each in stacks.totals.values()))
    for stack, totals in widest.totals.items():
        names = tuple(frame.name.rpartition(".")[2] for frame in stack)
        counts[names] += round(totals.count)
        weights[names] += totals.weight
    return Recorded(counts, weights, errors + counts.pop((), 0))
