"""Rust's names, so that both of its mangling schemes read alike and without hashes.

The legacy scheme looks like C++, and gdb's versions differ on it, so it is decoded here.
"""

from __future__ import annotations

import re

from gdbprof.symbols.names.cpp import MAX_ARGUMENTS

_LEGACY = re.compile(r"_ZN(\d[\w$.]*)17h[0-9a-f]{16}E(?:\..*)?", re.ASCII)
_LENGTH = re.compile(r"\d{1,4}")
_SIGNS = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
_ESCAPE = re.compile(rf"\$({'|'.join(_SIGNS)}|u[0-9a-f]{{2,5}})\$")
_CRATE_HASH = re.compile(r"(?<=\w)\[[0-9a-f]{1,16}\]")
_CLOSURE = re.compile(r"\{\{closure\}\}|\{closure#\d+\}")
_SELF_TYPE = re.compile(r"<(\w[\w:]*(?:<.*>)?)>")


def demangle_legacy(symbol: str) -> str | None:
    """Demangle a legacy Rust symbol. None for any other."""
    found = _LEGACY.fullmatch(symbol)
    if not found:
        return None
    rest, parts = found[1], []
    while length := _LENGTH.match(rest):
        end = length.end() + int(length[0])
        if end > len(rest):
            return None
        part, rest = rest[length.end() : end], rest[end:]
        parts.append(part[part.startswith("_$") :].replace("..", "::"))
    return None if rest else _ESCAPE.sub(_sign, "::".join(parts))


def _sign(escape: re.Match[str]) -> str:
    sign = _SIGNS.get(escape[1]) or chr(int(escape[1][1:], 16))
    return sign if sign.isprintable() else escape[0]


def without_hashes(name: str) -> str:
    return _CRATE_HASH.sub("", name)


def short_rust_name(name: str) -> str:
    """The name without a function's generic arguments, and without long types."""
    short = ""
    for piece in _pieces(_CLOSURE.sub("{closure}", name)):
        if not piece.startswith("<"):
            short += piece
        elif not short:  # `<Type as Trait>`, or `<Type>` where the legacy scheme has `Type`
            plain = _SELF_TYPE.fullmatch(piece) if " as " not in piece else None
            inner = "".join(map(_brief, _pieces(piece[1:-1])))
            short = inner if plain else f"<{inner}>"
        elif short.endswith("::") and not piece.startswith("<impl "):
            short = short[:-2]
        else:
            short += piece if piece.startswith("<impl ") else _brief(piece)
    return short or name


def _brief(piece: str) -> str:
    return "<...>" if piece.startswith("<") and len(piece) > MAX_ARGUMENTS + 2 else piece


def _pieces(name: str) -> list[str]:
    """The outermost groups in angle brackets, and the text between them."""
    cuts, depth = [0], 0
    for found in re.finditer(r"<|(?<!-)>", name):
        depth += 1 if found[0] == "<" else -1
        if (found[0], depth) == ("<", 1):
            cuts.append(found.start())
        elif (found[0], depth) == (">", 0):
            cuts.append(found.end())
    return [name[a:b] for a, b in zip(cuts, [*cuts[1:], len(name)], strict=True) if a < b]
