"""`gdbprof report`: show recordings as a table, or write them in any format."""

from __future__ import annotations

import dataclasses
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gdbprof.analysis.catalog import facts_of
from gdbprof.analysis.display import Display
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.tables import GROUPINGS
from gdbprof.binaries.disassembly import disassembly
from gdbprof.cli.headings import CommandWithHeadings
from gdbprof.cli.options.display import display_options, shaping_options
from gdbprof.cli.options.questions import Asked, question_options
from gdbprof.cli.options.recordings import recordings_in
from gdbprof.cli.options.target import debug_file_options, redact_option
from gdbprof.cli.options.times import Moment, moment, within
from gdbprof.cli.terminal import print_report, show, styled, warn
from gdbprof.cli.views.dump_data import dump_data
from gdbprof.cli.views.dump_text import dump_lines
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import RunFacts
from gdbprof.output import data, growth, line_tables, remarks, table
from gdbprof.output.files import writing
from gdbprof.output.formats import (
    FORMATS,
    check_output,
    ending_warning,
    format_for,
    suffix_of,
    write_profile,
)
from gdbprof.output.header import header_of
from gdbprof.output.question import Question
from gdbprof.output.spans import Line, plain
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.recording.reader import open_recording

_ANSWER_FORMATS = ("table", "JSON", "csv")  # they hold the answer to a question, not the stacks


@click.command(cls=CommandWithHeadings)
@click.argument("recordings", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Write to this file, or to stdout with -.",
)
@click.option(
    "-f",
    "--format",
    "named_format",
    type=click.Choice(list(FORMATS)),
    help="The output's format. By default the extension of -o decides. Without -o, a table is"
    " printed.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON, for a script.")
@click.option(
    "--by",
    type=click.Choice([*GROUPINGS, "mine"]),
    help="Group the table by function (the default), line or library. `mine` shows only the lines"
    " of your own code.",
)
@click.option(
    "--sort",
    type=click.Choice(["own", "total"]),
    default="own",
    help="Sort the table by own (self) time, or by total time, which includes callees.",
)
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Show this many rows of each list (default: {table.DEFAULT_ROWS} for the main table), or"
    " all with 0.",
)
@click.option(
    "--contention",
    is_flag=True,
    help="Show the stacks that held the GIL while other threads waited for it.",
)
@click.option(
    "--memory",
    is_flag=True,
    help="Show which lines made memory grow, counting what is still resident at the end."
    " It needs `record --memory`.",
)
@click.option("--peak", is_flag=True, help="With --memory, count what was resident at the peak.")
@click.option("--touched", is_flag=True, help="With --memory, also count what was freed again.")
@question_options
@click.option(
    "--disassemble",
    metavar="FUNCTION",
    help="Disassemble this function, with the samples at each instruction.",
)
@click.option("--crash", is_flag=True, help="Show the stacks that `record --on-crash` has kept.")
@click.option(
    "--by-rank",
    is_flag=True,
    help="Show each recording, such as an MPI rank's, separately. By default they are summed.",
)
@click.option(
    "--from",
    "start",
    metavar="TIME",
    callback=moment,
    help="Count only samples from this time on: seconds since the run began, 14:30, or '2031-01-31"
    " 14:30'.",
)
@click.option(
    "--to",
    "end",
    metavar="TIME",
    callback=moment,
    help="Count only samples before this time, written as for --from.",
)
@redact_option
@click.option(
    "--process",
    "processes",
    metavar="PATTERN",
    multiple=True,
    help="Count only processes with this pid or a matching command. May be repeated.",
)
@click.option(
    "--label",
    "labels",
    metavar="KEY=PATTERN",
    multiple=True,
    help="Count only samples with a matching label. May be repeated.",
)
@click.option(
    "--group-by",
    metavar="KEY",
    multiple=True,
    help="Group stacks by the value of this label. May be repeated. Give '' to turn grouping off.",
)
@click.option(
    "--frame",
    default="",
    metavar="PATTERN",
    help="Count only stacks that contain a matching frame.",
)
@click.option(
    "--without-frame",
    default="",
    metavar="PATTERN",
    help="Leave out stacks that contain a matching frame.",
)
@display_options
@shaping_options
@debug_file_options
def report(
    recordings: tuple[Path, ...],
    output: Path | None,
    named_format: str | None,
    as_json: bool,
    by: str | None,
    sort: str,
    limit: int | None,
    contention: bool,
    memory: bool,
    peak: bool,
    touched: bool,
    asked: list[Asked],
    disassemble: str | None,
    crash: bool,
    by_rank: bool,
    start: Moment | None,
    end: Moment | None,
    redact: bool,
    processes: tuple[str, ...],
    labels: tuple[str, ...],
    group_by: tuple[str, ...],
    frame: str,
    without_frame: str,
    display: Display,
    selection: Selection,
    options: Options,
) -> None:
    """Show recordings as a table, or write them in another format.

    A recording can be read while it is being written. Several recordings, or a folder of them, are
    merged. A PATTERN is a regular expression that may match any part of a name.

    \b
    Examples:
      gdbprof report run.gdbprof
      gdbprof report run.gdbprof --by line --frame parse --from 10 --to 30
      gdbprof report run.gdbprof --source
      gdbprof report run.gdbprof --source -o run.html
      gdbprof report run.gdbprof --stalls 0.1
      gdbprof report run.gdbprof --contention
      gdbprof report run.gdbprof --waits
      gdbprof report run.gdbprof --memory
      gdbprof report run.gdbprof --by mine --json
      gdbprof report run-*.gdbprof --by-rank -o job.svg
    """
    if contention and (selection.gil or selection.gil_wait or selection.cpu):
        raise GdbprofError(
            "--contention already selects the threads that wait for the GIL, and shows its"
            " holders.",
            "Leave out --gil, --gil-wait and --cpu.",
        )
    if as_json and named_format:
        raise GdbprofError(
            f"--json and -f {named_format} are two formats.", "Leave out one of them."
        )
    format = (
        "JSON"
        if as_json
        else format_for(output, named_format)
        if output or named_format
        else "table"
    )
    is_shaped = bool(by or limit is not None or _given("sort"))
    if format not in _ANSWER_FORMATS and is_shaped:
        raise GdbprofError(
            f"--by, --sort and --limit apply only to tables, but the format is {format}.",
            "Leave them out, or add -f table or --json.",
        )
    _check_questions(format, display, by, contention, asked, disassemble)
    measure = "peak" if peak else "touched" if touched else "end" * memory
    if measure:
        others = {"--contention": contention, "--disassemble": disassemble, "--crash": crash}
        _check_memory(peak and touched, format, selection, asked, others)
    if crash and format == "csv":
        raise GdbprofError("The format csv cannot show --crash.", "Use --json.")
    paths, display = recordings_in(recordings), dataclasses.replace(display, redact=redact)
    if warning := ending_warning(output, "JSON" if as_json else named_format):
        warn(warning)
    if crash:
        _put_text(_crashes(paths, display, options, as_json), output, paths)
        return
    runs = [facts_of(path) for path in paths]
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
        memory=measure,
        processes=processes,
        labels=labels,
        frame=frame,
        without_frame=without_frame,
    )
    values = {each.flag: each.value for each in asked}
    callers, stall = values.get("--callers", ""), values.get("--stalls", display.stall)
    display = dataclasses.replace(display, ranks=by_rank, callers=callers, stall=stall)
    if "--waits" in values:
        selection = dataclasses.replace(selection, idle=True, waits=True)
    display, selection = display.for_format(format), selection.for_format(format)
    if group_by:
        display = dataclasses.replace(display, group_by=tuple(filter(None, group_by)))
    if by == "line":
        display = dataclasses.replace(display, function=False, nolineno=False)
    for note in _missing_data(runs, paths, display, selection):
        _note(note)
    profile = Profile(paths, display, selection)
    if format not in _ANSWER_FORMATS:
        stem = paths[0].stem if len(paths) == 1 else "merged"
        _put_file(profile, runs, format, output or Path(stem + suffix_of(format)))
    elif disassemble:
        lines = disassembly(profile, disassemble, options, is_whole=limit == 0)
        _put_table(list(lines), output, paths)
    else:
        question = asked[0].question if asked else _table_question(profile, by, sort, is_shaped)
        _put_answer(question, profile, format, limit, output)


def _table_question(profile: Profile, by: str | None, sort: str, is_shaped: bool) -> Question[Any]:
    if profile.selection.memory:
        return growth.question(by or ("function" if _given("sort") else None), sort)
    if profile.display.source or by == "mine":
        return line_tables.question(profile.display.source)
    if is_shaped and not profile.selection.contention:
        return table.table_question(by or "function", sort, profile.display.ranks)
    return table.usual_question(profile)


def _check_questions(
    format: str,
    display: Display,
    by: str | None,
    contention: bool,
    asked: Sequence[Asked],
    disassemble: str | None,
) -> None:
    """Refuse two questions in one table, and a format that cannot show the question."""
    formats: dict[str, Sequence[str]] = {}  # for each flag that was given, those that can show it
    if by and not (by == "mine" and display.source):
        formats["--by"] = _ANSWER_FORMATS
    if contention and not by and format in _ANSWER_FORMATS:
        formats["--contention"] = _ANSWER_FORMATS
    if display.source and not disassemble:
        formats["--source"] = "table", "JSON", "html"
    formats |= {each.flag: (*_ANSWER_FORMATS, *each.formats) for each in asked}
    if disassemble:
        formats["--disassemble"] = ("table",)
    if format in _ANSWER_FORMATS and len(formats) > 1:
        first, second, *_ = formats
        raise GdbprofError(f"{first} and {second} are two reports.", "Ask for one at a time.")
    if "--callers" in formats and display.root_at:
        raise GdbprofError(
            "--root-at removes the callers that --callers would show.", "Leave out one of them."
        )
    for flag, possible in formats.items():
        if format not in possible:
            raise GdbprofError(
                f"The format {format} cannot show {flag}.",
                f"Leave it out, or use the format {' or '.join(possible)}.",
            )


def _check_memory(
    has_two_measures: bool,
    format: str,
    selection: Selection,
    asked: Sequence[Asked],
    others: Mapping[str, object],
) -> None:
    """Refuse flags that conflict with --memory. `others` maps flags about time to their values."""
    if has_two_measures:
        raise GdbprofError("--peak and --touched are two ways to count.", "Leave out one of them.")
    states = {"--gil": selection.gil, "--gil-wait": selection.gil_wait, "--cpu": selection.cpu}
    flags = [flag for flag, value in {**others, **states}.items() if value]
    flags += [e.flag for e in asked if e.flag != "--callers" or format in _ANSWER_FORMATS]
    if flags:
        raise GdbprofError(f"--memory and {flags[0]} are two reports.", "Ask for one at a time.")


def _crashes(paths: Sequence[Path], display: Display, options: Options, as_json: bool) -> str:
    crashes = []
    for path in paths:
        with open_recording(path, display.redact) as recording:
            crashes += recording.crashes()
    if not crashes:
        raise GdbprofError("No crash was recorded.", "Record with --on-crash.")
    if as_json:
        dumps = [dump_data(each, display, options) for each in crashes]
        return data.json_document("crash", None, {"crashes": dumps})
    return "\n".join(click.unstyle("\n".join(dump_lines(each, display))) + "\n" for each in crashes)


def _given(parameter: str) -> bool:
    source = click.get_current_context().get_parameter_source(parameter)
    return source is ParameterSource.COMMANDLINE


def _tells_cpu_waits(path: Path) -> bool:
    with open_recording(path) as recording:
        return recording.version > 1


def _missing_data(
    runs: Sequence[RunFacts], paths: Sequence[Path], display: Display, selection: Selection
) -> Iterator[str]:
    which = "This recording was" if len(runs) == 1 else "Some of these recordings were"
    if not all(run.idle for run in runs):
        if selection.idle:
            yield (
                f"{which} made without --idle, so sleeping threads appear only while they wait for"
                " the GIL."
            )
        elif any(run.idle for run in runs) and not _given("idle"):
            yield (
                f"{which} made without --idle, so sleeping threads are left out of every recording."
            )
    if selection.cpu and not all(map(_tells_cpu_waits, paths)):
        yield (
            f"{which} made in format 1, which does not record whether a thread was waiting for a"
            " CPU."
        )
    wants_native = display.native and (_given("native") or display.interpreter_frames)
    if wants_native and not all(run.native for run in runs):
        yield f"{which} made with --no-native, without native frames."


def _put_answer(
    question: Question[Any], profile: Profile, format: str, limit: int | None, output: Path | None
) -> None:
    if format == "table":
        rows = question.limit if limit is None else limit or None
        _put_table(list(question.lines(profile, rows)), output, profile.paths)
    else:
        encode = data.as_json if format == "JSON" else data.as_csv
        _put_text(encode(question, profile, limit or None), output, profile.paths)


def _put_table(lines: Sequence[Line], output: Path | None, paths: Sequence[Path]) -> None:
    if output is None:
        print_report(lines)
    else:
        _put_text(plain(lines), output, paths)


def _put_text(text: str, output: Path | None, paths: Sequence[Path]) -> None:
    if output is None:
        print_report(text.removesuffix("\n"))
        return
    check_output(output, paths)
    with writing(output) as out:
        out.write(text.encode())


def _put_file(profile: Profile, runs: Sequence[RunFacts], format: str, output: Path) -> None:
    write_profile(profile, format, output)
    for warning in remarks.warnings(runs):
        _note(warning)
    if not profile.has_samples:
        _note(f"The output is empty. {header_of(profile).why_empty}")
    # If gdbprof chose the file's name, print the name even when stderr is not a terminal.
    if os.path.isfile(output) and output.parent != Path("/dev"):
        if sys.stderr.isatty():
            how = FORMATS[format].how_to_open.format(shlex.quote(str(output)))
            show(printable(f"Wrote {output}. {how}"), sys.stderr)
        elif not _given("output"):
            show(printable(f"Wrote {output}."), sys.stderr)


def _note(text: str) -> None:
    show(f"{styled('Note:', 'warning')} {printable(text)}", sys.stderr)
