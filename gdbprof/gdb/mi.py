"""A gdb process, spoken to over MI."""

from __future__ import annotations

import logging
import os
import select
import subprocess
from collections.abc import Callable, Sequence

from pygdbmi.gdbmiparser import parse_response

from gdbprof.linux import proc, syscalls
from gdbprof.model.log import ignored

_STEP = 0.25  # seconds; patience is counted in steps, so time spent suspended does not use it up
_WHILE_WORKING = 20  # times more patience with a gdb that computes or reads, than with a stuck one
_log = logging.getLogger(__name__)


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
            stderr=subprocess.PIPE,
            cwd=folder,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the controller
            preexec_fn=lambda: syscalls.die_with(parent),
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self.pid = self._process.pid
        self._input, self._output = self._process.stdin, self._process.stdout
        self._errors = self._process.stderr
        self._received = b""
        # Descriptors to attend to while waiting, because gdb's answer depends on them.
        self.services: dict[int, Callable[[], object]] = {}
        self.while_waiting: Callable[[], None] = lambda: None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with ignored(OSError):
            self._input.close()
        self._output.close()
        self._errors.close()

    def console(self, command: str, patience: float) -> str:
        """Run one command of ours, which holds no quotes or backslashes, and return its output."""
        if not command.startswith("python answer("):  # the resolver logs these as plain text
            _log.debug("to gdb: %s", command)
        try:
            self._input.write(f'-interpreter-exec console "{command}"\n'.encode())
        except OSError:
            raise GdbLost("it has ended") from None
        printed = []
        while not (line := self._line(patience)).startswith("^"):
            if line.startswith('~"answer:'):  # hexadecimal, so nothing to unescape
                printed.append(line[2:].removesuffix('"').removesuffix("\\n"))
            elif line.startswith("~"):
                with ignored(ValueError):  # a path that is not UTF-8
                    printed.append(parse_response(line)["payload"])
        if line.startswith("^error"):
            raise CommandFailed(parse_response(line)["payload"]["msg"])
        return "".join(printed)

    def _is_working(self) -> bool:
        with ignored(OSError):
            return any(proc.stat(self.pid, tid).state in "RD" for tid in proc.threads(self.pid))
        return False

    def _line(self, patience: float) -> str:
        output, steps = self._output.fileno(), 0.0
        while b"\n" not in self._received:
            poll = select.poll()
            errors = [] if self._errors.closed else [self._errors.fileno()]
            for fd in output, *errors, *self.services:
                poll.register(fd, select.POLLIN)
            ready = poll.poll(_STEP * 1000)
            if not ready:
                self.while_waiting()
                steps += 1 / _WHILE_WORKING if self._is_working() else 1
                if steps * _STEP > patience:
                    raise GdbLost(f"it has not answered for {patience:.0f} s")
            try:
                for fd, _ in ready:
                    if fd in self.services:
                        self.services[fd]()
                    elif fd != output:
                        self._log_errors()
                    elif data := os.read(output, 1 << 16):
                        self._received += data
                    else:
                        raise GdbLost("it has ended")
            except OSError as error:
                raise GdbLost(str(error)) from None
        line, _, self._received = self._received.partition(b"\n")
        text = line.decode(errors="replace")
        if not text.startswith(('~"answer:', "(gdb)", "^done")):
            _log.debug("from gdb: %.2000s", text)
        return text

    def _log_errors(self) -> None:
        if said := os.read(self._errors.fileno(), 1 << 16):
            _log.info("gdb's stderr: %s", said.decode(errors="replace").rstrip())
        else:
            self._errors.close()
