"""Turn a recording's stacks into the nodes of a tree of shown stacks."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence

from gdbprof.analysis.display import Display, is_shown, label_of, short_file, stand_in
from gdbprof.analysis.forks import FORKED, begins_worker, may_begin_worker
from gdbprof.analysis.native_workers import INFERRED
from gdbprof.analysis.origins import is_importlib, is_system
from gdbprof.analysis.selection import matches
from gdbprof.analysis.spinning import Spinning
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import WAITING_FOR_CPU, Frame, marker
from gdbprof.recording.reader import RecordingReader

IMPORTLIB = marker("importlib")
_HIDDEN, _IMPORTING = -1, -2  # in place of a label's id
_ALL_HIDDEN = marker("hidden")


class ShownStacks:
    """Map a recording's stacks to nodes of the shown tree. The recording may be growing."""

    def __init__(self, tree: CallTree, recording: RecordingReader, display: Display) -> None:
        self._tree, self._recording, self._display = tree, recording, display
        self.spinning = Spinning(recording)
        self._nodes = array("i", [0])  # for each of the recording's stacks
        self._label_ids = [_HIDDEN]  # for each of its frames
        self._entries: set[int] = set()  # the frames at which a forked worker may begin
        self._merge_nodes = array("i", [0])
        self._importers: dict[int, int] = {}  # for a node of importlib, that of its caller

    def of_merges(self) -> Sequence[int]:
        """For each of the recording's merges, its node."""
        parents, frame_ids, frames = self._recording.tree
        label_ids, nodes, child = self._label_ids, self._nodes, self._tree.child
        new, entries = range(len(label_ids), len(frames) + 1), self._entries
        label_ids += [self._label_id(frames[i]) for i in new]
        if not (self._display.full_names or self._display.inherited_frames):
            entries.update(i for i in new if may_begin_worker(frames[i]))
        done, importers = len(nodes), self._importers
        for parent, frame_id in zip(parents[done:], frame_ids[done:], strict=True):
            label_id, above = label_ids[frame_id], nodes[parent]
            if frame_id in entries and begins_worker(self._recording.tree, len(nodes)):
                above = child(0, mark) if (mark := self._label_id(FORKED)) >= 0 else 0
            if label_id == _HIDDEN:
                nodes.append(above)
            elif label_id == _IMPORTING or above in importers:
                nodes.append(self._in_import(above, label_id, frames[frame_id]))
            else:
                nodes.append(child(above, label_id))
        self.spinning.learn()
        stacks = self._recording.merges.stacks[len(self._merge_nodes) :]
        self._merge_nodes.extend(self._finished(nodes[stack], stack) for stack in stacks)
        return self._merge_nodes

    def under(self, caller: int, worker: int) -> int:
        """The node of a worker's stack, put below a caller's."""
        frames = self._recording.stack(worker)
        start = next((i for i, f in enumerate(frames) if not is_system(f.library)), 0)
        node = self._nodes[caller]
        for frame in INFERRED, *frames[start:]:
            if (label_id := self._label_id(frame)) >= 0:
                node = self._tree.child(node, label_id)
        return self._finished(node, worker)

    def _label_id(self, frame: Frame) -> int:
        display = self._display
        # Waiting for a CPU is a state of the innermost function, and not a call that it makes.
        if frame == WAITING_FOR_CPU or not is_shown(frame, display):
            return _HIDDEN
        if is_importlib(frame) and not display.full_names:
            return _IMPORTING
        label = label_of(frame, display)
        is_hidden = any(matches(pattern, label.text) for pattern in display.hide)
        return _HIDDEN if is_hidden else self._tree.label_id(label)

    def _in_import(self, above: int, label_id: int, frame: Frame) -> int:
        """Fold importlib's frames into one marker, which the imported module's frame replaces."""
        tree = self._tree
        if label_id == _IMPORTING:
            if above not in self._importers and (own := self._label_id(IMPORTLIB)) >= 0:
                self._importers[node := tree.child(above, own)] = above
                return node
            return above
        if frame.name != "<module>":
            return tree.child(above, label_id)
        label = tree.labels[label_id]._replace(name=f"import {_module_name(frame.file)}")
        return tree.add([label], self._importers[above])

    def _finished(self, node: int, stack: int) -> int:
        """Add the marker for a busy wait, or for a stack of which nothing is shown."""
        tree, (parents, frame_ids, frames) = self._tree, self._recording.tree
        if stack and frames[frame_ids[stack]] == WAITING_FOR_CPU:
            stack = parents[stack]
        leaf = [frames[frame_ids[stack]]] if stack else []
        if (spin := self.spinning.marker_for(stack)) and (label_id := self._label_id(spin)) >= 0:
            return tree.child(node, label_id)
        if node:
            return node
        is_hidden = any(is_shown(frame, self._display) for frame in leaf)
        return tree.add([label_of(_ALL_HIDDEN if is_hidden else stand_in(leaf), self._display)])


def _module_name(file: str) -> str:
    name = re.sub(r"^<frozen (.*)>$|(?:/__init__)?\.\w+$", r"\1", short_file(file))
    return name.replace("/", ".")
