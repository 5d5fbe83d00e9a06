"""The flags that say what to look at and how to read it, shared by the commands that sample."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from gdbprof.cli.options import with_all
from gdbprof.engines.engine import ENGINES, Remote
from gdbprof.linux import proc
from gdbprof.model.log import ignored
from gdbprof.pipeline.options import Options

FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True)

debug_dir_option = click.option(
    "--debug-dir",
    "debug_dirs",
    multiple=True,
    type=FOLDER,
    help="Also search this folder for separate debug files. May be repeated.",
)
layout_option = click.option(
    "--layout",
    metavar="FILE",
    help="Take the interpreter's struct offsets from this file, written by `gdbprof layout`.",
)

_DEBUG_FILES = (
    click.option("--gdb", default="gdb", metavar="PATH", help="Use this gdb executable."),
    debug_dir_option,
    click.option(
        "--debuginfod",
        is_flag=True,
        help="Download debug files from the servers in DEBUGINFOD_URLS.",
    ),
)
_READING = (
    layout_option,
    click.option(
        "--cache/--no-cache",
        default=True,
        help="With --no-cache, every frame is read and unwound again for each sample, which is"
        " slow.",
    ),
)


def debug_file_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command, whose function gets them as `options`."""

    @functools.wraps(command)
    def with_options(*arguments: Any, **given: Any) -> Any:
        names = "gdb", "debug_dirs", "debuginfod", "layout", "cache"
        options = Options(**{name: given.pop(name) for name in names if name in given})
        return command(*arguments, options=options, **given)

    return with_all(_DEBUG_FILES, with_options)


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Like `debug_file_options`, but also add the flags for reading a process."""
    return with_all(_READING, debug_file_options(command))


_ENGINE = (
    click.option(
        "--engine",
        type=click.Choice(ENGINES),
        default="auto",
        help="How threads are sampled: perf never stops a thread, ptrace needs less privilege, and"
        " gdb works in sandboxes. The default is the first of these that works.",
    ),
    click.option(
        "--nonblocking",
        is_flag=True,
        help="Never stop a thread. If perf events are not permitted, read only Python frames.",
    ),
    click.option(
        "--kernel", is_flag=True, help="Show kernel frames too. This needs the perf engine."
    ),
)


def engine_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that choose an engine. Put this decorator below `reading_options`."""

    @functools.wraps(command)
    def with_engine(*arguments: Any, options: Options, **given: Any) -> Any:
        chosen = {name: given.pop(name) for name in ("engine", "nonblocking", "kernel")}
        return command(*arguments, options=dataclasses.replace(options, **chosen), **given)

    return with_all(_ENGINE, with_engine)


def _pid(context: click.Context, parameter: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    # py-spy takes hexadecimal too.
    found = re.fullmatch(r"\s*(?:0x([0-9a-fA-F]{1,8})|([0-9]{1,10}))\s*", value)
    if found and (pid := int(found[1], 16) if found[1] else int(found[2])):
        return pid
    raise click.BadParameter(f"{value!r} is not one process id, such as 1234.")


redact_option = click.option(
    "--redact", is_flag=True, help="Leave out the arguments of commands, which may hold secrets."
)
pid_option = click.option(
    "-p", "--pid", metavar="N", callback=_pid, help="The id of a running process."
)
_REMOTE = (
    click.option(
        "--remote",
        metavar="TARGET",
        help="Connect to a gdbserver, at HOST:PORT, a Unix socket, or '| COMMAND'.",
    ),
    click.option(
        "--root",
        type=FOLDER,
        help="For a remote process or a core file, look for the program and its libraries under"
        " this folder.",
    ),
)


def remote_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return with_all(_REMOTE, command)


def choose_target(
    pid: int | None, command: Sequence[str], remote: str | None = None, root: str | None = None
) -> int | Sequence[str] | Remote:
    if remote is not None:
        if pid is not None or command:
            raise click.UsageError(
                "With --remote, gdbserver chooses the process. Leave out --pid and the command."
            )
        return Remote(remote, root or "")
    if root:
        raise click.UsageError("--root works only with --remote.")
    if pid is not None and command:
        raise click.UsageError("Give either --pid or a command, not both.")
    if pid is None and not command:
        raise click.UsageError("Say what to profile: --pid N, or `-- python app.py`.")
    return command if pid is None else pid


def with_python(command: Sequence[str], is_module: bool) -> Sequence[str]:
    """Put the active environment's Python before a module, or a script that cannot run alone."""
    if is_module and not command:
        raise click.UsageError("Name the module after -m.")
    is_script = bool(command) and os.path.isfile(command[0]) and not shutil.which(command[0])
    if is_script and not is_module and os.access(command[0], os.R_OK | os.X_OK):  # not on the PATH
        with open(command[0], "rb") as script:
            if script.read(2) in (b"#!", b"\x7fE"):
                return [f"./{command[0]}", *command[1:]]
    if not (is_module or (is_script and command[0].endswith((".py", ".pyw", ".pyz")))):
        return command
    active = os.path.join(os.environ.get("VIRTUAL_ENV", os.devnull), "bin/python")
    python = next(filter(None, map(shutil.which, (active, "python", "python3"))), sys.executable)
    return [python, *["-m"] * is_module, *command]


def original_environment() -> dict[bytes, bytes]:
    """The environment that gdbprof was started with, before Python added LC_CTYPE to it."""
    with ignored(OSError):
        return proc.environment("self")
    return dict(os.environb)
