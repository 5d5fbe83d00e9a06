"""The name under which a recording keeps a Python object that is waited for.

Waits are added up by name, so a name must read the same in every thread and must not fit objects
that have nothing to do with each other: `shop.price_lock`, `Cache._lock`, `pay.<locals>.done`.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.names import Names
from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.frames import Frame
from gdbprof.model.log import ignored
from gdbprof.model.memory import Unreadable

_MAX_GLOBALS = 5_000
_MAX_VARIABLES = 40  # variables whose attributes and items are searched for one name
_MAX_OPENED = 300  # globals that are searched in the same way
_MAX_REMEMBERED = 4_000
_MAX_NAME = 80
_SEARCH_AGAIN = 10.0  # seconds after which the globals are searched again for one place


class Scope(NamedTuple):
    function: Frame
    variables: Mapping[str, int]


class _Owner(NamedTuple):
    """An object that has the wanted one as an attribute or an item."""

    address: int
    name: str  # empty for `__main__`
    is_module: bool = False


class ObjectNames(Names):
    """Names objects throughout a run.

    It caches only where an object was found, and checks again.
    """

    def __init__(self, objects: Objects) -> None:
        super().__init__(objects)
        self._modules: dict[tuple[int, str], _Owner | None] = {}
        self._owners: dict[int, _Owner] = {}  # by the address of the object that they contain
        # Expiry times, for objects that were found only in local variables.
        self._in_locals: dict[tuple[int, Hashable], float] = {}
        # Expiry times, for places at which the search found nothing.
        self._fruitless: dict[Hashable, float] = {}

    def name(self, wanted: int, interpreter: int, scopes: Sequence[Scope], place: Hashable) -> str:
        """Name an object.

        `scopes` are innermost first; `place` identifies the waiting instruction.
        """
        if (owner := self._owners.get(wanted)) and (name := self._within(owner, wanted)):
            return name
        for memory in self._owners, self._in_locals, self._fruitless, self._modules:
            if len(memory) > _MAX_REMEMBERED:
                memory.clear()
        local, now = _local_name(wanted, scopes), time.monotonic()
        if local and now < self._in_locals.get((wanted, place), 0):
            return local
        files = dict.fromkeys([*(scope.function.file for scope in scopes), ""])
        modules = list(
            dict.fromkeys(filter(None, (self._module_of(interpreter, f) for f in files)))
        )
        owners = itertools.chain(modules, self._variables(scopes, modules, wanted))
        if name := self._search(owners, wanted):
            return name
        if local:
            self._in_locals[wanted, place] = now + _SEARCH_AGAIN
        elif now >= self._fruitless.get(place, 0):
            if name := self._search(self._globals_of(modules, wanted), wanted):
                return name
            self._fruitless[place] = now + _SEARCH_AGAIN
        return local

    def _search(self, owners: Iterator[_Owner], wanted: int) -> str:
        for owner in owners:
            if name := self._within(owner, wanted):
                self._owners[wanted] = owner
                return name
        return ""

    def _within(self, owner: _Owner, wanted: int) -> str:
        with ignored(Unreadable):
            if owner.is_module:
                pairs = dicts.attributes(self._objects, owner.address, _MAX_GLOBALS)
                key = next((key for key, value in pairs if value == wanted), None)
            else:
                key = self._read_parts(owner.address).get(wanted)
            if key is not None:
                return (owner.name + self._spelled(owner.address, key)).removeprefix(".")
        return ""

    def _variables(
        self, scopes: Sequence[Scope], modules: Sequence[_Owner], wanted: int
    ) -> Iterator[_Owner]:
        """The variables that contain the object. A non-global instance is named by its class."""
        pairs = (pair for scope in scopes for pair in scope.variables.items())
        for _, address in itertools.islice(pairs, _MAX_VARIABLES):
            if address != wanted and wanted in self._read_parts(address):
                name = next(filter(None, (self._within(each, address) for each in modules)), "")
                with ignored(Unreadable):
                    kind = self._objects.type_of(address)
                    if not (name or kind.is_static):
                        name = kind.name[:_MAX_NAME]
                    elif kind.base("type"):
                        name = name or self._objects.types.at(address).name[:_MAX_NAME]
                yield _Owner(address, name or _local_name(address, scopes))

    def _globals_of(self, modules: Sequence[_Owner], wanted: int) -> Iterator[_Owner]:
        """The globals that contain the object."""
        left = _MAX_OPENED
        for module in modules:
            with ignored(Unreadable):
                for _, address in dicts.attributes(self._objects, module.address, left):
                    left -= 1
                    if wanted in self._read_parts(address):
                        yield _Owner(address, self._within(module, address))

    def _module_of(self, interpreter: int, file: str) -> _Owner | None:
        """The module in that file, or `__main__` for the empty one."""
        if (interpreter, file) not in self._modules:
            objects, found = self._objects, None
            with ignored(Unreadable):
                main = dicts.module(objects, interpreter, "__main__")
                if module := self._module(interpreter, file) if file else main:
                    name = objects.text(dicts.attribute(objects, module, "__name__"), _MAX_NAME)
                    found = _Owner(module, "" if module == main else name, is_module=True)
            self._modules[interpreter, file] = found
        return self._modules[interpreter, file]


def _local_name(wanted: int, scopes: Sequence[Scope]) -> str:
    """Name an object by the outermost function that has it, which most likely created it."""
    for function, variables in reversed(scopes):
        for name, address in variables.items():
            if address == wanted:
                return f"{function.name[:_MAX_NAME]}.<locals>.{name[:_MAX_NAME]}"
    return ""
