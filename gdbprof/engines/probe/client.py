"""Start a probe, receive what it sends, and replace it if it dies or hangs.

A thread does the receiving, so that the probe goes on ticking while gdb loads a library.
"""

from __future__ import annotations

import collections
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable

from gdbprof.engines.probe import channel
from gdbprof.engines.probe.channel import Channel
from gdbprof.linux import syscalls
from gdbprof.model.errors import GdbprofError
from gdbprof.model.snapshots import Ended, Gone, Image, Job, Note, Started, Tick

MAX_BACKLOG = 48 << 20  # bytes of snapshots; past it the probe skips ticks, and they are counted
MAX_REPLACEMENTS = 10
_STEP = 0.25  # seconds; patience is counted in steps, so time spent suspended does not use it up
_PATIENCE = 3.0  # seconds of silence beyond the longest gap between ticks
_FIRST_PATIENCE = 60.0  # the first tick may have to read DWARF
# Run with -I, so deaf to the user's PYTHON* variables, but importing what we import.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; from gdbprof.engines.probe import loop;"
    " loop.main(sys.argv[1])"
)


class ProbeClient:
    def __init__(self, job: Job, on_image: Callable[[Image], Image]) -> None:
        """`on_image` is called at once, on the receiving thread; its result joins the queue."""
        self._job = job
        self._on_image = on_image
        self._queue: collections.deque[tuple[object, int]] = collections.deque()
        self._backlog = 0
        self._changed = threading.Condition()
        self._wake, self._waker = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._wanted = channel.RESUME
        self._followed: dict[int, None] = {}
        self._is_abandoned = False
        self._thread = threading.Thread(target=self._serve, name="gdbprof-receiver", daemon=True)
        self._process, self._link = self._spawn()

    def begin(self) -> None:
        self._thread.start()

    def tell(self, wish: str) -> None:
        """Safe in any thread, and in a signal handler."""
        if self._wanted != channel.STOP:
            self._wanted = wish
            with contextlib.suppress(OSError):
                os.write(self._waker, b"!")

    def get(self, timeout: float) -> object:
        """The next message, or None. The last is an `Ended` or an exception."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._queue, timeout):
                return None
            message, size = self._queue.popleft()
            self._backlog -= size
            self._changed.notify_all()
        return message

    def close(self) -> None:
        self._is_abandoned = True
        self.tell(channel.STOP)
        if self._thread.ident:
            self._thread.join()
        self._end_probe()
        waker, self._waker = self._waker, -1
        os.close(waker)
        os.close(self._wake)

    def _spawn(self) -> tuple[subprocess.Popen[bytes], Channel]:
        ours, theirs = socket.socketpair()
        launching = self._job.command is not None
        with theirs:
            theirs.set_inheritable(True)
            # Until it has a session of its own, the terminal's Ctrl-C would reach it too.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-c", _BOOT, str(theirs.fileno()), *sys.path],
                    close_fds=False,  # a command inherits what the shell gave us
                    cwd=os.curdir,  # rules out posix_spawn, which leaves two signals ignored
                    start_new_session=not launching,
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return process, Channel(ours)

    def _end_probe(self) -> None:
        """Killing it is safe at any moment: the kernel lets go of a thread that it holds."""
        self._process.kill()
        self._process.wait()
        self._link.close()

    def _serve(self) -> None:
        try:
            for _ in range(MAX_REPLACEMENTS):
                if self._receive() or self._is_abandoned:
                    return
                self._end_probe()
                if self._job.epoch is None:
                    break
                self._put(Tick(None, 0, [Note("The probe was lost and replaced.")], []), 0)
                self._job = self._job._replace(pids=tuple(self._followed), command=None)
                self._process, self._link = self._spawn()
            raise GdbprofError(
                "gdbprof's probe process was killed, or hung.",
                "Check `dmesg` for a lack of memory or a security policy, and try again.",
            )
        except Exception as error:
            self._put(error, 0)

    def _receive(self) -> bool:
        """Pass on one probe's messages. False if it is lost before its last."""
        link, told, silence, patience = self._link, channel.RESUME, 0.0, _FIRST_PATIENCE
        link.send(self._job)
        poll = select.poll()
        poll.register(self._wake, select.POLLIN)
        while not link.closed and not self._is_abandoned and silence < patience:
            if told != self._wanted:
                link.send(told := self._wanted)
            with self._changed:
                if not self._changed.wait_for(lambda: self._backlog < MAX_BACKLOG, _STEP):
                    continue
            poll.register(link, select.POLLIN | (select.POLLOUT if link.unsent else 0))
            if not poll.poll(_STEP * 1000):
                silence += _STEP * (told != channel.PAUSE)
                continue
            silence = 0.0
            syscalls.drain(self._wake)
            link.flush()
            for message, size in link.receive():
                self._put(self._note(message), size)
                if isinstance(message, Ended | Exception):
                    return True
                if isinstance(message, Tick):
                    patience = _PATIENCE + 2 / self._job.options.rate
        return False

    def _note(self, message: object) -> object:
        """Keep what a replacement would need in order to go on."""
        if isinstance(message, Started):
            self._followed[message.pid] = None
            self._job = self._job._replace(epoch=message.epoch)
        elif isinstance(message, Tick):
            if message.moment:
                self._job = self._job._replace(after=message.moment)
            target = next(iter(self._followed))
            for event in message.events:
                if isinstance(event, Image):
                    self._followed[event.process.pid] = None
                elif isinstance(event, Gone) and event.tid is None and event.pid != target:
                    self._followed.pop(event.pid, None)
            events = [self._on_image(e) if isinstance(e, Image) else e for e in message.events]
            return message._replace(events=events)
        return message

    def _put(self, message: object, size: int) -> None:
        with self._changed:
            self._queue.append((message, size))
            self._backlog += size
            self._changed.notify_all()
