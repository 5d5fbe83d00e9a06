"""The flags that name one moment of a process, shared by `dump` and `explain`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gdbprof.cli.options import with_all
from gdbprof.cli.options.target import pid_option
from gdbprof.engines.choice import Source
from gdbprof.engines.core import CoreFile

_OPTIONS = (
    pid_option,
    click.option("-c", "--core", type=Path, metavar="FILE", help="A core file."),
    click.option(
        "--root",
        type=click.Path(exists=True, file_okay=False, resolve_path=True),
        help="With --core: a folder that holds the process's programs at their paths.",
    ),
    click.option("--full-filenames", is_flag=True, help="Show whole paths."),
    click.option("--full-names", is_flag=True, help="Show qualified names and C++ signatures."),
    click.option("--interpreter-frames", is_flag=True, help="Show the interpreter's plumbing too."),
)


def dump_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return with_all(_OPTIONS, command)


def dump_source(pid: int | None, core: Path | None, root: str | None) -> Source:
    if pid is not None and core is None:
        return pid
    if core is not None and pid is None:
        return CoreFile(core, root or "")
    raise click.UsageError("Give either --pid N or --core FILE.")
