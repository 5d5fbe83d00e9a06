"""The flags that choose a process or a core file, shared by `dump` and `explain`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gdbprof.cli.options import with_all
from gdbprof.cli.options.target import pid_option, remote_options
from gdbprof.engines.choice import Source
from gdbprof.engines.core import CoreFile
from gdbprof.engines.engine import Remote
from gdbprof.model.waits import Cycle

DEADLOCK, PROBABLE_DEADLOCK = 3, 4  # exit statuses
_OPTIONS = (
    pid_option,
    click.option("-c", "--core", type=Path, metavar="FILE", help="Read this core file."),
    remote_options,
    click.option("--full-filenames", is_flag=True, help="Show full file paths."),
    click.option("--full-names", is_flag=True, help="Show qualified names and C++ signatures."),
    click.option(
        "--interpreter-frames", is_flag=True, help="Show the interpreter's internal C frames too."
    ),
)


check_option = click.option(
    "--check", is_flag=True, help="Exit with status 3 for a deadlock, or 4 for a probable one."
)


def check_status(cycles: Sequence[Cycle]) -> int:
    if any(cycle.is_deadlock for cycle in cycles):
        return DEADLOCK
    return PROBABLE_DEADLOCK if any(cycle.is_probable for cycle in cycles) else 0


def dump_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return with_all(_OPTIONS, command)


def dump_source(pid: int | None, core: Path | None, remote: str | None, root: str | None) -> Source:
    if sum(source is not None for source in (pid, core, remote)) != 1:
        raise click.UsageError("Give either --pid N or --core FILE, or --remote TARGET.")
    if core is not None:
        return CoreFile(core, root or "")
    return pid or Remote(remote or "", root or "")
