"""Run a command under a seccomp filter: `python denying.py CALL,CALL COMMAND…`.

The calls fail with EPERM, as in a container. A call written with `!` kills the process instead.
"""

import ctypes
import errno
import os
import struct
import sys

NUMBERS = {
    "x86_64": {
        "ptrace": 101,
        "sched_setscheduler": 144,
        "sched_setaffinity": 203,
        "restart_syscall": 219,
        "perf_event_open": 298,
        "process_vm_readv": 310,
        "sched_setattr": 314,
    },
    "aarch64": {
        "ptrace": 117,
        "sched_setscheduler": 119,
        "sched_setaffinity": 122,
        "restart_syscall": 128,
        "perf_event_open": 241,
        "process_vm_readv": 270,
        "sched_setattr": 274,
    },
}
_INSTRUCTION = struct.Struct("HBBI")
_LOAD_NUMBER, _SKIP_UNLESS, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL, _KILL = 0x7FFF0000, 0x50000 | errno.EPERM, 0x80000000
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2


def denying(*calls):
    """A prefix for a command."""
    return (sys.executable, "-I", __file__, ",".join(calls))


def main(calls, *command):
    program = _INSTRUCTION.pack(_LOAD_NUMBER, 0, 0, 0)
    for call in calls.split(","):
        number = NUMBERS[os.uname().machine][call.rstrip("!")]
        program += _INSTRUCTION.pack(_SKIP_UNLESS, 0, 1, number)
        program += _INSTRUCTION.pack(_RETURN, 0, 0, _KILL if call.endswith("!") else _FAIL)
    program += _INSTRUCTION.pack(_RETURN, 0, 0, _ALLOW)
    held = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(held))
    prctl = ctypes.CDLL(None).prctl
    assert not prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0)))
    assert not prctl(_SET_SECCOMP, ctypes.c_long(_FILTER), described)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
