"""Start a command as if the user's shell had.

    controller ─ probe ─ keeper ─ command

The probe is an ancestor of the command and of all its children, which is what Yama asks of a
tracer. The keeper stands between so that the command's exit status outlives the probe, and it
adopts orphans, which would otherwise leave the family. A probe that is started later is no
ancestor, so where Yama matters, spare probes stand by between the first one and the keeper.
"""

from __future__ import annotations

import contextlib
import errno
import os
import select
import shutil
import signal
import stat
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from gdbprof.linux import proc, ptrace, syscalls
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored

NUMBER = struct.Struct("i")
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
_SIGNAL_POLL = 0.01  # seconds for which a signal may hold up a command that is seized before exec
_SHEBANG = 256  # bytes of a script's first line that the kernel reads


class Command(NamedTuple):
    """A program to start, with what it must inherit as if the shell had started it."""

    argv: tuple[str, ...]
    environment: dict[bytes, bytes]
    ignored_signals: tuple[int, ...]
    blocked_signals: tuple[int, ...]
    status_fd: int  # where its wait status is to be written


class Launched(NamedTuple):
    pid: int
    keeper: int


class _Gate:
    """Holds a child back until the processes that it was forked from have closed a pipe."""

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()

    def open(self) -> None:
        os.close(self._reading)
        os.close(self._writing)

    def wait(self) -> None:
        os.close(self._writing)
        os.read(self._reading, 1)


def launch(
    command: Command,
    spares: Sequence[int],
    take_over: Callable[[int], object],
    seize: Callable[[int, int], object] | None = None,
) -> Launched:
    """Start the command, and return once it has called exec.

    `spares` are the sockets of the spare probes. `seize` is called with the command's pid and tid
    before the exec, unless a tracer would cost the program its privileges.
    """
    controller = os.getppid()
    os.set_inheritable(command.status_fd, False)
    reading, writing = os.pipe()
    gate = _Gate()
    for fd in spares:
        os.set_inheritable(fd, False)
    if os.fork() == 0:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            for fd in spares:
                if os.fork():
                    _stand_by(fd)
                    take_over(fd)
            _keep(command, writing, gate, controller)
        finally:
            os._exit(0)
    os.close(writing)
    pid, keeper, *error = _read_numbers(reading, 2) or [0, 0, errno.EAGAIN]
    if pid and seize and not _may_gain_privileges(command):
        seize(pid, pid)
    gate.open()
    while seize and not select.select([reading], [], [], _SIGNAL_POLL)[0]:
        stop = ptrace.next_stop(pid)
        if isinstance(stop, ptrace.Stop) and proc.stat(pid).has_not_execed:
            ptrace.resume(stop)
    error += _read_numbers(reading, 1)
    os.close(reading)
    if error:
        raise GdbprofError(
            f"Cannot run {clean_text(command.argv[0])}: {os.strerror(error[0])}.",
            "Put a program and its arguments after `--`, such as `-- python app.py`.",
        )
    return Launched(pid, keeper)


def _read_numbers(fd: int, count: int) -> list[int]:
    return [number for (number,) in NUMBER.iter_unpack(os.read(fd, count * NUMBER.size))]


def _may_gain_privileges(command: Command) -> bool:
    """False if the program, or a script's interpreter, has no set-ID bit and no capabilities."""
    folders = os.fsdecode(command.environment.get(b"PATH", os.defpath))
    with ignored(OSError, IndexError):
        with open(shutil.which(command.argv[0], path=folders) or "", "rb") as file:
            line = file.readline(_SHEBANG)
        program = line[2:].split()[0] if line.startswith(b"#!") else file.name
        is_set_id = os.stat(program).st_mode & (stat.S_ISUID | stat.S_ISGID)
        return bool(is_set_id) or "security.capability" in os.listxattr(program)
    return True


def _stand_by(fd: int) -> None:
    syscalls.set_name("gdbprof-spare")
    syscalls.close_all_but(fd)
    os.write(fd, NUMBER.pack(os.getpid()))
    select.select([fd], [], [])


def _keep(command: Command, report: int, gate: _Gate, controller: int) -> None:
    """Be the keeper: start the command, and reap children until the controller has gone."""
    syscalls.set_name("gdbprof-keeper")
    events = syscalls.child_event_fd()
    syscalls.adopt_orphans()
    pid = os.fork()
    if pid == 0:
        _become(command, report, gate, controller)
    syscalls.close_all_but(command.status_fd, events)
    poll = select.poll()
    poll.register(events, select.POLLIN)
    poll.register(command.status_fd, 0)
    while command.status_fd not in dict(poll.poll()):
        syscalls.drain(events)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == pid:
                    os.write(command.status_fd, NUMBER.pack(ended[1]))


def _become(command: Command, report: int, gate: _Gate, controller: int) -> NoReturn:
    try:
        os.write(report, NUMBER.pack(os.getpid()) + NUMBER.pack(os.getppid()))
        syscalls.allow_tracing_by(controller)  # for a probe that replaces this one
        gate.wait()
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            ignored = number in command.ignored_signals
            signal.signal(number, signal.SIG_IGN if ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, command.blocked_signals)
        os.execvpe(command.argv[0], command.argv, command.environment)
    except OSError as error:
        os.write(report, NUMBER.pack(error.errno or 0))
    finally:
        os._exit(127)


class StartedCommand:
    """The controller's side of a command."""

    def __init__(self, argv: Sequence[str], environment: Mapping[bytes, bytes] | None) -> None:
        """Make this before installing any signal handler, which would hide an ignored signal."""
        self._status, writing = os.pipe()
        os.set_inheritable(writing, True)
        signals = signal.valid_signals() - _IGNORED_BY_PYTHON
        self.command = Command(
            tuple(argv),
            dict(os.environb if environment is None else environment),
            tuple(int(number) for number in signals if signal.getsignal(number) is signal.SIG_IGN),
            tuple(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, []))),
            writing,
        )
        self.exit_code: int | None = None
        self.has_ended = False

    def handed_over(self) -> None:
        """Close our copy of the pipe's writing end, which the probe now has."""
        os.close(self.command.status_fd)

    def close(self) -> None:
        os.close(self._status)

    def wait(self, timeout: float | None) -> bool:
        """True if the command has ended. `exit_code` stays None if the keeper was killed."""
        poll = select.poll()
        poll.register(self._status, select.POLLIN)
        if not self.has_ended and poll.poll(None if timeout is None else timeout * 1000):
            self.has_ended = True
            if status := os.read(self._status, NUMBER.size):
                self.exit_code = os.waitstatus_to_exitcode(*NUMBER.unpack(status))
        return self.has_ended
