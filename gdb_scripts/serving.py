"""Read a real target for gdbprof, in a gdb that has attached to it or been connected.

Requests and replies cross a socket, each as JSON with raw bytes after it. gdbprof.gdb.link is the
other end. Nothing here writes to the target or resumes it.
"""

from __future__ import annotations

import json
import re
import socket
import struct
import tempfile
from collections.abc import Callable
from signal import SIGTRAP
from typing import Any

import gdb

HEADER, SPAN = struct.Struct("II"), struct.Struct("QQ")
PAGE = 4096
MAX_FRAMES = 20_000


def connect(fd: int) -> socket.socket:
    connection = socket.socket(fileno=fd)
    connection.set_inheritable(False)
    return connection


def serve(connection: socket.socket) -> bool:
    """Answer one request. False if the other end has closed."""
    header = _receive(connection, HEADER.size)
    if len(header) < HEADER.size:
        return False
    text, data = (_receive(connection, size) for size in HEADER.unpack(header))
    name, arguments = json.loads(text)
    try:
        value = _CALLS[name](*arguments, *([data] if data else []))
        value, data = value if isinstance(value, tuple) else (value, b"")
        reply = {"value": value}
    except (gdb.error, RuntimeError, LookupError, ValueError, OSError) as error:
        reply, data = {"error": str(error)}, b""
    text = json.dumps(reply).encode()
    connection.sendall(HEADER.pack(len(text), len(data)) + text + data)
    return True


def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size and (more := connection.recv(size - len(data))):
        data += more
    return data


def _inferior(pid: int) -> gdb.Inferior:
    for inferior in gdb.inferiors():
        if inferior.pid == pid:
            return inferior
    raise LookupError(f"gdb has no process {pid}")


def _select(number: int) -> gdb.InferiorThread:
    thread = _known.get(number)
    if thread is None or not thread.is_valid():
        _known.clear()
        _known.update({t.global_num: t for each in gdb.inferiors() for t in each.threads()})
        thread = _known[number]
    thread.switch()
    return thread


def _tid(thread: gdb.InferiorThread) -> int:
    return thread.ptid[1] or thread.ptid[2] or thread.ptid[0]


def threads() -> list[list[int]]:
    return [
        [thread.global_num, inferior.pid, _tid(thread), thread.is_stopped()]
        for inferior in gdb.inferiors()
        for thread in inferior.threads()[::-1]
        if thread.is_valid() and not thread.is_exited()
    ]


def registers(number: int, names: list[str]) -> list[Any]:
    thread = _select(number)
    frame = gdb.newest_frame()
    return [thread.inferior.pid, _tid(thread), [_register(frame, name) for name in names]]


def _register(frame: gdb.Frame, name: str) -> int:
    try:
        return int(frame.read_register(name)) % (1 << 64)
    except ValueError:  # before version 13, gdb lacks aarch64's thread register
        return 0


def trap_code(number: int) -> int | None:
    """The `si_code` of the SIGTRAP for which the thread has stopped, if it has for one."""
    _select(number)
    signal = gdb.parse_and_eval("$_siginfo")
    return int(signal["si_code"]) if int(signal["si_signo"]) == SIGTRAP else None


def memory(pid: int, spans: bytes) -> tuple[list[int], bytes]:
    """Each span as far as it can be read."""
    inferior = _inferior(pid)
    if not _is_selected(pid):
        inferior.threads()[0].switch()  # before gdb 14, only the selected process is read
    parts = [_read(inferior, *span) for span in SPAN.iter_unpack(spans)]
    return list(map(len, parts)), b"".join(parts)


def _is_selected(pid: int) -> bool:
    try:
        thread = gdb.selected_thread()
    except SystemError:  # it has exited, and gdb has dropped its Python object
        return False
    return (
        bool(thread and thread.is_valid() and thread.inferior.pid == pid) and not thread.is_exited()
    )


def _read(inferior: gdb.Inferior, address: int, size: int) -> bytes:
    try:
        return bytes(inferior.read_memory(address, size))
    except gdb.MemoryError:
        middle = (address + size // 2 + PAGE - 1) & -PAGE
        if middle >= address + size:
            middle -= PAGE
        if middle <= address:
            return b""
        first = _read(inferior, address, middle - address)
        if len(first) < middle - address:
            return first
        return first + _read(inferior, middle, address + size - middle)


def remote_file(path: str) -> tuple[None, bytes]:
    if not path.isprintable():
        raise ValueError("gdb cannot ask for a file of that name")
    escaped = re.sub(r"([^\w/.-])", r"\\\1", path)
    with tempfile.TemporaryFile() as copy:
        gdb.execute(f"remote get {escaped} /proc/self/fd/{copy.fileno()}", to_string=True)
        return None, copy.read()


def architecture() -> str:
    return gdb.selected_inferior().architecture().name()


def command(line: str) -> str:
    """For one that holds a user's text, which MI's quoting would change."""
    return gdb.execute(line, to_string=True) or ""


def backtrace(number: int) -> list[list[Any]]:
    """Each frame's pc, sp, name, and whether it has a place on the stack; innermost first."""
    _select(number)
    found: list[list[Any]] = []
    frame: gdb.Frame | None = gdb.newest_frame()
    try:
        while frame and len(found) < MAX_FRAMES:
            is_physical = frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME)
            sp = int(frame.read_register("sp")) % (1 << 64)
            found.append([frame.pc(), sp, frame.name() or "", is_physical])
            frame = frame.older()
    except gdb.error:
        pass  # that is where gdb's own backtrace ends
    return found


_known: dict[int, gdb.InferiorThread] = {}
_CALLS: dict[str, Callable[..., Any]] = {
    call.__name__: call
    for call in (
        threads,
        registers,
        trap_code,
        memory,
        remote_file,
        architecture,
        command,
        backtrace,
    )
}
