"""The controller's side of a command that gdbprof starts."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Mapping, Sequence

from gdbprof.probe.launch import NUMBER
from gdbprof.snapshots import Command

_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}


class StartedCommand:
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
        """The probe now has the other end of the pipe."""
        os.close(self.command.status_fd)

    def close(self) -> None:
        os.close(self._status)

    def wait(self, timeout: float | None) -> bool:
        """Whether it has ended. Its `exit_code` stays None if the keeper was killed."""
        poll = select.poll()
        poll.register(self._status, select.POLLIN)
        if not self.has_ended and poll.poll(None if timeout is None else timeout * 1000):
            self.has_ended = True
            if status := os.read(self._status, NUMBER.size):
                self.exit_code = os.waitstatus_to_exitcode(*NUMBER.unpack(status))
        return self.has_ended
