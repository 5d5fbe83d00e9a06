"""`gdbprof heap`: the live objects of a process or a core, and what holds them."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from gdbprof.builds.interpreter import BuildOptions
from gdbprof.cli.options.target import (
    FOLDER,
    debug_dir_option,
    layout_option,
    pid_option,
    redact_option,
)
from gdbprof.cli.terminal import print_report
from gdbprof.cli.views.heap_text import heap_lines
from gdbprof.heap.answer import Census, load_earlier, since
from gdbprof.heap.census import take_census
from gdbprof.heap.subject import open_core, open_process
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import redacted


@click.command()
@pid_option
@click.option("-c", "--core", type=Path, metavar="FILE", help="Read this core file.")
@click.option(
    "--root",
    type=FOLDER,
    help="With --core, look for the program and its libraries under this folder.",
)
@click.option(
    "--holders",
    metavar="[TYPE]",
    is_flag=False,
    flag_value="",
    help="Show the chains of references that keep objects of this type alive. Without a type, show"
    " the variables that hold the most memory.",
)
@click.option(
    "--since",
    "earlier_file",
    type=Path,
    metavar="FILE",
    help="Show what has grown since FILE was written by `gdbprof heap --json`.",
)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=15,
    metavar="N",
    help="Show this many rows (default: 15), or all with 0. The JSON always has every type.",
)
@click.option("-j", "--json", "as_json", is_flag=True, help="Print JSON.")
@redact_option
@debug_dir_option
@layout_option
def heap(
    pid: int | None,
    core: Path | None,
    root: str | None,
    holders: str | None,
    earlier_file: Path | None,
    limit: int,
    as_json: bool,
    redact: bool,
    debug_dirs: tuple[str, ...],
    layout: str | None,
) -> None:
    """Count the live objects by type, and show what holds them.

    The process is not stopped, and no value is shown: only the names of types and variables.

    \b
    Examples:
      gdbprof heap --pid 1234
      gdbprof heap --pid 1234 --holders
      gdbprof heap --core core.1234 --holders Order
      gdbprof heap --pid 1234 --json > before.json
      gdbprof heap --pid 1234 --since before.json
    """
    if (pid is None) == (core is None):
        raise click.UsageError("Give either --pid N or --core FILE.")
    if root and core is None:
        raise click.UsageError("--root works only with --core.")
    limit = limit or sys.maxsize
    earlier = load_earlier(earlier_file) if earlier_file else None
    options = BuildOptions(layout, debug_dirs)
    opened = open_core(core, root or "", options) if core else open_process(pid or 0, options)
    with opened as subject, _progress_bar() as on_progress:
        census = take_census(subject, holders, limit, on_progress)
    if redact:
        census = dataclasses.replace(census, command=redacted(census.command))
    if holders and not census.holders:
        raise _no_such_type(census, holders)
    census = since(census, earlier) if earlier else census
    print_report(census.to_json() if as_json else heap_lines(census, limit))


def _no_such_type(census: Census, wanted: str) -> GdbprofError:
    names = {row.name.rpartition(".")[2].lower(): row.name for row in reversed(census.types)}
    similar = difflib.get_close_matches(wanted.rpartition(".")[2].lower(), names)
    remedy = "Leave out --holders to list the types."
    if similar:
        remedy = f"These types have similar names: {', '.join(names[name] for name in similar)}."
    return GdbprofError(f"No live object has the type {wanted}.", remedy)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Nothing is drawn unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, expected: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "Reading the heap", BarColumn(), "{task.completed:,} objects"
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=None)
        yield lambda done, expected: progress.update(
            task, completed=done, total=max(done + 1, expected) if expected else None
        )
