"""For a recording: who holds the locks that threads are waiting for.

A waiter's sample is repeated while it sleeps, and the lock may change hands meanwhile. So it is
the holder's samples that say which locks it has. An RLock and a mutex store their owner, and that
word is read again whenever a thread of the process is sampled.
"""

from __future__ import annotations

from gdbprof.model.memory import SPAN, WORD, Memory, whole_words

_MAX_WATCHED = 64
_LOW_HALF = 0xFFFFFFFF


class Owners:
    """The watched locks of one process."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        # By lock, in the order in which they were last seen.
        self._watched: dict[int, tuple[int, bool]] = {}
        self._spans = b""

    def __bool__(self) -> bool:
        return bool(self._watched)

    def watch(self, lock: int, owner_at: int, is_thread_id: bool) -> bool:
        """Watch a lock, whose owner is stored as a tid or a thread pointer. True if it is new."""
        is_new = self._watched.pop(lock, None) is None
        self._watched[lock] = owner_at, is_thread_id
        if len(self._watched) > _MAX_WATCHED:
            del self._watched[next(iter(self._watched))]
        self._pack()
        return is_new

    def held_by(self, pointer: int, inner_id: int) -> list[int]:
        """The watched locks that name this thread as their owner."""
        words = whole_words(self._memory.gather(self._spans, WORD * len(self._watched)))
        found = [
            lock
            for (lock, (_, is_thread_id)), word in zip(self._watched.items(), words, strict=False)
            if word and (word & _LOW_HALF == inner_id if is_thread_id else word == pointer)
        ]
        if len(words) < len(self._watched):  # that lock's memory has been unmapped
            del self._watched[list(self._watched)[len(words)]]
            self._pack()
        return found

    def _pack(self) -> None:
        self._spans = b"".join(SPAN.pack(at, WORD) for at, _ in self._watched.values())
