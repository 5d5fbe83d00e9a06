"""A layout: the offsets and conventions of one kind of CPython build."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from enum import Enum
from typing import Any

from gdbprof.cpython.fields import REQUIRED
from gdbprof.cpython.line_tables import DECODERS

LAYOUT_FORMAT = 1
MAX_OFFSET = 1 << 24
MAX_MEMBER_OFFSET = 4096  # in frames, code objects and the like, which are read whole
TAG_BITS = 3  # from 3.14 the low bits of a reference in a frame are flags; both are set for an int
Version = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Conventions:
    """What the numbers in a build's structures mean, which its types do not say."""

    line_table: str  # a key of line_tables.DECODERS
    anchor: str  # "held", "cframe" or "shim" (see cpython.frame_groups); "none" pairs by order
    index_scale: int = 1  # bytes for each unit of frame.instruction_index
    executing_state: int | None = None  # frame.state of a frame that the loop is running
    generator_owner: int | None = None
    shim_owners: tuple[int, ...] = ()
    # A generator that waits in `yield from` or `await` is at one of these opcodes,
    awaiting_opcodes: tuple[int, ...] = ()
    awaiting_argument: int = 0  # and the opcode's argument has these bits set
    instrumented_opcodes: tuple[int, ...] = ()  # what sys.monitoring puts in their place
    # Where an instance with Py_TPFLAGS_MANAGED_DICT keeps its attributes: see objects.dicts
    managed_dict: str = ""
    # A generator's state before it starts and while it runs. Those between are suspended,
    generator_states: tuple[int, ...] = ()
    delegating_states: tuple[int, ...] = ()  # and these, if any, are in `yield from` or `await`
    delegate_depth: int = 1  # how far below the top of its stack is what it waits for


# Each row holds from its version on, and names the change in CPython that it follows.
_CONVENTIONS: dict[tuple[int, int], dict[str, Any]] = {
    (2, 7): {"line_table": "unsigned lnotab", "anchor": "held"},
    # bpo-26107 let lines go backwards
    (3, 6): {"line_table": "lnotab", "executing_state": 1},
    # PEP 626; f_lasti counts instructions; only the loop makes f_stackdepth negative
    (3, 10): {"line_table": "linetable", "index_scale": 2, "executing_state": -1},
    # PEP 657; Python calls Python within one call of the loop
    (3, 11): {"line_table": "locations", "anchor": "cframe", "generator_owner": 1},
    # an entry shim on the C stack; generators can be resumed within one call of the loop. 150 is
    # YIELD_VALUE
    (3, 12): {"shim_owners": (3,), "awaiting_opcodes": (150,), "instrumented_opcodes": (243,)},
    # no cframe; a suspended frame points at the RESUME or RESUME_CHECK that it will run next
    (3, 13): {
        "anchor": "shim",
        "awaiting_opcodes": (149, 207),
        "awaiting_argument": 2,
        "instrumented_opcodes": (236,),
    },
    (3, 14): {
        "shim_owners": (3, 4),
        "awaiting_opcodes": (128, 196),
        "instrumented_opcodes": (245,),
    },
    (3, 15): {
        "shim_owners": (3,),
        "awaiting_opcodes": (128, 200, 201),
        "instrumented_opcodes": (244,),
    },
}
_OBJECT_CONVENTIONS: dict[tuple[int, int], dict[str, Any]] = {
    (3, 10): {"generator_states": (-2, 0)},
    # an instance's dict is made only when it is asked for
    (3, 11): {"managed_dict": "beside"},
    (3, 12): {"managed_dict": "tagged"},
    # values move into the instance; FRAME_SUSPENDED_YIELD_FROM
    (3, 13): {"managed_dict": "inline", "generator_states": (-3, 0), "delegating_states": (-1,)},
    # states count from zero; SEND keeps an index above its receiver
    (3, 15): {"generator_states": (0, 4), "delegating_states": (2, 3), "delegate_depth": 2},
}
_NEEDED_BY_ANCHOR = {
    "held": ("frame.instruction_index", "thread.frame"),
    "cframe": (
        "frame.instruction",
        "frame.owner",
        "thread.cframe",
        "cframe.frame",
        "code.instructions",
    ),
    "shim": ("frame.instruction", "frame.owner", "thread.frame", "code.instructions"),
    "none": ("frame.instruction", "frame.owner", "thread.frame", "code.instructions"),
}


def conventions_of(version: Version) -> Conventions:
    values: dict[str, Any] = {}
    for since, changes in (*_CONVENTIONS.items(), *_OBJECT_CONVENTIONS.items()):
        if since <= max(version[:2], (2, 7)):
            values.update(changes)
    return Conventions(**values)


class Origin(Enum):
    """Where a layout came from. The value is how that reads, before any name."""

    PUBLISHED = "_Py_DebugOffsets"
    DWARF = "DWARF"
    HEADERS = "its headers"
    TABLE = "shipped table"
    FILE = "file"


@dataclass(frozen=True, slots=True)
class Layout:
    version: Version
    offsets: dict[str, int]
    conventions: Conventions
    origin: Origin  # not saved, nor is the name
    name: str = ""  # of its table or file
    over: Origin | None = None  # the origin of the offsets that the build does not publish

    @property
    def source(self) -> str:
        """Where it came from, in words."""
        return f"{self.origin.value} {self.name}".rstrip()

    def __getitem__(self, field: str) -> int:
        return self.offsets[field]

    def __contains__(self, field: str) -> bool:
        return field in self.offsets

    @property
    def free_threaded(self) -> bool:
        return "gil.enabled" in self

    @property
    def missing(self) -> list[str]:
        """The fields that reading a stack needs, and this layout lacks."""
        needed = [*REQUIRED, *_NEEDED_BY_ANCHOR[self.conventions.anchor]]
        if self.version >= (3,):
            needed += ["str.length", "str.ascii_data", "str.compact_data"]
            needed += ["str.kind_bit", "str.compact_bit", "str.ascii_bit"]
        if self.version >= (3, 7):
            needed.append("runtime.interpreters")
        return [field for field in needed if field not in self]

    def to_json(self) -> str:
        content = {
            "format": LAYOUT_FORMAT,
            "version": ".".join(map(str, self.version)),
            "conventions": dataclasses.asdict(self.conventions),
            "offsets": self.offsets,
        }
        return json.dumps(content, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: Origin, name: str = "") -> Layout:
        """Raises ValueError, with the cause, for anything but a usable layout."""
        try:
            content = json.loads(text)
            if content["format"] != LAYOUT_FORMAT:
                raise ValueError(f"its format is {content['format']!r}, not {LAYOUT_FORMAT}")
            major, minor, micro = map(int, content["version"].split("."))
            given: dict[str, Any] = {
                key: tuple(value) if isinstance(value, list) else value
                for key, value in content["conventions"].items()
            }
            usual = conventions_of((major, minor, micro)).instrumented_opcodes
            given.setdefault("instrumented_opcodes", usual)
            conventions = Conventions(**given)
            layout = cls((major, minor, micro), dict(content["offsets"]), conventions, origin, name)
            if conventions.line_table not in DECODERS:
                raise ValueError(f"no line table is called {conventions.line_table!r}")
            missing = layout.missing
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"it is not shaped like a layout ({error!r})") from None
        for field, offset in layout.offsets.items():
            small = field.startswith(("frame.", "code.", "str.", "object.", "bytes."))
            limit = MAX_MEMBER_OFFSET if small else MAX_OFFSET
            if not isinstance(offset, int) or not 0 <= offset < limit:
                raise ValueError(f"the offset of {field} is {offset!r}")
        if missing:
            raise ValueError(f"it lacks {', '.join(missing)}")
        return layout
