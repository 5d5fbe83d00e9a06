"""The recorder that `gdbprof.profile` starts. They exchange a message at each end of the region."""

from __future__ import annotations

import dataclasses
import os
import threading
import time
from typing import Any

import click

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection, check_patterns
from gdbprof.cli.detached import Program, serve
from gdbprof.cli.options.destination import Destination
from gdbprof.model.errors import CannotWrite, GdbprofError, NothingCopied
from gdbprof.output.formats import render
from gdbprof.pipeline.options import Options
from gdbprof.session.session import Session


@click.command(hidden=True)
@click.argument("fd", type=int)
def region(fd: int) -> None:
    """Record the program that has started this command. It is not for use by hand."""
    serve(fd, _record)


def _record(program: Program) -> None:
    if not (request := program.receive()):
        return
    pid, given = program.pid, _with_tuples(request["display"])
    options = Options(**_with_tuples(request["options"]))
    options = dataclasses.replace(
        options, source=given["source"], mine=given["mine"], is_region=True
    )
    display = Display(native=options.native, **given)
    check_patterns(display.mine)
    destination = Destination(request["path"], None if request["path"] else "html")
    destination.check(pid)
    is_orphaned = threading.Event()
    with Session(pid, destination.recording, options) as session:
        output = destination.output(pid, session.suffix)

        def await_stop() -> None:
            if not (message := program.receive()):
                is_orphaned.set()
            session.stop_at(message["stop"] if message else time.monotonic())

        def begin() -> None:
            paths = [path and os.path.abspath(path) for path in (session.path, output)]
            waiter.start()
            program.send(recording=paths[0], output=paths[1])

        waiter = threading.Thread(target=await_stop, daemon=True)
        session.on_begin = begin
        session.run()
    if request.get("is_disposable"):
        waiter.join()  # the session may have seen the program's end first
        if is_orphaned.is_set():
            session.path.unlink(missing_ok=True)
            return
    if output:  # also after a failure, since the recording is whole up to there
        selection = Selection(idle=options.idle)
        try:
            render([session.path], destination.format, output, display, selection)
        except OSError as error:
            raise CannotWrite(output, error.strerror or str(error)) from None
    if isinstance(session.failure, NothingCopied):
        raise GdbprofError(
            "No thread could be copied while it ran.",
            "On a busy machine, profile a longer block. Otherwise see `gdbprof doctor`.",
        )
    if session.failure:
        raise session.failure
    program.send(done=True)


def _with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(value) if isinstance(value, list) else value for k, value in settings.items()}
