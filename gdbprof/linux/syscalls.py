"""The few Linux calls that `os` lacks."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import resource
import signal
import struct

from gdbprof.arch import host_architecture

_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_mmap = _libc.mmap
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_mmap.restype = ctypes.c_long
_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_PR_SET_TIMERSLACK, _PERF_FLAG_FD_CLOEXEC = 29, 8
_PR_SET_PTRACER = 0x59616D61
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8


def die_with(parent: int, number: int = signal.SIGKILL) -> None:
    """Have the kernel signal the caller when the thread that forked it ends."""
    _prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def allow_tracing_by(pid: int) -> None:
    """Under Yama, let that process and its descendants trace the caller."""
    _prctl(_PR_SET_PTRACER, pid, 0, 0, 0)


def set_name(name: str) -> None:
    text = ctypes.create_string_buffer(name.encode())
    _prctl(_PR_SET_NAME, ctypes.addressof(text), 0, 0, 0)


def sharpen_timers() -> None:
    """Minimize the caller's timer slack, which by default delays wake-ups by 50 microseconds."""
    _prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)


def perf_event_open(attributes: bytes, tid: int, cpu: int = -1) -> int:
    return _open("perf_event_open", attributes, tid, cpu, -1, _PERF_FLAG_FD_CLOEXEC)


def map_for_reading(fd: int, size: int) -> int:
    """Map a file, and return its address, which `mmap` does not give for a read-only map."""
    address: int = _mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def unmap(address: int, size: int) -> None:
    _libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(size))


def pidfd_open(pid: int) -> int:
    """Like `os.pidfd_open`, which conda's Pythons lack."""
    return _open("pidfd_open", pid, 0)


def _open(call: str, *arguments: int | bytes) -> int:
    values = host_architecture().syscall_numbers[call], *arguments
    fd: int = _libc.syscall(*(ctypes.c_long(v) if isinstance(v, int) else v for v in values))
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def child_event_fd() -> int:
    """Block SIGCHLD, and return a descriptor that is readable while one is pending."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would also silence stops
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    mask = (1 << signal.SIGCHLD - 1).to_bytes(128, "little")
    return int(_libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC))


def drain(fd: int) -> None:
    with contextlib.suppress(BlockingIOError):
        os.read(fd, 4096)


def robust_list(tid: int) -> int:
    """The address that a thread's C library gave the kernel, or zero."""
    head, size = ctypes.c_ulong(), ctypes.c_ulong()
    number = ctypes.c_long(host_architecture().syscall_numbers["get_robust_list"])
    _libc.syscall(number, ctypes.c_long(tid), ctypes.byref(head), ctypes.byref(size))
    return head.value


def wait_status(pidfd: int) -> int | None:
    """The wait status of a reaped process that was not our child. Needs Linux 6.15."""
    info = bytearray(struct.pack("Q56x", _PIDFD_INFO_EXIT))
    try:
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
    except OSError:
        return None
    known, status = struct.unpack("Q52xi", info)
    return int(status) if known & _PIDFD_INFO_EXIT else None


def close_all_but(*keep: int) -> None:
    """Close all other descriptors.

    Standard streams go to /dev/null, to keep their numbers taken.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for fd in {0, 1, 2} - set(keep):
        os.dup2(null, fd)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd not in keep:
            with contextlib.suppress(OSError):
                os.close(fd)


def raise_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
