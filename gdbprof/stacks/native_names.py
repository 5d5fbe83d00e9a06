"""Short names for native functions."""

from __future__ import annotations

import re

# What compilers append to the copies and parts that they make of a function.
_CLONE_KINDS = "cold|part|isra|constprop|lto_priv|llvm|localalias|warm"
_CLONE = re.compile(rf"(?:\.(?:{_CLONE_KINDS})(?:\.\d+)*| \[clone [^\]]*\])+$")


def without_clone_suffix(name: str) -> str:
    return _CLONE.sub("", name)


def short_name(name: str) -> str:
    """A demangled name without its parameters."""
    name = without_clone_suffix(name)
    end, depth = name.rfind(")"), 0
    for index in range(end, 0, -1):
        depth += {")": 1, "(": -1}.get(name[index], 0)
        if depth == 0:
            return name[:index] if "::" not in name[end:] else name
    return name
