"""Errors that are expected, and therefore ignored, still leave a line in the log."""

from __future__ import annotations

import logging
import os
from types import TracebackType

logging.getLogger("gdbprof").addHandler(logging.NullHandler())  # a library prints nothing
_log = logging.getLogger("gdbprof.ignored")


class ignored:
    """Like `contextlib.suppress`, but logs the error and the place at which it was caught."""

    __slots__ = ("_kinds",)

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if error is None or not isinstance(error, self._kinds):
            return False
        log_ignored(error)
        return True


def log_ignored(error: BaseException) -> None:
    """Log an error that an `except` block ignores."""
    if _log.isEnabledFor(logging.DEBUG) and (trace := error.__traceback__):
        code = trace.tb_frame.f_code
        place = f"{code.co_name} ({os.path.basename(code.co_filename)}:{trace.tb_lineno})"
        _log.debug("%s: %s: %s", place, type(error).__name__, error)
