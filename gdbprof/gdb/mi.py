"""A gdb process, spoken to over MI."""

from __future__ import annotations

import logging
import os
import select
import signal
import subprocess
from collections.abc import Callable, Sequence

from pygdbmi.gdbmiparser import parse_response

from gdbprof.linux import proc, syscalls
from gdbprof.model.log import ignored

_STEP = 0.25  # seconds; patience is counted in steps, so time spent suspended does not use it up
_WHILE_WORKING = 20  # a gdb that is computing or reading gets this many times as long
# When one of its assertions fails, gdb would write a core file, whatever the user's limit is.
_NO_CORES = [f"-iex=maintenance set internal-{kind} corefile no" for kind in ("error", "warning")]
_log = logging.getLogger(__name__)


class GdbLost(Exception):
    """gdb has died, or has stopped answering."""


class CommandFailed(Exception):
    pass


class Gdb:
    """A gdb process. Use it in one thread: gdb gets `last_signal` when that thread ends."""

    def __init__(
        self,
        argv: Sequence[str],
        environment: dict[str, str],
        folder: str,
        fds: Sequence[int] = (),
        last_signal: int = signal.SIGKILL,
    ) -> None:
        parent = os.getpid()
        self._process = subprocess.Popen(
            [*argv, *_NO_CORES, "--interpreter=mi3"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            pass_fds=fds,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the controller
            preexec_fn=lambda: syscalls.die_with(parent, last_signal),
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self.pid = self._process.pid
        self._input, self._output = self._process.stdin, self._process.stdout
        self._errors = self._process.stderr
        self._received = b""
        # Descriptors to attend to while waiting, because gdb's answer depends on them.
        self.services: dict[int, Callable[[], object]] = {}
        self.while_waiting: Callable[[], None] = lambda: None
        # Receives gdb's asynchronous records: events, and the `&` records of its log.
        self.on_record: Callable[[str], None] = lambda line: None

    @property
    def fds(self) -> list[int]:
        return [s.fileno() for s in (self._input, self._output, self._errors) if not s.closed]

    def fileno(self) -> int:
        """A descriptor that is readable when gdb has output."""
        return self._output.fileno()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with ignored(OSError):
            self._input.close()
        self._output.close()
        self._errors.close()

    def console(self, command: str, patience: float) -> str:
        """Run one command of ours, which holds no quotes or backslashes, and return its output."""
        self.send(f'-interpreter-exec console "{command}"')
        return self.result(patience)

    def send(self, command: str) -> None:
        if '"python answer(' not in command:  # the resolver logs these as plain text
            _log.debug("to gdb: %s", command)
        try:
            self._input.write(f"{command}\n".encode())
        except OSError:
            raise GdbLost("it has ended") from None

    def has_answered(self) -> bool:
        """True if a result has arrived. This does not wait."""
        self._receive(0)
        return self._received.startswith(b"^") or b"\n^" in self._received

    def listen(self) -> None:
        """Pass all pending output to `on_record`, without waiting. No command may be under way."""
        while self._receive(0):
            pass
        while b"\n" in self._received:
            self._line(0)

    def result(self, patience: float) -> str:
        """Wait for the oldest unanswered command, and return what it printed."""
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

    def _receive(self, seconds: float) -> bool:
        """Wait for output, and serve other descriptors. False if nothing was ready."""
        output, poll = self._output.fileno(), select.poll()
        errors = [] if self._errors.closed else [self._errors.fileno()]
        for fd in output, *errors, *self.services:
            poll.register(fd, select.POLLIN)
        ready = poll.poll(seconds * 1000)
        try:
            for fd, _ in ready:
                if fd in self.services:
                    self.services[fd]()
                elif fd in errors:
                    self._log_errors()
                elif data := os.read(output, 1 << 16):
                    self._received += data
                else:
                    raise GdbLost("it has ended")
        except OSError as error:
            raise GdbLost(str(error)) from None
        return bool(ready)

    def _line(self, patience: float) -> str:
        steps = 0.0
        while b"\n" not in self._received:
            if not self._receive(_STEP):
                self.while_waiting()
                steps += 1 / _WHILE_WORKING if self._is_working() else 1
                if steps * _STEP > patience:
                    raise GdbLost(f"it has not answered for {patience:.0f} s")
        line, _, self._received = self._received.partition(b"\n")
        text = line.decode(errors="replace")
        if not text.startswith(('~"answer:', "(gdb)", "^done")):
            _log.debug("from gdb: %.2000s", text)
        if text.startswith(("*", "=", "&")):
            self.on_record(text)
        return text

    def _log_errors(self) -> None:
        if said := os.read(self._errors.fileno(), 1 << 16):
            _log.info("gdb's stderr: %s", said.decode(errors="replace").rstrip())
        else:
            self._errors.close()
