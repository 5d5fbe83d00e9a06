"""`gdbprof diff`: show what changed between two profiles."""

from __future__ import annotations

import glob
import json
import math
import os
import sys
from pathlib import Path

import click

from gdbprof.cli.options.compare import EXIT_STATUS, Criteria, verdict_options
from gdbprof.cli.options.recordings import recordings_in
from gdbprof.cli.terminal import print_report, show
from gdbprof.comparison import diff_page, diff_report, gate_report
from gdbprof.comparison.alignment import align
from gdbprof.comparison.gate import gate
from gdbprof.comparison.judgement import judge
from gdbprof.comparison.readers.detect import read_profile
from gdbprof.comparison.report import as_json
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.output.files import writing
from gdbprof.output.text import printable

SLOWER = 3  # an exit status
_PAGE = (".html", ".htm")


def _percent(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    with ignored(ValueError):
        if 0 <= (percent := float(value.removesuffix("%"))) < math.inf:
            return percent / 100
    raise click.BadParameter(f"{value!r} is no percentage, such as 10.")


@click.command()
@click.argument("before", type=click.Path(path_type=Path, readable=False))
@click.argument("after", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Write a page (.html) or a flame graph (.svg); - is the graph on stdout.",
)
@click.option(
    "--fail-if-slower",
    "most",
    metavar="PERCENT",
    callback=_percent,
    help="Compare seconds, and exit with 3 if they have grown by more than this.",
)
@click.option(
    "--frame", default="", metavar="PATTERN", help="With it: time only stacks with such a frame."
)
@click.option("--cpu", is_flag=True, help="With it: count only time on a CPU.")
@click.option("--markdown", is_flag=True, help="With it: print a table for a pull request.")
@click.option(
    "--check",
    is_flag=True,
    help="Exit with 3 if any share moved, up or down; 4 on too few samples.",
)
@verdict_options
def diff(
    before: Path,
    after: Path,
    output: Path | None,
    most: float | None,
    frame: str,
    cpu: bool,
    markdown: bool,
    check: bool,
    criteria: Criteria,
) -> None:
    """Show what changed between two profiles, and what is only noise.

    It compares shares, in every format that `compare` reads. --fail-if-slower compares the seconds
    of recordings; each side may then be a folder of runs, or a quoted pattern for them.

    \b
    Examples:
      gdbprof diff before.gdbprof after.gdbprof
      gdbprof diff before.gdbprof after.gdbprof -o change.html
      gdbprof diff --fail-if-slower 10 main/ branch/
    """
    if most is not None:
        if check or output or (markdown and criteria.json):
            raise click.UsageError("--fail-if-slower takes neither --check nor -o, and one format.")
        sys.exit(_gate(before, after, most, frame, cpu, markdown, criteria))
    if frame or cpu or markdown:
        raise click.UsageError("--frame, --cpu and --markdown go with --fail-if-slower.")
    to_stdout = str(output) in ("-", "/dev/stdout")
    if to_stdout and criteria.json:
        raise click.UsageError("The flame graph and --json cannot both go to stdout.")
    if output:
        _check_output(output, (before, after))
    alignment = align(read_profile(before), read_profile(after), ("BEFORE", "AFTER"))
    found = judge(alignment, criteria.margin, criteria.tolerance)
    if output:
        with writing(output) as out:
            is_page = output.suffix.lower() in _PAGE
            drawn = diff_page.page(alignment, found) if is_page else diff_report.draw(alignment)
            out.write(drawn.encode())
    if not to_stdout:
        print_report(as_json(found) if criteria.json else diff_report.report(found, criteria.limit))
        if sys.stderr.isatty() and not criteria.json:
            wrote = f"Wrote {output}. Open it in a browser."
            show(printable(wrote if output else "For a page, add -o diff.html."), sys.stderr)
    sys.exit(EXIT_STATUS[found.verdict] if check else 0)


def _gate(
    before: Path,
    after: Path,
    most: float,
    frame: str,
    cpu: bool,
    markdown: bool,
    criteria: Criteria,
) -> int:
    found = gate(_runs(before), _runs(after), most, frame, cpu)
    if criteria.json:
        print_report(json.dumps(gate_report.data(found), indent=2))
    else:
        print_report(
            (gate_report.markdown if markdown else gate_report.report)(found, criteria.limit)
        )
    return SLOWER if found.fails else 0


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
            "Name it so. For the table or JSON, redirect stdout.",
        )
