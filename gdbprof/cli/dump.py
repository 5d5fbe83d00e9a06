"""`gdbprof dump`: each thread's stack, once."""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

import click

from gdbprof.analysis.display import Display
from gdbprof.analysis.groups import Gatherer
from gdbprof.analysis.selection import check_patterns, matches
from gdbprof.cli.headings import CommandWithHeadings
from gdbprof.cli.options.dump import check_option, check_status, dump_options, dump_source
from gdbprof.cli.options.target import engine_options, reading_options, redact_option
from gdbprof.cli.terminal import print_report
from gdbprof.cli.views.dump_data import dump_data
from gdbprof.cli.views.dump_text import dump_lines
from gdbprof.cli.views.group_text import group_lines
from gdbprof.dumping.dump import examine
from gdbprof.engines.choice import Several
from gdbprof.linux import access
from gdbprof.model.errors import GdbprofError
from gdbprof.pipeline.options import Options


@click.command(cls=CommandWithHeadings)
@dump_options
@click.option(
    "--match",
    metavar="PATTERN",
    help="Dump every Python process on this machine whose command line matches. Equal stacks are"
    " printed once.",
)
@check_option
@click.option("-j", "--json", "as_json", is_flag=True, help="Print JSON, with frames root first.")
@click.option(
    "-l",
    "--locals",
    "with_locals",
    count=True,
    help="Show the arguments and local variables of Python and C frames.",
)
@click.option("--async", "tasks", is_flag=True, help="Show the tree of asyncio tasks too.")
@click.option("-s", "--subprocesses", is_flag=True, help="Show the process's children too.")
@click.option(
    "--every-thread",
    is_flag=True,
    help="Print every idle thread. By default, those with equal stacks are printed once.",
)
@click.option("-n", "--native/--no-native", default=True, help="Show native frames (the default).")
@click.option(
    "--source/--no-source", default=True, help="Show each Python line's text (the default)."
)
@redact_option
@reading_options
@engine_options
def dump(
    pid: int | None,
    core: Path | None,
    remote: str | None,
    root: str | None,
    match: str | None,
    check: bool,
    as_json: bool,
    with_locals: int,
    tasks: bool,
    subprocesses: bool,
    every_thread: bool,
    source: bool,
    redact: bool,
    options: Options,
    **shown: Any,
) -> None:
    """Print each thread's merged stack, innermost call first, and what it waits for.

    A deadlock or a crash comes first. A process that is stopped stays stopped.

    \b
    Examples:
      gdbprof dump --pid 1234
      gdbprof dump --pid 1234 --locals --json
      gdbprof dump --match train.py
      gdbprof dump --core core.1234
    """
    display, options = Display(**shown), dataclasses.replace(options, redact=redact)
    options = dataclasses.replace(
        options,
        native=display.native,
        locals=bool(with_locals),
        tasks=tasks,
        may_fork=True,
        subprocesses=subprocesses,
        source=source and not as_json,
    )
    obstacles: list[GdbprofError] = []
    if match is None:
        target = dump_source(pid, core, remote, root)
    elif pid or core or remote:
        raise click.UsageError("--match cannot be combined with --pid, --core or --remote.")
    else:
        target, obstacles = _matching(match)
    taken, _, graph = examine(target, options)
    taken = dataclasses.replace(taken, notes=(*taken.notes, *map(str, obstacles)))
    if as_json:
        # On one line, the dumps that many hosts write to one stream stay apart.
        indent = 2 if match is None else None
        print_report(json.dumps(dump_data(taken, display, options), indent=indent))
    elif match is None or with_locals or tasks:
        print_report("\n".join(dump_lines(taken, display, graph, every_thread)))
    else:
        (gatherer := Gatherer()).add(dump_data(taken, display, options))
        print_report("\n".join(group_lines(gatherer.gathered, None)))
    sys.exit(check_status(taken.cycles) if check else 0)


def _matching(pattern: str) -> tuple[Several, list[GdbprofError]]:
    check_patterns([pattern])
    pids, obstacles = access.pythons_matching(lambda command: matches(pattern, command))
    if not pids:
        raise (
            obstacles[0]
            if obstacles
            else GdbprofError(
                f"No Python process here has a command that matches {pattern!r}.",
                "List the Python processes with `pgrep -a python`.",
            )
        )
    return Several(tuple(pids)), obstacles
