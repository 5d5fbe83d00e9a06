"""The time of the user's own lines, and what each was doing in it.

A sample belongs to the innermost line of the user's Python or Cython code. The measure is the time
of the thread that runs that line, as a timer around it would give: native threads that work for the
line, such as OpenMP's, add no time. They only show what the line is doing and how many cores it
uses.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from gdbprof.analysis.display import Display, Label, is_shown, label_of
from gdbprof.analysis.forks import begins_worker, may_begin_worker
from gdbprof.analysis.mine import COMPREHENSIONS, Mine
from gdbprof.analysis.origins import is_nameless, is_system
from gdbprof.analysis.profile import Batch, Part, Profile
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import Gil, State, Trait

_NEAR = 10  # lines between a comprehension and the statement that runs it, at most


class Activity(IntEnum):
    PYTHON = 0
    NATIVE = 1
    WAITING = 2
    GIL = 3
    CPU_WAIT = 4  # runnable, but without a CPU


class LineState(NamedTuple):
    """The user's lines on a sample's stack, and what the innermost one was doing."""

    node: int  # of the tree of their frames
    doing: Activity
    inside: str  # the native function or the system call that takes the time, or empty
    cores: int  # threads that run for it
    is_selected: bool


class Function(NamedTuple):
    file: str
    first_line: int
    name: str
    kind: Kind

    def place(self, line: int) -> tuple[str, int, str]:
        """Identifies a line. A name like `<dynamic-code>` may stand for many files."""
        return self.file, line, self.name if self.file.startswith("<") else ""


@dataclass(slots=True)
class LineTime:
    """The time of one line, in seconds."""

    function: Function
    line: int
    own: list[float] = field(default_factory=lambda: [0.0] * len(Activity))
    total: float = 0.0  # with the user's functions that it calls
    inside: dict[str, float] = field(default_factory=dict)
    busy: float = 0.0  # of all the threads that ran for it

    @property
    def seconds(self) -> float:
        return sum(self.own)


class MyLines:
    def __init__(self, display: Display, selection: Selection) -> None:
        self.tree = CallTree()
        self.functions: dict[int, Function] = {}  # by the id of a label
        self.seconds: dict[LineState, float] = {}
        self.elsewhere = 0.0  # seconds in which threads ran that worked for none of these lines
        self.mine, self.selection = Mine(display.mine), selection
        self.names = Display(full_names=display.full_names)
        self._same = display.file_names.same if display.file_names else {}

    @property
    def whole(self) -> float:
        return sum(self.seconds.values())

    def lines(self) -> list[LineTime]:
        """All lines, the hottest first. A C line's own time also counts for its Python line."""
        found: dict[tuple[str, int, str], LineTime] = {}
        for line_state, seconds in self.seconds.items():
            chain = []
            for label_id in self.tree.path(line_state.node):
                function, line = self.functions[label_id], self.tree.labels[label_id].line
                chain.append(found.setdefault(function.place(line), LineTime(function, line)))
            for each in {id(each): each for each in chain}.values():
                each.total += seconds
            scripted = [each for each in chain if each.function.kind is not Kind.NATIVE]
            for each in scripted[-1:] + chain[-1:] * (chain[-1].function.kind is Kind.NATIVE):
                each.own[line_state.doing] += seconds
                each.busy += seconds * line_state.cores
                if line_state.inside and line_state.inside != each.function.name:
                    each.inside[line_state.inside] = (
                        each.inside.get(line_state.inside, 0.0) + seconds
                    )
        return sorted(found.values(), key=lambda each: (-each.seconds, each.function, each.line))

    def hottest(self) -> list[LineTime]:
        """The lines of Python and Cython that have time of their own."""
        return [e for e in self.lines() if e.seconds and e.function.kind is not Kind.NATIVE]

    def extended(self, node: int, frame: Frame) -> int:
        """Add a frame below a node. A comprehension counts as part of its enclosing function."""
        tree = self.tree
        if frame.file in self._same:
            frame = frame._replace(file=self._same[frame.file])
        function = Function(frame.file, frame.first_line, frame.name, frame.kind)
        if node and frame.name in COMPREHENSIONS:
            outer = self.functions[tree.label_ids[node]]
            if outer.file == frame.file and abs(tree.label(node).line - frame.first_line) <= _NEAR:
                function, node = outer, tree.parents[node]
        label_id = tree.label_id(Label(frame.kind, function.name, frame.file, max(frame.line, 0)))
        self.functions.setdefault(label_id, function)
        return tree.child(node, label_id)


class LineAttributor:
    """Find the `LineState` of each sample of one recording."""

    def __init__(self, lines: MyLines, part: Part) -> None:
        self._lines, self._part, self._recording = lines, part, part.recording
        parents, frame_ids, frames = self._recording.tree
        mine = {i for i, frame in frames.items() if lines.mine.has(frame)}
        scripted = {i for i in mine if frames[i].kind is not Kind.NATIVE}
        entries = {i for i, frame in frames.items() if may_begin_worker(frame)}
        self._nodes = nodes = array("i", [0])
        for parent, frame_id in zip(parents[1:], frame_ids[1:], strict=True) if mine else ():
            is_entry = frame_id in entries and begins_worker(self._recording.tree, len(nodes))
            above = 0 if is_entry else nodes[parent]
            is_kept = frame_id in (mine if above else scripted)
            nodes.append(lines.extended(above, frames[frame_id]) if is_kept else above)
        self.has_lines = any(nodes)
        self._line_state = cache(self._find_line_state)
        self._yields = cache(self._is_yielding)
        self._native = cache(self._find_native)

    def close(self) -> None:
        """Drop the caches, whose reference cycles would keep the recording in memory."""
        del self._line_state, self._yields, self._native

    def line_states(self, batch: Batch) -> Iterator[LineState | None]:
        """Each sample's state, or None for a sample that has none of the user's lines."""
        stacks = self._recording.merges.stacks
        if not self.has_lines:
            return iter([None] * len(batch.merges))
        native = self._part.native_workers
        keys = zip(batch.threads, batch.ticks, strict=True)
        workers = [tuple(native.workers.get(key, ())) for key in keys] if native.workers else None
        found = map(stacks.__getitem__, batch.merges)
        return map(self._line_state, found, batch.statuses, workers or [()] * len(batch.merges))

    def add(self, batch: Batch) -> list[LineState | None]:
        """Add a batch's time to the lines, and return its samples' states."""
        lines, line_states, unit = self._lines, list(self.line_states(batch)), self._part.unit
        statuses, callers = (
            self._recording.statuses,
            self._part.native_workers.callers if self.has_lines else {},
        )
        helps = map(callers.__contains__, zip(batch.threads, batch.ticks, strict=True))
        samples = Counter(zip(line_states, batch.statuses, batch.weights, helps, strict=True))
        for (line_state, status, weight, is_helping), count in samples.items():
            if line_state and line_state.is_selected:
                lines.seconds[line_state] = (
                    lines.seconds.get(line_state, 0.0) + weight * count * unit
                )
            elif not (line_state or is_helping) and statuses[status].state is State.RUNNING:
                is_selected = lines.selection.takes_status(statuses[status])
                lines.elsewhere += weight * count * unit * is_selected
        return line_states

    def is_in_library(self, stack: int) -> bool:
        """True if a native library's function runs below the last Python frame."""
        return self._native(stack)[1]

    def _find_line_state(
        self, stack: int, status_id: int, workers: tuple[int, ...]
    ) -> LineState | None:
        lines, node = self._lines, self._nodes[stack]
        if not node:
            return None
        status, selection = self._recording.statuses[status_id], lines.selection
        inside, is_library = self._native(stack)
        is_running, spinning = status.state is State.RUNNING, self._part.shown.spinning
        workers = () if status.state is State.SUSPENDED else workers
        working = [each for each in workers if not spinning.marker_for(each)]
        working.sort(key=self._yields)
        is_taken = selection.takes_status(status)
        is_taken &= Trait.BYSTANDER not in self._recording.traits[status_id]
        is_taken &= not (
            selection.drops_idle_workers and self._part.idle.of_stack(status_id, stack)
        )
        is_open = not (selection.gil or selection.gil_wait or selection.contention)
        if status.gil is Gil.WAITING:
            doing, inside, is_taken = Activity.GIL, "", is_taken or (is_open and not selection.cpu)
        elif working and (not is_running or spinning.marker_for(stack)):
            doing, inside, is_taken = (
                Activity.NATIVE,
                self._native(working[0])[0],
                is_taken or is_open,
            )
            for frame in filter(lines.mine.has, self._recording.stack(working[0])):
                node = lines.extended(node, frame)
        elif not is_running:
            inside = self._awaited(status_id, stack) or (inside if is_library else status.syscall)
            doing = Activity.WAITING
        elif is_library or status.gil is Gil.NEITHER:
            doing = Activity.NATIVE
        else:
            doing, inside = Activity.PYTHON, ""
        if doing is Activity.NATIVE:
            inside = self._operator(stack) or inside
        if status.waits_for_cpu and doing is not Activity.GIL:
            doing = Activity.CPU_WAIT
        return LineState(node, doing, inside, len(workers) + is_running, is_taken)

    def _awaited(self, status_id: int, stack: int) -> str:
        """The object of a wait, if it has a name or a package waits for it."""
        if not self._recording.facts.waits:
            return ""
        found, site, *_ = self._part.wait_objects.of_stack(status_id, stack)
        is_python = bool(site.calls) and site.waiter is not None and site.waiter != site.line
        return found.title if found.name or is_python else ""

    def _operator(self, stack: int) -> str:
        """PyTorch's innermost operator, which says more to its user than the kernel below it."""
        parents, frame_ids, frames = self._recording.tree
        while stack and (frame := frames[frame_ids[stack]]).kind is not Kind.PYTHON:
            if frame.name.startswith("aten::"):
                return frame.name
            stack = parents[stack]
        return ""

    def _is_yielding(self, stack: int) -> bool:
        """True if a worker is in sched_yield. It is then looking for work, and says little."""
        return any(
            frame.name.endswith("sched_yield") for frame in self._recording.stack(stack)[-3:]
        )

    def _find_native(self, stack: int) -> tuple[str, bool]:
        """The function below the last Python frame that says most, and whether it is a library's.

        The C library's functions, inlined ones and nameless ones say less than their callers.
        """
        parents, frame_ids, frames = self._recording.tree
        if spin := self._part.shown.spinning.marker_for(stack):
            return spin.name, True
        names, best, rank = self._lines.names, "", 0
        while stack and (frame := frames[frame_ids[stack]]).kind is not Kind.PYTHON:
            stack = parents[stack]
            if frame.kind is Kind.MARKER or not is_shown(frame, names):
                continue
            name = label_of(frame, names).name
            if is_nameless(frame.name, frame.library):
                name, own = frame.library.rpartition("/")[2], 4
            else:
                own = 2 if frame.inlined else 4
            if (own := 1 if is_system(frame.library) else own) > rank or own == rank == 1:
                best, rank = name, own
        return best, rank > 1


def my_lines(profile: Profile) -> MyLines:
    whole = profile.variant(profile.selection.in_any_state, attribute_workers=False, group_by=())
    lines = MyLines(whole.display, profile.selection)
    for part in whole.parts():
        attributor = LineAttributor(lines, part)
        for batch in part.batches() if attributor.has_lines else ():
            attributor.add(batch)
        attributor.close()
    return lines
