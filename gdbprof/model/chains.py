"""Where a thread's frames and stack lie, as offsets for code that knows nothing of CPython."""

from __future__ import annotations

from typing import NamedTuple

MAX_HEADS = 4


class FrameChain(NamedTuple):
    """Linked lists of frames, each of which points to a code object."""

    heads: tuple[int, ...]  # the addresses of the pointers at which the lists begin
    # If this is not negative, a head leads to a list of anchors. The first anchor points to the
    # first frame at this offset, and each anchor points to the next at `hop_link`.
    hop: int
    hop_link: int
    start: int  # with `size`, the bytes of a frame that are needed
    size: int
    link: int  # the offsets in a frame of its caller, code object, position and flag
    code: int
    position: int
    position_size: int
    flag: int
    skipped_flags: int  # a bit for each value of the flag that marks a frame without code
    code_mask: int  # masks the tag bits out of the pointer to the code
    limit: int  # frames in one list
    code_size: int  # the bytes of a code object that are needed
    members: tuple[int, ...]  # the offsets in a code object of the pointers to its strings
    length: int  # the offset in such a string of its length
    settled: bytes = b""  # the sorted addresses of long-lived code objects, which are not copied


class Comparison(NamedTuple):
    """A test that holds if the number of `size` bytes at `address` has this value."""

    address: int
    size: int
    value: int


class StackExtent(NamedTuple):
    """Where the C stack may end. `TargetReader` chooses among these in the same way."""

    low: int  # with `high`, the thread's own stack
    high: int
    thread_pointer: int  # ends the stack of a thread that has forked
    red_zone: int
    max_stack: int
    foreign_stack: int  # bytes to copy of any other stack
