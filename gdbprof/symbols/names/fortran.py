"""The names of Fortran's module procedures, as gdb writes them: `module::procedure`."""

from __future__ import annotations

import re

_IN_MODULE = (
    re.compile(r"__([a-z][a-z\d_.]*)_MOD_([a-z_][a-z\d_]*)"),  # gfortran
    re.compile(r"_QM([a-z][a-z\d_]*)(?:[SF][a-z][a-z\d_]*)*P([a-z][a-z\d_]*)"),  # flang
    re.compile(r"([a-z][a-z\d_]*)_mp_([a-z][a-z\d_]*)_"),  # Intel
)
_CONTAINED = re.compile(r"([a-z][a-z\d_]*)\.\d+")  # gfortran, and gcc's nested functions


def fortran_name(symbol: str) -> str | None:
    for pattern in _IN_MODULE:
        if found := pattern.fullmatch(symbol):
            return f"{found[1]}::{found[2]}"
    return found[1] if (found := _CONTAINED.fullmatch(symbol)) else None
