"""Errors that a user can act on. Only the CLI prints them."""

from __future__ import annotations

from typing import Any

_NO_SPACE = "Free some space, or name a file on another disk with -o."
_WRITE_REMEDIES = {
    "no space": _NO_SPACE,
    "disk is full": _NO_SPACE,
    "quota": "Delete some of your files there, or name a file on another disk with -o.",
    "too large": "Raise the limit on a file's size (`ulimit -f`), or write less.",
    "i/o error": "Check the disk, its free space and `ulimit -f`, or name another file with -o.",
    "name too long": "Give a shorter file name with -o.",
    "not a directory": "A part of that path is a file. Name another folder with -o.",
    "is a directory": "That path is a folder. Name a file with -o.",
    "read-only file system": "Name a file on a writable file system with -o.",
    "permission denied": "Name a file that you may write with -o, or change the permissions.",
    "bad file descriptor": "The output is closed. Redirect it to a file, or name one with -o.",
}


class GdbprofError(Exception):
    """An error that the user can fix: `problem` says what is wrong, and `remedy` what to do."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem} {remedy}")
        self.problem = problem
        self.remedy = remedy

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross from the probe's process, and subclasses have signatures of their own.
        return GdbprofError, (self.problem, self.remedy)


class CannotWrite(GdbprofError):
    def __init__(self, path: object, cause: str) -> None:
        """`cause` is the system's or SQLite's text for the error, and decides the advice."""
        remedies = (remedy for words, remedy in _WRITE_REMEDIES.items() if words in cause.lower())
        super().__init__(
            problem=f"Cannot write {path}: {cause}.",
            remedy=next(remedies, "Name a file in a writable folder with -o."),
        )


class NothingCopied(GdbprofError):
    def __init__(self) -> None:
        super().__init__(
            problem="No thread could be copied.",
            remedy="Run `gdbprof doctor --pid N` to see what is denied, or add --log FILE to see"
            " what failed.",
        )


class TooManyFiles(GdbprofError):
    def __init__(self) -> None:
        super().__init__("gdbprof may open no more files.", "Raise the limit: ulimit -n 1024.")
