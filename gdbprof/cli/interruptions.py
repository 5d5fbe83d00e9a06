"""Ctrl-C and other signals while a session runs, and the exit status that follows."""

from __future__ import annotations

import os
import signal
import time
from types import FrameType

from gdbprof.cli.terminal import warn
from gdbprof.session.session import Session

_GRACE = 2.0  # seconds for a command to act on a signal that may have reached it too
_ECHO = 0.1  # seconds within which a wrapper such as sudo may repeat a signal


class Interruptions:
    """End the recording on a signal. The signal is not forwarded, as the terminal sends it too."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._received: list[int] = []
        self._times: list[float] = []
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
            if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._received.append(number)
        self._times.append(time.monotonic())
        self._session.stop()
        if number == signal.SIGINT and self._times[-1] > self._times[0] + _ECHO:
            self._session.hurry()

    def exit_status(self) -> int:
        """Wait for a command that gdbprof started, and give its status as a shell would."""
        session, command = self._session, self._session.command
        if command is None:
            return 0
        if not command.wait(0) and not self._received:
            warn(f"Waiting for the command (pid {session.pid}) to end.")
        while not command.wait(0.1):
            from_terminal = self._received[-1:] in ([signal.SIGINT], [signal.SIGQUIT])
            if not self._received or (from_terminal and _is_in_foreground()):
                continue
            if time.monotonic() > self._times[-1] + _GRACE:
                warn(f"The command (pid {session.pid}) is still running.")
                return 128 + self._received[-1]
        code = session.facts.exit_code if command.exit_code is None else command.exit_code
        return 1 if code is None else 128 - code if code < 0 else code


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
