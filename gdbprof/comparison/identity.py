"""Decide which frames of two profiles are the same function.

Profilers shorten paths, qualify names and demangle symbols each in their own way. Frames are
brought to the most detail that both sides have, and never to more.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

from gdbprof.comparison.cython_names import common_names
from gdbprof.comparison.findings import Function
from gdbprof.comparison.readers.labels import is_nameless
from gdbprof.model.frames import Frame, Kind

Sides = tuple[Collection[Frame], Collection[Frame]]
Parts = tuple[str, ...]

NON_ASCII = "<non-ASCII name>"
_FROZEN = re.compile(r"<frozen ([\w.]+)>")
_CLONE = re.compile(
    r"(?:\.(?:cold|part|isra|constprop|lto_priv|llvm|localalias|\d+)| \[clone [^\]]*\])+$|@.*$"
)
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[abi:\w+\]")
_MAX_SUFFIX = 200
_MAX_NESTING = 32


def path_parts(file: str) -> Parts:
    """Split a path. A frozen module counts as its file, which is what older Pythons load."""
    if frozen := _FROZEN.fullmatch(file):
        file = frozen[1].replace(".", "/") + ".py"
    if file.startswith("<"):
        return (file,)
    parts = tuple(part for part in _normal(file).split("/") if part not in ("", "."))
    return parts[-_MAX_NESTING:]


def is_among(file: str, paths: Collection[Parts]) -> bool:
    """True if a file is one of `paths`, even if it is relative or in another checkout."""
    parts = path_parts(file)
    depth = 2 if parts[-1:] == ("__init__.py",) or "site-packages" in parts else 1
    return any(
        own and parts[-(n := min(depth, len(own), len(parts))) :] == own[-n:] for own in paths
    )


def is_qualified(frames: Collection[Frame]) -> bool:
    return any("." in frame.name and " " not in frame.name for frame in frames)


def python_functions(sides: Sides) -> dict[Frame, Function]:
    qualified = all(map(is_qualified, sides))
    frames = {*sides[0], *sides[1]}
    # Austin leaves a name or a path empty unless it is ASCII.
    blanked = {path_parts(frame.file)[-1:] for frame in frames if not frame.name}

    def name_of(frame: Frame) -> str:
        if frame.name.startswith("import "):  # as our own exports have it
            return "<module>"
        if not (frame.name and frame.name.isascii()) and (
            () in blanked or path_parts(frame.file)[-1:] in blanked
        ):
            return NON_ASCII
        return _normal(frame.name if qualified else frame.name.rpartition(".")[2])

    names = {frame: name_of(frame) for frame in frames}
    unplaced = {names[frame] for frame in frames if not path_parts(frame.file)}
    paths = {frame: () if names[frame] in unplaced else path_parts(frame.file) for frame in frames}
    namesakes: dict[tuple[str, Parts], tuple[set[Parts], set[Parts]]]
    namesakes = defaultdict(lambda: (set(), set()))
    for index, side in enumerate(sides):
        for frame in side:
            namesakes[names[frame], paths[frame][-1:]][index].add(paths[frame])
    depths = {key: _depth(*found) for key, found in namesakes.items()}
    return {
        frame: Function(names[frame], "/".join(path[-depths[names[frame], path[-1:]] :]), False)
        for frame, path in paths.items()
    }


def _depth(a: set[Parts], b: set[Parts]) -> int:
    """How many parts of the path to keep, for functions with one name and one file name."""
    depth, most = 1, min(map(len, a | b))
    is_vague = any(path[-1:] == ("__init__.py",) for path in a | b)
    while depth < most:
        is_enough = all(len(_ends(side, depth)) == len(side) for side in (a, b))
        if is_enough and not (is_vague and depth == 1):
            break
        ends_a, ends_b = _ends(a, depth + 1), _ends(b, depth + 1)
        if ends_a - ends_b and ends_b - ends_a:  # perhaps one project, checked out in two places
            break
        depth += 1
    return depth


def _ends(paths: set[Parts], depth: int) -> set[Parts]:
    return {path[-depth:] for path in paths}


def native_functions(sides: Sides, same_tool: bool, plumbing: bool) -> dict[Frame, Function]:
    """Map native frames to functions. The time of a frame that is left out goes to its caller.

    Two tools differ in which symbols they find, hide and inline, so between two tools only
    functions that both name, and that neither hides or finds inlined, can be compared.
    """
    frames = sorted({*sides[0], *sides[1]}, key=_plainest_place_first)
    names = {frame: _native_name(frame, same_tool) for frame in frames}
    if same_tool:
        kept = [frame for frame in frames if plumbing or not frame.plumbing]
    else:
        shared = {names[frame] for frame in sides[0]} & {names[frame] for frame in sides[1]}
        shared -= {
            names[frame]
            for frame in frames
            if is_nameless(frame.name) or frame.inlined or (frame.plumbing and not plumbing)
        }
        # Cython's lines tell which function is which, also if it is inlined.
        cython = common_names(*([f for f in side if not f.plumbing] for side in sides))
        names |= cython
        kept = [frame for frame in frames if frame in cython or names[frame] in shared]
    # One tool gives a source file where another gives a library, so the name alone decides.
    functions: dict[str, Function] = {}
    for frame in kept:
        file = "" if is_nameless(frame.name) else frame.file.rpartition("/")[2]
        functions.setdefault(names[frame], Function(names[frame], file, True))
    return {frame: functions[names[frame]] for frame in kept}


def _plainest_place_first(frame: Frame) -> tuple[bool, bool, Frame]:
    """A sort key that puts headers last, since a frame's line may have come from a header."""
    return not frame.file, frame.file.endswith((".h", ".hpp")), frame


def _native_name(frame: Frame, same_tool: bool) -> str:
    name = _normal(frame.name)
    if is_nameless(name):  # an address differs from run to run, an offset from build to build
        library = name.rpartition("+")[0] or frame.file.rpartition("/")[2].strip("?")
        return f"[{library or 'unknown'}]"
    name = name[:-_MAX_SUFFIX] + _CLONE.sub("", name[-_MAX_SUFFIX:]) or name
    if same_tool:
        return name
    if frame.kind is Kind.CYTHON:
        return name.rpartition(".")[2]
    plain = name
    for _ in range(_MAX_NESTING):
        plain, removed = _BRACKETS.subn("", plain)
        if not removed:
            break
    words = plain.replace("::::", "::").removesuffix(" const").split()
    return (plain if "operator" in plain else words[-1]).strip(": ") if words else name


def _normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)
