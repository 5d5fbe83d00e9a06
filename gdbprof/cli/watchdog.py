"""The process behind `pytest --gdbprof-timeout`, which dumps a test that runs for too long.

It keeps the time itself, since a hung test may hold the GIL. The program waits for an answer at
the end of each test, so a dump can never show the next test under this one's name.
"""

from __future__ import annotations

import dataclasses

import click

from gdbprof.analysis.display import Display
from gdbprof.cli.detached import Program, serve
from gdbprof.cli.views.dump_text import dump_lines
from gdbprof.dumping.dump import examine
from gdbprof.model.dumps import ThreadDump
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Kind
from gdbprof.model.log import ignored
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options

_BETWEEN_TESTS = "_stop_clock"  # the function of gdbprof.embedded.pytest_timeout that waits for us


@click.command(hidden=True)
@click.argument("fd", type=int)
def watchdog(fd: int) -> None:
    """Watch the pytest that has started this command. It is not for use by hand."""
    serve(fd, _watch)


def _watch(program: Program) -> None:
    while test := program.receive():
        if not program.is_readable(test["seconds"]):
            heading = f"gdbprof: {test['name']} has run for more than {test['seconds']:g} s"
            lines = [f" {printable(heading)} ".center(80, "="), *_dump(program.pid), "=" * 80]
            with ignored(OSError):
                click.echo("\n" + "\n".join(lines), err=True)
        if program.receive():
            program.send(done=True)


def _dump(pid: int) -> list[str]:
    try:
        dump, _, graph = examine(pid, Options(subprocesses=True, source=True))
    except GdbprofError as error:
        return [printable(f"The test's stacks could not be dumped. {error}")]
    own = (each for each in dump.threads if each.thread.process.pid == pid)
    if any(frame.name == _BETWEEN_TESTS for each in own for frame in each.stack):
        return ["The test ended before its stacks could be taken."]
    dump = dataclasses.replace(dump, threads=tuple(map(_from_the_test, dump.threads)))
    return list(dump_lines(dump, Display(), graph))


def _from_the_test(thread: ThreadDump) -> ThreadDump:
    """Leave out the dozens of frames by which pytest has called the test or the fixture."""
    files = [(i, frame.file) for i, frame in enumerate(thread.stack) if frame.kind is Kind.PYTHON]
    hook = max((i for i, file in files if "/pluggy/" in file), default=len(thread.stack))
    first = next((i for i, file in files if i > hook and "/_pytest/" not in file), 0)
    return dataclasses.replace(thread, stack=thread.stack[first:], locals=thread.locals[first:])
