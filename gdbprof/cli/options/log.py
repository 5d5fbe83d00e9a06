"""`-v` and `--log FILE`, which every command has."""

from __future__ import annotations

import errno
import logging
import os
import platform
import sys
from pathlib import Path

import click

from gdbprof.model.errors import GdbprofError
from gdbprof.output.files import trusted
from gdbprof.output.text import printable
from gdbprof.version import VERSION

_logger = logging.getLogger("gdbprof")


class _Formatter(logging.Formatter):
    """Escape control characters, since a log line may quote names from the target."""

    def format(self, record: logging.LogRecord) -> str:
        lines = map(printable, super().format(record).split("\n"))
        name = record.name.removeprefix("gdbprof.")
        head = f"{record.relativeCreated / 1000:8.3f} {record.levelname:7} {name}: "
        return head + "\n    ".join(lines)


def _add(handler: logging.Handler, level: int) -> None:
    logging.raiseExceptions = False  # a full disk must not cost the run
    handler.setLevel(level)
    handler.setFormatter(_Formatter())
    _logger.addHandler(handler)
    _logger.setLevel(min(level, _logger.getEffectiveLevel()))
    versions = VERSION, platform.python_version(), platform.release()
    greeting = "gdbprof %s on Python %s, Linux %s"
    handler.handle(logging.LogRecord("gdbprof", logging.INFO, "", 0, greeting, versions, None))


def _be_verbose(context: click.Context, parameter: click.Parameter, count: int) -> None:
    if count:
        _add(logging.StreamHandler(sys.stderr), logging.INFO if count == 1 else logging.DEBUG)


def _belongs_to_another_user(path: Path) -> bool:
    """True for another user's file or link. A terminal is allowed: under sudo it is not root's."""
    return path.lstat().st_uid not in (0, os.geteuid()) and (path.is_symlink() or path.is_file())


def _log_to(context: click.Context, parameter: click.Parameter, path: str | None) -> None:
    if path is None or context.resilient_parsing:
        return
    try:
        # Appending lets a job's ranks share a file, and loses nothing if it is the wrong one.
        if os.path.lexists(real := trusted(Path(path))) and _belongs_to_another_user(real):
            raise PermissionError(errno.EACCES, "It is another user's file")
        is_descriptor = real.parent.resolve().is_relative_to("/proc")
        how = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if is_descriptor else os.O_NOFOLLOW)
        fd = os.open(real, how, 0o600)
    except OSError as error:
        raise GdbprofError(
            f"Cannot write the log {path}: {error.strerror}.",
            "Name a file in a writable folder with --log.",
        ) from None
    _add(logging.StreamHandler(os.fdopen(fd, "a", encoding="utf-8")), logging.DEBUG)


LOG_OPTIONS = (
    click.Option(
        ["-v", "--verbose"],
        count=True,
        expose_value=False,
        callback=_be_verbose,
        help="Explain gdbprof's choices on stderr. Give it twice for everything that --log writes.",
    ),
    click.Option(
        ["--log"],
        metavar="FILE",
        expose_value=False,
        callback=_log_to,
        help="Append a debug log to this file: choices, retries, errors, and gdb's output.",
    ),
)
