"""Short names for native functions, from the whole names that a demangler gives.

A name is cut into pieces at its outermost brackets. The last parentheses hold the parameters,
and the last space before them ends the return type.
"""

from __future__ import annotations

import re

MAX_ARGUMENTS = 40  # characters of template arguments that are still shown

# What compilers append to the copies and parts that they make of a function.
_CLONE_KINDS = (
    "cold|part|isra|constprop|lto_priv|llvm|localalias|warm|specialized|__uniq|__part"
    "|_omp_fn|_omp_cpyfn|_loopfn|omp_outlined(?:_debug__)?"
)
_CLONE = re.compile(rf"(?<=.)(?:\.(?:{_CLONE_KINDS})(?:\.\w*\d\w*)*| \[clone [^\]]*\])+$")
_ABI_TAG = re.compile(r"\[abi:\w+\]")
_ANONYMOUS = "(anonymous namespace)"
# Tokens whose brackets and spaces are not syntax: operators, arrows, and the compiler's own
# phrases.
_TOKEN = re.compile(
    r"\boperator(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| (?:new|delete)(?:\[\])?(?!\w)|\"\" )"
    r"(?: (?=<))?|->|\(anonymous namespace\)|^[a-zA-Z -]+ (?:thunk to|function for|clone for) "
    r"|\w+|.",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "<": ">", "[": "]", "{": "}"}
_QUALIFIERS = re.compile(r"(?: (?:const|volatile|restrict|&&?))+(?=::|$)")
_LAMBDA = re.compile(r"(?:\{lambda\}|\$_\d+)(?:::operator\(\)(?: ?<.*>$)?)?")


def without_clone_suffix(name: str) -> str:
    return _CLONE.sub("", name)


def clone_suffix(name: str) -> str:
    return name[len(without_clone_suffix(name)) :]


def short_name(name: str) -> str:
    """The name without parameters, return type, ABI tags, clone suffixes and long templates."""
    name = _ABI_TAG.sub("", without_clone_suffix(name)) or name
    pieces = _pieces(name)
    if pieces is None:
        return name
    kept: list[str] = []
    is_conversion = False  # the type after `operator` may have spaces
    for index, piece in enumerate(pieces):
        if piece.startswith("(") and piece != _ANONYMOUS:
            is_conversion = False
            if piece.startswith(("(*", "(&")) and len(piece) > 3:  # it returns a function
                return short_name(piece[2:-1])
            if not _QUALIFIERS.sub("", "".join(pieces[index + 1 :])):
                break
        elif piece == " " and not is_conversion:
            if not _QUALIFIERS.match("".join(pieces[index : index + 7])):
                kept.clear()
        elif is_conversion or not (index and pieces[index - 1] == " " and _is_qualifier(piece)):
            is_conversion |= piece == "operator" and pieces[index + 1 : index + 2] == [" "]
            kept.append(_brief(piece))
    return _LAMBDA.sub("{lambda}", "".join(kept)) or name


def _is_qualifier(piece: str) -> bool:
    return piece in ("const", "volatile", "restrict", "&")


def _brief(piece: str) -> str:
    if piece.startswith("{lambda"):
        return "{lambda}"
    if piece.startswith("<") and (len(piece) > MAX_ARGUMENTS + 2 or "{lambda" in piece):
        return "<...>"
    return piece


def _pieces(name: str) -> list[str] | None:
    """Words, signs and whole bracketed groups. None if the brackets do not pair."""
    pieces: list[str] = []
    expected: list[str] = []
    start = 0
    for found in _TOKEN.finditer(name):
        token = found[0]
        # In parentheses, `<` and `>` may be comparisons, and only their own kind matters.
        if expected[-1:] == [")"] and token not in ("(", ")"):
            continue
        if token in _CLOSERS:
            expected.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and (not expected or expected.pop() != token):
            return None
        if not expected:
            pieces.append(name[start : found.end()])
            start = found.end()
    return None if expected else pieces
