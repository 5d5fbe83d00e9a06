"""Colour for reports, on a terminal that wants it."""

from __future__ import annotations

import os
from typing import Any, TextIO

import click

_STYLES: dict[str, dict[str, Any]] = {
    "heading": {"bold": True},
    "dim": {"dim": True},
    "warning": {"bold": True, "fg": "yellow"},
    "python": {"fg": "bright_blue"},
    "cython": {"fg": "green"},
    "native": {"fg": "yellow"},
    "marker": {"fg": "magenta"},
}


def styled(text: str, style: str) -> str:
    return click.style(text, **_STYLES[style]) if style else text


def show(text: str, stream: TextIO) -> None:
    """Print in one write, so that the output of a job's ranks does not interleave."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    encoding = stream.encoding or "utf-8"
    text = text.encode(encoding, "replace").decode(encoding)
    click.echo(text, stream, color=stream.isatty() and not plain)
