"""Cache what was worked out from objects, for just as long as their bytes stay the same.

This moves the work out of the pause. What was read beforehand costs one system call to confirm, and
only what has changed since is read again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.log import ignored
from gdbprof.model.memory import Unreadable, Witness

MAX_REMEMBERED = 8_000
_ATTEMPTS = 3
Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def steadily(objects: Objects, read: Callable[[Objects], Value]) -> tuple[Value, Witness]:
    """Read until nothing changed meanwhile, since other threads keep running during a pause."""
    for _ in range(_ATTEMPTS):
        witness = Witness(objects.types.memory)
        try:
            value = read(objects.through(witness))
        except Unreadable:
            if witness.holds():
                raise
        else:
            if witness.holds():
                return value, witness
    raise Unreadable("objects keep changing")


class Memo(Generic[Key, Value]):
    def __init__(
        self, objects: Objects, read: Callable[[Objects, Key], Value], enabled: bool = True
    ) -> None:
        self._objects = objects
        self._read = read
        self._enabled = enabled
        self._known: dict[Key, tuple[Value, Witness]] = {}

    def get(self, key: Key) -> Value:
        """The value for a key, which is read again if its bytes have changed. Raises Unreadable."""
        known = self._known.get(key)
        return known[0] if known and known[1].holds() else self._renew(key)

    def get_all(self, keys: Collection[Key]) -> dict[Key, Value]:
        """The values for several keys. Unreadable ones are left out."""
        known = [(key, *self._known[key]) for key in keys if key in self._known]
        spans = b"".join([witness.spans for _, _, witness in known])
        size = sum([len(witness.content) for _, _, witness in known])
        content = self._objects.types.memory.gather(spans, size)
        found, start = {}, 0
        for key, value, witness in known:
            # Where a span could not be read, all that follows it is out of place.
            if (
                content.startswith(witness.content, start)
                if len(content) == size
                else witness.holds()
            ):
                found[key] = value
            start += len(witness.content)
        for key in keys:
            if key not in found:
                with ignored(Unreadable):
                    found[key] = self._renew(key)
        return found

    def _renew(self, key: Key) -> Value:
        self._known.pop(key, None)
        known = steadily(self._objects, lambda objects: self._read(objects, key))
        if self._enabled:
            if len(self._known) >= MAX_REMEMBERED:
                del self._known[next(iter(self._known))]
            self._known[key] = known
        return known[0]
