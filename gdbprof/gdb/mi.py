"""A gdb process, spoken to over MI."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
from collections.abc import Callable, Sequence

from pygdbmi.gdbmiparser import parse_response

from gdbprof.linux import proc, syscalls

_STEP = 0.25  # seconds; patience is counted in steps, so time spent suspended does not use it up
_WHILE_WORKING = 20  # times more patience with a gdb that computes or reads, than with a stuck one


class GdbLost(Exception):
    """gdb has died, or has stopped answering."""


class CommandFailed(Exception):
    pass


class Gdb:
    """Create and use it in one thread: the kernel kills gdb when that thread ends."""

    def __init__(self, argv: Sequence[str], environment: dict[str, str], folder: str) -> None:
        parent = os.getpid()
        self._process = subprocess.Popen(
            [*argv, "--interpreter=mi3"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the controller
            preexec_fn=lambda: syscalls.die_with(parent),
        )
        assert self._process.stdin and self._process.stdout
        self.pid = self._process.pid
        self._input, self._output = self._process.stdin, self._process.stdout
        self._received = b""
        # Descriptors to attend to while waiting, because gdb's answer depends on them.
        self.services: dict[int, Callable[[], object]] = {}
        self.while_waiting: Callable[[], None] = lambda: None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._input.close()
        self._output.close()

    def console(self, command: str, patience: float) -> str:
        """Run one command of ours, which holds no quotes or backslashes, and return its output."""
        try:
            self._input.write(f'-interpreter-exec console "{command}"\n'.encode())
        except OSError:
            raise GdbLost from None
        printed = []
        while not (line := self._line(patience)).startswith("^"):
            if line.startswith('~"answer:'):  # hexadecimal, so nothing to unescape
                printed.append(line[2:].removesuffix('"').removesuffix("\\n"))
            elif line.startswith("~"):
                with contextlib.suppress(ValueError):  # a path that is not UTF-8
                    printed.append(parse_response(line)["payload"])
        if line.startswith("^error"):
            raise CommandFailed(parse_response(line)["payload"]["msg"])
        return "".join(printed)

    def _is_working(self) -> bool:
        with contextlib.suppress(OSError):
            return any(proc.stat(self.pid, tid).state in "RD" for tid in proc.threads(self.pid))
        return False

    def _line(self, patience: float) -> str:
        output, steps = self._output.fileno(), 0.0
        while b"\n" not in self._received:
            poll = select.poll()
            for fd in output, *self.services:
                poll.register(fd, select.POLLIN)
            ready = poll.poll(_STEP * 1000)
            if not ready:
                self.while_waiting()
                steps += 1 / _WHILE_WORKING if self._is_working() else 1
                if steps * _STEP > patience:
                    raise GdbLost
            try:
                for fd, _ in ready:
                    if fd != output:
                        self.services[fd]()
                    elif data := os.read(output, 1 << 16):
                        self._received += data
                    else:
                        raise GdbLost
            except OSError:
                raise GdbLost from None
        line, _, self._received = self._received.partition(b"\n")
        return line.decode(errors="replace")
