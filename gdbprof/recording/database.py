"""Query the SQLite file of a recording, which may be damaged, foreign or still growing.

Each query is a transaction of its own and takes at most a page of rows, so the writer never
waits for long. The file itself is never changed.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gdbprof.model.errors import GdbprofError
from gdbprof.recording.claim import has_locks
from gdbprof.recording.migration import columns_in, has_table
from gdbprof.recording.schema import APPLICATION_ID, FORMAT_VERSION, SUFFIX, TABLES

Row = tuple[Any, ...]
PAGE_ROWS = 8192
LOCK_TIMEOUT = 10.0  # seconds; the writer holds its lock for milliseconds
_IN_PAGE = "WHERE rowid > ? AND rowid <= ? ORDER BY rowid"
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


class NotARecording(GdbprofError):
    def __init__(self, path: Path) -> None:
        beside = path.parent / (path.stem + SUFFIX)
        super().__init__(
            problem=f"{path} is not a gdbprof recording.",
            remedy=f"Did you mean {beside}?"
            if beside != path and os.path.isfile(beside)
            else f"`gdbprof record` writes one beside its output, as NAME{SUFFIX}.",
        )


class DamagedRecording(GdbprofError):
    def __init__(self, path: Path, damage: str) -> None:
        super().__init__(
            problem=f"The recording {path} is damaged: {damage}.",
            remedy="If it is a copy, copy it again after recording ends. Otherwise, record again.",
        )


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise NotARecording(path)
            self._db = connect(path, "ro")
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else "Permission denied"
            raise GdbprofError(
                f"Cannot read {path}: {cause}.",
                f"Name a {SUFFIX} file that `gdbprof record` wrote and that you may read.",
            ) from None
        try:
            self._check_format()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()
        if self._scratch:
            self._scratch.cleanup()

    def query(self, sql: str, arguments: Sequence[int] = ()) -> list[Row]:
        try:
            return self._db.execute(sql, arguments).fetchall()
        except UnicodeDecodeError:  # SQLite's own message quotes a damaged schema
            raise DamagedRecording(self.path, "its list of tables is unreadable") from None
        except sqlite3.Error as error:
            message = str(error)
        if "readonly" in message and not self._scratch:
            self._roll_back_in_a_copy()
            return self.query(sql, arguments)
        if "not a database" in message:
            raise NotARecording(self.path)
        if "locked" in message:
            raise GdbprofError(
                f"The recording {self.path} is locked by another process.",
                "If the gdbprof that writes it is suspended, resume it. Then try again.",
            )
        raise DamagedRecording(self.path, message)

    def pages(
        self, table: str, columns: str, after: int = 0, last: int | None = None
    ) -> Iterator[list[Row]]:
        """The rows whose ids are above `after`, up to `last`. Ids count from 1 without gaps."""
        columns = columns_in(self.version, columns)
        if last is None:
            last = self.last(table)
        for start, end in _page_bounds(after, last):
            page = self.query(f"SELECT {columns} FROM {table} {_IN_PAGE}", (start, end))
            if len(page) != end - start:
                raise DamagedRecording(self.path, f"rows of `{table}` are missing")
            yield page

    def integer_pages(
        self, table: str, columns: str, after: int, last: int
    ) -> Iterator[list[list[int]]]:
        """Like `pages`, but column by column, for columns that must hold integers.

        A column crosses as one string of numbers, which is twice as quick as a tuple a row.
        """
        columns = columns_in(self.version, columns)
        joined = ", ".join(f"CAST(group_concat({name}) AS BLOB)" for name in columns.split(","))
        for start, end in _page_bounds(after, last):
            (row,) = self.query(f"SELECT {joined} FROM {table} {_IN_PAGE}", (start, end))
            page = [integers(numbers or b"") for numbers in row]
            if any(len(column) != end - start for column in page):
                raise DamagedRecording(self.path, f"rows of `{table}` are missing or not numbers")
            yield page

    def last(self, table: str) -> int:
        if not has_table(self.version, table):
            return 0
        last = self.query(f"SELECT max(rowid) FROM {table}")[0][0]
        return max(last, 0) if isinstance(last, int) else 0

    def _check_format(self) -> None:
        if self.query("PRAGMA application_id")[0][0] != APPLICATION_ID:
            raise NotARecording(self.path)
        version: int = self.query("PRAGMA user_version")[0][0]
        self.version = version
        if version > FORMAT_VERSION:
            raise GdbprofError(
                f"{self.path} is a recording of format {version}, and this gdbprof reads"
                f" format {FORMAT_VERSION}.",
                "Upgrade gdbprof to read it.",
            )
        if version < 1:
            raise DamagedRecording(self.path, "it has no format version")
        # A view or a virtual table in a table's place would run the file's SQL, maybe for ever.
        real = self.query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        for table in re.findall(r"CREATE TABLE (\w+)", TABLES):
            if has_table(version, table) and (table,) not in real:
                raise DamagedRecording(self.path, f"it has no table `{table}`")

    def _roll_back_in_a_copy(self) -> None:
        """Recover in a temporary copy: rolling back a killed writer's journal would change the
        file.
        """
        try:
            self._scratch = tempfile.TemporaryDirectory(prefix="gdbprof-")
            original, copy = self.path.resolve(), Path(self._scratch.name, "copy")
            shutil.copyfile(f"{original}-journal", f"{copy}-journal")
            shutil.copyfile(original, copy)
        except OSError as error:
            raise GdbprofError(
                f"{self.path} was cut off in a write, and copying it for recovery failed:"
                f" {error.strerror}.",
                "Keep its -journal file beside it, and set TMPDIR to a folder with room for both.",
            ) from None
        self._db.close()
        self._db = connect(copy, "rw")


def _page_bounds(after: int, last: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + PAGE_ROWS, last)) for start in range(after, last, PAGE_ROWS))


def integers(numbers: bytes) -> list[int]:
    """Parse comma-separated integers. Empty if the text is anything else, or a number is huge."""
    if numbers.translate(None, b"-,0123456789"):
        return []
    try:
        column: list[int] = json.loads(b"[%b]" % numbers)
    except ValueError:
        return []
    return [] if b"0" * 17 in numbers.translate(_DIGITS_TO_ZERO) else column


def connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"file://{quote(os.fsencode(path.absolute()))}?mode={mode}"
    uri += "" if has_locks(path) else "&nolock=1"
    db = sqlite3.connect(uri, LOCK_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True)
    db.execute("PRAGMA trusted_schema = OFF")
    return db
