"""The Python names of the functions that numba compiles.

They are mangled as C++, with each character that no identifier may hold written as `_` and two
hexadecimal digits. Python calls a wrapper, whose name has `cpython` in front.
"""

from __future__ import annotations

import re

from gdbprof.model.frames import Stage
from gdbprof.symbols.names.compiled import Function

_MANGLED = re.compile(r"(?P<wrapper>(?:\w+\.)*)_ZN(?P<names>\d\w+)B\d+v\d+B?\w*")
_ESCAPE = re.compile(r"_(3c|3e|24|2e|2d|20)")
_LENGTH = re.compile(r"\d{1,4}")
# What numba makes of an array expression, a `prange` loop and a ufunc, with an address in its name.
_OWN = re.compile(r"__numba_(array_expr|parfor)\w*?_0x[0-9a-f]+\w*")
_OWN_NAMES = {"array_expr": "<array expression>", "parfor": "<parallel loop>"}


def numba_function(symbol: str) -> Function | None:
    if not (found := _MANGLED.fullmatch(symbol)):
        return None
    names, rest = [], found["names"]
    while length := _LENGTH.match(rest):
        end = length.end() + int(length[0])
        names.append(_ESCAPE.sub(lambda code: chr(int(code[1], 16)), rest[length.end() : end]))
        rest = rest[end:]
    is_wrapper = bool(found["wrapper"]) or names[0] == "cpython"
    names = [name for name in names[names[0] == "cpython" :] if name != "<dynamic>"]
    if not names:
        return None
    if own := _OWN.fullmatch(names[-1]):
        names[-1] = _OWN_NAMES[own[1]]
    return Function(names[-1], ".".join(names), Stage.WRAPPER if is_wrapper else Stage.BODY)
