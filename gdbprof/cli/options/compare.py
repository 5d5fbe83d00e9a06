"""The flags, printing and exit statuses that `compare`, `crosscheck` and `diff` share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click
from click.core import ParameterSource

from gdbprof.cli.options import with_all
from gdbprof.comparison.findings import Verdict
from gdbprof.comparison.judgement import MARGIN, TOLERANCE

EXIT_STATUS = {Verdict.AGREE: 0, Verdict.DISAGREE: 3, Verdict.TOO_FEW_SAMPLES: 4}
_ROWS = 15
_LEAST_MARGIN = 0.01  # points


@dataclass(frozen=True, slots=True)
class Criteria:
    margin: float  # as fractions of one
    tolerance: float
    limit: int | None
    json: bool


_OPTIONS = (
    click.option(
        "--margin",
        type=float,
        default=100 * MARGIN,
        metavar="POINTS",
        help="Say 'agree' only if the samples rule out a difference of this many percentage points"
        f" (default: {100 * MARGIN:g}).",
    ),
    click.option(
        "--tolerance",
        type=float,
        default=100 * TOLERANCE,
        metavar="POINTS",
        help="Do not say 'disagree' for a difference of fewer percentage points than this"
        f" (default: {100 * TOLERANCE:g}).",
    ),
    click.option(
        "--limit",
        type=click.IntRange(min=0),
        default=_ROWS,
        metavar="N",
        help=f"Show this many rows of each table (default: {_ROWS}), or all with 0.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object."),
)


def verdict_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command, whose function gets them as `criteria`."""

    @functools.wraps(command)
    def with_criteria(
        margin: float, tolerance: float, limit: int, as_json: bool, **options: Any
    ) -> Any:
        if not _LEAST_MARGIN <= margin <= 100:
            raise click.UsageError(f"--margin must be from {_LEAST_MARGIN} to 100 points.")
        source = click.get_current_context().get_parameter_source("tolerance")
        if source is ParameterSource.DEFAULT:
            tolerance = min(tolerance, margin / 2)
        if not 0 <= tolerance < margin:
            raise click.UsageError(
                f"--tolerance must be at least 0 and less than --margin ({margin:g})."
            )
        criteria = Criteria(margin / 100, tolerance / 100, limit or None, as_json)
        return command(criteria=criteria, **options)

    return with_all(_OPTIONS, with_criteria)
