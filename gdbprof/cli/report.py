"""`gdbprof report`: show recordings as a table, or write them in any format."""

from __future__ import annotations

import dataclasses
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from gdbprof.analysis.display import Display
from gdbprof.analysis.overview import survey
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.tables import GROUPINGS
from gdbprof.cli.options.display import display_options, seconds, shaping_options
from gdbprof.cli.options.recordings import recordings_in
from gdbprof.cli.options.target import debug_file_options, redact_option
from gdbprof.cli.options.times import Moment, moment, within
from gdbprof.cli.terminal import print_report, show, styled, warn
from gdbprof.cli.views.dump_text import dump_lines
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import RunFacts
from gdbprof.output import label_tables, questions, remarks, table
from gdbprof.output.files import writing
from gdbprof.output.formats import (
    FORMATS,
    check_output,
    ending_warning,
    format_for,
    suffix_of,
    write_profile,
)
from gdbprof.output.spans import Line, Span, plain
from gdbprof.output.text import printable
from gdbprof.recording.reader import open_recording
from gdbprof.session.disassembly import disassembly
from gdbprof.session.options import Options

_FORMATS_FOR = {
    "--source": ("table", "html"),
    "--stalls": ("table", "html"),
    "--disassemble": ("table",),
    "--spans": ("table",),
}


@click.command()
@click.argument("recordings", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The file; - is stdout.")
@click.option(
    "-f",
    "--format",
    "named_format",
    type=click.Choice(list(FORMATS)),
    help="By default the ending of -o decides, and without -o a table is printed.",
)
@click.option(
    "--by",
    type=click.Choice([*GROUPINGS, "mine"]),
    help="A table's rows (function); `mine` is your own lines.",
)
@click.option("--sort", type=click.Choice(["own", "total"]), default="own", help="Their order.")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Their number ({table.DEFAULT_ROWS}); 0 shows all.",
)
@click.option("--contention", is_flag=True, help="Show what held the GIL while others waited.")
@click.option(
    "--stalls",
    metavar="SECONDS",
    callback=seconds,
    help="List each time that an event loop did not poll, or the GIL was kept, for this long.",
)
@click.option(
    "--callers", default="", metavar="FUNCTION", help="Show who calls it, and what it calls."
)
@click.option(
    "--disassemble", metavar="FUNCTION", help="Show the samples of each of its instructions."
)
@click.option("--crash", is_flag=True, help="Show the stacks that `record --on-crash` has kept.")
@click.option("--by-rank", is_flag=True, help="Keep recordings apart; by default they are summed.")
@click.option(
    "--from",
    "start",
    metavar="TIME",
    callback=moment,
    help="Start here: seconds since the run began, 14:30, or '2031-01-31 14:30'.",
)
@click.option("--to", "end", metavar="TIME", callback=moment, help="End here.")
@redact_option
@click.option(
    "--process",
    "processes",
    metavar="PATTERN",
    multiple=True,
    help="Count only processes with this pid, or a command that matches. May be repeated.",
)
@click.option(
    "--label",
    "labels",
    metavar="KEY=PATTERN",
    multiple=True,
    help="Count only samples with such a label. May be repeated.",
)
@click.option(
    "--group-by",
    metavar="KEY",
    multiple=True,
    help="Put stacks under the value of this label. May be repeated; '' is for none.",
)
@click.option(
    "--spans", is_flag=True, help="Show each label's time, and the slowest labelled spans."
)
@click.option("--frame", default="", metavar="PATTERN", help="Count only stacks with such a frame.")
@click.option("--without-frame", default="", metavar="PATTERN", help="Leave out such stacks.")
@display_options
@shaping_options
@debug_file_options
def report(
    recordings: tuple[Path, ...],
    output: Path | None,
    named_format: str | None,
    by: str | None,
    sort: str,
    limit: int | None,
    contention: bool,
    stalls: float | None,
    callers: str,
    disassemble: str | None,
    crash: bool,
    by_rank: bool,
    start: Moment | None,
    end: Moment | None,
    redact: bool,
    processes: tuple[str, ...],
    labels: tuple[str, ...],
    group_by: tuple[str, ...],
    spans: bool,
    frame: str,
    without_frame: str,
    display: Display,
    selection: Selection,
    options: Options,
) -> None:
    """Show recordings as a table, or write them in another format.

    A recording may still be growing. Several, or a folder of them, are merged. A PATTERN is a
    regular expression, found anywhere in the name.

    \b
    Examples:
      gdbprof report run.gdbprof
      gdbprof report run.gdbprof --by line --frame parse --from 10 --to 30
      gdbprof report run.gdbprof --source
      gdbprof report run.gdbprof --source -o run.html
      gdbprof report run.gdbprof --stalls 0.1
      gdbprof report run.gdbprof --contention
      gdbprof report run-*.gdbprof --by-rank -o job.svg
    """
    if contention and (selection.gil or selection.gil_wait or selection.cpu):
        raise GdbprofError(
            "--contention already joins the GIL's waiters with its holders.",
            "Leave out --gil, --gil-wait and --cpu.",
        )
    format = format_for(output, named_format) if output or named_format else "table"
    if format != "table" and (by or limit is not None or _given("sort")):
        raise GdbprofError(
            f"--by, --sort and --limit shape a table, and the format here is {format}.",
            "Leave them out, or add -f table.",
        )
    _check_questions(format, display, by, contention, stalls, callers, disassemble, spans)
    paths, display = recordings_in(recordings), dataclasses.replace(display, redact=redact)
    if warning := ending_warning(output, named_format):
        warn(warning)
    if crash:
        _put_table(_crashes(paths, display), output, paths)
        return
    runs = [_facts(path) for path in paths]
    selection = within(selection, start, end, runs)
    covering = [
        (path, run)
        for path, run in zip(paths, runs, strict=True)
        if selection.since < run.started + run.duration and run.started < selection.until
    ]
    paths, runs = [path for path, _ in covering], [run for _, run in covering]
    selection = dataclasses.replace(
        selection,
        idle=selection.idle if _given("idle") else all(run.idle for run in runs),
        contention=contention,
        processes=processes,
        labels=labels,
        frame=frame,
        without_frame=without_frame,
    )
    display = dataclasses.replace(
        display, ranks=by_rank, callers=callers, stall=stalls or display.stall
    )
    if group_by:
        display = dataclasses.replace(display, group_by=tuple(filter(None, group_by)))
    if by == "line":
        display = dataclasses.replace(display, function=False, nolineno=False)
    for lack in _lacks(runs, paths, display, selection):
        _note(lack)
    profile = Profile(paths, display, selection)
    if format == "table":
        usual = (
            5
            if contention
            else 10
            if display.source or spans
            else 100
            if stalls
            else table.DEFAULT_ROWS
        )
        rows = usual if limit is None else limit or None
        if disassemble:
            lines = disassembly(profile, disassemble, options, is_whole=limit == 0)
        elif spans:
            lines = label_tables.report(profile, rows)
        elif stalls or callers:
            lines = (questions.of_stalls if stalls else questions.of_callers)(profile, rows)
        elif display.source or by == "mine":
            lines = questions.of_my_lines(profile, rows)
        elif by or limit is not None or _given("sort"):
            lines = table.report(profile, by or "function", sort, rows)
        else:
            lines = table.usual_report(profile)
        _put_table(list(lines), output, paths)
    else:
        stem = paths[0].stem if len(paths) == 1 else "merged"
        _put_file(profile, runs, format, output or Path(stem + suffix_of(format)))


def _check_questions(
    format: str,
    display: Display,
    by: str | None,
    contention: bool,
    stalls: float | None,
    callers: str,
    disassemble: str | None,
    spans: bool,
) -> None:
    """A table answers one question, and not every format can answer each."""
    flags = {
        "--by": by and not (by == "mine" and display.source),
        "--contention": contention and not by and format == "table",
        "--source": display.source and not disassemble,
        "--stalls": stalls,
        "--callers": callers,
        "--disassemble": disassemble,
        "--spans": spans,
    }
    given = [flag for flag, value in flags.items() if value]
    if format == "table" and len(given) > 1:
        raise GdbprofError(f"{given[0]} and {given[1]} are two reports.", "Ask for one at a time.")
    if callers and display.root_at:
        raise GdbprofError("--root-at cuts off what --callers shows.", "Leave out one.")
    for flag in given:
        if format not in _FORMATS_FOR.get(flag, FORMATS):
            raise GdbprofError(
                f"The format {format} has no place for {flag}.",
                f"Leave it out, or use the format {' or '.join(_FORMATS_FOR[flag])}.",
            )


def _crashes(paths: Sequence[Path], display: Display) -> list[Line]:
    lines: list[str] = []
    for path in paths:
        with open_recording(path, display.redact) as recording:
            for each in recording.crashes():
                lines += [*[""] * bool(lines), *dump_lines(each, display)]
    if not lines:
        raise GdbprofError("No crash was recorded.", "Record with --on-crash.")
    return [[Span(click.unstyle(line))] for line in lines]


def _given(parameter: str) -> bool:
    source = click.get_current_context().get_parameter_source(parameter)
    return source is ParameterSource.COMMANDLINE


def _facts(path: Path) -> RunFacts:
    with open_recording(path) as recording:
        return recording.facts


def _tells_cpu_waits(path: Path) -> bool:
    with open_recording(path) as recording:
        return recording.version > 1


def _lacks(
    runs: Sequence[RunFacts], paths: Sequence[Path], display: Display, selection: Selection
) -> Iterator[str]:
    which = "This recording was" if len(runs) == 1 else "Some of these recordings were"
    if not all(run.idle for run in runs):
        if selection.idle:
            yield f"{which} made without --idle: the only sleepers are threads waiting for the GIL."
        elif any(run.idle for run in runs) and not _given("idle"):
            yield f"{which} made without --idle, so sleeping threads are left out of all."
    if selection.cpu and not all(map(_tells_cpu_waits, paths)):
        yield f"{which} made in format 1, which does not tell waiting for a CPU from using one."
    wants_native = display.native and (_given("native") or display.interpreter_frames)
    if wants_native and not all(run.native for run in runs):
        yield f"{which} made with --no-native, without native frames."


def _put_table(lines: Sequence[Line], output: Path | None, paths: Sequence[Path]) -> None:
    if output is not None:
        check_output(output, paths)
        with writing(output) as out:
            out.write(plain(lines).encode())
        return
    print_report(lines)


def _put_file(profile: Profile, runs: Sequence[RunFacts], format: str, output: Path) -> None:
    write_profile(profile, format, output)
    for warning in remarks.warnings(runs):
        _note(warning)
    if not profile.has_samples:
        _note(f"The output is empty. {remarks.why_empty(survey(profile), profile.selection)}")
    # A name that we chose has to be told, even to a script's log.
    if os.path.isfile(output) and output.parent != Path("/dev"):
        if sys.stderr.isatty():
            how = FORMATS[format].how_to_open.format(shlex.quote(str(output)))
            show(printable(f"Wrote {output}. {how}"), sys.stderr)
        elif not _given("output"):
            show(printable(f"Wrote {output}."), sys.stderr)


def _note(text: str) -> None:
    show(f"{styled('Note:', 'warning')} {printable(text)}", sys.stderr)
