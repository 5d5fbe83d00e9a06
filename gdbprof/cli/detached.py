"""The helper process that a profiled program starts. gdbprof.embedded.detached starts it."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import time
from collections.abc import Callable
from typing import Any, NoReturn

from gdbprof.linux import syscalls
from gdbprof.model.errors import GdbprofError
from gdbprof.version import VERSION

_LAST_ORPHANS = 2.0  # seconds for the probe's own children to die with it


class Program:
    """The link to the program, on which each message is a line of JSON."""

    def __init__(self, fd: int) -> None:
        self.pid = 0
        self._link, self._unread = socket.socket(fileno=fd), b""
        self._link.set_inheritable(False)
        self._link.setblocking(True)  # the program may have a default timeout for its sockets

    def is_readable(self, timeout: float) -> bool:
        """True if a message arrives, or the link closes, within `timeout` seconds."""
        return bool(self._unread or select.select([self._link], [], [], timeout)[0])

    def receive(self) -> dict[str, Any] | None:
        """The next message, or None once the link has closed, as at the program's exit or exec."""
        while b"\n" not in self._unread:
            more = b""
            with contextlib.suppress(OSError):
                more = self._link.recv(1 << 16)
            if not more:
                return None
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        message: dict[str, Any] = json.loads(line)
        return message

    def send(self, **message: object) -> None:
        with contextlib.suppress(OSError):
            self._link.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)


def serve(fd: int, work: Callable[[Program], None]) -> NoReturn:
    """Fork, so that this process is no longer the program's child, and then call `work`."""
    syscalls.set_name("gdbprof")
    syscalls.close_all_but(fd, 2)  # a pipe of the program's must end when the program closes it
    program = Program(fd)
    program.send(version=VERSION)
    if (greeting := program.receive()) and not os.fork():
        os.setsid()
        syscalls.adopt_orphans()
        program.pid = greeting["pid"]
        program.send(pid=os.getpid(), can_read=_can_read(program.pid))
        try:
            work(program)
        except GdbprofError as error:
            program.send(error=[error.problem, error.remedy])
        _reap_orphans()
    os._exit(0)  # a thread may still be reading


def _reap_orphans() -> None:
    """Reap our orphans, which would otherwise go to a container's pid 1, often the program."""
    deadline = time.monotonic() + _LAST_ORPHANS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.005)


def _can_read(pid: int) -> bool:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError:
        return False
    return True
