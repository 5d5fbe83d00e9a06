"""Record for `gdbprof py-spy record`, and print the status lines that py-spy prints."""

from __future__ import annotations

import contextlib
import datetime
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from types import FrameType

from gdbprof.cli.options.target import original_environment
from gdbprof.cli.terminal import show, warn
from gdbprof.engines.choice import Source
from gdbprof.model.errors import CannotWrite
from gdbprof.model.log import ignored
from gdbprof.output.files import writing
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.recording.reader import open_recording
from gdbprof.session.session import Session
from gdbprof.standin.formats import FORMATS
from gdbprof.standin.frames import Namer, Naming, root_of
from gdbprof.standin.traces import Traces, Wanted

_ECHO = 0.1  # seconds within which a wrapper such as sudo may repeat a signal


class _Stopper:
    """Ends the recording at a signal, even at one that comes before the recording has begun."""

    def __init__(self) -> None:
        self.first: float | None = None  # when a signal came
        self._session: Session | None = None
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # see standin.script

    def watch(self, session: Session) -> None:
        self._session = session
        if self.first is not None:
            session.stop()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.first = self.first or time.monotonic()
        if self._session:
            is_repeated = time.monotonic() > self.first + _ECHO
            (self._session.hurry if is_repeated else self._session.stop)()


def default_output(subject: str, format: str) -> Path:
    now = datetime.datetime.now().astimezone().isoformat(timespec="seconds").replace("+00:00", "Z")
    return Path(f"{os.path.basename(subject)}-{now}{FORMATS[format].suffix}")


def record_as_py_spy(
    target: Source, options: Options, naming: Naming, wanted: Wanted, format: str, output: Path
) -> None:
    """The recording is temporary, so the output's folder is checked before any sample is taken."""
    stopper = _Stopper()
    if not os.access(output if output.exists() else output.absolute().parent, os.W_OK):
        raise CannotWrite(output, "it is not writable, or its folder does not exist")
    with contextlib.ExitStack() as held:
        path = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="gdbprof-")), "r.gdbprof")
        session = held.enter_context(Session(target, path, options, original_environment()))
        held.callback(_kill_command, session)
        stopper.watch(session)
        length = f" for {options.duration:g} seconds" if options.duration else ""
        _say(f"Sampling process {options.rate:g} times a second{length}. Press Control-C to exit.")
        _say("")
        facts = session.run()
        if stopper.first is not None:
            _say("", "Stopped sampling because Control-C pressed")
        elif not options.duration or facts.duration < options.duration - 1 / options.rate:
            _say("", "Stopped sampling because process exited")
        with open_recording(session.path) as recording, writing(output) as out:
            traces = Traces(recording, Namer(naming, root_of(session.pid)), wanted)
            FORMATS[format].write(traces, out, " ".join(sys.argv[sys.argv.index("py-spy") :]))
    counts = f"Samples: {traces.samples} Errors: {traces.errors}"
    _say(f"Wrote {FORMATS[format].noun} to '{output}'. {counts}")
    for note in facts.notes:
        warn(f"Note: {note}")
    if session.failure:
        raise session.failure


def _kill_command(session: Session) -> None:
    """py-spy ends the command that it started, and scripts that use it count on that."""
    if session.command and not session.command.wait(0):
        with ignored(OSError):
            os.kill(session.pid, signal.SIGKILL)


def _say(*lines: str) -> None:
    """Print as py-spy does. Errors are ignored, so a caller that closed the pipe gets its file."""
    with ignored(OSError):
        show("\n".join(printable(line and f"py-spy> {line}") for line in lines), sys.stdout)
