"""The threads of one dumped process, indexed for the question of who can end a wait."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from gdbprof.linux import proc
from gdbprof.model.dumps import ThreadDump
from gdbprof.model.frames import Frame, Kind, Quality
from gdbprof.model.log import ignored
from gdbprof.model.waits import Blockage, Holder, Wait

HELD_BY = ", held by"


class Seen(NamedTuple):
    """One thread of a dump, with what its registers and memory say of its wait."""

    dump: ThreadDump
    blockage: Blockage

    @property
    def who(self) -> Holder:
        return Holder(self.dump.thread.process.pid, self.dump.thread.tid)

    @property
    def native(self) -> list[Frame]:
        """Its frames of compiled code, root first."""
        return [frame for frame in self.dump.stack if frame.library]


class DumpedProcess:
    def __init__(
        self, threads: Sequence[Seen], variable_at: Callable[[int, int], str], is_local: bool
    ) -> None:
        """`variable_at` gives the symbol at an address of a process."""
        self.threads, self.is_local, self.pid = threads, is_local, threads[0].who.pid
        self._variable_at = variable_at
        self.by_pointer = {each.blockage.pointer: each for each in threads}
        self.claimants: dict[int, list[Holder]] = {}
        for each in threads:
            for address in set(each.blockage.claims):
                self.claimants.setdefault(address, []).append(each.who)

    @cached_property
    def python_threads(self) -> frozenset[Holder]:
        """The threads that have Python frames, or may have some that the dump lacks."""
        return frozenset(
            each.who
            for each in self.threads
            if any(frame.kind is Kind.PYTHON for frame in each.dump.stack)
            or not each.blockage.pointer
        )

    @cached_property
    def cut_stacks(self) -> frozenset[Holder]:
        """The threads that may be in a function which their stack does not show."""
        return frozenset(t.who for t in self.threads if t.dump.quality is Quality.PARTIAL)

    @cached_property
    def methods_named(self) -> frozenset[str]:
        return frozenset(name for each in self.threads for name in each.blockage.methods_named)

    @cached_property
    def by_inner_id(self) -> dict[int, Seen]:
        """The threads by their ids in their own pid namespace, which the C library uses."""
        found = {}
        for each in self.threads:
            inner = each.who.tid
            with ignored(OSError):
                inner = proc.inner_id(inner) if self.is_local else inner
            found[inner] = each
        return found

    @cached_property
    def is_forked(self) -> bool:
        with ignored(OSError):
            return self.is_local and proc.stat(self.pid).has_not_execed
        return False

    def with_pointers(self, *pointers: int) -> tuple[Holder, ...]:
        return tuple(self.by_pointer[p].who for p in pointers if p and p in self.by_pointer)

    def variable_at(self, address: int) -> str:
        return self._variable_at(self.pid, address)

    def abandoned(self, wait: Wait) -> Wait:
        """Mark a wait as abandoned: its lock names as owner a thread that no longer exists."""
        fork = " (perhaps since this process was forked)" * self.is_forked
        text = f"{wait.text}, held by a thread that is gone{fork}"
        return dataclasses.replace(wait, text=text, is_abandoned=True)
