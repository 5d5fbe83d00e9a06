"""Messages between the controller and its probe, over a socket that only the two hold."""

from __future__ import annotations

import contextlib
import pickle
import socket
import struct
import time
from typing import NamedTuple

from gdbprof.engines.engine import Remote, SamplingOptions
from gdbprof.engines.launch import Command
from gdbprof.model.mappings import Mapping
from gdbprof.model.snapshots import Moment

_LENGTH = struct.Struct("Q")


class Means(NamedTuple):
    """How a probe may get a running thread's registers. With none, it reads only Python frames."""

    perf: bool
    ptrace: bool  # together with `perf`, only for threads that perf events cannot capture
    gdb: bool = False  # in place of both

    @property
    def name(self) -> str:
        if self.gdb:
            return "gdb"
        return "perf" if self.perf else "ptrace" if self.ptrace else "python-only"


class Job(NamedTuple):
    """The first message to a probe. Each later one is a `Wish` or a `RegisterRequest`."""

    means: Means
    options: SamplingOptions
    pids: tuple[int, ...]  # the first is the target; others were followed by an earlier probe
    command: Command | None
    launched: bool  # the target is, or will be, a command that gdbprof started
    log_level: int
    after: Moment | None = None  # an earlier probe's last tick
    epoch: float | None = None  # the monotonic time at which an earlier probe began the run
    remote: Remote | None = None  # in place of the pids
    spares: tuple[int, ...] = ()  # the sockets of probes that are to stand by
    keeper: int = 0  # of a command that an earlier probe started


class RegisterRequest(NamedTuple):
    """Tells the probe that a thread's sleeps need more registers than /proc shows."""

    tid: int


class FetchedPaths(NamedTuple):
    """Where the files of a remote process's next images are kept here."""

    paths: dict[Mapping, str | None]


class LogLine(NamedTuple):
    logger: str
    level: int
    text: str


class Channel:
    """A socket that never blocks: a probe that waited could leave a thread stopped."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.set_inheritable(False)
        self._connection = connection
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self.closed = False  # by the other side
        self.sent_at = 0.0  # by the monotonic clock

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        self._connection.close()

    @property
    def unsent(self) -> int:
        return len(self._outgoing)

    def send(self, *messages: object) -> None:
        for message in messages:
            packed = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._outgoing += _LENGTH.pack(len(packed))
            self._outgoing += packed
            self.sent_at = time.monotonic()
        self.flush()

    def flush(self) -> None:
        try:
            while self._outgoing:
                del self._outgoing[: self._connection.send(self._outgoing, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()

    def receive(self) -> list[tuple[object, int]]:
        """The messages that have arrived whole, each with its size."""
        with contextlib.suppress(BlockingIOError):
            try:
                data = self._connection.recv(1 << 18)
            except ConnectionError:
                data = b""
            self.closed = not data
            self._incoming += data
        messages = []
        while len(self._incoming) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._incoming)[0]
            if len(self._incoming) < end:
                break
            messages.append((pickle.loads(self._incoming[_LENGTH.size : end]), end))
            del self._incoming[:end]
        return messages
