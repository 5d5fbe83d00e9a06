"""Publish labels, for a profiler in another process to read.

gdbprof.cpython.concurrency.labels finds the two variables here by their names. Each holds None, or
a tuple of the label's pairs, the time at which it began, and the label around it.
"""

from __future__ import annotations

from contextvars import ContextVar
from time import monotonic_ns

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

of_context: ContextVar[Any] = ContextVar("gdbprof.label", default=None)
of_process: Any = None  # for every thread
_get, _set = of_context.get, of_context.set
_set(None)  # gives this thread a context, which shows the reader where threads keep theirs


class label:
    """`with gdbprof.label(request="/users"):` tags the samples of this thread or task.

    Values are strings, numbers, booleans or None. Tasks that start inside inherit the label.
    """

    __slots__ = ("_pairs",)

    def __init__(self, /, **pairs: str | float | None) -> None:
        self._pairs = pairs

    def __enter__(self) -> None:
        _set((self._pairs, monotonic_ns(), _get()))

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        own = _get()
        if own is not None:
            _set(own[2])


class process_label(label):
    """Likewise, but for every thread."""

    __slots__ = ()

    def __enter__(self) -> None:
        global of_process
        of_process = self._pairs, monotonic_ns(), of_process

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        global of_process
        of_process = of_process[2]
