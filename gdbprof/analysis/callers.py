"""Stacks seen from one function: cut at it, turned round, or added up by its neighbours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from gdbprof.analysis.display import Label
from gdbprof.analysis.tables import function_of
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Kind


def outermost_call(tree: CallTree, function: str) -> Callable[[int], int]:
    """A function that gives the node at which a stack first enters `function`, or 0."""
    is_it, found = cache(lambda label_id: tree.labels[label_id].is_function(function)), [0]

    def call_in(node: int) -> int:
        for new in range(len(found), node + 1):
            found.append(found[tree.parents[new]] or new * is_it(tree.label_ids[new]))
        return found[node]

    return call_in


def reshaper(tree: CallTree, function: str, to_callers: bool) -> Callable[[int], int]:
    """A function from a stack to the one that begins at `function`; 0 if it has no such frame."""
    call_in = outermost_call(tree, function)

    @cache
    def reshaped(node: int) -> int:
        if not (call := call_in(node)):
            return 0
        above = tree.path(call)
        if to_callers:
            first = tree.add([function_of(tree.label(call))])
            label_ids, node = above[-2::-1], first
        else:
            label_ids, node = tree.path(node)[len(above) - 1 :], 0
        for label_id in label_ids:
            node = tree.child(node, label_id)
        return node

    return reshaped


class Neighbours(NamedTuple):
    """Weights around one function. Its outermost call gives callers, its innermost callees."""

    functions: Counter[Label]  # those that go by the name
    callers: Counter[tuple[Label, ...]]  # each chain, the nearest first
    callees: Counter[Label | None]  # None for the function's own time


def neighbours(tree: CallTree, counts: Mapping[int, int], function: str, depth: int) -> Neighbours:
    call_in, found = outermost_call(tree, function), Neighbours(Counter(), Counter(), Counter())
    for node, weight in counts.items():
        if not (call := call_in(node)):
            continue
        own = function_of(tree.label(call))
        found.functions[own] += weight
        chain = [tree.labels[label_id] for label_id in tree.path(call)[-2::-1][:depth]]
        found.callers.update({tuple(chain[: n + 1]): weight for n in range(len(chain))})
        callee = None
        while (label := function_of(tree.label(node))) != own:
            callee, node = label, tree.parents[node]
        found.callees[callee] += weight
    return found


def commonest_stack(tree: CallTree, counts: Counter[int]) -> tuple[Label, ...]:
    """The longest stack that more than half of the samples begin with, without native lines."""
    paths = [(_without_detail(tree, node), count) for node, count in counts.items()]
    stack: list[Label] = []
    while True:
        following: Counter[Label] = Counter()
        for path, count in paths:
            following.update(dict.fromkeys(path[len(stack) : len(stack) + 1], count))
        label, count = following.most_common(1)[0] if following else (None, 0)
        if label is None or 2 * count <= counts.total():
            return tuple(stack)
        paths = [each for each in paths if each[0][len(stack) : len(stack) + 1] == [label]]
        stack.append(label)


def _without_detail(tree: CallTree, node: int) -> list[Label]:
    labels = map(tree.labels.__getitem__, tree.path(node))
    return [function_of(label) if label.kind is Kind.NATIVE else label for label in labels]
