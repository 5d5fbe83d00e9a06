"""Load the C capture library, and mirror the structures of capture.h."""

from __future__ import annotations

import ctypes
import functools
import logging
from ctypes import c_bool, c_char, c_char_p, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

PATH = Path(__file__).with_name("libcapture.so")
WAITING, CLAIMED, STOPPING, CAPTURED, UNMOVED, FAILED = range(6)  # a slot's status
UNREADABLE, SKIPPED = 1, 2  # in the low bits of a page's address
_VERSION = 2
_log = logging.getLogger(__name__)


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Chain(ctypes.Structure):
    _fields_ = (
        ("heads", c_uint64 * 4),
        *_fields(c_int64, "hop hop_link"),
        *_fields(c_uint64, "start size link code position position_size flag skipped_flags"),
        *_fields(c_uint64, "code_mask limit code_size"),
        ("members", c_uint64 * 4),
        ("length", c_uint64),
        ("settled", c_char_p),
        ("settled_count", c_uint64),
    )


class Guard(ctypes.Structure):
    _fields_ = (
        *_fields(c_int64, "may_stop sleeps"),
        ("gil", c_uint64 * 6),
        ("hazards", c_char_p),
        ("hazard_count", c_uint64),
        ("cleared", c_char_p),
        ("cleared_count", c_uint64),
    )


class Plan(ctypes.Structure):
    _fields_ = (
        *_fields(c_int64, "pid tid cpu schedstat syscall stat sched"),
        ("ring", c_void_p),
        *_fields(c_uint64, "ring_page sp_from_end"),
        ("sets", c_uint64 * 4),
        *_fields(c_uint64, "sp_index result_index wants_stack"),
        ("stack", c_uint64 * 6),
        ("spans", c_char_p),
        ("span_count", c_uint64),
        ("chain", Chain),
        ("guard", Guard),
        ("known_runs", c_char * 64),
        ("known_line", c_char * 256),
    )


class Result(ctypes.Structure):
    _fields_ = (
        *_fields(c_int64, "error cpu is_here gap delay sleeps is_still held"),
        *_fields(c_uint64, "holds_gil code position depth page_count is_full"),
        *_fields(c_uint64, "was_stopped is_job_stop has_signal register_count"),
        ("registers", c_uint64 * 64),
        ("switch_size", c_uint64),
        ("switch_record", ctypes.c_uint8 * 1024),
        ("runs", c_char * 64),
        ("line", c_char * 256),
    )


class Slot(ctypes.Structure):
    _fields_ = (
        ("status", c_int64),
        ("plan", Plan),
        ("result", Result),
        ("capacity", c_uint64),
        *_fields(c_void_p, "addresses table pages"),
        ("unread", c_uint64),
        ("next", c_void_p),
    )


_FUNCTIONS: dict[str, tuple[Any, tuple[Any, ...]]] = {
    "capture_now": (None, (c_void_p, c_int64, c_int64)),
    "capture_open": (ctypes.c_int, ()),
    "capture_reaches": (c_bool, (c_int64,)),
    "capture_arm": (None, (c_char_p, c_uint64, c_char_p, c_uint64, c_int64, c_int64)),
    "capture_disarm": (None, ()),
    "capture_is_busy": (c_bool, ()),
    "capture_status": (c_int64, (c_void_p,)),
    "traps_start": (c_bool, (c_int64, c_void_p, c_int64)),
    "traps_get": (c_void_p, (c_int64, c_uint64)),
    "traps_move": (c_bool, (c_void_p, c_int64, c_int64)),
    "traps_spring": (c_bool, (c_void_p, c_int64)),
    "traps_take_sample_count": (c_int64, ()),
}


@functools.cache
def load(path: Path = PATH) -> ctypes.PyDLL | None:
    """None if the library was not built, or was built from other sources."""
    try:
        library = ctypes.PyDLL(str(path))
    except OSError as error:
        _log.info("the capture library cannot be loaded: %s", error)
        return None
    library.capture_signature.restype = c_uint64
    if library.capture_signature() != _VERSION << 32 | ctypes.sizeof(Slot):
        _log.info("the capture library %s is from another version of gdbprof", path)
        return None
    for name, (result, arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
