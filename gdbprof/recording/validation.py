"""Check the values in a recording's rows. SQLite lets any column hold any type.

Each check raises ValueError, which the reader turns into one error that names the table.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from gdbprof.model.dumps import Crash
from gdbprof.model.frames import Piece, Reason, Stage, clean_text
from gdbprof.model.samples import RunFacts, Span, Spans

T = TypeVar("T")


def integer(value: object) -> int:
    if type(value) is not int:
        raise ValueError("a value that should be a number is not one")
    return value


def text(value: object) -> str:
    if type(value) is not str:
        raise ValueError("a value that should be text is not")
    return clean_text(value)


def address(value: object) -> int:
    return integer(value) % (1 << 64)


def reason(value: object) -> Reason | None:
    return None if value is None else Reason(value)


def pieces(value: object, frames: int) -> tuple[Piece | None, ...]:
    try:
        rows = [] if value is None else json.loads(text(value))
        found = [row and Piece(text(row[0]), Stage(row[1]), bool(row[2])) for row in rows]
    except (TypeError, LookupError, RecursionError):
        raise ValueError("a list of pieces is malformed") from None
    return tuple(each or None for each in found[:frames])


def crash(value: object) -> Crash | None:
    if value is None:
        return None
    try:
        pid, tid, number, cause, at, instruction, place = json.loads(text(value))
    except (TypeError, RecursionError):
        raise ValueError("a crash is malformed") from None
    where = None if at is None else address(at)
    return Crash(
        integer(pid),
        integer(tid),
        integer(number),
        text(cause),
        where,
        text(instruction),
        text(place),
    )


def spans(value: object) -> Spans:
    try:
        return tuple(
            Span(tuple((text(key), text(own)) for key, own in pairs), integer(began))
            for pairs, began in ([] if value is None else json.loads(text(value)))
        )
    except (TypeError, RecursionError):
        raise ValueError("a list of labels is malformed") from None


def item(rows: Sequence[T], row_id: object) -> T:
    """Look an id up in a list of a table's rows whose item 0 stands for id 0."""
    index = integer(row_id)
    if not 0 <= index < len(rows):
        raise ValueError(f"it refers to a row {index} that does not exist")
    return rows[index]


def check_ids(column: Sequence[int], first: int, last: int) -> None:
    if min(column) < first or max(column) > last:
        raise ValueError("it refers to a row that does not exist")


_FACT_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["rate", "started", "duration"], (float, int)),
    **dict.fromkeys(["ticks", "missed", "cut_calls", "children", "piece"], (int,)),
    **dict.fromkeys(["host", "version", "engine"], (str,)),
    **dict.fromkeys(["rank", "exit_code"], (int, type(None))),
    **dict.fromkeys(["idle", "native", "subprocesses", "tasks", "complete", "waits"], (bool,)),
    "memory": (bool,),
    **dict.fromkeys(["notes", "group_by"], (list,)),
}


def facts(rows: Iterable[tuple[Any, Any]]) -> RunFacts:
    """Check and decode the facts. Unknown names are ignored, so a new fact needs no new format."""
    found: dict[str, Any] = {}
    for name, stored in rows:
        if name not in _FACT_TYPES:
            continue
        try:
            value = json.loads(text(stored))
        except RecursionError:
            raise ValueError(f"`{name}` has the wrong type") from None
        if type(value) not in _FACT_TYPES[name]:
            raise ValueError(f"`{name}` has the wrong type")
        if isinstance(value, list):
            value = tuple(map(text, value))
        elif isinstance(value, str):
            value = text(value)
        elif value is not None and not (-256 if name == "exit_code" else 0) <= value < 1e12:
            raise ValueError(f"`{name}` is out of range")
        found[name] = value
    if found.get("rate", 0) < 1e-9:
        raise ValueError("there is no rate")
    return RunFacts(**found)
