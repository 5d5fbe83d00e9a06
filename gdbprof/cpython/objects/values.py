"""Write objects of plain types as Python would, cut short. No code of the target's is run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import MAX_DIGITS, Objects
from gdbprof.model.memory import Unreadable, read

MAX_CHARACTERS = 120  # of a string
MAX_SHOWN_ITEMS = 10
MAX_SHOWN_DIGITS = 120
MAX_NESTING = 3
MAX_PARTS = 60  # objects in one value
CUT = "..."
_SLOTS = 1024  # of a hash table, in which to look for the first items
_BRACKETS = {"list": "[]", "tuple": "()", "dict": "{}", "set": "{}", "frozenset": "{}"}


class Writer:
    """Writes one value."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._is_python_2 = "str.length" not in objects.at
        self._open: list[int] = []
        self.parts = 0

    def write(self, address: int) -> str:
        objects = self._objects
        self.parts += 1
        kind = objects.type_of(address)
        match kind.name if kind.is_static else "":
            case "NoneType":
                return "None"
            case "bool":
                return repr(bool(objects.integer(address)))
            case "int" | "long":
                return self._integer(address, kind.name)
            case "float":
                return repr(objects.real(address))
            case "str" if not self._is_python_2:
                return _quoted(
                    objects.strings.read_exact(objects.memory, address, MAX_CHARACTERS + 1)
                )
            case "str" | "bytes":
                data = objects.strings.read_bytes(objects.memory, address, MAX_CHARACTERS + 1)
                return _quoted(data)[self._is_python_2 :]
            case "unicode":
                return "u" + _quoted(self._old_unicode(address))
            case name if name in _BRACKETS:
                return self._container(address, name)
        return f"<{kind.name} at {address:#x}>"

    def _integer(self, address: int, name: str) -> str:
        has_digits = name == "long" or not self._is_python_2
        if has_digits and abs(count := self._objects.digit_count(address)) > MAX_DIGITS:
            return f"<{name} of about {abs(count) * 30} bits>"
        value = self._objects.integer(address)
        if abs(value) < 10**MAX_SHOWN_DIGITS:
            return repr(value)
        # Writing out every digit takes quadratic time, and Python refuses to.
        dropped = int(math.log10(abs(value))) - 30
        first = str(abs(value) // 10**dropped)
        return f"{'-' * (value < 0)}{first[:20]}{CUT} ({dropped + len(first)} digits)"

    def _old_unicode(self, address: int) -> str:
        """Python 2 is built with units of two bytes or of four, and only the text shows which."""
        objects = self._objects
        length, data = objects.words(address + objects.at["object.body"], 2)
        length = min(length, MAX_CHARACTERS + 1)
        try:
            return read(objects.memory, data, 4 * length).decode("utf-32-le", "surrogatepass")
        except (UnicodeDecodeError, Unreadable):
            return read(objects.memory, data, 2 * length).decode("utf-16-le", "replace")

    def _container(self, address: int, name: str) -> str:
        objects = self._objects
        field = {"dict": "dict.used", "list": "object.size", "tuple": "object.size"}
        length = objects.field(address, field.get(name, "set.used"))
        shown: list[str] = []
        if length and len(self._open) < MAX_NESTING and address not in self._open:
            self._open.append(address)
            for entry in itertools.islice(self._entries(address, name), MAX_SHOWN_ITEMS):
                if self.parts >= MAX_PARTS:
                    break
                shown.append(": ".join(map(self.write, entry)))
            self._open.pop()
        inside = ", ".join([*shown, CUT] if len(shown) < length else shown)
        inside += "," * (name == "tuple" and len(shown) == length == 1)
        text = inside.join(_BRACKETS[name])
        if name == "frozenset" or (name == "set" and not length):
            return f"{name}({text if length else ''})"
        return text

    def _entries(self, address: int, name: str) -> Iterable[tuple[int, ...]]:
        if name == "dict":
            return dicts.pairs(self._objects, address, _SLOTS)
        if name in ("list", "tuple"):
            return zip(self._objects.items(address, MAX_SHOWN_ITEMS))
        return zip(self._objects.members(address, _SLOTS))


def _quoted(text: str | bytes) -> str:
    return repr(text[:MAX_CHARACTERS]) + CUT * (len(text) > MAX_CHARACTERS)
