"""Turn the text by which a profiler calls a frame back into a frame."""

from __future__ import annotations

import re

from gdbprof.model.frames import Frame, Kind, clean_text

_NATIVE_FILE = re.compile(
    r"(?:\.(?:c|cc|cpp|cxx|c\+\+|h|hh|hpp|hxx|inc|inl|ipp|tcc|s|asm|rs|go|zig|cu|cuh|f|f77|f90"
    r"|f95|src|dll|pyd|dylib)|\.so(?:\.[\w.]+)?|^\?|^\[\w+\]|^kernel)$",
    re.IGNORECASE,
)
_CYTHON_FILE = re.compile(r"\.(?:pyx|pxd|pxi)(?:\.in|\.tp)?$|^<stringsource>$|^stringsource$")
_PYTHON_FILE = re.compile(r"\.py[cw]?$|^<.*>$")
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_NAMELESS = re.compile(r"(?:.*\+)?0x[0-9a-f]+|\[.*\]|\?\??|<unknown>")
_LINE = re.compile(r":(-?\d{1,10}|None)$")
# Roots that name a process, a thread or a rank, and notes among the frames.
_NO_CALL = re.compile(r'process \d+:".*|thread \(\w+\)(?::.*)?|rank \d+|<native>|<GC>|\[.*\]', re.S)
# pyinstrument has the first two for C functions and threads, and profiling.sampling the third for
# its notes. The last are the interpreter's own entry frames, which some tools show.
_MARKER_FILES = ("<built-in>", "<thread>", "~", "<task>", "<shim>")
_MARKERS = ("[self]", "[await]", "[out-of-context]", "[root]", "<interpreter trampoline>")
_KERNEL_ENTRY = re.compile(
    r"entry_SYSCALL|asm_(?:exc|sysvec|common)_|ret_from_fork|el0t_64_|.*_\[k\]$"
)


def is_address(name: str) -> bool:
    """True for a bare address, which is py-spy's name for a function without a symbol."""
    return _ADDRESS.fullmatch(name) is not None


def is_nameless(name: str) -> bool:
    return _NAMELESS.fullmatch(name) is not None


def enters_kernel(name: str) -> bool:
    return _KERNEL_ENTRY.match(name) is not None


def located_frame(name: str, file: str, has_line: bool, line: int = 0) -> Frame | None:
    """Make a frame, whose kind only its file name can tell. None for a profiler's marker.

    Only a Cython frame keeps its line, by which it is matched.
    """
    if file in _MARKER_FILES or name in _MARKERS:
        return None
    name, file = clean_text(name), clean_text(file).replace("\\", "/")
    if _CYTHON_FILE.search(file):
        return Frame(Kind.CYTHON, name, file, line)
    if _PYTHON_FILE.search(file):
        return Frame(Kind.PYTHON, name, file)
    if _NATIVE_FILE.search(file[-100:]) or is_address(name):
        return Frame(Kind.NATIVE, name, file)
    # A script without a suffix has lines; an executable has none.
    return Frame(Kind.PYTHON if has_line or name == "<module>" else Kind.NATIVE, name, file)


def colon_frame(label: str) -> Frame | None:
    """`file:function:line`, as Austin and profiling.sampling write it. None if it is not that."""
    line = _LINE.search(label)
    if not line:
        return None
    text = label[: line.start()]
    if text.startswith("native@"):  # austinp, before austinp-resolve
        return Frame(Kind.NATIVE, "[unknown]")
    # A function's name may hold `::`, and a path `:`.
    colon = text.replace("::", "__").rfind(":")
    if colon < 0:
        colon = text.rfind(":")
    return (
        located_frame(text[colon + 1 :], text[:colon], True, _number(line)) if colon >= 0 else None
    )


def labelled_frame(label: str) -> Frame | None:
    """`function (file:line)`, perf's `py::function:file`, or a bare name. None for no call."""
    if not label or (_NO_CALL.fullmatch(label) and label != "[unknown]"):
        return None
    if label.startswith("py::"):
        name, _, file = label[4:].removesuffix("_[j]").partition(":")
        return Frame(Kind.PYTHON, clean_text(name), clean_text(file))
    start = _last_group(label)
    if start < 2 or label[start - 1] != " ":
        return Frame(Kind.NATIVE, clean_text(label))
    place = label[start + 1 : -1]
    line = _LINE.search(place)
    file = place[: line.start()] if line else place
    return located_frame(label[: start - 1], file, bool(line), _number(line))


def _number(line: re.Match[str] | None) -> int:
    return int(line[1]) if line and line[1].isdecimal() else 0


def _last_group(label: str) -> int:
    """Where the parentheses that end a label open. Both a name and a path may hold others."""
    if not label.endswith(")"):
        return -1
    depth = 0
    for index in range(len(label) - 1, -1, -1):
        depth += (label[index] == ")") - (label[index] == "(")
        if depth == 0:
            return index
    return label.find(" (") + 1
