"""Publish labels, for a profiler in another process to read.

gdbprof.cpython.concurrency.labels finds the variables here by their names. A label is None, or
a tuple of the label's pairs, the time at which it began, and the label around it. A label without
pairs has been withdrawn.

Where a new thread starts with a copy of its starter's context, as in free-threaded 3.14, the tuple
has a fourth item. It is a list that holds the label's token until the block is left. The token
names the context in which the label was set, so the reader can tell a label that a thread has set
from one that it has only inherited.
"""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from time import monotonic_ns

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

of_context: ContextVar[Any] = ContextVar("gdbprof.label", default=None)
of_process: Any = None  # for every thread
threads_inherit = bool(getattr(sys.flags, "thread_inherit_context", False))
_get, _set = of_context.get, of_context.set
_set(None)  # gives this thread a context, which shows the reader where threads keep theirs


def publish(pairs: Any, began: int, outer: Any) -> None:
    """Make this the innermost label of the calling thread or task."""
    if threads_inherit:
        tokens: list[object] = []
        tokens.append(_set((pairs, began, outer, tokens)))
    else:
        _set((pairs, began, outer))


def withdraw() -> None:
    """Remove the innermost label of the calling thread or task."""
    own = _get()
    if own is not None:
        _set(own[2])
        if threads_inherit:
            own[3].clear()


class label:
    """`with gdbprof.label(request="/users"):` tags the samples of this thread or task.

    Values are strings, numbers, booleans or None. Tasks that start inside inherit the label.
    Threads and forked processes that start inside do not, since they may belong to a pool.
    """

    __slots__ = ("_pairs",)

    def __init__(self, /, **pairs: str | float | None) -> None:
        self._pairs = pairs

    def __enter__(self) -> None:
        publish(self._pairs, monotonic_ns(), _get())

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        withdraw()


class process_label(label):
    """Like `label`, but it tags the samples of every thread in the process."""

    __slots__ = ()

    def __enter__(self) -> None:
        global of_process
        of_process = self._pairs, monotonic_ns(), of_process

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        global of_process
        of_process = of_process[2]


os.register_at_fork(after_in_child=lambda: _set(None))
