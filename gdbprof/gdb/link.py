"""Ask a gdb that has a real target for its threads, registers, memory and files.

gdb_scripts/serving.py is the other end.
"""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gdbprof.arch import Architecture
from gdbprof.gdb.mi import GdbLost
from gdbprof.model.log import log_ignored
from gdbprof.model.memory import SPAN

_HEADER = struct.Struct("II")
_BATCH = 2048 * SPAN.size  # so that a request fits the socket before gdb begins to read it


class GdbThread(NamedTuple):
    number: int  # gdb's own, across all its processes
    pid: int
    tid: int
    is_stopped: bool


class GdbFrame(NamedTuple):
    pc: int
    sp: int
    name: str
    is_physical: bool  # not inlined, nor a tail call that gdb has inferred


class Link:
    """A method raises OSError if gdb cannot answer, and GdbLost if it is gone."""

    def __init__(self, connection: socket.socket, prompt: Callable[[], object] = tuple) -> None:
        """`prompt` makes gdb answer one request, for a gdb that is not already waiting for them."""
        self._connection = connection
        self._prompt = prompt
        self._received = bytearray()

    def receive_some(self) -> None:
        if not (data := self._connection.recv(1 << 20)):
            raise GdbLost("it has ended")
        self._received += data

    def threads(self) -> list[GdbThread]:
        return [GdbThread(*each) for each in self._call("threads")[0]]

    def registers(self, number: int, arch: Architecture) -> tuple[int, int, list[int]]:
        """A stopped thread's pid and tid, and its `kernel_registers`."""
        pid, tid, values = self._call("registers", number, arch.kernel_registers)[0]
        return pid, tid, values

    def trap_code(self, number: int) -> int | None:
        code: int | None = self._call("trap_code", number)[0]
        return code

    def memory(self, pid: int, spans: bytes) -> list[bytes]:
        """Each of the packed spans, as far as it can be read."""
        parts = []
        for start in range(0, len(spans), _BATCH):
            sizes, data = self._call("memory", pid, data=spans[start : start + _BATCH])
            at = 0
            for size in sizes:
                parts.append(data[at : (at := at + size)])
        return parts

    def remote_file(self, path: str) -> bytes:
        return self._call("remote_file", path)[1]

    def architecture(self) -> str:
        return str(self._call("architecture")[0])

    def command(self, line: str) -> str:
        return str(self._call("command", line)[0])

    def backtrace(self, number: int) -> Sequence[GdbFrame]:
        return [GdbFrame(*each) for each in self._call("backtrace", number)[0]]

    def _call(self, name: str, *arguments: object, data: bytes = b"") -> tuple[Any, bytes]:
        text = json.dumps([name, arguments]).encode()
        try:
            self._connection.sendall(_HEADER.pack(len(text), len(data)) + text + data)
            self._prompt()
            text, data = map(self._take, _HEADER.unpack(self._take(_HEADER.size)))
        except OSError as error:
            raise GdbLost(str(error)) from None
        reply = json.loads(text)
        if "error" in reply:
            raise _os_error(reply["error"])
        return reply["value"], data

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            self.receive_some()
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken


def _os_error(message: str) -> OSError:
    if "No such file" in message:
        return FileNotFoundError(2, message)
    return PermissionError(message) if "Permission denied" in message else OSError(message)


class GdbMemory:
    """A `Memory` that gdb reads."""

    def __init__(self, link: Link, pid: int) -> None:
        self._link, self._pid = link, pid

    def read_each(self, spans: bytes) -> list[bytes]:
        try:
            return self._link.memory(self._pid, spans)
        except OSError as error:  # the process has ended
            log_ignored(error)
            return []

    def read_some(self, address: int, size: int) -> bytes:
        if address >> 63 or size <= 0:
            return b""
        return b"".join(self.read_each(SPAN.pack(address, size)))

    def gather(self, spans: bytes, size: int) -> bytes:
        parts = []
        for (_, wanted), part in zip(SPAN.iter_unpack(spans), self.read_each(spans), strict=False):
            parts.append(part)
            if len(part) < wanted:
                break
        return b"".join(parts)
