"""Gather the threads of many processes by their stacks, from the JSON of their dumps.

Threads are equal if their Python frames are, and they went into native code at the same function.
Deeper frames are ignored, because a thread that spins is somewhere else in each dump.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gdbprof.analysis.display import Display, Label, label_of
from gdbprof.analysis.mine import Mine
from gdbprof.analysis.origins import is_nameless
from gdbprof.model.frames import WAITING_FOR_CPU, Frame, Kind, clean_text
from gdbprof.model.waits import Cycle

_ON_A_DESCRIPTOR = ("file", "pipe", "socket", "descriptor", "file lock")
_THREAD_ROOT = 4  # frames that tell what a running thread without Python is for
_PLUMBING = ("threading.py", "selectors.py", "queue.py", "socket.py", "subprocess.py")


class Member(NamedTuple):
    rank: int | None
    host: str
    pid: int


class _Thread(NamedTuple):
    member: Member
    name: str
    frames: list[tuple[Label, Frame]]
    is_asleep: bool
    is_main: bool
    call: str  # in words, if it waits on a descriptor
    file: str  # the path, if that is a file
    wait: str


@dataclass(slots=True)
class Group:
    stack: list[Label]  # as far as all share it, root first
    where: str  # in words
    is_asleep: bool
    is_main: bool
    thread_name: str
    wait: str
    members: list[Member] = field(default_factory=list)  # once for each thread


@dataclass(slots=True)
class Gathered:
    groups: dict[object, Group] = field(default_factory=dict)
    processes: set[Member] = field(default_factory=set)
    cycles: list[tuple[str, Cycle]] = field(default_factory=list)  # each with its host
    notes: dict[str, None] = field(default_factory=dict)

    def odd_ones_first(self) -> list[Group]:
        return sorted(
            self.groups.values(), key=lambda group: (not group.is_main, len(set(group.members)))
        )


class Gatherer:
    def __init__(self) -> None:
        self.gathered = Gathered()
        self._labels: dict[tuple[Any, ...], tuple[Label, Frame]] = {}
        self._mine = Mine()
        self.repeated: list[Member] = []  # once for each further dump that has the process

    def add(self, document: Mapping[str, Any], source: str = "") -> bool:
        """Add a dump. False if it is malformed or empty. `source` is the default for its host."""
        gathered, host = self.gathered, clean_text(str(document.get("host") or source))
        try:  # all that can fail comes first, so that no dump is taken in part
            threads = [self._thread(thread, host) for thread in document["threads"]]
            cycles = [(host, _cycle(each)) for each in document.get("cycles", ())]
            notes = dict.fromkeys(map(str, document.get("notes", ())))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            return False
        members = dict.fromkeys(thread.member for thread in threads)
        self.repeated += (member for member in members if member in gathered.processes)
        gathered.processes.update(members)
        for thread in threads:
            self._add_thread(thread)
        gathered.cycles += cycles
        gathered.notes |= notes
        return bool(threads)

    def _thread(self, thread: Mapping[str, Any], host: str) -> _Thread:
        pairs = [self._label(f) for f in thread["frames"] if f["name"] != WAITING_FOR_CPU.name]
        rank, wait = thread.get("rank"), thread.get("wait") or {}
        on = str(wait["name"]) if wait.get("kind") in _ON_A_DESCRIPTOR else ""
        on = "a pipe" if on.startswith("pipe:") else on
        text = str(wait.get("text", ""))
        text += " of a thread" * (wait.get("kind") == "Thread" and bool(wait.get("holders")))
        return _Thread(
            Member(None if rank is None else int(rank), host, int(thread["pid"])),
            str(thread["name"]),
            pairs,
            is_asleep=thread["state"] != "running",
            is_main=thread["tid"] == thread["pid"],
            call=f"`{thread['syscall']}` on {on}" if on else "",
            file=on if wait.get("kind") == "file" else "",
            wait=text,
        )

    def _add_thread(self, thread: _Thread) -> None:
        member, name, pairs, is_asleep, is_main, call, file, wait = thread
        stack = [label for label, _ in pairs]
        python = [n for n, label in enumerate(stack) if label.kind is Kind.PYTHON]
        kept = python[-1] + 2 if python else len(stack) if is_asleep else _THREAD_ROOT
        key = tuple(stack[:kept]), is_main, file
        if (group := self.gathered.groups.get(key)) is None:
            where = call or self._where(pairs[:kept])
            group = self.gathered.groups[key] = Group(stack, where, is_asleep, is_main, name, wait)
        elif group.stack != stack[: len(group.stack)]:
            shared = next(n for n, label in enumerate([*stack, None]) if label != group.stack[n])
            del group.stack[shared:]
        group.is_asleep &= is_asleep
        group.wait *= group.wait == wait
        group.members.append(member)

    def _label(self, data: Mapping[str, Any]) -> tuple[Label, Frame]:
        key = data["kind"], data["name"], data["file"], data["line"], data["library"]
        if key not in self._labels:
            kind, name, file, line, library = key
            texts = [clean_text(str(each)) for each in (name, file, library)]
            frame = Frame(Kind(kind), texts[0], texts[1], int(line), library=texts[2])
            self._labels[key] = label_of(frame, Display(nolineno=kind == "native")), frame
        return self._labels[key]

    def _where(self, pairs: Sequence[tuple[Label, Frame]]) -> str:
        """The function that the user's code has called, and the line that did."""
        known = [
            label
            for label, frame in pairs
            if frame.kind is not Kind.MARKER
            and not is_nameless(frame.name, frame.library)
            and not label.file.endswith(_PLUMBING)
        ]
        mine = [label for label, f in pairs if f.kind is Kind.PYTHON and self._mine.has(f)]
        called = (
            known[len(known) - known[::-1].index(mine[-1]) :] if mine and mine[-1] in known else []
        )
        telling = [label for label in called if label.name not in ("wrapper", "inner", "__call__")]
        if telling:
            return f"`{telling[0].name}` at {mine[-1].place}"
        return f"`{known[-1].name}` at {known[-1].place}" if known else "native code"


def _cycle(data: Mapping[str, Any]) -> Cycle:
    is_deadlock, is_probable = bool(data["is_deadlock"]), bool(data.get("is_probable"))
    return Cycle((), str(data["text"]), is_deadlock, is_probable=is_probable)


def numbers_in_words(numbers: Iterable[int], most: int = 12) -> str:
    """Write numbers as ranges, such as `0-16, 18`."""
    ranges: list[list[int]] = []
    for number in sorted(set(numbers)):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
    return ", ".join(words[:most] + ["…"] * (len(words) > most))
