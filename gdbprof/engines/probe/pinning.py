"""Prove which libraries a copy's addresses belong to, in a process that swaps its libraries.

Usually it is enough that the mappings were the same before and after a copy. But a process can
unload a library, load another at that address, and swap them back. For such a process the mappings
are pinned: they are read while the thread holds still.
"""

from __future__ import annotations

from gdbprof.engines.sampler import Copied, Request
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import ThreadCopy

# Are always pinned, since it is not yet known whether the process unloads libraries.
_FIRST_COPIES = 16
_UNPINNED_ATTEMPTS = 2  # with many mappings; one change to them must not cost a long pause
_LATELY = 10.0  # seconds


class Pinning:
    def __init__(self, process: LiveProcess) -> None:
        self._process = process
        self._copies = 0

    def has_unloaded(self, now: float) -> bool:
        return self._process.has_unloaded and now < self._process.unloaded_at + _LATELY

    def is_needed(self, now: float) -> bool:
        return self._copies < _FIRST_COPIES or self.has_unloaded(now)

    def copy(self, request: Request, context: ThreadContext, now: float) -> Copied:
        """Copy a thread that holds still, with the mappings that go with the copy."""
        process, is_pinned = self._process, False
        is_needed = request.attempt > 1 or self.is_needed(now)
        self._copies += 1
        if is_needed:
            if process.has_many_mappings and request.attempt <= _UNPINNED_ATTEMPTS:
                copy = request.reader.copy(context)
                if process.still_maps(_words_of(copy)):
                    return Copied(request, copy, process.mappings, is_pinned=False)
            with ignored(OSError):
                process.refresh()
                process.located(request.tid)
                is_pinned = True
        return Copied(request, request.reader.copy(context), process.mappings, is_pinned)


def _words_of(copy: ThreadCopy) -> set[int]:
    """The words of a copy's registers and stacks, which include every address to be unwound."""
    words = set(filter(None, copy.context.registers))
    for start, content in copy.stacks:
        aligned = memoryview(content)[-start % WORD :]
        words.update(aligned[: len(aligned) & -WORD].cast("Q"))
    return words
