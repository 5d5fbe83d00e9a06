"""The recorder that `gdbprof.profile` starts. They exchange a line of JSON at each end."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import socket
import sys
import threading
import time
from typing import Any, BinaryIO

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection, check_patterns
from gdbprof.cli.options.destination import Destination
from gdbprof.linux import syscalls
from gdbprof.model.errors import GdbprofError
from gdbprof.output.formats import render
from gdbprof.session.options import Options
from gdbprof.session.session import Session


def main() -> None:
    syscalls.set_name("gdbprof")
    link = socket.socket(fileno=int(sys.argv[1]))
    link.set_inheritable(False)
    lines = link.makefile("rb")
    try:
        if request := lines.readline():
            _record(json.loads(request), link, lines)
    except GdbprofError as error:
        _say(link, error=[error.problem, error.remedy])
    os._exit(0)  # a thread may still be reading


def _record(request: dict[str, Any], link: socket.socket, lines: BinaryIO) -> None:
    pid, given = request["pid"], _with_tuples(request["display"])
    options = Options(**_with_tuples(request["options"]))
    options = dataclasses.replace(
        options, source=given["source"], mine=given["mine"], is_region=True
    )
    display = Display(native=options.native, **given)
    check_patterns(display.mine)
    destination = Destination(request["path"], None if request["path"] else "html")
    destination.check(pid)
    with Session(pid, destination.recording, options) as session:
        output = destination.output(pid, session.suffix)
        waiter = threading.Thread(target=_await_stop, args=(session, lines), daemon=True)

        def begin() -> None:
            paths = [path and os.path.abspath(path) for path in (session.path, output)]
            waiter.start()
            _say(link, recording=paths[0], output=paths[1])

        session.on_begin = begin
        session.run()
    if session.failure:
        raise session.failure
    if output:
        render([session.path], destination.format, output, display, Selection(idle=options.idle))
    _say(link, done=True)


def _await_stop(session: Session, lines: BinaryIO) -> None:
    """The link also ends when the program does, or replaces itself."""
    line = b""
    with contextlib.suppress(OSError):
        line = lines.readline()
    session.stop_at(json.loads(line)["stop"] if line else time.monotonic())


def _with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(value) if isinstance(value, list) else value for k, value in settings.items()}


def _say(link: socket.socket, **answer: object) -> None:
    with contextlib.suppress(OSError):
        link.sendall(json.dumps(answer).encode() + b"\n", socket.MSG_NOSIGNAL)
