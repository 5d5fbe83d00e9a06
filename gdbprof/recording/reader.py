"""Read a recording.

The reader sees the run as it stood when the file was opened, until `refresh`. Samples are
streamed; the tables that they refer to are loaded on first use, and checked as they load.
Equal frames or stacks may have different ids, so add them up by value.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from gdbprof.model import frames as data
from gdbprof.model.causes import Cause
from gdbprof.model.dumps import Crash, Dump, ThreadDump
from gdbprof.model.frames import Frame, NativeStack, PythonStack, Quality, Reason
from gdbprof.model.growth import Release, Resident
from gdbprof.model.samples import (
    Gil,
    Process,
    RunFacts,
    Sample,
    Spans,
    State,
    Status,
    Thread,
    Trait,
    labels_of,
    redacted,
)
from gdbprof.model.sources import SourceFile
from gdbprof.recording import growth, validation
from gdbprof.recording.claim import is_claimed
from gdbprof.recording.database import DamagedRecording, Database, Row, integers
from gdbprof.recording.migration import columns_in, has_table, pieces_from_names

T = TypeVar("T")
MAX_WEIGHT = 10**12
_COLUMNS = "time, tick, thread, status, merge, pause, weight"


class Columns(NamedTuple):
    """A few thousand samples in the order of writing, column by column.

    Times are in microseconds.
    """

    times: Sequence[int]
    ticks: Sequence[int]
    threads: Sequence[int]
    statuses: Sequence[int]
    merges: Sequence[int]
    pauses: Sequence[int]
    weights: Sequence[int]  # in the recording's `unit`


class Grade(NamedTuple):
    quality: Quality
    reason: Reason | None


class StackTree(NamedTuple):
    """Every stack, indexed by its id; 0 is the empty one. A parent's id is below its child's."""

    parents: array[int]
    frame_ids: array[int]
    frames: dict[int, Frame]


class Merges(NamedTuple):
    """The stack and the verdict of every merge, indexed by its id; item 0 is unused."""

    stacks: array[int]
    verdict_ids: array[int]
    verdicts: dict[int, Grade]


def open_recording(
    path: str | os.PathLike[str], redact: bool = False, early: bool = False
) -> RecordingReader:
    """Open a recording, which may still be growing. Use the result in a `with` statement.

    With `redact`, commands are read without their arguments, and waits without their peers and
    paths. Samples that still wait for their native frames are read if nothing writes the file any
    more, or with `early`.
    """
    database = Database(Path(path))
    try:
        return RecordingReader(database, redact, early)
    except BaseException:
        database.close()
        raise


class RecordingReader:
    facts: RunFacts
    sample_count: int
    early: Columns  # the last samples, if they have only their Python frames so far

    def __init__(self, database: Database, redact: bool = False, early: bool = False) -> None:
        self._redact, self._wants_early = redact, early
        self.path = database.path
        self.processes: dict[int, Process] = {}
        self.threads: dict[int, Thread] = {}
        self.statuses: dict[int, Status] = {}
        self.traits: dict[int, Trait] = {}  # by status id, as are the next three
        self.spans: dict[int, Spans] = {}  # the labelled spans
        self.causes: dict[int, Cause | None] = {}  # what the thread waited for, if that is known
        self.locks: dict[int, tuple[int, ...]] = {}  # the addresses of the locks that it held
        self._causes: dict[int, Cause] = {}
        self.version = database.version
        self._db = database
        self._texts = [""]
        self._tree = StackTree(array("i", [0]), array("i", [0]), {})
        self._merges = Merges(array("i", [0]), array("i", [0]), {})
        self._stacks_loaded = False
        self.refresh()

    def __enter__(self) -> RecordingReader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def refresh(self) -> None:
        """Load what the writer has committed since the file was opened or last refreshed."""
        # One query, so that the facts and the count are of the same commit.
        count = "SELECT coalesce(max(rowid), 0) FROM samples"
        joined = " || ',' || ".join(_COLUMNS.split(", "))
        early = f"SELECT CAST(group_concat({joined}) AS BLOB) FROM early_samples"
        early = early if has_table(self.version, "early_samples") else "NULL"
        *rows, (_, numbers, last) = self._db.query(
            f"SELECT name, value, 0 FROM facts UNION ALL SELECT NULL, ({early}), ({count})"
        )
        with self._checking("facts"):
            self.facts = validation.facts(row[:2] for row in rows)
        if numbers and not self._wants_early and is_claimed(self.path):
            numbers = None
        with self._checking("early_samples"):
            flat, width = integers(numbers or b""), len(Columns._fields)
            if numbers and (not flat or len(flat) % width):
                raise ValueError("a row is not of numbers")
            self.early = Columns(*(flat[column::width] for column in range(width)))
            self.sample_count = max(validation.integer(last), 0) + len(self.early.times)
        # A row is written after those that it refers to, so read the last id of each referring
        # table first.
        self._last_touch = self._db.last("touches")
        last_thread = self._db.last("threads")
        self._load(
            "processes", "pid, command, parent, python, layout", self.processes, self._process
        )
        self._load("threads", "process, tid, name", self.threads, self._thread, last_thread)
        columns, last_status = (
            "state, syscall, gil, collecting, waits_for_cpu",
            self._db.last("statuses"),
        )
        self._load("statuses", columns, self.statuses, _status, last_status)
        self._load("statuses", "traits", self.traits, _traits, last_status)
        self._load(
            "statuses", "labels", self.spans, lambda row: validation.spans(*row), last_status
        )
        self._load("causes", "kind, name, action, address, holder", self._causes, self._cause)
        self._load("statuses", "cause", self.causes, self._cause_of_status, last_status)
        self._load("statuses", "locks", self.locks, _locks, last_status)
        self._stacks_loaded = False

    @property
    def unit(self) -> float:
        """The seconds in a weight of one. Format 1 spreads skipped ticks over all samples."""
        return self.facts.period if self.version == 1 else 1 / self.facts.rate

    @property
    def tree(self) -> StackTree:
        self._load_stacks()
        return self._tree

    @property
    def merges(self) -> Merges:
        self._load_stacks()
        return self._merges

    def columns(self, after: int = 0) -> Iterator[Columns]:
        """The samples from number `after` on, as checked ids: the quick way through many."""
        last_merge = len(self.merges.stacks) - 1
        final = self.sample_count - len(self.early.times)
        pages = (
            Columns(*each) for each in self._db.integer_pages("samples", _COLUMNS, after, final)
        )
        early = Columns(*(c[after - final :] for c in self.early)) if after > final else self.early
        for columns in chain(pages, [early] if early.times else []):
            with self._checking("samples"):
                validation.check_ids(columns.threads, 1, len(self.threads))
                validation.check_ids(columns.statuses, 1, len(self.statuses))
                validation.check_ids(columns.merges, 1, last_merge)
                if not 0 < min(columns.weights) <= max(columns.weights) <= MAX_WEIGHT:
                    raise ValueError("a weight is out of range")
            yield columns

    def statuses_with(self, trait: Trait) -> set[int]:
        return {status for status, traits in self.traits.items() if trait in traits}

    def sources(self) -> dict[str, SourceFile]:
        """The source files, by the file name that frames use."""
        rows: dict[int, SourceFile] = {}
        self._load("sources", "file, path, digest, text", rows, _source)
        return {source.file: source for source in rows.values()}

    def readings(self) -> list[Resident]:
        """The resident memory of each process, whenever that had changed."""
        return self._memory_rows("memory", growth.reading)

    def touches(self) -> list[growth.StoredTouch]:
        """The stacks that `record --memory` sampled."""
        found = self._memory_rows("touches", growth.touch, self._last_touch)
        lasts = len(self.threads), len(self.statuses), len(self.merges.stacks) - 1
        with self._checking("touches"):
            for ids, last in zip(zip(*found, strict=True), lasts, strict=False):
                validation.check_ids(ids, 1, last)
        return found

    def releases(self) -> list[Release]:
        return self._memory_rows("releases", growth.release)

    def crashed_threads(self) -> list[tuple[int, int, int, Crash | None]]:
        """Each crashed thread's ids of thread, status and merge, and the crash if it got the
        signal.
        """
        rows: dict[int, Row] = {}
        self._load("crashes", "thread, status, merge, crash", rows, tuple)
        lasts = len(self.threads), len(self.statuses), len(self.merges.stacks) - 1
        with self._checking("crashes"):
            for row in rows.values():
                for value, last in zip(row, lasts, strict=False):
                    validation.check_ids([validation.integer(value)], 1, last)
            return [(a, b, c, validation.crash(crash)) for a, b, c, crash in rows.values()]

    def crashes(self) -> list[Dump]:
        """A dump for each process that crashed."""
        found: list[Dump] = []
        for thread, status, merge, crash in self.crashed_threads():
            stack = self.stack(self.merges.stacks[merge])
            grade = self.merges.verdicts[self.merges.verdict_ids[merge]]
            each = ThreadDump(
                self.threads[thread], self.statuses[status], stack, *grade, ((),) * len(stack), ()
            )
            if crash or not found:
                found.append(Dump((), crash=crash, host=self.facts.host))
            found[-1] = dataclasses.replace(found[-1], threads=(*found[-1].threads, each))
        return found

    def samples(self, after: int = 0) -> Iterator[Sample]:
        """The samples from number `after` on, without bystanders."""
        stacks, verdict_ids, verdicts = self.merges
        stack, unit = lru_cache(maxsize=1024)(self.stack), self.unit
        bystanders = self.statuses_with(Trait.BYSTANDER)
        for columns in self.columns(after):
            for time, tick, thread, status, merge, pause, weight in zip(*columns, strict=True):
                if status in bystanders:
                    continue
                quality, reason = verdicts[verdict_ids[merge]]
                who, activity = self.threads[thread], self.statuses[status]
                frames = stack(stacks[merge])
                yield Sample(
                    time / 1e6,
                    tick,
                    who,
                    activity,
                    frames,
                    quality,
                    reason,
                    pause / 1e6,
                    weight * unit,
                    labels_of(self.spans[status]),
                    self.causes[status],
                )

    def stack(self, stack_id: int) -> tuple[Frame, ...]:
        parents, frame_ids, frames = self.tree
        with self._checking("stacks"):
            validation.item(parents, stack_id)
        found = []
        while stack_id:
            found.append(frames[frame_ids[stack_id]])
            stack_id = parents[stack_id]
        return tuple(reversed(found))

    def merge_counts(self) -> list[tuple[int, Quality, Reason | None, int]]:
        """Each merge's id, quality, reason and number of samples, the commonest first."""
        counts: Counter[int] = Counter()
        bystanders = self.statuses_with(Trait.BYSTANDER)
        for columns in self.columns():
            pairs = zip(columns.merges, columns.statuses, strict=True)
            counts.update(merge for merge, status in pairs if status not in bystanders)
        _, verdict_ids, verdicts = self.merges
        return [(merge, *verdicts[verdict_ids[merge]], n) for merge, n in counts.most_common()]

    def evidence(self, merge_id: int) -> tuple[NativeStack, PythonStack]:
        """The two stacks that a merge was made from."""
        self._load_stacks()
        with self._checking("merges"):
            columns = "verdict, native_stack, python_stack, parents, below"
            verdict, native, python, parents, below = self._row("merges", columns, merge_id)
            columns = "cut, in_greenlet, proof, damage"
            cut, in_greenlet, proof, damage = self._row("verdicts", columns, verdict)
            frames = self._chain("native_stacks", "site, sp, size, holds", native, self._native)
            runs = self._chain("python_stacks", "anchor, stack, idle", python, self._frame_group)
            return (
                NativeStack(frames, validation.reason(cut), bool(in_greenlet), self.stack(below)),
                PythonStack(
                    runs, data.Proof(proof), validation.reason(damage), self.stack(parents)
                ),
            )

    def _load_stacks(self) -> None:
        if self._stacks_loaded:
            return
        last = {table: self._db.last(table) for table in ("merges", "stacks", "frames")}
        parents, frame_ids, frames = self._tree
        stacks, verdict_ids, verdicts = self._merges
        pages = self._db.integer_pages
        with self._checking("texts"):
            for page in self._db.pages("texts", "text", len(self._texts) - 1):
                self._texts.extend(validation.text(text) for (text,) in page)
        columns = "kind, name, file, line, first_line, library, full_name, inlined, plumbing"
        self._load("frames", columns, frames, self._frame, last["frames"])
        self._load("verdicts", "quality, reason", verdicts, _verdict)
        with self._checking("stacks"):
            for above, frame in pages("stacks", "parent, frame", len(parents) - 1, last["stacks"]):
                ids = range(len(parents), len(parents) + len(above))
                if min(above) < 0 or not all(map(operator.lt, above, ids)):
                    raise ValueError("a stack's parent does not come before it")
                validation.check_ids(frame, 1, len(frames))
                parents.extend(above)
                frame_ids.extend(frame)
        with self._checking("merges"):
            for stack, verdict in pages(
                "merges", "stack, verdict", len(stacks) - 1, last["merges"]
            ):
                validation.check_ids(stack, 0, len(parents) - 1)
                validation.check_ids(verdict, 1, len(verdicts))
                stacks.extend(stack)
                verdict_ids.extend(verdict)
        self._stacks_loaded = True

    def _load(
        self,
        table: str,
        columns: str,
        into: dict[int, T],
        decode: Callable[[Row], T],
        last: int | None = None,
    ) -> None:
        with self._checking(table):
            for page in self._db.pages(table, columns, len(into), last):
                into.update(enumerate(map(decode, page), len(into) + 1))

    def _memory_rows(
        self, table: str, decode: Callable[[Row], T], last: int | None = None
    ) -> list[T]:
        rows: dict[int, T] = {}
        self._load(table, growth.COLUMNS[table], rows, decode, last)
        return list(rows.values())

    def _row(self, table: str, columns: str, row_id: object) -> Row:
        sql = f"SELECT {columns_in(self.version, columns)} FROM {table} WHERE rowid = ?"
        rows = self._db.query(sql, [validation.integer(row_id)])
        if not rows:
            raise ValueError(f"`{table}` has no row {row_id}")
        return rows[0]

    def _chain(
        self, table: str, columns: str, row_id: int, decode: Callable[[Row], T]
    ) -> tuple[T, ...]:
        found = []
        with self._checking(table):
            while row_id != 0:
                row = self._row(table, f"parent, {columns}", row_id)
                if validation.integer(row[0]) >= row_id:
                    raise ValueError("a stack's parent does not come before it")
                found.append(decode(row[1:]))
                row_id = row[0]
        return tuple(reversed(found))

    def _process(self, row: Row) -> Process:
        pid, command, parent, python, layout = row
        number, text = validation.integer, validation.text
        command = redacted(text(command)) if self._redact else text(command)
        return Process(number(pid), command, number(parent), text(python), text(layout))

    def _thread(self, row: Row) -> Thread:
        if row[0] not in self.processes:
            raise ValueError("it refers to a process that does not exist")
        return Thread(self.processes[row[0]], validation.integer(row[1]), validation.text(row[2]))

    def _cause(self, row: Row) -> Cause:
        kind, name, action = map(validation.text, row[:3])
        cause = Cause(kind, name, action, validation.address(row[3]), validation.integer(row[4]))
        return cause.redacted() if self._redact else cause

    def _cause_of_status(self, row: Row) -> Cause | None:
        validation.check_ids([validation.integer(row[0])], 0, len(self._causes))
        return self._causes.get(row[0])

    def _frame(self, row: Row) -> Frame:
        kind, name, file, line, first_line, library, full_name, inlined, plumbing = row
        return Frame(
            data.Kind(kind),
            validation.item(self._texts, name),
            validation.item(self._texts, file),
            validation.integer(line),
            validation.integer(first_line),
            validation.item(self._texts, library),
            validation.item(self._texts, full_name),
            bool(inlined),
            bool(plumbing),
        )

    def _native(self, row: Row) -> data.NativeFrame:
        columns = "library, offset, stack, role, build_id, pieces, evidence"
        library, offset, stack, role, build_id, stored, evidence = self._row(
            "sites", columns, row[0]
        )
        path = validation.item(self._texts, library)
        calls, at = self.stack(stack), validation.address(offset)
        pieces = (
            pieces_from_names(calls) if self.version == 1 else validation.pieces(stored, len(calls))
        )
        build_id = validation.item(self._texts, build_id)
        location = data.CodeLocation(
            path, at, calls, data.Role(role), pieces, build_id, data.Evidence(evidence)
        )
        sp = validation.address(row[1])
        holds = tuple(map(int, validation.text(row[3] or "").split()))
        return data.NativeFrame(location, sp, sp + validation.integer(row[2]), holds)

    def _frame_group(self, row: Row) -> data.FrameGroup:
        return data.FrameGroup(validation.address(row[0]), self.stack(row[1]), bool(row[2]))

    @contextlib.contextmanager
    def _checking(self, table: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise DamagedRecording(self.path, f"in `{table}`, {str(error)[:200]}") from None


@lru_cache(maxsize=1024)  # each labelled span has rows of its own
def _status(row: Row) -> Status:
    return Status(State(row[0]), validation.text(row[1]), Gil(row[2]), bool(row[3]), bool(row[4]))


def _traits(row: Row) -> Trait:
    return Trait(validation.integer(row[0]) & sum(Trait))


def _locks(row: Row) -> tuple[int, ...]:
    return () if row[0] is None else tuple(map(int, validation.text(row[0]).split()))


def _source(row: Row) -> SourceFile:
    file, path, digest = map(validation.text, row[:3])
    return SourceFile(file, path, digest, None if row[3] is None else validation.text(row[3]))


def _verdict(row: Row) -> Grade:
    return Grade(Quality(row[0]), validation.reason(row[1]))
