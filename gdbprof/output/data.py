"""Write any question's answer as JSON, or its main list as CSV. docs/json.md has the fields."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import islice
from typing import Any

from gdbprof.analysis.display import Label, label_of
from gdbprof.analysis.mine import Mine
from gdbprof.analysis.profile import Profile
from gdbprof.model.frames import Kind
from gdbprof.output.header import header_of
from gdbprof.output.question import Question
from gdbprof.output.text import printable
from gdbprof.version import VERSION

JSON_VERSION = 1  # rises only if a key is removed or changes its meaning
_DIGITS = 6


class Encoder:
    """Turns plain data into what `json` can write."""

    def __init__(self, profile: Profile) -> None:
        mine, display = Mine(profile.display.mine), profile.display
        same = display.file_names.same if display.file_names else {}
        self._paths: dict[tuple[Kind, str], set[str]] = {}
        self._mine: set[tuple[Kind, str]] = set()
        for frame in profile.catalog.files.uses():
            key = frame.kind, label_of(frame, display).file
            self._paths.setdefault(key, set()).add(same.get(frame.file, frame.file))
            if mine.has(frame):
                self._mine.add(key)

    def encode(self, value: object, limit: int | None = None) -> Any:
        if isinstance(value, Label):
            return self._frame(value)
        if isinstance(value, Enum):
            return value.value if isinstance(value.value, str) else value.name.lower()
        if isinstance(value, float):
            return round(value, _DIGITS) if math.isfinite(value) else None
        if isinstance(value, str | int | None):
            return value
        if dataclasses.is_dataclass(value):
            value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        elif hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, Mapping):
            return {self.encode(key): self.encode(each, limit) for key, each in value.items()}
        assert isinstance(value, Iterable), value
        return [self.encode(each) for each in islice(value, limit)]

    def _frame(self, label: Label) -> dict[str, object]:
        paths = self._paths.get((label.kind, label.file), set())
        return {
            "kind": label.kind.value,
            "name": label.name,
            "file": label.file,
            "path": next(iter(paths)) if len(paths) == 1 else "",
            "line": label.line,
            "library": label.library,
            "mine": (label.kind, label.file) in self._mine,
        }


def as_json(question: Question[Any], profile: Profile, limit: int | None) -> str:
    """The answer as JSON, with at most `limit` items in each of its outermost lists."""
    profile = question.about(profile)
    answer, encoder = question.answer(profile), Encoder(profile)
    header = encoder.encode(header_of(profile))
    return json_document(question.name, header, encoder.encode(answer, limit))


def json_document(question: str, header: object, answer: object) -> str:
    versions = {"version": JSON_VERSION, "gdbprof": VERSION}
    document = versions | {"question": question, "header": header, "answer": answer}
    return json.dumps(document, indent=1) + "\n"


def as_csv(question: Question[Any], profile: Profile, limit: int | None) -> str:
    profile = question.about(profile)
    encoded = Encoder(profile).encode(question.rows(question.answer(profile)), limit)
    rows, text = [dict(_cells(row, "")) for row in encoded], io.StringIO()
    writer = csv.DictWriter(
        text, list({name: None for row in rows for name in row}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _cells(value: object, name: str) -> Iterator[tuple[str, object]]:
    """A nested object gets a column for each key, and a list is JSON in one cell."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _cells(each, f"{name}.{printable(key)}" if name else key)
    elif isinstance(value, list):
        yield name, json.dumps(value)
    elif isinstance(value, str):
        # A spreadsheet would run a cell that begins like a formula.
        yield name, "'" * value.startswith(("=", "+", "-", "@")) + printable(value)
    elif value is not None:
        yield name, value
