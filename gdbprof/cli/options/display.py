"""The flags that say which samples count and how frames are shown, shared by several commands."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import click

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection, check_patterns
from gdbprof.cli.options import with_all
from gdbprof.model.log import ignored

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}


def _flag(*names: str, help: str, default: bool = False) -> Callable[[Any], Any]:
    return click.option(*names, is_flag=True, default=default, help=help)


_OPTIONS = (
    _flag("-i", "--idle/--no-idle", help="Count sleeping threads too, to measure wall time."),
    click.option(
        "--idle-workers/--no-idle-workers",
        default=None,
        help="With --idle, count threads that only wait for work, such as a pool's idle workers."
        " By default, tables and the HTML page leave them out, and other formats keep them.",
    ),
    _flag(
        "--cpu",
        help="Count only threads that are on a CPU, and leave out those that wait for a CPU.",
    ),
    _flag("-g", "--gil", help="Count only threads that hold the GIL."),
    _flag("--gil-wait", help="Count only threads that wait for the GIL."),
    click.option(
        "--thread",
        "thread_patterns",
        metavar="PATTERN",
        multiple=True,
        help="Count only threads with this id or a matching name. May be repeated.",
    ),
    _flag("-t", "--threads", help="Put each thread's stacks under a frame that names it."),
    _flag("-F", "--function", help="Aggregate by function instead of by line."),
    _flag("--nolineno", help="Leave out line numbers."),
    _flag("--full-filenames", help="Show full file paths."),
    _flag("--full-names", help="Show qualified names and full C++ signatures."),
    _flag(
        "-n",
        "--native/--no-native",
        default=True,
        help="Show C, C++, Cython and other native frames (the default).",
    ),
    _flag("--interpreter-frames", help="Show the interpreter's internal C frames too."),
)
_DISPLAY_FLAGS = (
    "threads",
    "function",
    "nolineno",
    "full_filenames",
    "full_names",
    "native",
    "interpreter_frames",
)


def display_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command, whose function gets them as `display` and `selection`."""

    @functools.wraps(command)
    def with_display(*arguments: Any, **options: Any) -> Any:
        display = Display(**{name: options.pop(name) for name in _DISPLAY_FLAGS})
        selection = Selection(
            idle=options.pop("idle"),
            idle_workers=options.pop("idle_workers"),
            cpu=options.pop("cpu"),
            gil=options.pop("gil"),
            gil_wait=options.pop("gil_wait"),
            threads=options.pop("thread_patterns"),
        )
        if selection.cpu and selection.gil_wait:
            raise click.UsageError(
                "A thread that waits for the GIL is not on a CPU, so --gil-wait cannot be combined"
                " with --cpu."
            )
        return command(*arguments, display=display, selection=selection, **options)

    return with_all(_OPTIONS, with_display)


_SHAPING = (
    click.option(
        "--mine",
        metavar="PATTERN",
        multiple=True,
        help="Treat matching files or libraries as your own code. By default, that is all code"
        " that is not installed. May be repeated.",
    ),
    _flag(
        "--source",
        help="Include the source code of your own files. By default no output contains source"
        " code.",
    ),
    _flag(
        "--attribute-workers",
        help="Put native worker threads, such as OpenMP's, under the Python stack that they work"
        " for.",
    ),
    _flag(
        "--merge-processes",
        help="Merge processes whose commands differ only in numbers, such as a pool's workers.",
    ),
    click.option(
        "--hide",
        metavar="PATTERN",
        multiple=True,
        help="Hide matching frames, and count their time for their callers. May be repeated.",
    ),
    click.option(
        "--root-at",
        default="",
        metavar="FUNCTION",
        help="Begin each stack at this function, and drop stacks that lack it.",
    ),
)


def shaping_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that reshape stacks. Put this decorator below `display_options`."""

    @functools.wraps(command)
    def with_shape(*arguments: Any, display: Display, **given: Any) -> Any:
        names = "mine", "source", "attribute_workers", "merge_processes", "hide", "root_at"
        display = dataclasses.replace(display, **{name: given.pop(name) for name in names})
        check_patterns([*display.mine, *display.hide])
        return command(*arguments, display=display, **given)

    return with_all(_SHAPING, with_shape)


def seconds(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    """Parse a flag's duration, such as `0.1`, `100ms`, `2s`, `5m` or `1h`."""
    if value in (None, "unlimited"):
        return None
    unit = next(unit for unit in _UNITS if str(value).endswith(unit))
    number = str(value).removesuffix(unit)
    with ignored(ValueError):
        if 0 < (length := float(number) * _UNITS[unit]) < math.inf:
            return length
    raise click.BadParameter(f"{value!r} is not a duration. Give a positive number of seconds.")
