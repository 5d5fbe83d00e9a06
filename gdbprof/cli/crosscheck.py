"""`gdbprof crosscheck`: run another profiler beside gdbprof, and compare the two."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from gdbprof.cli.headings import CommandWithHeadings
from gdbprof.cli.interruptions import Interruptions
from gdbprof.cli.main import print_error
from gdbprof.cli.options.compare import EXIT_STATUS, Criteria, verdict_options
from gdbprof.cli.options.destination import Destination
from gdbprof.cli.options.target import (
    choose_target,
    engine_options,
    original_environment,
    pid_option,
    reading_options,
)
from gdbprof.cli.terminal import print_report, show, styled
from gdbprof.comparison.crosscheck.conclusion import conclude, default_duration
from gdbprof.comparison.crosscheck.peers import PeerRequest, dotted, find_peer
from gdbprof.comparison.crosscheck.runner import CrosscheckRunner, PeerResult, takes_turns
from gdbprof.comparison.findings import Comparison, Verdict
from gdbprof.comparison.report import as_json, report
from gdbprof.model.errors import GdbprofError
from gdbprof.output.files import writing
from gdbprof.output.spans import Line, Span
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.recording.schema import SUFFIX
from gdbprof.session.session import Session


@click.command(cls=CommandWithHeadings, context_settings={"allow_interspersed_args": False})
@click.option(
    "--with",
    "name",
    required=True,
    type=click.Choice(["py-spy", "austin", "tachyon", "gdb"], case_sensitive=False),
    help="The profiler to check. tachyon is Python 3.15's profiling.sampling; gdb is gdbprof's"
    " own gdb engine, which checks only how the fast engines hold and read a thread.",
)
@pid_option
@click.option("-n", "--native", is_flag=True, help="Check py-spy --native.")
@click.option("--blocking", is_flag=True, help="Let py-spy or tachyon pause threads.")
@click.option(
    "-i", "--idle", is_flag=True, help="Count sleeping threads too, to measure wall time."
)
@click.option(
    "-r",
    "--rate",
    type=click.IntRange(1, 10_000),
    default=100,
    metavar="HZ",
    help="Samples per second, for both profilers (default: 100).",
)
@click.option(
    "-d",
    "--duration",
    type=float,
    metavar="SECONDS",
    help="Stop after this long. By default a command is sampled until it ends, and a --pid for as"
    " long as a verdict needs.",
)
@click.option(
    "-o", "--output", metavar="PREFIX", help="Begin the names of both profiles with PREFIX."
)
@click.option(
    "--peer-path",
    metavar="FILE",
    help="The other profiler's executable. For tachyon, give a Python interpreter.",
)
@verdict_options
@reading_options
@engine_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def crosscheck(
    name: str,
    pid: int | None,
    native: bool,
    blocking: bool,
    idle: bool,
    rate: int,
    duration: float | None,
    output: str | None,
    peer_path: str | None,
    command: tuple[str, ...],
    criteria: Criteria,
    options: Options,
) -> None:
    """Tell whether a fast profiler is right about a program, by running both on it.

    Exit status: 0 agree, 1 error, 2 usage, 3 disagree, 4 too few samples.

    \b
    Examples:
      gdbprof crosscheck --with py-spy -- python app.py
      gdbprof crosscheck --with austin --pid 1234
      gdbprof crosscheck --with py-spy --native --duration 60 --json --pid 1234
    """
    target = choose_target(pid, command)
    if name == "gdb" and options.engine == "gdb":
        raise click.UsageError("--with gdb checks another engine; leave out --engine gdb.")
    if native and name not in ("py-spy", "gdb"):
        raise click.UsageError(f"--native is for py-spy; {name} shows no native frames.")
    if blocking and name == "austin":
        raise click.UsageError("--blocking is for py-spy and tachyon; Austin never pauses.")
    if blocking and name == "tachyon" and not idle:
        raise click.UsageError("With --blocking, tachyon never sees a thread running. Add --idle.")
    if duration is not None and not 0 < duration < math.inf:
        raise click.UsageError("--duration must be a positive number of seconds.")
    request = PeerRequest(name, peer_path, native, blocking)
    if name == "gdb":
        request = PeerRequest(name, peer_path or options.gdb, native=True)
    peer = find_peer(request)
    prefix = output or f"crosscheck-{time.strftime('%Y%m%d-%H%M%S')}-{{pid}}"
    destination = Destination(prefix.removesuffix(SUFFIX) + SUFFIX, None)
    destination.check(pid or 0)
    options = dataclasses.replace(options, rate=rate, idle=idle)

    with contextlib.ExitStack() as held:
        with _stdout_to_stderr() if criteria.json else contextlib.nullcontext():
            session = Session(target, destination.recording, options, original_environment())
            held.enter_context(session)
        interruptions = Interruptions(session)
        if duration is None and pid:
            duration = default_duration(takes_turns(session, request), rate, criteria.margin)
        if sys.stderr.isatty():
            how_long = f" for {duration:.0f} s" if duration else ""
            text = f"gdbprof: checking {name} on pid {session.pid}{how_long}. Ctrl-C ends it."
            show(styled(text, "dim"), sys.stderr)
        try:
            result = CrosscheckRunner(session, request, peer, duration).run()
            status = _present(session, result, criteria)
        except GdbprofError as error:
            print_error(error)
            status = 1
        interruptions.exit_status()  # waits for a command, whose status is not ours
    sys.exit(status)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send stdout to stderr, so that a command started in this block cannot corrupt the JSON."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _present(session: Session, result: PeerResult, criteria: Criteria) -> int:
    peer = result.peer
    kept = session.path.with_suffix(f".{peer.name}{peer.request.suffix}")
    with writing(kept) as out:
        out.writelines(result.outputs)
    found = conclude(session.path, session.facts, kept, result, criteria.margin, criteria.tolerance)
    if criteria.json:
        about = {
            "name": peer.name,
            "version": dotted(peer.version),
            "command": result.command,
            "errors": result.errors,
            "turns": len(result.outputs) if result.in_turns else 0,
        }
        print_report(as_json(found, peer=about))
    else:
        print_report([*report(found, criteria.limit), *_pointer(found, result, session.path)])
    return EXIT_STATUS[found.verdict]


def _pointer(found: Comparison, result: PeerResult, recording: Path) -> Iterator[Line]:
    if found.verdict is Verdict.DISAGREE or result.errors:
        what = "To see how gdbprof proved its own stacks, run:"
        yield [Span(f"{what} gdbprof explain {printable(shlex.quote(str(recording)))}")]
