"""Keep a name that came from the target from acting on a terminal or a line-based file."""

from __future__ import annotations


def printable(text: str) -> str:
    """Spell out escapes, line breaks and other invisible characters as Python would."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
