"""Stacks as they are shown, merged by value into one tree.

A node is a number that stands for a whole stack, and 0 is the empty one. A parent's number is
below its children's, so one pass backwards adds up totals and nothing needs to recurse.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, islice

from gdbprof.analysis.display import Label

_SPELLER_BYTES = 40 << 20  # of spelled stacks kept for reuse


class CallTree:
    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.parents = array("i", [0])
        self.label_ids = array("i", [-1])
        self._label_ids: dict[Label, int] = {}
        self._children: dict[int, int] = {}  # one packed integer costs less than a pair as a key

    def __len__(self) -> int:
        return len(self.parents)

    def label_id(self, label: Label) -> int:
        found = self._label_ids.setdefault(label, len(self.labels))
        if found == len(self.labels):
            self.labels.append(label)
        return found

    def child(self, parent: int, label_id: int) -> int:
        new = len(self.parents)
        node = self._children.setdefault(label_id << 32 | parent, new)
        if node == new:
            self.parents.append(parent)
            self.label_ids.append(label_id)
        return node

    def add(self, labels: Iterable[Label], parent: int = 0) -> int:
        for label in labels:
            parent = self.child(parent, self.label_id(label))
        return parent

    def grafter(self, source: CallTree, onto: int) -> Callable[[int], int]:
        """A function that copies a stack of `source` below the node `onto`, and gives the copy."""
        copies = {0: onto}

        def copy(node: int) -> int:
            missing = []
            while node not in copies:
                missing.append(node)
                node = source.parents[node]
            above = copies[node]
            for node in reversed(missing):
                above = copies[node] = self.child(above, self.label_id(source.label(node)))
            return above

        return copy

    def label(self, node: int) -> Label:
        return self.labels[self.label_ids[node]]

    def path(self, node: int) -> list[int]:
        """The ids of a stack's labels, root first."""
        parents, label_ids, found = self.parents, self.label_ids, []
        while node:
            found.append(label_ids[node])
            node = parents[node]
        found.reverse()
        return found

    def totals(self, own: Mapping[int, int]) -> list[int]:
        """For each node, the samples in it and below it."""
        parents, totals = self.parents, [0] * len(self.parents)
        for node, count in own.items():
            totals[node] = count
        for node in range(len(totals) - 1, 0, -1):
            totals[parents[node]] += totals[node]
        return totals

    def children(self, totals: Sequence[int]) -> tuple[array[int], array[int]]:
        """Each node's first child and next sibling, or 0, among the nodes that have samples."""
        parents = self.parents
        first_child, next_sibling = array("i", [0]) * len(totals), array("i", [0]) * len(totals)
        for node in compress(range(1, len(totals)), islice(totals, 1, None)):
            parent = parents[node]
            next_sibling[node] = first_child[parent]
            first_child[parent] = node
        return first_child, next_sibling

    def speller(self, spell: Callable[[int], str], separator: str) -> Callable[[int], str]:
        """A quick function from a node to its spelled label ids, joined root first."""
        parents, label_ids = self.parents, self.label_ids
        words: dict[int, str] = {}
        known: dict[int, str] = {}
        room = _SPELLER_BYTES

        def spelled(node: int) -> str:
            nonlocal room
            if (text := known.get(node)) is not None:
                return text
            parts, above = [], node
            while above and above not in known:
                label_id = label_ids[above]
                if (word := words.get(label_id)) is None:
                    word = words[label_id] = spell(label_id)
                parts.append(word)
                above = parents[above]
            if above:
                parts.append(known[above])
            parts.reverse()
            text = separator.join(parts)
            if room < 0:
                known.clear()
                room = _SPELLER_BYTES
            known[node] = text
            room -= len(text) + 120
            return text

        return spelled
