"""Write a dump when a recording's target has stalled."""

from __future__ import annotations

import dataclasses
import sys
import time

import click

from gdbprof.analysis.display import Display
from gdbprof.cli.terminal import show
from gdbprof.cli.views.dump_text import dump_lines, findings
from gdbprof.dumping.dump import examine
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.output.files import writing
from gdbprof.output.text import printable
from gdbprof.session.session import Session

MAX_DUMPS = 100
_DETACH_TIME = 0.3  # seconds for the session's gdb to detach


class StallDumps:
    def __init__(self, session: Session, display: Display) -> None:
        self._session, self._display = session, display
        self._count = 0

    def write(self) -> None:
        """Write one dump. The recording continues even if the dump fails."""
        if self._count >= MAX_DUMPS:
            return
        self._count += 1
        session, options = self._session, self._session.options
        path = session.path.with_name(f"{session.path.stem}.stall-{self._count}.txt")
        when = f"No thread has made progress for {options.stall:g} s, at {time.strftime('%X')}."
        is_gdb = session.facts.engine == "gdb"
        options = dataclasses.replace(options, stall=None, on_crash=False, duration=None)
        if not _runs_python(session):  # a wrapper, whose children are recorded even without -s
            options = dataclasses.replace(options, subprocesses=True)
        if session.stops_threads and not is_gdb:  # a second tracer would get in its way
            options = dataclasses.replace(
                options, engine="auto", nonblocking=session.options.on_crash
            )
        try:
            if is_gdb:
                session.pause()
                time.sleep(_DETACH_TIME)
            dump, _, graph = examine(session.pid, options)
            lines = [when, "", *dump_lines(dump, self._display, graph)]
            with writing(path) as out:
                out.write(click.unstyle("\n".join(lines) + "\n").encode())
            told = [printable(f"gdbprof: {when} Wrote {path}."), *findings(dump, graph)]
        except GdbprofError as error:
            told = [printable(f"gdbprof: {when} A dump failed: {error}")]
        finally:
            session.resume()
        with ignored(OSError):
            show("\n".join(told), sys.stderr)


def _runs_python(session: Session) -> bool:
    """True if the recording's first process has an interpreter."""
    processes = (thread.process for thread, _ in session.threads())
    return all(process.python for process in processes if process.pid == session.pid)
