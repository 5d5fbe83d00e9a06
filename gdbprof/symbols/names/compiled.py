"""The Python names of the C functions that Cython and mypyc make, and the stage that each is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gdbprof.model.frames import STAGE_SUFFIXES, Stage


class Function(NamedTuple):
    name: str
    qualified: str
    stage: Stage

    @property
    def full_name(self) -> str:
        return self.qualified + STAGE_SUFFIXES[self.stage]


class Reading(NamedTuple):
    """One way to take a mangled name apart."""

    scopes: tuple[str, ...]
    counter: str  # Cython numbers the functions of a scope, but for the first
    name: str

    @property
    def qualified(self) -> str:
        return ".".join((*self.scopes, self.name))


_STAGES = {
    "getprop": Stage.SLOT,
    "setprop": Stage.SLOT,
    "pw": Stage.WRAPPER,
    "pf": Stage.BODY,
    "f": Stage.C_BODY,
    "gb": Stage.BODY,
}
_FUSED = r"(?:__pyx_fuse_[\d_]*?\d)*"
_CYTHON = re.compile(rf"{_FUSED}__pyx_({'|'.join(_STAGES)})_(\d\w+)")
_MODULE = re.compile(r"__pyx_pymod_exec_(\w+)")
_LAMBDA = re.compile(r"__pyx_lambda_funcdef_\w+")
_NUMBER = re.compile(r"\d{0,6}")
_NUMBERED = re.compile(r"(lambda|genexpr|generator)\d*")
_OVERRIDE = re.compile(r"(\w+)__pyx_wrap_\d+")  # adapts a method to its base class's signature
_ACCESSORS = ("__get__", "__set__", "__del__")
# Cython's own modules, which it compiles into every extension that needs them.
_OWN = re.compile(r"\d+(?:View_dot_MemoryView|cfunc_dot_to_py|EnumBase|EnumTypeToPy)_")
_MYPYC = re.compile(r"CPy(Def|Py)_(\w+)")


def is_cythons(c_name: str) -> bool:
    return c_name.startswith(("__pyx_", "__Pyx_"))


def cython_function(
    c_name: str, is_known: Callable[[str], bool], wrapped: Callable[[str], str | None]
) -> Function | None:
    """Decode a C name into the Cython function that it implements. None for Cython's own code.

    `4both_ways` may be the fourth function, or `ways` inside `both`; `is_known` says whether the
    library has a function of a qualified name. `wrapped` gives the name that follows a prefix
    among its wrappers' symbols, the only place where a generator's name survives.
    """
    if found := _MODULE.fullmatch(c_name):
        return Function("<module>", f"{found[1]}.<module>", Stage.BODY)
    if _LAMBDA.fullmatch(c_name):
        return Function("lambda", "lambda", Stage.BODY)
    found = _CYTHON.fullmatch(c_name)
    if not found or _OWN.match(found[2]) or "__pyx_unpickle_" in c_name:
        return None
    kind, stage = found[1], _STAGES[found[1]]
    readings = list(_readings(found[2]))
    if not readings:
        return None
    if kind in ("pw", "pf"):
        known = [reading for reading in readings if is_known(reading.qualified)]
        scopes, counter, name = known[0] if known else _likeliest(readings, kind)
    else:
        scopes, counter, name = readings[-1]
    if kind == "gb":
        prefix = "".join(f"{len(scope)}{scope}_" for scope in scopes)
        name = wrapped(f"{prefix}{int(counter or 0) - 1}") or "genexpr"
    if override := _OVERRIDE.fullmatch(name):
        name, stage = override[1], Stage.SLOT
    if numbered := _NUMBERED.fullmatch(name):
        name = name if counter and numbered[1] != "lambda" else numbered[1]
        scopes = () if name == "lambda" else scopes  # its body's symbol has none
    if name in _ACCESSORS and kind in ("pw", "pf") and not scopes[-1].lstrip("_")[:1].isupper():
        *outer, name = scopes
        scopes = tuple(outer)
    return Function(name, ".".join((*scopes, name)), stage)


def _readings(mangled: str) -> Iterator[Reading]:
    """Each way to split a name into scopes, which are written as a length, a name and `_`."""
    scopes: tuple[str, ...] = ()
    while True:
        number = next(_NUMBER.finditer(mangled))[0]
        rest, length = mangled[len(number) :], int(number or 0)
        if scopes and rest:
            yield Reading(scopes, number, rest)
        if not length or rest[length : length + 1] != "_":
            return
        scopes, mangled = (*scopes, rest[:length]), rest[length + 1 :]


def _likeliest(readings: list[Reading], kind: str) -> Reading:
    """Guess the reading for a function that cannot raise, and so left no name for tracebacks."""
    for reading in reversed(readings):
        is_method = kind == "pf" and (reading.scopes[-1][0].isupper() or reading.name[:2] == "__")
        if reading.counter or is_method or _NUMBERED.fullmatch(reading.name):
            return reading
    return readings[0]


def mypyc_function(c_name: str) -> Function | None:
    found = _MYPYC.fullmatch(c_name)
    if not found:
        return None
    if found[2].endswith("__top_level__"):
        return Function("<module>", "<module>", Stage.BODY)
    qualified = re.sub(r"___3_|(?<=.)___", lambda dot: "." if dot[0] == "___" else "___", found[2])
    stage = Stage.WRAPPER if found[1] == "Py" else Stage.BODY
    return Function(qualified.rpartition(".")[2] or qualified, qualified, stage)
