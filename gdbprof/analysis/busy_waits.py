"""Recognise from its native frames that a thread waits in MPI, CUDA or NCCL.

These libraries wait by polling, so the thread looks busy. They also move data in the same loops.
A stack counts as a wait only if nothing below the polling function copies or reduces.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import islice, takewhile

from gdbprof.analysis.origins import is_system
from gdbprof.model.frames import Frame, Kind, marker

MPI_WAIT = marker("MPI wait")
CUDA_WAIT = marker("CUDA wait")
NCCL_WAIT = marker("NCCL wait")

_MAX_DEPTH = 60  # frames from the leaf
_MPI_LIBRARY = re.compile(
    r"(?:lib(?:mpi\w*|open-pal|open-rte|uc[pstm]\w*|fabric|psm\w*|pmix)|mca_\w+)[-.]"
)
_MPI_CALL = re.compile(r"\bP?MPI_[A-Z]")
_MPI_ONLY_WAITS = re.compile(r"\bP?MPI_(?:Barrier|Probe|Mprobe)\b")
_MPI_POLLS = re.compile(
    r"opal_progress|ompi_(?:request_\w*wait|sync_wait)|MPIDI?_(?:CH3I?_)?[pP]rogress"
    r"|uc[pt]_worker_progress|o?fi_cq_read"
)
_CUDA_WAITS = re.compile(r"cu(?:da)?(?:Stream|Event|Device|Thread|Ctx)Synchronize")
_NCCL_WAITS = re.compile(
    r"(?:ncclSocket|socket)Wait|bootstrap\w*Barrier|ncclCpuBarrier|ncclCommIntraBarrier"
)
_NCCL_LOOPS = re.compile(r"ncclProxyProgress\b")
_MOVES_DATA = re.compile(
    r"mem(?:cpy|move|set)|process_vm_|(?:\b|_)(?:un)?pack|_op_|MPIR_(?:SUM|PROD|M[AI][XN]|Reduce_local)"
    r"|^(?:__libc_|__GI_+|__)?(?:send(?:to|msg)?|p?writev?|readv)$"
)


def busy_wait(leaf_first: Iterable[Frame], polling: Container[Frame] = ()) -> Frame | None:
    """The marker for a stack, or None if it is at work.

    `polling` has the functions of a stripped MPI that are known to poll, as `function_of` gives.
    """
    frames = native_leaf(leaf_first)
    own = next((frame for frame in frames if not is_system(frame.library)), None)
    if own is None:
        return None
    if any(_CUDA_WAITS.match(frame.name) for frame in frames):
        return CUDA_WAIT
    yields = any(frame.name.endswith("sched_yield") for frame in frames[: frames.index(own)])
    library = own.library.rpartition("/")[2]
    if yields and library.startswith("libcuda."):
        return CUDA_WAIT
    if _NCCL_LOOPS.match(own.name) or (yields and library.startswith("libnccl")):
        return NCCL_WAIT
    if _is_idle_below(frames, _NCCL_WAITS):
        return NCCL_WAIT
    if not (is_mpi(own.library) and any(_MPI_CALL.search(frame.name) for frame in frames)):
        return None
    if yields or _is_idle_below(frames, _MPI_ONLY_WAITS):
        return MPI_WAIT
    is_polling = function_of(own) in polling or _is_idle_below(frames, _MPI_POLLS)
    return MPI_WAIT if is_polling and not _moves_data(frames[: frames.index(own) + 1]) else None


def native_leaf(leaf_first: Iterable[Frame]) -> list[Frame]:
    """The compiled frames below the innermost Python frame, without the kernel's."""
    below = takewhile(lambda frame: frame.kind is not Kind.PYTHON, islice(leaf_first, _MAX_DEPTH))
    return [f for f in below if f.kind is not Kind.MARKER and not f.name.endswith("@plt")]


def only_waits(frames: Sequence[Frame]) -> bool:
    """True if the stack is in an MPI call that has no data to move, such as a barrier."""
    return _is_idle_below(frames, _MPI_ONLY_WAITS)


def function_of(frame: Frame) -> Frame:
    return Frame(frame.kind, frame.name, library=frame.library)


@lru_cache(maxsize=4096)
def is_mpi(library: str) -> bool:
    """True for an MPI library, or a transport that MPI uses."""
    return bool(_MPI_LIBRARY.match(library.rpartition("/")[2]))


def may_busy_wait(frame: Frame) -> bool:
    """A quick test that some frame of each busy wait passes. CUDA and NCCL may be linked in."""
    return frame.kind is not Kind.PYTHON and bool(
        is_mpi(frame.library)
        or frame.library.rpartition("/")[2].startswith(("libcuda.", "libnccl"))
        or any(each.match(frame.name) for each in (_CUDA_WAITS, _NCCL_WAITS, _NCCL_LOOPS))
    )


def _is_idle_below(frames: Sequence[Frame], waits: re.Pattern[str]) -> bool:
    at = next((n for n, frame in enumerate(frames) if waits.match(frame.name)), None)
    return at is not None and not _moves_data(frames[:at])


def _moves_data(frames: Iterable[Frame]) -> bool:
    return any(_MOVES_DATA.search(frame.name) for frame in frames)
