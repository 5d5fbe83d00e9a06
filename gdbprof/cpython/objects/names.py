"""Find the name that a program has for an object."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.values import Writer
from gdbprof.model.log import ignored
from gdbprof.model.memory import Unreadable

_MAX_GLOBALS, _MAX_PARTS = 5_000, 256
_MAX_OPENED = 500  # objects that are searched for one name
_MAX_NAME = 80


class Names:
    """Finds objects' names. Its caches are valid for one dump only."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._globals = cache(self._read_globals)
        self._parts = cache(self._read_parts)

    def of(
        self, wanted: int, interpreter: int, scopes: Sequence[tuple[str, Mapping[str, int]]]
    ) -> str:
        """Name an object, or return empty. `scopes` are files and variables, innermost first.

        A global is best, as it reads the same in every thread. Attributes and items come last.
        """
        files = dict.fromkeys([*(file for file, _ in scopes), ""])
        modules = [self._globals(interpreter, file) for file in files]
        variables = [own for _, own in scopes]
        for name, address in _pairs([*modules, *variables]):
            if address == wanted:
                return name
        for (name, address), _ in zip(
            _pairs([*variables, *modules]), range(_MAX_OPENED), strict=False
        ):
            if (key := self._parts(address).get(wanted)) is not None:
                with ignored(Unreadable):
                    return name + self._spelled(address, key)
        return ""

    def _read_globals(self, interpreter: int, file: str) -> dict[str, int]:
        """The globals of the module in that file, or else of `__main__`."""
        objects, found = self._objects, {}
        with ignored(Unreadable):
            module = self._module(interpreter, file) if file else 0
            module = module or dicts.module(objects, interpreter, "__main__")
            for key, value in dicts.attributes(objects, module, _MAX_GLOBALS):
                if isinstance(key, int) and not (name := objects.text(key)).startswith("__"):
                    found[name[:_MAX_NAME]] = value
        return found

    def _module(self, interpreter: int, file: str) -> int:
        """The module in a file: its name is some ending of the path, and its `__file__` matches."""
        objects = self._objects
        parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
        for start in range(len(parts) - 1, max(len(parts) - 8, -1), -1):
            with ignored(Unreadable):
                module = dicts.module(objects, interpreter, ".".join(parts[start:]))
                own = module and dicts.attribute(objects, module, "__file__")
                if own and objects.text(own).removesuffix("c") == file:
                    return module
        return 0

    def _read_parts(self, address: int) -> dict[int, int | str]:
        """For each attribute or item of an object, its key."""
        objects = self._objects
        with ignored(Unreadable):
            kind = objects.type_of(address)
            if kind.base("list") or kind.base("tuple"):
                return {item: f"[{n}]" for n, item in enumerate(objects.items(address, _MAX_PARTS))}
            if kind.base("dict"):
                return {value: key for key, value in dicts.pairs(objects, address, _MAX_PARTS)}
            if not kind.is_static or kind.base("type") or kind.name == "module":
                return {value: key for key, value in dicts.attributes(objects, address, _MAX_PARTS)}
        return {}

    def _spelled(self, container: int, key: int | str) -> str:
        objects = self._objects
        if isinstance(key, str):
            return key if key.startswith("[") else f".{key}"
        if not objects.is_a(container, "dict"):
            return f".{objects.text(key, _MAX_NAME)}"
        return f"[{Writer(objects).write(key)[:_MAX_NAME]}]"


def _pairs(scopes: Iterable[Mapping[str, int]]) -> Iterator[tuple[str, int]]:
    return (pair for scope in scopes for pair in scope.items())
