"""`gdbprof diff`: show what changed between two profiles."""

from __future__ import annotations

import dataclasses
import glob
import json
import math
import os
import sys
from pathlib import Path

import click

from gdbprof.analysis.selection import check_patterns
from gdbprof.cli.options.compare import EXIT_STATUS, Criteria, verdict_options
from gdbprof.cli.options.recordings import recordings_in
from gdbprof.cli.terminal import print_report, show
from gdbprof.comparison import diff_graph, diff_page, diff_report, gate_report
from gdbprof.comparison.alignment import Alignment, align
from gdbprof.comparison.diff_changes import change_of, on_cpu
from gdbprof.comparison.gate import Gate, gate
from gdbprof.comparison.judgement import judge
from gdbprof.comparison.readers.detect import read_profile
from gdbprof.comparison.report import as_json
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.output.files import writing
from gdbprof.output.text import printable

SLOWER = 3  # an exit status
_NAMES = ("BEFORE", "AFTER")
_PAGE = (".html", ".htm")


def _percent(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    with ignored(ValueError):
        if 0 <= (percent := float(value.removesuffix("%"))) < math.inf:
            return percent / 100
    raise click.BadParameter(f"{value!r} is not a percentage. Give a number such as 10.")


@click.command()
@click.argument("before", type=click.Path(path_type=Path, readable=False))
@click.argument("after", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Write an HTML page (.html) or a flame graph (.svg). Use - for the graph on stdout.",
)
@click.option(
    "--fail-if-slower",
    "most",
    metavar="PERCENT",
    callback=_percent,
    help="Exit with status 3 if the time grew by more than this, and noise does not explain it.",
)
@click.option(
    "--frame",
    default="",
    metavar="PATTERN",
    help="With --fail-if-slower, time only the stacks that contain a matching frame.",
)
@click.option(
    "--cpu", is_flag=True, help="Count only time on a CPU, which a busy machine disturbs less."
)
@click.option(
    "--mine",
    multiple=True,
    metavar="PATTERN",
    help="Treat matching files as your own code, even if they are installed. May be repeated.",
)
@click.option(
    "--markdown", is_flag=True, help="With --fail-if-slower, print a table for a pull request."
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with status 3 if any share went up or down, or 4 if there are too few samples.",
)
@verdict_options
def diff(
    before: Path,
    after: Path,
    output: Path | None,
    most: float | None,
    frame: str,
    cpu: bool,
    mine: tuple[str, ...],
    markdown: bool,
    check: bool,
    criteria: Criteria,
) -> None:
    """Show what changed between two profiles, and what is only noise.

    The report gives both run times, and the functions and lines that gained or lost the most
    seconds. BEFORE and AFTER may have any format that `gdbprof compare` reads. With
    --fail-if-slower, a gate for CI, each may be a folder of recordings or a quoted glob pattern.

    \b
    Examples:
      gdbprof diff before.gdbprof after.gdbprof
      gdbprof diff before.gdbprof after.gdbprof -o change.html
      gdbprof diff --fail-if-slower 10 main/ branch/
    """
    check_patterns(mine)
    if most is not None:
        if check or output or (markdown and criteria.json):
            raise click.UsageError(
                "--fail-if-slower cannot be combined with --check or -o, and takes only one of"
                " --json and --markdown."
            )
        verdict = gate(_runs(before), _runs(after), most, frame, cpu, mine)
        _print_gate(verdict, markdown, criteria)
        sys.exit(SLOWER if verdict.fails else 0)
    if frame or markdown:
        raise click.UsageError("--frame and --markdown work only with --fail-if-slower.")
    to_stdout = str(output) in ("-", "/dev/stdout")
    if to_stdout and criteria.json:
        raise click.UsageError("The flame graph and --json cannot both go to stdout.")
    if output:
        _check_output(output, (before, after))
    alignment = _aligned(before, after, cpu)
    found = judge(alignment, criteria.margin, criteria.tolerance)
    change = change_of(alignment, found, mine, cpu)
    if output:
        with writing(output) as out:
            if output.suffix.lower() in _PAGE:
                out.write(diff_page.page(alignment, found, change))
            else:
                out.write(diff_graph.draw(alignment, diff_report.headline(change)).encode())
    if criteria.json:
        print_report(as_json(found, change=dataclasses.asdict(change)))
    elif not to_stdout:
        print_report(diff_report.report(change, found, criteria.limit))
        if sys.stderr.isatty():
            wrote = f"Wrote {output}. Open it in a browser."
            show(printable(wrote if output else "For a page, add -o diff.html."), sys.stderr)
    sys.exit(EXIT_STATUS[found.verdict] if check else 0)


def _aligned(before: Path, after: Path, cpu: bool) -> Alignment:
    profiles = [read_profile(path) for path in (before, after)]
    if not cpu:
        return align(profiles[0], profiles[1], _NAMES)
    if foreign := [profile.source for profile in profiles if profile.format != "gdbprof"]:
        raise GdbprofError(
            f"{foreign[0]} does not say when its threads waited for a CPU.",
            "Leave out --cpu, or give two gdbprof recordings.",
        )
    alignment = align(on_cpu(profiles[0]), on_cpu(profiles[1]), _NAMES)
    alignment.notes[0] = "Both count threads on a CPU."
    return alignment


def _print_gate(verdict: Gate, markdown: bool, criteria: Criteria) -> None:
    if criteria.json:
        print_report(json.dumps(gate_report.data(verdict), indent=2))
    elif markdown:
        print_report(gate_report.markdown(verdict, criteria.limit))
    else:
        print_report(gate_report.report(verdict, criteria.limit))


def _runs(side: Path) -> list[Path]:
    return recordings_in(
        [side] if side.exists() else [*map(Path, sorted(glob.glob(str(side))))] or [side]
    )


def _check_output(output: Path, inputs: tuple[Path, Path]) -> None:
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise GdbprofError(f"{output} is one of the two profiles.", "Name another file with -o.")
    if output.suffix.lower() not in ("", ".svg", *_PAGE):
        raise GdbprofError(
            f"diff writes a page or a flame graph, and {output} ends in neither .html nor .svg.",
            "Change the extension. To save the table or the JSON, redirect stdout.",
        )
