"""The paths by which objects are reached, in the program's own names.

All items of a container share one path, and a recursive structure is folded, so millions of
objects have few paths. A path is a number, and stands for its parent and one more step.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable

# The text of a step, or the address of the string that names an attribute.
Step = str | int

TOP = 0  # the empty path
ITEM, KEY = "[…]", ".keys()"
VALUE = "<value>"  # of a dict, whose key is shown only if the dict holds attributes
ATTRIBUTES, GLOBALS = ".__dict__", ".__globals__"
CELL = "<cell>"
INSIDE = ".<C member>"  # a word of a C structure that points at an object
FURTHER = ".…"  # any number of further steps
GARBAGE = "<garbage>"
MAX_DEPTH = 24
MAX_PATHS = 1_000_000
_UNSEEN = " held by native code>"
_SILENT = (ATTRIBUTES, CELL)
_UNNAMED = frozenset({ITEM, KEY, VALUE, CELL, INSIDE, ATTRIBUTES, GLOBALS})


def local(name: str) -> str:
    return f".<locals>.{name}"


def unseen(type_name: str) -> str:
    """The first step of a path that begins at an object whose holder cannot be read."""
    return f"<{type_name}{_UNSEEN}"


def is_unseen(step: Step) -> bool:
    return isinstance(step, str) and step.endswith(_UNSEEN)


class Paths(dict[tuple[int, Step], int]):
    """Maps a path and a step to the path that they make."""

    def __init__(self) -> None:
        super().__init__()
        self.parents = array("I", [TOP])
        self.steps: list[Step] = [""]
        self._depths = bytearray(1)

    def __missing__(self, key: tuple[int, Step]) -> int:
        parent, step = key
        if step == FURTHER:
            path = parent if self.steps[parent] == FURTHER else self._add(parent, step)
        elif self._depths[parent] >= MAX_DEPTH or (parent and len(self) >= MAX_PATHS):
            return self[parent, FURTHER] if step != INSIDE else self._inferred(parent)
        elif step not in _UNNAMED and (earlier := self._ending_in(parent, step)):
            path = self[earlier, FURTHER]
        else:
            path = self._add(parent, step)
        self[key] = path
        return path

    def _inferred(self, parent: int) -> int:
        """However long a path is, it must show that one of its steps is a guess."""
        if INSIDE in self.route(parent):
            return self[parent, FURTHER]
        path = self[parent, INSIDE] = self._add(parent, INSIDE)
        return path

    def _add(self, parent: int, step: Step) -> int:
        self.parents.append(parent)
        self.steps.append(step)
        self._depths.append(self._depths[parent] + 1)
        return len(self.steps) - 1

    def _ending_in(self, path: int, step: Step) -> int:
        """The part of a path that has already taken this step, since its last guess."""
        while self._depths[path] > 1 and (taken := self.steps[path]) != INSIDE:
            if taken == step:
                return path
            path = self.parents[path]
        return TOP

    def route(self, path: int) -> list[Step]:
        steps = []
        while path:
            steps.append(self.steps[path])
            path = self.parents[path]
        return steps[::-1]

    def variables(self) -> array[int]:
        """For each path, the part of it that ends at the first global or local variable."""
        found = array("I", [TOP])
        is_whole = bytearray(1)
        for path in range(1, len(self.steps)):
            parent, step = self.parents[path], self.steps[path]
            found.append(found[parent] if is_whole[parent] else path)
            is_rootless = step == GARBAGE or is_unseen(step)
            is_whole.append(is_whole[parent] or (step != ATTRIBUTES if parent else is_rootless))
        return found

    def spell(self, path: int, text_at: Callable[[int], str]) -> str:
        """A path as text. `text_at` gives the string at an address, or an empty string."""
        steps, words = self.route(path), []
        for index, step in enumerate(steps):
            following = steps[index + 1] if index + 1 < len(steps) else None
            if isinstance(step, int):
                name = text_at(step)
                if not index:
                    words.append(name or "sys.modules[…]")
                else:  # a key that is no name may be the program's data
                    words.append(f".{name}" if name.isidentifier() else ".__dict__[…]")
            elif step not in _SILENT or (step == ATTRIBUTES and not isinstance(following, int)):
                words.append(ITEM if step == VALUE else step)
        return "".join(words)
