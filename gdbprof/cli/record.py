"""`gdbprof record`: sample a process into a recording, and render it."""

from __future__ import annotations

import dataclasses
import shlex
import sys
from pathlib import Path

import click

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.cli.headings import CommandWithHeadings
from gdbprof.cli.interruptions import Interruptions
from gdbprof.cli.main import print_error
from gdbprof.cli.options.destination import Destination
from gdbprof.cli.options.display import display_options, seconds, shaping_options
from gdbprof.cli.options.target import (
    choose_target,
    engine_options,
    original_environment,
    pid_option,
    reading_options,
    redact_option,
    remote_options,
    with_python,
)
from gdbprof.cli.terminal import show, warn
from gdbprof.cli.views.progress import progress_line
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.output.formats import FORMATS, ending_warning, render
from gdbprof.pipeline.options import Options
from gdbprof.session.session import Rotation, Session


@click.command(cls=CommandWithHeadings, context_settings={"allow_interspersed_args": False})
@pid_option
@remote_options
@click.option("-r", "--rate", type=float, default=20, show_default=True, help="Samples per second.")
@click.option(
    "-d",
    "--duration",
    metavar="SECONDS",
    callback=seconds,
    help="Stop after this long, if the program has not ended. A command that gdbprof started keeps"
    " running.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write the profile to this file, and the recording beside it as NAME.gdbprof. {host},"
    " {rank}, {pid} and {time} are filled in.",
)
@click.option(
    "-f",
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help="The output's format. By default the extension of -o decides, or else it is speedscope.",
)
@click.option(
    "--rotate", metavar="SECONDS", callback=seconds, help="Begin a new recording this often."
)
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="With --rotate, keep only the newest N recordings.",
)
@redact_option
@click.option(
    "-s",
    "--subprocesses",
    is_flag=True,
    help="Profile child processes too, including those that start later.",
)
@click.option(
    "--async",
    "tasks",
    is_flag=True,
    help="Show asyncio tasks. With --idle, show suspended tasks and greenlets too.",
)
@click.option(
    "--memory",
    is_flag=True,
    help="Also find the lines that make memory grow. The output is then weighted in bytes.",
)
@display_options
@shaping_options
@click.option("--wait", is_flag=True, help="With --pid, wait for the process to load Python.")
@click.option(
    "--dump-on-stall",
    "stall",
    metavar="SECONDS",
    callback=seconds,
    help="Write a dump beside the recording when no thread has made progress for this long.",
)
@click.option(
    "--on-crash",
    is_flag=True,
    help="Stay attached, and save every thread's stack if the process gets a fatal signal.",
)
@click.option(
    "-l",
    "--locals",
    "with_locals",
    is_flag=True,
    help="With --on-crash or --dump-on-stall, show variables too.",
)
@reading_options
@engine_options
@click.option("-m", "is_module", is_flag=True, help="Run COMMAND as a module, like `python -m`.")
@click.option(
    "--open",
    "opens",
    is_flag=True,
    help="Open the result in a browser. Without -o, this writes an HTML page.",
)
@click.option("--capture", "--hideprogress", is_flag=True, hidden=True, expose_value=False)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def record(
    pid: int | None,
    remote: str | None,
    root: str | None,
    rate: float,
    duration: float | None,
    output: str | None,
    format: str | None,
    rotate: float | None,
    keep: int | None,
    redact: bool,
    subprocesses: bool,
    tasks: bool,
    memory: bool,
    wait: bool,
    is_module: bool,
    opens: bool,
    stall: float | None,
    on_crash: bool,
    with_locals: bool,
    command: tuple[str, ...],
    display: Display,
    selection: Selection,
    options: Options,
) -> None:
    """Sample a running process or a command, and write its profile.

    With a command, gdbprof exits with the command's status.

    \b
    Examples:
      gdbprof record --rate 20 --pid 1234
      gdbprof record --open app.py
      gdbprof record -o profile.html -m package.module
      gdbprof record -d 30 --idle --threads -o wall.svg -p 1234
      gdbprof record --memory -o growth.html -p 1234
      gdbprof record --rotate 10m --keep 144 -o 'run-{time}.gdbprof' -p 1234
      mpirun -n 4 gdbprof record -o 'run-{rank}.gdbprof' -- python app.py
    """
    target = choose_target(pid, with_python(command, is_module), remote, root)
    if with_locals and not (stall or on_crash):
        raise click.UsageError(
            "Samples hold no variables, so --locals works only with --on-crash or --dump-on-stall."
        )
    if stall and remote:
        raise click.UsageError("--dump-on-stall needs a process on this machine.")
    if keep and not rotate:
        raise click.UsageError("--keep works only with --rotate.")
    if rotate and rotate < 1:
        raise click.UsageError(
            "--rotate needs 1 second or more, because file names give the time in whole seconds."
        )
    options = dataclasses.replace(
        options,
        rate=rate,
        duration=duration,
        idle=selection.idle,
        native=display.native,
        subprocesses=subprocesses,
        tasks=tasks,
        memory=memory,
        wait=wait,
        stall=stall,
        on_crash=on_crash,
        locals=with_locals,
        source=display.source,
        mine=display.mine,
        redact=redact,
    )
    format = format or ("html" if opens and not output else None)
    destination = Destination(output or None, format, rotates=bool(rotate))
    if opens and (destination.format not in ("html", "flamegraph") or not destination.output(0)):
        raise click.UsageError(
            "--open shows a page or a flame graph, so the name after -o must end in .html or .svg."
        )
    destination.check(pid or 0)
    if destination.may_collide:
        warn("Warning: without {rank} in -o, all ranks try to write the same file.")
    if warning := ending_warning(destination.output(pid or 0), format):
        warn(warning)
    rotation = Rotation(rotate, keep, destination.recording) if rotate else None
    environment = original_environment()
    with Session(target, destination.recording, options, environment, rotation=rotation) as session:
        interruptions = Interruptions(session)
        if session.suffix:
            warn(f"Warning: another gdbprof has that file open, so this one writes {session.path}.")
        if stall:
            from gdbprof.cli.stall_dumps import StallDumps

            session.on_stall = StallDumps(session, display).write
        try:
            with progress_line(session) as redraw:
                session.run(redraw)
            _present(session, destination, display, selection)
            if opens:
                _open(destination.output(session.pid, session.suffix))
            if session.failure:
                raise session.failure
        except GdbprofError as error:
            print_error(error)
            sys.exit(interruptions.exit_status() or 1)
        sys.exit(interruptions.exit_status())


def _present(
    session: Session, destination: Destination, display: Display, selection: Selection
) -> None:
    from gdbprof.cli.views.dump_text import dump_lines  # not before the first sample
    from gdbprof.cli.views.summary import print_summary

    for crash in session.crashes:
        with ignored(OSError):
            show("\n".join([*dump_lines(crash, display), ""]), sys.stderr)
    output = destination.output(session.pid, session.suffix)
    if output:
        try:
            shown = selection.of_memory if session.options.memory else selection
            render([session.path], destination.format, output, display, shown)
        except GdbprofError as error:
            remedy = f"The samples are safe in {session.path}; `gdbprof report` renders them."
            raise GdbprofError(error.problem, f"{error.remedy}\n{remedy}") from None
    with ignored(OSError):  # the terminal may have hung up
        print_summary(
            session.path, output, destination.format, display, selection, session.why_engine
        )
    if earlier := len(session.earlier_paths):
        folder = shlex.quote(str(session.path.parent))
        warn(f"That is the last of {earlier + 1:,} files. For all of them: gdbprof report {folder}")


def _open(path: Path | None) -> None:
    import webbrowser

    if path and not webbrowser.open(path.absolute().as_uri()):
        warn("No browser was found. Name one in the environment variable BROWSER.")
