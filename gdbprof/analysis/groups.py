"""Gather the threads of many processes by their stacks, from the JSON of their dumps.

Threads are equal if their Python frames are, and they went into native code at the same function.
Below that, one that spins is somewhere else at each look.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gdbprof.analysis.display import Display, Label, label_of
from gdbprof.analysis.mine import Mine
from gdbprof.analysis.origins import is_nameless
from gdbprof.model.frames import WAITING_FOR_CPU, Frame, Kind, clean_text
from gdbprof.model.waits import Cycle

_PREFIX = re.compile(r"^(\S+): ?(.*)$", re.M)  # as `pdsh` and `srun --label` put before each line
_ON_A_DESCRIPTOR = ("file", "pipe", "socket", "descriptor", "file lock")
_THREAD_ROOT = 4  # frames that tell what a running thread without Python is for
_PLUMBING = ("threading.py", "selectors.py", "queue.py", "socket.py", "subprocess.py")


class Member(NamedTuple):
    rank: int | None
    host: str
    pid: int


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


def documents(text: str) -> Iterator[Any]:
    """Several may follow one another. Raises ValueError."""
    streams: dict[str, list[str]] = {}
    if not text.lstrip().startswith("{"):
        for source, line in _PREFIX.findall(text):
            streams.setdefault(source, []).append(line)
    decoder, space = json.JSONDecoder(), re.compile(r"\s*")
    for stream in map("\n".join, streams.values()) if streams else [text]:
        at = 0
        while (found := space.match(stream, at)) and found.end() < len(stream):
            document, at = decoder.raw_decode(stream, found.end())
            yield document


class Gatherer:
    def __init__(self) -> None:
        self.gathered = Gathered()
        self._labels: dict[tuple[Any, ...], tuple[Label, Frame]] = {}
        self._mine = Mine()

    def add(self, document: Mapping[str, Any], source: str = "") -> None:
        """`source` stands for a host that is not named. Raises what a malformed one leads to."""
        gathered, host = self.gathered, clean_text(str(document.get("host") or source))
        for thread in document["threads"]:
            rank = thread.get("rank")
            member = Member(None if rank is None else int(rank), host, int(thread["pid"]))
            gathered.processes.add(member)
            self._add_thread(thread, member)
        for cycle in document.get("cycles", ()):
            is_deadlock, is_probable = bool(cycle["is_deadlock"]), bool(cycle.get("is_probable"))
            told = Cycle((), str(cycle["text"]), is_deadlock, is_probable=is_probable)
            gathered.cycles.append((host, told))
        gathered.notes |= dict.fromkeys(map(str, document.get("notes", ())))

    def _add_thread(self, thread: Mapping[str, Any], member: Member) -> None:
        pairs = [self._label(f) for f in thread["frames"] if f["name"] != WAITING_FOR_CPU.name]
        stack, wait = [label for label, _ in pairs], thread.get("wait") or {}
        is_asleep, is_main = thread["state"] != "running", thread["tid"] == thread["pid"]
        python = [n for n, label in enumerate(stack) if label.kind is Kind.PYTHON]
        kept = python[-1] + 2 if python else len(stack) if is_asleep else _THREAD_ROOT
        on = str(wait["name"]) if wait.get("kind") in _ON_A_DESCRIPTOR else ""
        on = "a pipe" if on.startswith("pipe:") else on
        text = str(wait.get("text", ""))
        text += " of a thread" * (wait.get("kind") == "Thread" and bool(wait.get("holders")))
        key = tuple(stack[:kept]), is_main, wait.get("kind") == "file" and on
        if (group := self.gathered.groups.get(key)) is None:
            where = f"`{thread['syscall']}` on {on}" if on else self._where(pairs[:kept])
            name = str(thread["name"])
            group = self.gathered.groups[key] = Group(stack, where, is_asleep, is_main, name, text)
        elif group.stack != stack[: len(group.stack)]:
            shared = next(n for n, label in enumerate([*stack, None]) if label != group.stack[n])
            del group.stack[shared:]
        group.is_asleep &= is_asleep
        group.wait *= group.wait == text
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


def numbers_in_words(numbers: Iterable[int], most: int = 12) -> str:
    """Such as `0-16, 18`."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(words[:most] + ["…"] * (len(words) > most))
