"""Errors that a user can act on. Only the CLI prints them."""

from __future__ import annotations

from typing import Any


class GdbprofError(Exception):
    """Something is wrong that the user can mend: `problem` says what, `remedy` says how."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem} {remedy}")
        self.problem = problem
        self.remedy = remedy

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross from the probe's process, and subclasses have signatures of their own.
        return GdbprofError, (self.problem, self.remedy)


class CannotWrite(GdbprofError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(
            problem=f"Cannot write {path}: {cause}.",
            remedy="Free some space, or name a file in a writable folder with -o.",
        )


class NothingCopied(GdbprofError):
    def __init__(self) -> None:
        super().__init__(
            problem="No thread could be copied.",
            remedy="`gdbprof doctor --pid N` says what is denied, and --log FILE what failed.",
        )


class TooManyFiles(GdbprofError):
    def __init__(self) -> None:
        super().__init__("gdbprof may open no more files.", "Raise the limit: ulimit -n 1024.")
