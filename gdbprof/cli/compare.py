"""`gdbprof compare`: tell whether two profiles of one program agree."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from gdbprof.cli.options.compare import EXIT_STATUS, Criteria, verdict_options
from gdbprof.cli.terminal import print_report
from gdbprof.comparison import judgement
from gdbprof.comparison.report import as_json, report


@click.command()
@click.argument("a", type=click.Path(path_type=Path, readable=False))
@click.argument("b", type=click.Path(path_type=Path, readable=False))
@verdict_options
def compare(a: Path, b: Path, criteria: Criteria) -> None:
    """Tell whether two profiles of one program agree.

    A and B may each be a gdbprof recording, a speedscope file, collapsed stacks, or a file that
    Austin, py-spy, profiling.sampling, Scalene, pyinstrument or perf wrote. They may be compressed
    with gzip.

    Exit status: 0 agree, 1 error, 2 usage, 3 disagree, 4 too few samples.

    \b
    Examples:
      gdbprof compare run.gdbprof py-spy.txt
      gdbprof compare --margin 3 --json austin.mojo py-spy.json
    """
    found = judgement.compare(a, b, margin=criteria.margin, tolerance=criteria.tolerance)
    print_report(as_json(found) if criteria.json else report(found, criteria.limit))
    sys.exit(EXIT_STATUS[found.verdict])
