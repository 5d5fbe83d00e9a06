"""Frames and stacks, as the stages hand them on. Every sequence here is root first.

These are named tuples because each sample hashes hundreds of them, which a tuple does in C.
"""

from __future__ import annotations

from enum import Enum, IntEnum
from typing import NamedTuple


class Kind(str, Enum):
    PYTHON = "python"
    CYTHON = "cython"
    NATIVE = "native"
    MARKER = "marker"  # not a call, but a note in square brackets: a gap, a task, a collection


class Frame(NamedTuple):
    """One call. An empty string or a zero stands for what is not known."""

    kind: Kind
    name: str
    file: str = ""
    line: int = 0
    first_line: int = 0  # where the function is defined
    library: str = ""  # the path of the ELF file that holds native code
    full_name: str = ""  # the qualified name or whole signature, where `name` is shorter
    inlined: bool = False
    plumbing: bool = False  # the interpreter's or Cython's own machinery, hidden by default


def marker(text: str) -> Frame:
    return Frame(Kind.MARKER, f"[{text}]")


SIGNAL_HANDLER = "<signal handler called>"
GREENLET_MARKER = marker("greenlet")
WAITING_FOR_CPU = marker("waiting for a CPU")


def clean_text(text: str) -> str:
    """Escape lone surrogates (a path's undecodable bytes), which no file or terminal accepts."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


class Quality(str, Enum):
    EXACT = "exact"  # the native stack is whole; each frame group is tied to it by address
    ORDERED = "ordered"  # frame groups and loop frames are paired by order; their counts agree
    PARTIAL = "partial"  # a stack is cut or the two disagree; a marker shows where


class Reason(str, Enum):
    """Why a sample is less than exact."""

    NO_UNWIND_DATA = "no-unwind-data"
    UNKNOWN_CODE = "unknown-code"
    UNREADABLE_LIBRARY = "unreadable-library"
    UNKNOWN_REGISTER = "unknown-register"
    BROKEN_NATIVE_STACK = "broken-native-stack"
    UNWINDER_FAILED = "unwinder-failed"
    TOO_DEEP = "too-deep"
    JUMPING = "jumping"
    STACK_SWITCH = "stack-switch"
    GREENLET_SWITCH = "greenlet-switch"
    BROKEN_PYTHON_STACK = "broken-python-stack"
    NO_LAYOUT = "no-layout"
    NO_THREAD_STATE = "no-thread-state"
    NO_ANCHOR = "no-anchor"
    STACKS_DISAGREE = "stacks-disagree"
    NOT_COPIED = "not-copied"
    NOT_STOPPED = "not-stopped"
    NOT_UNWOUND = "not-unwound"
    INTERNAL_ERROR = "internal-error"


LOOP_NAMES = ("_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx")  # the second is a wrapper from 3.6


class Role(str, Enum):
    """What a native function means to the merge."""

    OTHER = "other"
    LOOP = "loop"  # the interpreter loop
    INTERPRETER = "interpreter"  # the interpreter's other code, which may have the loop inlined
    COLLECTOR = "collector"  # runs a garbage collection
    GREENLET_START = "greenlet-start"  # the root of a greenlet's own part of the C stack
    GREENLET_SWITCH = "greenlet-switch"  # swaps the C stack for another
    GREENLET = "greenlet"  # nameless code of the greenlet library, which may be either
    GENERATED = "generated"  # nameless code that was made at run time
    COMPILED = "compiled"  # Python that Nuitka has compiled, whose frames no loop executes


class Evidence(str, Enum):
    """What shows the way from a native frame to its caller."""

    UNWIND_DATA = "unwind-data"  # its library's; also for a frame whose caller is not known
    JIT_UNWIND_DATA = "jit-unwind-data"  # what a JIT has registered for debuggers
    FROM_ENTRY = "from-entry"  # its instructions, followed from the function's entry
    TO_RETURN = "to-return"  # its instructions, followed on to the function's return
    KNOWN_STUB = "known-stub"  # it is the start of a thread, or the return from a signal
    ONLY_CALLER = "only-caller"  # of all the calls of this function, just one fits the stack


class Stage(IntEnum):
    """The part that a C function plays in a Cython or mypyc function. Each calls a later stage."""

    SLOT = 0
    WRAPPER = 1  # parses the arguments
    BODY = 2
    C_BODY = 3
    REGION = 4  # an OpenMP parallel region


STAGE_SUFFIXES = (" [slot]", " [wrapper]", "", " [cdef]", " [parallel region]")  # of full names


class Piece(NamedTuple):
    """Which part of a source function a native frame is, where a compiler has made several."""

    function: str  # its whole name
    stage: Stage = Stage.BODY
    is_split: bool = False  # what gcc left behind when it inlined the function's first lines


class CodeLocation(NamedTuple):
    """A place in native code, with the calls that were inlined there."""

    library: str
    offset: int  # the address as the ELF file has it
    frames: tuple[Frame, ...]
    role: Role = Role.OTHER
    pieces: tuple[Piece | None, ...] = ()  # for each frame; empty if all are whole functions
    build_id: str = ""  # the library's, in hexadecimal
    evidence: Evidence = Evidence.UNWIND_DATA


class NativeFrame(NamedTuple):
    """A physical frame. It owns the stack addresses from `sp` up to, but excluding, `cfa`."""

    location: CodeLocation
    sp: int
    cfa: int  # equals `sp` where unwinding ended and the extent is not known
    holds: tuple[int, ...] = ()  # Python frame objects whose address is in its registers or slots


class NativeStack(NamedTuple):
    frames: tuple[NativeFrame, ...] = ()
    cut: Reason | None = None  # why the callers of the first frame are not known
    in_greenlet: bool = False  # the first frame starts a greenlet; what is above is not its own
    below: tuple[Frame, ...] = ()  # the kernel's frames, and the mark of waiting for a CPU


class Proof(str, Enum):
    """How a frame group's anchor ties the group to a native frame."""

    EXTENT = "extent"  # the anchor is an object on the C stack, inside that frame
    HELD = "held"  # the anchor is the frame object, whose address the loop's frame holds
    NONE = "none"  # there are no anchors; only order is left


class FrameGroup(NamedTuple):
    """The Python frames that one call of the interpreter loop is executing.

    An idle group without frames shows only that its loop has no frames left.
    """

    anchor: int
    frames: tuple[Frame, ...]
    idle: bool = False  # linked into the stack, but maybe not executing: throw() does this

    @property
    def is_compiled(self) -> bool:
        """True for the one frame of a function that native code executes. It has no anchor."""
        return self.idle and not self.anchor


class PythonStack(NamedTuple):
    runs: tuple[FrameGroup, ...] = ()  # the frame groups; bundles store them under this name
    proof: Proof = Proof.EXTENT
    damage: Reason | None = None  # why frames may be missing at the root
    parents: tuple[Frame, ...] = ()  # the frames of a running greenlet's parents
    # The only damage is a frame that has not begun, whose link the loop may not have stored yet.
    is_unbegun: bool = False


class Merge(NamedTuple):
    frames: tuple[Frame, ...]
    quality: Quality
    reason: Reason | None = None
    hosts: tuple[int | None, ...] = ()  # for each frame group, the index of its native frame
