"""Write a recording.

Everything that repeats is interned. New rows wait in memory until `commit`, which adds them in
one short transaction, so a reader or a SIGKILL always finds a whole prefix of the run.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gdbprof.model.causes import Cause
from gdbprof.model.dumps import Crash
from gdbprof.model.errors import CannotWrite
from gdbprof.model.frames import CodeLocation, Frame, Merge, NativeStack, PythonStack, Reason
from gdbprof.model.samples import NO_TRAITS, RunFacts, Spans, Status, Thread, Trait
from gdbprof.model.sources import SourceFile
from gdbprof.recording import growth
from gdbprof.recording.claim import claim
from gdbprof.recording.database import connect
from gdbprof.recording.reader import RecordingReader
from gdbprof.recording.schema import APPLICATION_ID, FORMAT_VERSION, TABLES

Row = tuple[object, ...]
MAX_REMEMBERED = 150_000  # rows of one table; past it they are forgotten, and stored again if seen
_DROP_EARLY = "DELETE FROM early_samples WHERE rowid < (SELECT min(rowid) FROM early_samples) + ?"


class _Table:
    """Gives each distinct row an id, and keeps the new ones until they are stored."""

    def __init__(self) -> None:
        self._ids: dict[Row, int] = {}
        self._last = 0
        self.new: list[Row] = []

    def id(self, row: Row) -> int:
        found = self._ids.get(row)
        if found is None:
            if len(self._ids) >= MAX_REMEMBERED:
                self._ids.clear()
            found = self._ids[row] = self._last = self._last + 1
            self.new.append((found, *row))
        return found


def _signed(address: int) -> int:
    """SQLite's integers are signed, and a damaged stack can hold any 64 bits."""
    return address - (1 << 64) if address >> 63 else address


def _value(reason: Reason | None) -> str | None:
    return reason.value if reason else None


class RecordingWriter:
    def __init__(self, path: Path, facts: RunFacts) -> None:
        self.path = path
        names = "processes threads causes statuses texts frames stacks sites"
        names += " native_stacks python_stacks verdicts merges sources crashes"
        self._tables = {name: _Table() for name in names.split()}
        self._frame_ids: dict[Frame, int] = {}
        self._samples: list[Row] = []
        self._early: list[Row] = []
        self._memory: dict[str, list[Row]] = {table: [] for table in growth.COLUMNS}
        self._outdated = 0  # early samples that are to be deleted
        with self._writing():
            self._claim = claim(path)
            self._db = connect(path, "rw")
            # A rollback journal works on the network file systems of clusters; WAL does not.
            self._db.executescript(
                f"PRAGMA synchronous = OFF; BEGIN; PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {FORMAT_VERSION}; {TABLES}"
            )
            self._store_facts(facts)
            self._db.execute("COMMIT")

    def thread_id(self, thread: Thread) -> int:
        process = self._tables["processes"].id(dataclasses.astuple(thread.process))
        return self._tables["threads"].id((process, thread.tid, thread.name))

    def status_id(
        self,
        status: Status,
        traits: Trait = NO_TRAITS,
        spans: Spans = (),
        cause: Cause | None = None,
        locks: tuple[int, ...] = (),
    ) -> int:
        """`cause` is what the thread waits for. `locks` are the addresses of those it holds."""
        row = status.state.value, status.syscall, status.gil.value, *status[3:], int(traits)
        labels, held = json.dumps(spans) if spans else None, " ".join(map(str, locks)) or None
        stored = cause and cause._replace(address=_signed(cause.address))
        cause_id = self._tables["causes"].id(stored) if stored else 0
        return self._tables["statuses"].id((*row, labels, cause_id, held))

    def add_source(self, source: SourceFile) -> None:
        """Add a source file. This supersedes any earlier row for the same file."""
        self._tables["sources"].id(source)

    def add_crashed_thread(self, thread: int, status: int, merge: int, crash: Crash | None) -> None:
        """Add a thread of a crash. The one that got the signal has `crash`, and must come first."""
        details = crash and json.dumps(dataclasses.astuple(crash))
        self._tables["crashes"].id((thread, status, merge, details))

    def merge_id(self, merge: Merge, native: NativeStack, python: PythonStack) -> int:
        native_id = python_id = 0
        intern = self._tables["native_stacks"].id
        for location, sp, cfa, holds in native.frames:
            held = " ".join(map(str, holds)) if holds else None
            native_id = intern(
                (native_id, self._location_id(location), _signed(sp), cfa - sp, held)
            )
        intern = self._tables["python_stacks"].id
        for anchor, frames, idle in python.runs:
            python_id = intern((python_id, _signed(anchor), self._stack_id(frames), idle))
        verdict = self._tables["verdicts"].id(
            (
                merge.quality.value,
                _value(merge.reason),
                _value(native.cut),
                native.in_greenlet,
                python.proof.value,
                _value(python.damage),
            )
        )
        stack, parents = self._stack_id(merge.frames), self._stack_id(python.parents)
        return self._tables["merges"].id(
            (stack, verdict, native_id, python_id, parents, self._stack_id(native.below))
        )

    def add_sample(
        self,
        time: float,
        tick: int,
        thread: int,
        status: int,
        merge: int,
        pause: float = 0.0,
        weight: int = 1,
        is_early: bool = False,
    ) -> None:
        """`thread`, `status` and `merge` are ids that this writer gave. `weight` is in ticks."""
        row = round(time * 1e6), tick, thread, status, merge, round(pause * 1e6), weight
        (self._early if is_early else self._samples).append(row)

    def add_memory(self, record: growth.MemoryRecord, delay: float = 0.0) -> None:
        """Add a record about memory, `delay` seconds later. A touch's ids must be this writer's."""
        table, row = growth.encode(record, delay)
        self._memory[table].append(row)

    def drop_early(self, count: int) -> None:
        """Delete the oldest early samples at the next commit, as their final versions are added."""
        self._outdated += count

    def copy_from(
        self, recording: RecordingReader, merge_id: Callable[[int], int], delay: float = 0.0
    ) -> None:
        """Copy another recording, `delay` seconds later.

        `merge_id` stores one of its merges here.
        """
        later, ticks = round(delay * 1e6), round(delay * recording.facts.rate)
        threads = {old: self.thread_id(thread) for old, thread in recording.threads.items()}
        statuses = {}
        for old, status in recording.statuses.items():
            spans = tuple(each._replace(began=each.began + later) for each in recording.spans[old])
            statuses[old] = self.status_id(
                status, recording.traits[old], spans, recording.causes[old], recording.locks[old]
            )
        for source in recording.sources().values():
            self.add_source(source)
        for thread, status_id, merge, crash in recording.crashed_threads():
            self.add_crashed_thread(threads[thread], statuses[status_id], merge_id(merge), crash)
        for thread, status_id, merge, touch in recording.touches():
            ids = threads[thread], statuses[status_id], merge_id(merge)
            self.add_memory(growth.StoredTouch(*ids, touch), delay)
        for reading in recording.readings():
            self.add_memory(reading, delay)
        for release in recording.releases():
            self.add_memory(release, delay)
        for page in recording.columns():
            for time, tick, thread, status_id, merge, *rest in zip(*page, strict=True):
                ids = threads[thread], statuses[status_id], merge_id(merge)
                self._samples.append((time + later, tick + ticks, *ids, *rest))
            self.commit(recording.facts)

    def commit(self, facts: RunFacts) -> None:
        """Store what was added.

        If a reader has the file locked, the rows wait for the next commit.
        """
        batches = {name: table.new for name, table in self._tables.items()}
        batches |= {"samples": self._samples, "early_samples": self._early} | self._memory
        with self._writing():
            self._db.execute(f"PRAGMA busy_timeout = {30_000 if facts.complete else 200}")
            try:
                self._db.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if "locked" in str(error) and not facts.complete:
                    return
                raise
            with self._db:
                for name, rows in batches.items():
                    if rows:
                        slots = ",".join("?" * len(rows[0]))
                        self._db.executemany(f"INSERT INTO {name} VALUES ({slots})", rows)
                if self._outdated:
                    self._db.execute(_DROP_EARLY, [self._outdated])
                self._store_facts(facts)
        self._outdated = 0
        for rows in batches.values():
            rows.clear()

    def close(self) -> None:
        self._db.close()
        if self._claim >= 0:
            os.close(self._claim)
            self._claim = -1

    def _store_facts(self, facts: RunFacts) -> None:
        rows = [(name, json.dumps(value)) for name, value in dataclasses.asdict(facts).items()]
        self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def _text_id(self, text: str) -> int:
        return self._tables["texts"].id((text,)) if text else 0

    def _new_frame_id(self, frame: Frame) -> int:
        if len(self._frame_ids) >= MAX_REMEMBERED:
            self._frame_ids.clear()
        text = self._text_id
        found = self._frame_ids[frame] = self._tables["frames"].id(
            (
                frame.kind.value,
                text(frame.name),
                text(frame.file),
                frame.line,
                frame.first_line,
                text(frame.library),
                text(frame.full_name),
                frame.inlined,
                frame.plumbing,
            )
        )
        return found

    def _stack_id(self, frames: Iterable[Frame]) -> int:
        intern, known, node = self._tables["stacks"].id, self._frame_ids.get, 0
        for frame in frames:
            node = intern((node, known(frame) or self._new_frame_id(frame)))
        return node

    def _location_id(self, location: CodeLocation) -> int:
        library, stack = self._text_id(location.library), self._stack_id(location.frames)
        pieces = json.dumps(location.pieces) if location.pieces else None
        build_id, offset = self._text_id(location.build_id), _signed(location.offset)
        return self._tables["sites"].id(
            (library, offset, stack, location.role.value, build_id, pieces, location.evidence.value)
        )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CannotWrite(self.path, error.strerror or str(error)) from None
        except sqlite3.Error as error:
            raise CannotWrite(self.path, str(error)) from None
