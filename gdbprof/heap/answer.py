"""What a census found, as plain data. The text and the JSON only render it."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gdbprof.model.errors import GdbprofError

_MAX_FILE = 64 << 20  # bytes
# How a path is known. "certain": each step is a reference. "inferred": one step is only a pointer
# in a C structure. "native": the first object is held by references that cannot be read. "garbage":
# only garbage refers to the first object.
Basis = Literal["certain", "inferred", "native", "garbage"]


@dataclass(frozen=True, slots=True)
class TypeRow:
    name: str
    count: int
    bytes: int


@dataclass(frozen=True, slots=True)
class HoldingPath:
    """The objects of one type that one path reaches first."""

    path: str
    type: str
    count: int
    bytes: int
    reached_bytes: int  # bytes of all objects that are first reached by this path, or through it
    basis: Basis


@dataclass(frozen=True, slots=True)
class Variable:
    """A global or local variable, with all that is first reached through it."""

    name: str
    count: int
    bytes: int
    holders: tuple[HoldingPath, ...]  # its largest paths


@dataclass(frozen=True, slots=True)
class Arenas:
    allocator: str
    bytes: int
    used_bytes: int


@dataclass(frozen=True, slots=True)
class Change:
    """What happened while the heap was read."""

    held_still: bool
    blocks: int  # the net changes of the blocks in use in each pymalloc pool, added up
    lost_references: int
    resident_bytes: int


@dataclass(frozen=True, slots=True)
class Growth:
    """Differences from an earlier census, which may be negative."""

    resident_bytes: int | None
    count: int
    bytes: int
    types: tuple[TypeRow, ...]


@dataclass(frozen=True, slots=True)
class Census:
    pid: int
    command: str
    python: str
    resident_bytes: int | None  # None for a core
    anonymous_bytes: int | None
    count: int
    bytes: int
    arenas: Arenas | None
    malloc_free_bytes: int | None  # freed, but resident; None where that cannot be read
    change: Change
    findings: tuple[str, ...]  # what the numbers mean
    notes: tuple[str, ...]  # what was not seen
    types: tuple[TypeRow, ...]  # the largest first
    holders: tuple[HoldingPath, ...] | None = None
    variables: tuple[Variable, ...] | None = None
    growth: Growth | None = None

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)


@dataclass(frozen=True, slots=True)
class Earlier:
    resident_bytes: int | None
    types: dict[str, TypeRow]


def load_earlier(path: Path) -> Earlier:
    try:
        with path.open("rb") as stream:
            content = json.loads(stream.read(_MAX_FILE))
        rows = [
            TypeRow(t["name"], _whole(t["count"]), _whole(t["bytes"])) for t in content["types"]
        ]
        if not all(isinstance(row.name, str) for row in rows):
            raise TypeError
        resident = content.get("resident_bytes")
        return Earlier(None if resident is None else _whole(resident), {r.name: r for r in rows})
    except OSError as error:
        cause = error.strerror or str(error)
    except (ValueError, LookupError, TypeError, RecursionError):
        cause = "it is not the JSON of an earlier census"
    raise GdbprofError(
        f"Cannot use {path} for --since: {cause}.",
        "Save a census with `gdbprof heap --pid N --json > FILE`.",
    )


def _whole(number: Any) -> int:
    if not isinstance(number, int) or not 0 <= number < 1 << 64:
        raise TypeError
    return number


def since(census: Census, earlier: Earlier) -> Census:
    now, none, rows = {row.name: row for row in census.types}, TypeRow("", 0, 0), []
    for name in now.keys() | earlier.types.keys():
        new, old = now.get(name, none), earlier.types.get(name, none)
        if (new.count, new.bytes) != (old.count, old.bytes):
            rows.append(TypeRow(name, new.count - old.count, new.bytes - old.bytes))
    rows.sort(key=lambda row: (-row.bytes, row.name))
    resident = None
    if census.resident_bytes is not None and earlier.resident_bytes is not None:
        resident = census.resident_bytes - earlier.resident_bytes
    count, size = sum(row.count for row in rows), sum(row.bytes for row in rows)
    return dataclasses.replace(census, growth=Growth(resident, count, size, tuple(rows)))
