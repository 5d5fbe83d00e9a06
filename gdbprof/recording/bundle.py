"""A bundle: the two stacks of some merges, in a small JSON file that replays them anywhere.

It holds names, paths and addresses, and no memory, locals or command line.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import (
    CodeLocation,
    Evidence,
    Frame,
    FrameGroup,
    Kind,
    NativeFrame,
    NativeStack,
    Proof,
    PythonStack,
    Quality,
    Reason,
    Role,
    clean_text,
)
from gdbprof.recording.migration import pieces_from_names
from gdbprof.version import VERSION

BUNDLE_FORMAT = 1
MAX_BUNDLE = 64 << 20  # bytes
_KEY = "gdbprof_bundle"
T = TypeVar("T")


class Case(NamedTuple):
    """One merge's inputs and its result."""

    title: str
    build: str  # the interpreter, and where its layout came from
    native: NativeStack
    python: PythonStack
    collecting: bool
    merged: tuple[Frame, ...]
    quality: Quality
    reason: Reason | None


def encode(cases: Sequence[Case]) -> bytes:
    numbers: dict[Frame, int] = {}

    def ids(frames: Iterable[Frame]) -> list[int]:
        return [numbers.setdefault(frame, len(numbers)) for frame in frames]

    encoded = [
        {
            **case._asdict(),
            "native": {
                **case.native._asdict(),
                "below": ids(case.native.below),
                "evidence": [frame.location.evidence for frame in case.native.frames],
                "frames": [
                    [
                        location.library,
                        location.offset,
                        ids(location.frames),
                        location.role,
                        *extent,
                    ]
                    for location, *extent in case.native.frames
                ],
            },
            "python": {
                **case.python._asdict(),
                "runs": [[run.anchor, ids(run.frames), run.idle] for run in case.python.runs],
                "parents": ids(case.python.parents),
            },
            "merged": ids(case.merged),
        }
        for case in cases
    ]
    content = {_KEY: BUNDLE_FORMAT, "version": VERSION, "cases": encoded, "frames": list(numbers)}
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def looks_like_bundle(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return _KEY in stream.read(200).replace(b"\0", b"").decode(errors="replace")
    except OSError:
        return False


def load(path: Path) -> list[Case]:
    with path.open("rb") as stream:
        return decode(stream.read(MAX_BUNDLE + 1), str(path))


def decode(data: bytes, name: str) -> list[Case]:
    try:
        if len(data) > MAX_BUNDLE:
            raise ValueError(f"it is larger than {MAX_BUNDLE >> 20} MB")
        content = json.loads(data)
        if content[_KEY] != BUNDLE_FORMAT:
            raise GdbprofError(
                f"{name} is a bundle of format {content[_KEY]!r}, which this gdbprof cannot read.",
                "Upgrade gdbprof.",
            )
        frames = dict(enumerate(map(_frame, content["frames"])))
        return [_case(each, frames) for each in content["cases"]]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = str(error) if isinstance(error, ValueError) else "a part is missing or malformed"
        raise GdbprofError(
            f"{name} is a damaged bundle: {cause}.", "Save it again with `gdbprof explain --save`."
        ) from None


def _typed(value: Any, kind: type[T]) -> T:
    checked = clean_text(value) if isinstance(value, str) else value
    if not isinstance(checked, kind):
        raise TypeError
    return checked


def _frame(row: list[Any]) -> Frame:
    kinds = str, str, int, int, str, str, bool, bool
    members: list[Any] = [_typed(value, kind) for value, kind in zip(row[1:], kinds, strict=True)]
    return Frame(Kind(row[0]), *members)


def _reason(value: Any) -> Reason | None:
    return None if value is None else Reason(value)


def _location(library: Any, offset: Any, calls: tuple[Frame, ...], role: Any) -> CodeLocation:
    pieces = pieces_from_names(calls)
    return CodeLocation(_typed(library, str), _typed(offset, int), calls, Role(role), pieces)


def _case(case: dict[str, Any], frames: dict[int, Frame]) -> Case:
    def stack(ids: list[int]) -> tuple[Frame, ...]:
        return tuple(frames[number] for number in ids)

    native, python = case["native"], case["python"]
    kinds = native.get("evidence") or [Evidence.UNWIND_DATA] * len(native["frames"])
    native_frames = tuple(
        NativeFrame(
            _location(library, offset, stack(calls), role)._replace(evidence=Evidence(kind)),
            _typed(sp, int),
            _typed(cfa, int),
            tuple(_typed(address, int) for address in holds),
        )
        for (library, offset, calls, role, sp, cfa, holds), kind in zip(
            native["frames"], kinds, strict=True
        )
    )
    runs = tuple(
        FrameGroup(_typed(at, int), stack(ids), bool(idle)) for at, ids, idle in python["runs"]
    )
    return Case(
        _typed(case["title"], str),
        _typed(case["build"], str),
        NativeStack(
            native_frames,
            _reason(native["cut"]),
            bool(native["in_greenlet"]),
            stack(native.get("below", [])),
        ),
        PythonStack(
            runs, Proof(python["proof"]), _reason(python["damage"]), stack(python["parents"])
        ),
        bool(case["collecting"]),
        stack(case["merged"]),
        Quality(case["quality"]),
        _reason(case["reason"]),
    )
