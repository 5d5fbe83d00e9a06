"""Tell the user that profiling went wrong, without disturbing the program."""

from __future__ import annotations

import contextlib
import sys
import warnings


def warn(text: str) -> None:
    """Issue a warning from the caller's own line. If warnings are errors, print it instead."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("gdbprof", "contextlib")
    ):
        level, frame = level + 1, frame.f_back
    try:
        warnings.warn(text, stacklevel=level)
    except Warning:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr is closed
            sys.stderr.write(f"{text}\n")
