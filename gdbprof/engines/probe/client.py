"""Start a probe, receive what it sends, and replace it if it dies or hangs.

A thread does the receiving, so that the probe goes on ticking while gdb loads a library.
"""

from __future__ import annotations

import collections
import contextlib
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading

from gdbprof.arch import host_architecture, of_gdb
from gdbprof.engines.engine import Message, OnImage, Remote, SamplingOptions, Wish
from gdbprof.engines.launch import NUMBER, StartedCommand
from gdbprof.engines.probe.channel import (
    Channel,
    FetchedPaths,
    Job,
    LogLine,
    Means,
    RegisterRequest,
)
from gdbprof.linux import access, syscalls
from gdbprof.linux.threads import LiveThread
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.model.snapshots import Ended, Gone, Image, Moment, Note, Started, Tick
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.remote import CONNECTION_LOST, FetchedFiles

MAX_BACKLOG = 48 << 20  # bytes of snapshots; past it the probe skips ticks, and they are counted
MAX_REPLACEMENTS = 10  # in a row, of probes that each lasted less than `_SETTLED`
_SETTLED = 2.0  # seconds of sampling
_SPARES = 2  # probes, of about 5 MB each
_STEP = 0.25  # seconds; patience is counted in steps, so time spent suspended does not use it up
_PATIENCE = 3.0  # seconds of silence from a probe that does not run
_WHILE_WORKING = 100  # a probe that is slow, and not blocked, gets this many times as long
_FIRST_PATIENCE = 60.0  # the first tick may have to read DWARF
# The probe starts with -I, so it ignores the user's PYTHON* variables. It is given our sys.path.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; from gdbprof.engines.probe import loop;"
    " loop.main(sys.argv[1])"
)
_LOST = GdbprofError(
    "gdbprof's probe process, which takes the samples, was killed, or hung.",
    "Check `dmesg` for the out-of-memory killer or a security policy, and try again.",
)
_log = logging.getLogger(__name__)


class _Forked:
    """A probe that is a fork of this process."""

    def __init__(self, fd: int) -> None:
        from gdbprof.engines.probe import loop

        self.pid = os.fork()
        if not self.pid:
            try:
                for number in signal.SIGTERM, signal.SIGHUP:
                    signal.signal(number, signal.SIG_DFL)
                loop.main(fd)
            finally:
                os._exit(1)

    def kill(self) -> None:
        with ignored(ChildProcessError):  # already reaped, so the pid may have been reused
            if not os.waitpid(self.pid, os.WNOHANG)[0]:
                os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        with ignored(ChildProcessError):
            os.waitpid(self.pid, 0)


class ProbeEngine:
    def __init__(
        self,
        target: tuple[int, ...] | StartedCommand | Remote,
        means: Means,
        options: SamplingOptions,
        why: str = "",
    ) -> None:
        self.name, self.why = means.name, why
        self.is_native = options.copy.native
        self.stops_threads = means.gdb or (means.ptrace and not means.perf) or options.on_crash
        self.may_stop_sleepers = means.ptrace
        self.arch = host_architecture()
        self.command = target if isinstance(target, StartedCommand) else None
        pids = () if isinstance(target, StartedCommand | Remote) else target
        command = self.command.command if self.command else None
        self._job = Job(means, options, pids, command, bool(command), _log.getEffectiveLevel())
        self._fetched: FetchedFiles | None = None
        if isinstance(target, Remote):
            self._job, self._fetched = self._job._replace(remote=target), FetchedFiles(target.root)
        self._queue: collections.deque[tuple[Message | Exception, int]] = collections.deque()
        self._backlog = 0
        self._runs = b""  # the probe's run count
        self._changed = threading.Condition()
        self._wake, self._waker = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._wanted = Wish.RESUME
        self._lacking: collections.deque[RegisterRequest] = collections.deque()
        self._followed: dict[int, None] = {}
        self._is_abandoned = False
        self._first_tick: Moment | None = None  # of the present probe
        self._thread = threading.Thread(target=self._serve, name="gdbprof-receiver", daemon=True)
        self._process: subprocess.Popen[bytes] | _Forked | int  # an int is a spare probe's pid
        self._spares: list[socket.socket] = []
        with contextlib.ExitStack() as passed:
            for _ in range(_SPARES * (bool(command) and not means.gdb and access.needs_ancestry())):
                ours, theirs = socket.socketpair()
                passed.enter_context(theirs).set_inheritable(True)
                self._spares.append(ours)
                self._job = self._job._replace(spares=(*self._job.spares, theirs.fileno()))
            self._process, self._link = self._spawn()
        if self.command:
            self.command.handed_over()

    def begin(self, on_image: OnImage) -> None:
        self._on_image = on_image
        self._thread.start()

    def tell(self, wish: Wish) -> None:
        if self._wanted != Wish.STOP:
            self._wanted = wish
            with ignored(OSError):
                os.write(self._waker, b"!")

    def ask_for_registers(self, tid: int) -> None:
        self._lacking.append(RegisterRequest(tid))

    def get(self, timeout: float) -> Message | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._queue, timeout):
                return None
            message, size = self._queue.popleft()
            self._backlog -= size
            self._changed.notify_all()
        if isinstance(message, Exception):
            raise message
        return message

    def waiting(self) -> list[Message]:
        with self._changed:
            return [message for message, _ in self._queue if not isinstance(message, Exception)]

    def close(self) -> None:
        self._is_abandoned = True
        self.tell(Wish.STOP)
        if self._thread.ident:
            self._thread.join()
        self._end_probe()
        for spare in self._spares:
            spare.close()
        waker, self._waker = self._waker, -1
        os.close(waker)
        os.close(self._wake)

    def _spawn(self) -> tuple[subprocess.Popen[bytes] | _Forked, Channel]:
        ours, theirs = socket.socketpair()
        launching = self._job.command is not None
        with theirs:
            theirs.set_inheritable(True)
            # Until it has a session of its own, the terminal's Ctrl-C would reach it too.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                if self._may_fork:
                    return _Forked(theirs.fileno()), Channel(ours)
                process = subprocess.Popen(
                    [sys.executable, "-I", "-c", _BOOT, str(theirs.fileno()), *sys.path],
                    close_fds=False,  # a command inherits what the shell gave us
                    cwd=os.curdir,  # rules out posix_spawn, which leaves two signals ignored
                    start_new_session=not launching,
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return process, Channel(ours)

    @property
    def _may_fork(self) -> bool:
        """True if the probe may be a fork, which saves the imports: most of a dump's time."""
        job = self._job
        is_plain = not (job.command or job.means.gdb)
        return job.options.may_fork and is_plain and threading.active_count() == 1

    def _end_probe(self) -> None:
        """Kill the probe. That is always safe: the kernel releases any thread that it traces."""
        if not isinstance(self._process, int):
            self._process.kill()
            self._process.wait()
        elif not self._link.closed:  # the spare is alive, so its pid has not been reused
            with ignored(ProcessLookupError):
                os.kill(self._process, signal.SIGKILL)
        self._link.close()

    def _replace(self) -> None:
        while self._spares:
            spare = self._spares.pop(0)
            if pid := spare.recv(NUMBER.size):
                self._process, self._link = NUMBER.unpack(pid)[0], Channel(spare)
                return
            spare.close()
        self._process, self._link = self._spawn()

    def _serve(self) -> None:
        try:
            losses = 0
            while losses < MAX_REPLACEMENTS:
                self._first_tick = None
                if self._receive() or self._is_abandoned:
                    return
                first, last = self._first_tick, self._job.after
                losses = 1 if first and last and last.time - first.time > _SETTLED else losses + 1
                self._end_probe()
                if self._job.epoch is None:
                    break
                # gdb may have crashed on losing its connection, or lost the connection by crashing.
                if self._fetched:
                    end = self._job.after.time if self._job.after else 0
                    self._put(Ended(end, False, None, CONNECTION_LOST), 0)
                    return
                _log.warning("the probe has died or hung, and is replaced")
                self._put(Tick(None, 0, [Note("The probe was lost and replaced.")], []), 0)
                self._job = self._job._replace(pids=tuple(self._followed), command=None)
                self._replace()
            raise _LOST
        except Exception as error:
            self._put(error, 0)

    def _receive(self) -> bool:
        """Pass on one probe's messages. False if the probe is lost before its last message."""
        link, told, silence, patience = self._link, Wish.RESUME, 0.0, _FIRST_PATIENCE
        link.send(self._job)
        poll = select.poll()
        poll.register(self._wake, select.POLLIN)
        while not link.closed and not self._is_abandoned and silence < patience:
            if told != self._wanted:
                link.send(told := self._wanted)
            while self._lacking:
                link.send(self._lacking.popleft())
            with self._changed:
                if not self._changed.wait_for(lambda: self._backlog < MAX_BACKLOG, _STEP):
                    continue
            poll.register(link, select.POLLIN | (select.POLLOUT if link.unsent else 0))
            if not poll.poll(_STEP * 1000):
                step = _STEP / _WHILE_WORKING if self._is_working() else _STEP
                silence += step * (told != Wish.PAUSE)
                continue
            silence = 0.0
            syscalls.drain(self._wake)
            link.flush()
            for message, size in link.receive():
                if message is None:  # a heartbeat
                    continue
                if isinstance(message, LogLine):
                    logging.getLogger(message.logger).log(message.level, "%s", message.text)
                    continue
                if isinstance(message, FetchedPaths) and self._fetched:
                    self._fetched.copies |= message.paths
                    continue
                assert isinstance(message, Message | Exception)
                self._note(message)
                self._put(message, size)
                if isinstance(message, Ended | Exception):
                    return True
                if isinstance(message, Tick):
                    patience = _PATIENCE
        return False

    def _is_working(self) -> bool:
        """True if the probe has run since this was last asked, or waits for a CPU."""
        pid = self._process if isinstance(self._process, int) else self._process.pid
        with ignored(OSError), contextlib.closing(LiveThread(pid, pid)) as probe:
            if probe.stat().state == "R":  # a sandbox shows this, even if it has no run count
                return True
            before, self._runs = self._runs, probe.run_count()
            return before != self._runs
        return False

    def _note(self, message: Message | Exception) -> None:
        """Keep what a replacement would need in order to go on."""
        if isinstance(message, Started):
            self._followed[message.pid] = None
            self._job = self._job._replace(epoch=message.epoch, keeper=message.keeper)
            self.arch = of_gdb(message.arch) or self.arch
        elif isinstance(message, Tick):
            if message.moment:
                self._job = self._job._replace(after=message.moment)
                self._first_tick = self._first_tick or message.moment
            target = next(iter(self._followed))
            for event in message.events:
                if isinstance(event, Image):
                    self._followed[event.process.pid] = None
                    self._on_image(event, self._fetched or LiveProcess(event.process.pid))
                elif isinstance(event, Gone) and event.tid is None and event.pid != target:
                    self._followed.pop(event.pid, None)

    def _put(self, message: Message | Exception, size: int) -> None:
        with self._changed:
            self._queue.append((message, size))
            self._backlog += size
            self._changed.notify_all()
