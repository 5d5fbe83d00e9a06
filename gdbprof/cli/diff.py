"""`gdbprof diff`: show what changed between two profiles."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from gdbprof.cli.options.compare import EXIT_STATUS, Criteria, verdict_options
from gdbprof.cli.terminal import print_report, show
from gdbprof.comparison import diff_page, diff_report
from gdbprof.comparison.alignment import align
from gdbprof.comparison.judgement import judge
from gdbprof.comparison.readers.detect import read_profile
from gdbprof.comparison.report import as_json
from gdbprof.model.errors import GdbprofError
from gdbprof.output.files import writing
from gdbprof.output.text import printable

_PAGE = (".html", ".htm")


@click.command()
@click.argument("before", type=click.Path(path_type=Path, readable=False))
@click.argument("after", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Write a page (.html) or a flame graph (.svg); - is the graph on stdout.",
)
@click.option("--check", is_flag=True, help="Exit with 3 on a change, 4 on too few samples.")
@verdict_options
def diff(before: Path, after: Path, output: Path | None, check: bool, criteria: Criteria) -> None:
    """Show what changed between two profiles, and what is only noise.

    It reads every format that `compare` reads.

    \b
    Examples:
      gdbprof diff before.gdbprof after.gdbprof
      gdbprof diff before.gdbprof after.gdbprof -o change.html
      gdbprof diff --check --tolerance 5 main.gdbprof branch.gdbprof
    """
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


def _check_output(output: Path, inputs: tuple[Path, Path]) -> None:
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise GdbprofError(f"{output} is one of the two profiles.", "Name another file with -o.")
    if output.suffix.lower() not in ("", ".svg", *_PAGE):
        raise GdbprofError(
            f"diff writes a page or a flame graph, and {output} ends in neither .html nor .svg.",
            "Name it so. For the table or JSON, redirect stdout.",
        )
