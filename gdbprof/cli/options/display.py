"""The flags that say which samples count and how frames read, shared by several commands."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.cli.options import with_all


def _flag(*names: str, help: str, default: bool = False) -> Callable[[Any], Any]:
    return click.option(*names, is_flag=True, default=default, help=help)


_OPTIONS = (
    _flag("-i", "--idle/--no-idle", help="Count sleeping threads too: wall time."),
    _flag("--cpu", help="Count only threads that are on a CPU, not those that wait for one."),
    _flag("-g", "--gil", help="Count only threads that hold the GIL."),
    _flag("--gil-wait", help="Count only threads that wait for the GIL."),
    click.option(
        "--thread",
        "thread_patterns",
        metavar="PATTERN",
        multiple=True,
        help="Count only threads with this id, or a name that matches. May be repeated.",
    ),
    _flag("-t", "--threads", help="Put each thread's stacks under a frame that names it."),
    _flag("-F", "--function", help="Add up by function, shown with its first line."),
    _flag("--nolineno", help="Leave out line numbers."),
    _flag("--full-filenames", help="Show whole paths."),
    _flag("--full-names", help="Show qualified names and whole C++ signatures."),
    _flag(
        "-n",
        "--native/--no-native",
        default=True,
        help="Show C, C++, Cython and other native frames (the default).",
    ),
    _flag("--interpreter-frames", help="Show the interpreter's own plumbing too."),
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
            cpu=options.pop("cpu"),
            gil=options.pop("gil"),
            gil_wait=options.pop("gil_wait"),
            threads=options.pop("thread_patterns"),
        )
        if selection.cpu and selection.gil_wait:
            raise click.UsageError("A thread waits for the GIL asleep; leave out --cpu.")
        return command(*arguments, display=display, selection=selection, **options)

    return with_all(_OPTIONS, with_display)
