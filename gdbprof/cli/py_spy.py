"""`gdbprof py-spy`: py-spy's command lines, defaults and formats, served by gdbprof's engines."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gdbprof.cli.options import with_all
from gdbprof.cli.options.display import seconds
from gdbprof.cli.options.target import choose_target, pid_option
from gdbprof.cli.terminal import print_report, warn
from gdbprof.engines.core import CoreFile
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.standin import IMITATED, script
from gdbprof.standin.frames import Naming
from gdbprof.version import VERSION

_TAKES_A_COMMAND = {"allow_interspersed_args": False}
_FORMATS = ("flamegraph", "raw", "speedscope", "chrometrace")
_READING = (
    pid_option,
    click.option("--full-filenames", is_flag=True, help="Show full file paths."),
    click.option("-s", "--subprocesses", is_flag=True, help="Include the process's children."),
    click.option("-n", "--native", is_flag=True, help="Show native frames too."),
    click.option(
        "--nonblocking",
        is_flag=True,
        help="Never stop a thread. Unlike in py-spy, this works with --native.",
    ),
    # gdbprof always checks the types of what it reads.
    click.option("--type-check", is_flag=True, hidden=True, expose_value=False),
)
_SAMPLING = (
    *_READING,
    click.option("-r", "--rate", type=int, default=100, help="Samples per second (default: 100)."),
    click.option("-g", "--gil", is_flag=True, help="Count only threads that hold the GIL."),
    click.option("-i", "--idle", is_flag=True, help="Count sleeping threads too."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED),
)


def _with(options: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda command: with_all(options, command)


@click.group("py-spy", invoke_without_command=True)
@click.version_option(
    VERSION, "-V", "--version", message=f"gdbprof %(version)s, standing in for py-spy {IMITATED}"
)
@click.option(
    "--install",
    "folder",
    type=Path,
    metavar="DIR",
    help="Write a script named py-spy into this folder, for tools that run it from PATH.",
)
@click.option(
    "--force", is_flag=True, help="With --install, rename a real py-spy there to py-spy.real."
)
@click.option("--gdb", default="gdb", metavar="PATH", help="The gdb to use for --native.")
@click.pass_context
def py_spy(context: click.Context, folder: Path | None, force: bool, gdb: str) -> None:
    """Stand in for py-spy, with its command lines and its output.

    Ray's dashboard, PyTorch's debug server and SGLang's watchdog run py-spy from PATH. With the
    stand-in on PATH, they get native frames without stopping the program.

    \b
    Examples:
      gdbprof py-spy dump --native --nonblocking --pid 1234
      gdbprof py-spy record -o profile.svg --pid 1234
      gdbprof py-spy --install ~/standin
    """
    context.obj = gdb
    if bool(folder) == bool(context.invoked_subcommand):
        raise click.UsageError("Give either dump, record or top, or --install DIR.")
    if force and not folder:
        raise click.UsageError("--force works only with --install.")
    if folder:
        _install(folder.absolute(), gdb, force)


def _install(folder: Path, gdb: str, force: bool) -> None:
    kept, path = script.install(folder, gdb, force), folder / script.NAME
    lines = [f"Wrote {path}.", *([f"The program that was there is now {kept}."] if kept else [])]
    first = shutil.which(script.NAME)
    if not (first and path.samefile(first)):
        lines.append(f"Put {folder} first on the PATH of the tool that runs py-spy.")
    print_report("\n".join(map(printable, lines)))


@py_spy.command()
@_with(_READING)
@click.option("-c", "--core", type=Path, metavar="FILE", help="Read this core file.")
@click.option("-l", "--locals", "with_locals", count=True, help="Show arguments and locals.")
@click.option("-j", "--json", "as_json", is_flag=True, help="Print a JSON list of threads.")
@click.pass_obj
def dump(
    gdb: str,
    /,
    pid: int | None,
    core: Path | None,
    full_filenames: bool,
    with_locals: int,
    as_json: bool,
    **reading: Any,
) -> None:
    """Print the stack of each Python thread."""
    from gdbprof.dumping.dump import take_dump
    from gdbprof.standin.dump import SpyDump

    source = CoreFile(core) if core else pid
    if source is None:
        raise click.UsageError("Give either --pid N or --core FILE.")
    options = Options(gdb=gdb, locals=bool(with_locals), **reading)
    taken, _ = take_dump(source, options)
    shown = SpyDump(taken, source, Naming(options.native, full_filenames), options.locals)
    print_report(shown.json() if as_json else shown.text())
    for note in taken.notes:
        warn(f"Note: {note}")


@py_spy.command(context_settings=_TAKES_A_COMMAND)
@_with(_SAMPLING)
@click.option("-o", "--output", type=Path, metavar="FILE", help="The file to write.")
@click.option(
    "-f",
    "--format",
    type=click.Choice(_FORMATS, case_sensitive=False),
    default="flamegraph",
    help="The output's format (default: flamegraph). The extension of -o is ignored.",
)
@click.option(
    "-d",
    "--duration",
    metavar="SECONDS",
    callback=seconds,
    help="Stop after this long. A command is then killed, as py-spy does.",
)
@click.option("-F", "--function", is_flag=True, help="Show each function's first line.")
@click.option("--nolineno", is_flag=True, help="Show no line numbers.")
@click.option("-t", "--threads", is_flag=True, help="Put a frame for its thread above each stack.")
@click.option("--capture", "--hideprogress", is_flag=True, hidden=True, expose_value=False)
@click.pass_obj
def record(
    gdb: str,
    /,
    pid: int | None,
    command: tuple[str, ...],
    output: Path | None,
    format: str,
    full_filenames: bool,
    function: bool,
    nolineno: bool,
    threads: bool,
    gil: bool,
    **sampling: Any,
) -> None:
    """Sample a process or a command, and write a flame graph or another format."""
    from gdbprof.cli.py_spy_record import default_output, record_as_py_spy
    from gdbprof.standin.traces import Wanted

    target = choose_target(pid, _as_the_user(command))
    if function and nolineno:
        raise click.ClickException("Give either --function or --nolineno, not both.")
    options = Options(gdb=gdb, causes=False, **sampling)
    output = output or default_output(command[0] if command else str(pid), format)
    naming = Naming(options.native, full_filenames, function, nolineno)
    record_as_py_spy(target, options, naming, Wanted(options.idle, gil, threads), format, output)


@py_spy.command(context_settings=_TAKES_A_COMMAND)
@_with(_SAMPLING)
@click.option("--delay", type=float, default=1.0, help="Seconds between refreshes (default: 1).")
@click.pass_context
def top(
    context: click.Context, /, pid: int | None, command: tuple[str, ...], native: bool, **given: Any
) -> None:
    """Show live which functions take the time, on gdbprof's own screen."""
    from gdbprof.cli.top import top as own

    words = [f"--gdb={context.obj}", "--native" if native else "--no-native"]
    for name, value in {**given, "pid": pid}.items():
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}" + f"={value}" * (value is not True))
    words += ["--", *_as_the_user(command)]
    # py-spy does not pass on a command's exit status.
    with own.make_context("top", words, context.parent) as inner, contextlib.suppress(SystemExit):
        own.invoke(inner)


@py_spy.command("help", hidden=True)
@click.argument("name", type=click.Choice(["dump", "record", "top"]), required=False)
@click.pass_context
def show_help(context: click.Context, name: str | None) -> None:
    parent = context.parent
    assert parent is not None
    print_report(
        (click.Context(py_spy.commands[name], parent, name) if name else parent).get_help()
    )


def _as_the_user(command: tuple[str, ...]) -> tuple[str, ...]:
    """Under sudo, py-spy runs a command as the user who asked, and not as root."""
    user, group = os.environ.get("SUDO_UID", "0"), os.environ.get("SUDO_GID")
    if not command or os.geteuid() or user == "0":
        return command
    ids = f"--reuid={user}", f"--regid={group or user}"
    return "setpriv", *ids, "--init-groups", "--", *command
