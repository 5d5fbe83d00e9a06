"""Tell the user's own files from the standard library and installed packages, by path alone."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gdbprof.analysis.origins import is_interpreter, is_system
from gdbprof.analysis.selection import check_patterns, matches
from gdbprof.model.frames import Frame, Kind

# The frames that count as part of the function that contains them.
COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")

_INSTALLED = re.compile(
    r"/(?:site|dist)-packages/|/lib(?:64)?/python\d\.?\d+t?(?:\.zip)?/|/lib-dynload/|\.egg/"
    r"|/(?:[Cc]?[Pp]ython[-\w.]*)/Lib/"
)
_LAUNCHER = re.compile(r"/bin/[^/.]+$")  # as pip writes them
# Typed at a prompt, or defined in a script and sent to a worker by cloudpickle.
_TYPED = re.compile(r"<(?:stdin|ipython-input-|python-input-|dynamic-code)")
_SYSTEM_LIBRARY = re.compile(
    r"/(?:usr/(?:local/)?)?(?:lib|lib64|bin|sbin)/|.*/(?:envs/[^/]+|\w*conda\w*|miniforge3?)/lib/"
)
_FOREIGN_SOURCE = re.compile(
    r"/usr/(?:include|lib|src/rustc)|/rustc/|.*/\.cargo/|.*/include/(?:c\+\+|python\d)"
)


class Mine:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        """With patterns, only what has a matching source file or library is the user's."""
        check_patterns(patterns)
        self._patterns = patterns
        self._known: dict[tuple[Kind, str, str], bool] = {}

    def has(self, frame: Frame) -> bool:
        if frame.plumbing or not frame.file:
            return False
        key = frame.kind, frame.file, frame.library
        if key not in self._known:
            self._known[key] = self._judge(*key)
        return self._known[key]

    def _judge(self, kind: Kind, file: str, library: str) -> bool:
        if kind is Kind.NATIVE and _FOREIGN_SOURCE.match(file):
            return False
        if self._patterns:
            return any(matches(p, path) for p in self._patterns for path in (file, library) if path)
        if file.startswith("<"):
            return bool(_TYPED.match(file))
        if _INSTALLED.search(file) or _INSTALLED.search(library) or _LAUNCHER.search(file):
            return False
        return not (is_system(library) or is_interpreter(library) or _SYSTEM_LIBRARY.match(library))
