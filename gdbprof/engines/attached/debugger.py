"""A gdb in non-stop mode: attach, interrupt and resume over MI, and let signals through."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from importlib import resources
from typing import NamedTuple

from pygdbmi.gdbmiparser import parse_response

from gdbprof.arch import Unsupported, of_gdb
from gdbprof.elf.file import memory_file
from gdbprof.engines.attached.pipe import socket_to
from gdbprof.engines.attached.watchdog import Watchdog
from gdbprof.gdb import executable
from gdbprof.gdb.link import Link
from gdbprof.gdb.mi import CommandFailed, Gdb, GdbLost
from gdbprof.linux import fatal_signals, proc
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored

JOB_SIGNALS = ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU")
OLDEST = 12  # earlier ones lose track of threads in non-stop mode
_PATIENCE = 30.0  # seconds for an answer
_FETCHING = 600.0  # seconds for an answer from a remote, which may be sending a large file
_LAST_STOPS = 1.0  # seconds for interrupts to arrive before a detach
# Given on the command line, before gdb reads any file. SIGTRAP is left alone, since passing it
# kills the target's children. So is may-write-registers, without which a trap would hang a thread.
_SAFETY = (
    *("set may-insert-breakpoints off", "set may-write-memory off", "set may-call-functions off"),
    *("set auto-load off", "set confirm off", "set non-stop on", "set mi-async on"),
)
_SETTINGS = (
    *("set width 0", "set height 0", "set print thread-events off", "set remotetimeout 10"),
    *("set backtrace past-main on", "set backtrace past-entry on", "set tcp auto-retry off"),
    "set remote vfork-event-feature-packet off",  # see `resume`; a remote cannot be attached again
    *("handle all nostop noprint pass", "handle SIGINT nostop noprint pass"),
    f"handle {' '.join(JOB_SIGNALS)} stop print pass",
)
# With these gdb opens none of the target's files, so attaching and an exec take milliseconds.
_WITHOUT_SYMBOLS = ("set auto-solib-add off", f"set sysroot {os.devnull}")
_SWALLOWED = 0.02  # seconds after which an interrupt counts as lost
_FAULTS = [number.name for number in fatal_signals.REPEATED]
_DYING = 2.0  # seconds in which a process that was let go at its fault is not attached to again
_OWN_TRAPS = range(-128, 129)  # values of si_code; higher ones are events of ptrace's
_VFORK_EVENT = 0x205
_FIELD = re.compile(r'[,{]?([\w-]+)="([^"]*)"')
_log = logging.getLogger(__name__)


class GdbStop(NamedTuple):
    number: int  # gdb's number for the thread
    signal: str  # the signal that the thread is about to get, or empty


class Debugger:
    """A gdb that attaches to targets. Any method may raise GdbLost."""

    def __init__(self, program: str, with_symbols: bool = False, is_remote: bool = False) -> None:
        path = self._path = executable.find(program, for_any_processor=is_remote)
        self.stops: deque[GdbStop] = deque()  # of threads that wait to be resumed
        self._exit_codes: dict[int, int] = {}
        self.waited = 0.0  # seconds spent waiting for threads to stop
        self.on_command: Callable[[], None] = lambda: None
        self._last_to_end = 0
        self._unknown_processor = ""
        self.said: deque[str] = deque(maxlen=6)  # the end of gdb's log, and a pipe's stderr
        self._groups: dict[int, str] = {}  # gdb's name for each process that it has
        self._free_groups: list[str] = []
        self._numbers: dict[int, int] = {}  # gdb's thread numbers, by tid
        self._group_of: dict[int, str] = {}  # by a living thread's number
        self._interrupted: set[int] = set()
        self._unresumed: set[int] = set()  # threads that have been stopped since gdb attached
        self._watchdog: Watchdog | None = None
        self._is_remote = is_remote
        self._dying_until: dict[int, float] = {}  # by pid
        self._patience = _PATIENCE
        script = resources.files("gdbprof.gdb_scripts").joinpath("serving.py").read_bytes()
        argv = [path, "-nx", "-q", *(word for line in _SAFETY for word in ("-iex", line))]
        argv += ["--readnever"] * (not with_symbols)
        self._socket, theirs = socket.socketpair()
        with theirs, memory_file(script) as file:
            fd, source = theirs.fileno(), file.fileno()
            try:
                # gdb must have the time to detach. It single-steps each child of the target,
                # and if it is killed in that step, the trap kills the child.
                environment = executable.environment(False)
                self.gdb = Gdb(argv, environment, os.curdir, (fd, source), signal.SIGTERM)
            except OSError:
                raise executable.diagnose(path) from None
        self.link = Link(self._socket, lambda: self._console("python serve(connection)"))
        self.gdb.on_record = self._note
        try:
            self._set_up(fd, source, () if with_symbols else _WITHOUT_SYMBOLS)
        except BaseException:
            self.close()
            raise

    def _set_up(self, fd: int, source: int, settings: tuple[str, ...]) -> None:
        try:
            self._version = executable.version(self._console("show version"), self._path)
            if self._version < (OLDEST,):
                raise GdbprofError(
                    f"{self._path} is gdb {self._version[0]}, which can freeze a process that it"
                    f" attaches to. Attaching needs gdb {OLDEST} or later.",
                    executable.remedy(),
                )
            for line in *_SETTINGS, *settings:
                self._console(line)
            with ignored(CommandFailed):  # not every gdb has it
                self._console("set debuginfod enabled off")
            self._console(f"python exec(open({source}).read()); connection = connect({fd})")
        except GdbLost:
            raise executable.diagnose(self._path) from None
        except CommandFailed as error:
            raise GdbprofError(
                f"{self._path} cannot run gdbprof's script, which needs gdb's Python: {error}",
                executable.remedy(),
            ) from None
        self.gdb.services = {self._socket.fileno(): self.link.receive_some}

    def close(self) -> None:
        """End gdb. The kernel and the watchdog release any process that is still attached."""
        self.gdb.close()
        self._socket.close()
        if self._watchdog:
            self._watchdog.close()

    @property
    def fds(self) -> list[int]:
        return [self._socket.fileno(), *self.gdb.fds]

    @property
    def pids(self) -> list[int]:
        return list(self._groups)

    @property
    def is_attaching(self) -> bool:
        """True while some thread has not yet reported the stop that was asked of it."""
        return bool(self._interrupted)

    def has(self, pid: int) -> bool:
        return pid in self._groups

    def exit_code(self, pid: int) -> int | None:
        """The exit code of a process that has ended, or -N for signal N. None if it is unknown."""
        if pid not in self._exit_codes:
            self._console("echo")  # gdb names the signal in a later record than the exit itself
        return self._exit_codes.get(pid)

    def attach(self, pid: int) -> None:
        """Attach to a process, which stops each of its threads. Raises CommandFailed or OSError."""
        if time.monotonic() < self._dying_until.get(pid, 0):
            raise ProcessLookupError(f"process {pid} is dying of a fault")
        if self._holds_fork_of(pid):
            raise BlockingIOError(f"process {pid} may be in a vfork, whose child gdb holds")
        self._stop_at_faults_of(pid)
        self._watchdog = self._watchdog or Watchdog(self.gdb.pid)
        if not self._free_groups:
            self._mi("-add-inferior")
        self._watchdog.guard(pid)
        try:
            self._mi(f"-target-attach --thread-group {self._free_groups[-1]} {pid}")
        except CommandFailed:
            self._watchdog.spare(pid)
            raise
        self.gdb.listen()
        own = {number for number, group in self._group_of.items() if group == self._groups.get(pid)}
        self._unresumed |= own
        self._interrupted |= own - {stop.number for stop in self.stops}
        _log.info("gdb has attached to process %d", pid)

    def _holds_fork_of(self, pid: int) -> bool:
        """True if gdb has stopped, or is stopping, a child of `pid` that has not called exec.

        gdb resumes nothing while it waits for an attach, and a vfork's parent cannot stop before
        its child goes on. So attaching now could freeze both.
        """
        held = {*self._interrupted, *(stop.number for stop in self.stops)}
        for child in filter(None, set(map(self.pid_of, held))):
            with ignored(OSError):
                if (stat := proc.stat(child)).parent == pid and stat.has_not_execed:
                    return True
        return False

    def connect(self, target: str) -> int:
        """Connect to a gdbserver, and return the pid of the process that it serves."""
        remedy = "Check that `gdbserver --attach` is running there, and can be reached from here."
        if not target.isprintable() or not target.strip():
            raise GdbprofError(
                f"{target!r} is not a remote target.", "Give --remote HOST:PORT or '| COMMAND'."
            )
        self._patience = _FETCHING
        self.said.clear()
        try:
            command = target.lstrip().removeprefix("|") if target.lstrip()[0] == "|" else None
            piped = socket_to(command, self.gdb, self._note_output) if command else None
            with piped or contextlib.nullcontext(target) as address:
                self.link.command(f"target remote {address}")
            threads = self.link.threads()
            self._check_processor()
            if not threads:
                raise OSError("no process is served there")
        except (OSError, GdbLost) as error:
            with ignored(GdbLost):
                self.gdb.listen()
            self._check_processor()
            if "register badly formatted" in str(error):
                raise executable.lacks_processor(self._path, "another processor") from None
            said = "".join(f"\n  {line}" for line in self.said if line not in str(error))
            raise GdbprofError(
                f"Cannot connect to {target}: {str(error).rstrip('.')}.{said}", remedy
            ) from None
        self._stop_at_faults_of(threads[0].pid)
        self._unresumed |= {thread.number for thread in threads}
        reported = {stop.number for stop in self.stops}
        self.stops += (
            GdbStop(t.number, "") for t in threads if t.is_stopped and t.number not in reported
        )
        return threads[0].pid

    def _status(self, pid: int) -> dict[str, str]:
        path = f"/proc/{pid}/status"
        text = self.link.remote_file(path) if self._is_remote else proc.read_file(path)
        return dict(re.findall(r"^(\w+):\t(.*)", text.decode(errors="replace"), re.M))

    def _stop_at_faults_of(self, pid: int) -> None:
        """Stop at faults in a container's first process, which cannot die of one while traced."""
        with ignored(OSError, LookupError):
            if fatal_signals.inner_pid(self._status(pid)) == 1:
                self._console(f"handle {' '.join(_FAULTS)} stop print pass")

    def must_detach_to_die(self, pid: int, stop: GdbStop) -> bool:
        """True if a container's first process has stopped for a fault that should end it.

        The signal is then recorded as its exit code, since gdb will have detached before it dies.
        """
        if stop.signal not in _FAULTS:
            return False
        number = signal.Signals[stop.signal]
        with ignored(OSError, CommandFailed, LookupError, ValueError):
            status = self._status(pid)
            asked = f'-interpreter-exec --thread {stop.number} console "output $_siginfo.si_code"'
            code = int(self._mi(asked))
            is_first = fatal_signals.inner_pid(status) == 1
            if is_first and fatal_signals.is_fatal(status, number, code):
                self._exit_codes[pid] = -number
                self._dying_until[pid] = time.monotonic() + _DYING
                return True
        return False

    def _check_processor(self) -> None:
        if self._unknown_processor:
            if of_gdb(self._unknown_processor) is None:
                raise Unsupported("The remote process", f"`{self._unknown_processor}`")
            raise executable.lacks_processor(self._path, self._unknown_processor)

    def detach(self, pid: int, is_job_stop: bool = False) -> None:
        """Detach once all interrupts have arrived. A later one would freeze the process."""
        group = self._groups.get(pid)
        deadline = time.monotonic() + _LAST_STOPS
        again = time.monotonic()
        while awaited := [n for n in self._interrupted if self._group_of.get(n) == group]:
            if time.monotonic() > again + _SWALLOWED:  # gdb's stops at a vfork can swallow one
                self.interrupt(awaited)
                again = time.monotonic()
            if time.monotonic() > deadline:
                raise GdbLost("a thread does not stop, so gdb cannot let go of it")
            time.sleep(0.001)
            self.gdb.listen()
        if is_job_stop and self._watchdog:
            self._watchdog.spare(pid)
        if group and self.has(pid):
            with ignored(CommandFailed):  # the process has ended
                self._mi(f"-target-detach --thread-group {group} {group}")
        if self._watchdog:
            self._watchdog.spare(pid)

    def number_of(self, tid: int) -> int | None:
        if self._numbers.get(tid) not in self._group_of:
            self._numbers = {thread.tid: thread.number for thread in self.link.threads()}
        return self._numbers.get(tid)

    def is_alive(self, number: int) -> bool:
        return number in self._group_of

    def interrupt(self, numbers: list[int], spin: float = 0.0) -> None:
        """Ask gdb to stop threads. `spin` is the seconds to busy-wait for each, keeping our CPU."""
        for number in numbers:
            self.gdb.send(f"-exec-interrupt --thread {number}")
        waiting = {stop.number for stop in self.stops}
        self._interrupted.update(set(numbers) - waiting)
        for number in numbers:
            end = time.monotonic() + spin
            while not self.gdb.has_answered() and time.monotonic() < end:
                pass
            try:
                self.gdb.result(self._patience)
            except CommandFailed:  # the thread has ended
                self._interrupted.discard(number)

    def resume(self, stop: GdbStop) -> bool:
        """Resume a thread. Returns False if only a detach can do that.

        Before version 14, gdb aborts or hangs on a stop within a vfork. gdb also hides a SIGTRAP
        that coincides with an interrupt, and never passes one on by itself, so that is done here. A
        SIGTRAP at the first stop is dropped: the kernel sent it for an exec that was under way, and
        it would kill the process.
        """
        self._interrupted.discard(stop.number)
        has_trap = stop.signal == "SIGTRAP"
        with ignored(OSError):
            code = None if stop.signal else self.link.trap_code(stop.number)
            if code == _VFORK_EVENT and self._version < (14,):
                return False
            has_trap |= code in _OWN_TRAPS
        has_trap &= stop.number not in self._unresumed
        self._unresumed.discard(stop.number)
        with ignored(CommandFailed):  # the thread has ended, or is running
            if has_trap:
                self._mi(f'-interpreter-exec --thread {stop.number} console "signal SIGTRAP &"')
            else:
                self._mi(f"-exec-continue --thread {stop.number}")
        return True

    def pid_of(self, number: int) -> int | None:
        group = self._group_of.get(number)
        return next((pid for pid, own in self._groups.items() if own == group), None)

    def wait(self, seconds: float) -> None:
        """Read gdb's pending output. If no thread has stopped, wait up to `seconds` for more."""
        self.gdb.listen()
        if seconds and not self.stops:
            began = time.monotonic()
            select.select([self.gdb], [], [], seconds)
            self.waited += time.monotonic() - began
            self.gdb.listen()

    def _console(self, line: str) -> str:
        self.on_command()
        return self.gdb.console(line, self._patience)

    def _mi(self, command: str) -> str:
        self.on_command()
        self.gdb.send(command)
        return self.gdb.result(self._patience)

    def _note_output(self, text: str) -> None:
        if found := re.search(r'unknown architecture "([\w:-]+)"', text):
            self._unknown_processor = found[1]
        self.said += map(clean_text, filter(None, text.splitlines()))

    def _note(self, record: str) -> None:
        kind, fields = record.partition(",")[0], _fields(record)
        if record[0] == "&":
            with contextlib.suppress(ValueError):
                self._note_output(parse_response(record)["payload"])
        elif kind == "*stopped" and "thread-id" in fields:
            number, name = int(fields["thread-id"]), fields.get("signal-name", "0")
            self._interrupted.discard(number)
            self.stops.append(GdbStop(number, "" if name == "0" else name))
        elif kind == "=thread-created":
            self._group_of[int(fields["id"])] = fields["group-id"]
        elif kind == "=thread-exited":
            self._group_of.pop(number := int(fields["id"]), None)
            self._interrupted.discard(number)
            self.stops = deque(stop for stop in self.stops if stop.number != number)
        elif kind == "=thread-group-added":
            self._free_groups.append(fields["id"])
        elif kind == "=thread-group-started":
            self._groups[int(fields["pid"])] = fields["id"]
            self._free_groups = [each for each in self._free_groups if each != fields["id"]]
        elif kind == "=thread-group-exited":
            for pid in [pid for pid, group in self._groups.items() if group == fields["id"]]:
                del self._groups[pid]
                self._last_to_end = pid
                self._free_groups.append(fields["id"])
                if "exit-code" in fields:
                    self._exit_codes[pid] = int(fields["exit-code"], 8)
        elif fields.get("reason") == "exited-signalled":
            with ignored(KeyError):
                self._exit_codes[self._last_to_end] = -signal.Signals[fields["signal-name"]]


def _fields(record: str) -> dict[str, str]:
    """The first value of each field of an MI record. The fields that we use hold no quotes."""
    return dict(reversed(_FIELD.findall(record)))
