"""Own and total weight of each function, line or library, and how sure its share is.

Own samples are those in which it is the innermost frame shown. Total samples are those in which
it appears at all, counted once however often it recurses.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gdbprof.analysis.display import Label, short_file
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Kind

Z_95 = 1.959964
Key = TypeVar("Key")


class Row(NamedTuple):
    label: Label
    own: int
    total: int


def function_of(label: Label) -> Label:
    return label._replace(line=0)


def line_of(label: Label) -> Label:
    return label


def library_of(label: Label) -> Label:
    """The ELF file of native code, and the top package or module of Python code."""
    if label.kind is Kind.MARKER:
        return label
    if label.kind is Kind.PYTHON:
        file = short_file(label.file) if label.file.startswith("/") else label.file
        return Label(Kind.PYTHON, file.partition("/")[0] or "[no file]")
    return Label(Kind.NATIVE, label.library or "[no library]")


GROUPINGS: dict[str, Callable[[Label], Label]] = {
    "function": function_of,
    "line": line_of,
    "library": library_of,
}


def tabulate(tree: CallTree, counts: Mapping[int, int], by: str = "function") -> list[Row]:
    """A row for each group that has samples, the highest own count first."""
    groups: dict[Label, int] = {}
    group_of = [groups.setdefault(GROUPINGS[by](label), len(groups)) for label in tree.labels]
    own: Counter[int] = Counter()
    for node, count in counts.items():
        own[group_of[tree.label_ids[node]]] += count
    totals = _totals(tree, counts, group_of, len(groups))
    return hottest_first(Row(label, own[i], totals[i]) for label, i in groups.items() if totals[i])


def hottest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row.own, -row.total, row.label))


def _totals(
    tree: CallTree, counts: Mapping[int, int], group_of: list[int], groups: int
) -> list[int]:
    """Walk the tree depth first, and count a node only if no caller is of the same group."""
    below, parents, label_ids = tree.totals(counts), tree.parents, tree.label_ids
    first_child, next_sibling = tree.children(below)
    totals, on_path = [0] * groups, [0] * groups
    node = first_child[0]
    while node:
        group = group_of[label_ids[node]]
        if not on_path[group]:
            totals[group] += below[node]
        on_path[group] += 1
        following = first_child[node]
        while node and not following:
            on_path[group_of[label_ids[node]]] -= 1
            following, node = next_sibling[node], parents[node]
        node = following
    return totals


def wilson(count: float, total: float, z: float = Z_95) -> tuple[float, float]:
    """Wilson's score interval for the share `count / total`, 95% by default.

    Unlike the normal approximation, it holds at shares near zero, where most functions are.
    """
    if total <= 0:
        return 0.0, 1.0
    share, pull = count / total, z * z / total
    centre = (share + pull / 2) / (1 + pull)
    half = z * math.sqrt(share * (1 - share) / total + pull / (4 * total)) / (1 + pull)
    return 0.0 if count <= 0 else centre - half, 1.0 if count >= total else centre + half


def effective_samples(part: float, part_squares: float, whole: float, squares: float) -> float:
    """How many samples of equal weight would fix the share `part / whole` as well as these do.

    Each pair is a sum of weights, and the sum of their squares. It is Kish's number, or less where
    the part itself consists of heavy samples.
    """
    if not squares:
        return 0.0
    share = part / whole
    variance = (1 - share) ** 2 * part_squares + share**2 * (squares - part_squares)
    kish = whole**2 / squares
    return (
        min(kish, share * (1 - share) * whole**2 / variance)
        if 0 < share < 1 and variance > 0
        else kish
    )


def add_weights(totals: Counter[Key], keys: Iterable[Key], weights: Sequence[int]) -> None:
    if max(weights, default=1) == 1:
        totals.update(keys)  # the usual case, and done in C
        return
    for (key, weight), count in Counter(zip(keys, weights, strict=True)).items():
        totals[key] += weight * count
