"""Match the Cython functions of two tools, which undo Cython's name mangling differently.

py-spy's `cy_spin (cy.pyx:3)` is gdbprof's `spin (cy.pyx:3)`. The file and the line say so.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from gdbprof.model.frames import Frame, Kind

_Lines = Mapping[str, set[int]]  # for each name in one file


def common_names(a: Collection[Frame], b: Collection[Frame]) -> dict[Frame, str]:
    """For each Cython frame of a function that both sides show, the plainest of its names."""
    files: defaultdict[str, tuple[dict[str, set[int]], dict[str, set[int]]]]
    files = defaultdict(lambda: ({}, {}))
    frames = [(n, f) for n, side in enumerate((a, b)) for f in side if f.kind is Kind.CYTHON]
    for side, frame in frames:
        lines = files[_file(frame)][side].setdefault(_name(frame), set())
        lines.update([frame.line] * (frame.line > 0))
    matched = {file: _matched(*sides) for file, sides in files.items()}
    names = {frame: matched[_file(frame)].get(_name(frame)) for _, frame in frames}
    return {frame: name for frame, name in names.items() if name}


def _matched(a: _Lines, b: _Lines) -> dict[str, str]:
    found = {name: name for name in a.keys() & b.keys()}
    for own, other in (a, b), (b, a):
        for name in sorted(own.keys() - found.keys()):
            if partner := _partner(name, own, other):
                found[name] = found.setdefault(
                    partner, min(partner, name, key=lambda n: (len(n), n))
                )
    return found


def _partner(name: str, own: _Lines, other: _Lines) -> str:
    """The other tool's name for a function, or an empty string.

    One line can be in two functions, because of a lambda or of inlining that a tool does not see.
    So among the functions on the same lines, prefer one whose name is a suffix of `name`.
    """
    near = _sharing(own[name], other)
    # `cy_do_work` ends with `work` too, which is another function if this side has that as well.
    endings = [each for each in other if _ends_with(name, each)]
    endings = [
        each for each in endings if each in near or _sharing(other[each], own) in ([], [name])
    ]
    if endings:
        return max(endings, key=lambda each: (each in near, len(each), each))
    is_alone = len(near) == 1 and near[0] not in own and _sharing(other[near[0]], own) == [name]
    return near[0] if is_alone else ""


def _ends_with(mangled: str, plain: str) -> bool:
    """True if `mangled` is `plain` after a prefix that ends in an underscore or a digit."""
    prefix = mangled.removesuffix(plain)
    return prefix != mangled and (prefix.endswith("_") or prefix[-1:].isdigit())


def _sharing(lines: set[int], names: _Lines) -> list[str]:
    return [name for name, own in names.items() if own & lines]


def _file(frame: Frame) -> str:
    return frame.file.rpartition("/")[2]


def _name(frame: Frame) -> str:
    return frame.name.rpartition(".")[2]
