"""All that is particular to x86-64 Linux. Another CPU needs another copy of this table."""

from __future__ import annotations

import re

NAME = "x86-64"
UNAME = "x86_64"
ELF_MACHINE = "EM_X86_64"
GDB_ARCHITECTURE = "i386:x86-64"
WORD = 8
PAGE = 4096
RED_ZONE = 128  # bytes below the stack pointer that a function may use
RELATIVE_RELOCATION = 8

# The kernel's user_regs_struct, which ptrace and core files share.
KERNEL_REGISTERS = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
    *("rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base"),
    *("ds", "es", "fs", "gs"),
)
# The order of gdb's register packet, and of the registers in a snapshot.
REGISTERS = (
    *("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp"),
    *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip"),
)
PC, SP, FP = (REGISTERS.index(name) for name in ("rip", "rsp", "rbp"))
CALLEE_SAVED = tuple(REGISTERS.index(name) for name in ("rbx", "rbp", "r12", "r13", "r14", "r15"))
SYSCALL_ARGUMENTS = tuple(map(REGISTERS.index, ("rdi", "rsi", "rdx", "r10", "r8", "r9")))
THREAD_POINTER, SYSCALL_NUMBER, SYSCALL_ARGUMENT = (
    KERNEL_REGISTERS.index(name) for name in ("fs_base", "orig_rax", "rdi")
)

# Offsets in the C library's thread descriptor, whose first word points to itself.
GLIBC_ROBUST_LIST = 0x2E0
TID_IN_DESCRIPTOR = (0x2D0, 0x30)  # glibc, musl

GET_ROBUST_LIST = 274
FUTEX = 202
RESTART_SYSCALL = 219
# The calls in which a thread is likely to be found. Others are shown by number.
_SYSCALLS = """
    0:read 1:write 2:open 3:close 4:stat 5:fstat 6:lstat 7:poll 8:lseek 9:mmap 10:mprotect
    11:munmap 12:brk 13:rt_sigaction 14:rt_sigprocmask 16:ioctl 17:pread64 18:pwrite64 19:readv
    20:writev 21:access 23:select 24:sched_yield 25:mremap 26:msync 28:madvise 34:pause
    35:nanosleep 39:getpid 40:sendfile 42:connect 43:accept 44:sendto 45:recvfrom 46:sendmsg
    47:recvmsg 56:clone 57:fork 58:vfork 59:execve 60:exit 61:wait4 62:kill 65:semop 69:msgsnd
    70:msgrcv 72:fcntl 73:flock 74:fsync 75:fdatasync 77:ftruncate 82:rename 83:mkdir 87:unlink
    128:rt_sigtimedwait 130:rt_sigsuspend 162:sync 202:futex 208:io_getevents 217:getdents64
    219:restart_syscall 220:semtimedop 228:clock_gettime 230:clock_nanosleep 231:exit_group
    232:epoll_wait 233:epoll_ctl 234:tgkill 242:mq_timedsend 243:mq_timedreceive 247:waitid
    257:openat 262:newfstatat 263:unlinkat 270:pselect6 271:ppoll 275:splice 281:epoll_pwait
    285:fallocate 288:accept4 295:preadv 296:pwritev 299:recvmmsg 307:sendmmsg 318:getrandom
    326:copy_file_range 332:statx 333:io_pgetevents 426:io_uring_enter 435:clone3
    441:epoll_pwait2 449:futex_waitv
"""
_SYSCALL_NAMES = {int(number): name for number, name in re.findall(r"(\d+):(\w+)", _SYSCALLS)}


def syscall_name(number: int) -> str:
    return _SYSCALL_NAMES.get(number) or (f"syscall {number}" if number >= 0 else "")


def general_registers(kernel: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(kernel[index] for index in _FROM_KERNEL)


_FROM_KERNEL = tuple(KERNEL_REGISTERS.index(name) for name in REGISTERS)

# `call rel32`, or an indirect call with each length of operand, ending where the bytes end.
_CALL = re.compile(
    rb"(\xe8....|\xff([\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54.."
    rb"|[\x15\x90-\x93\x95-\x97]....|[\x14\x94].....))\Z",
    re.DOTALL,
)
LONGEST_CALL = 7


# How a PLT entry goes on while it has pushed nothing: `jmp *slot`, maybe after `endbr64`.
PLT_JUMP = re.compile(rb"(\xf3\x0f\x1e\xfa)?\xf2?\xff\x25")
BRANCH_TARGET = b"\xf3\x0f\x1e\xfa"  # endbr64
PLT_ENTRY = 16
PLT_LAZY = re.compile(rb"\xf3\x0f\x1e\xfa\x68(....)", re.DOTALL)  # pushes its own number
_PLT_INSTRUCTION = re.compile(
    rb"\xf3\x0f\x1e\xfa|\xf2?(?:\xff\x25|\xe9)....|(?P<push>\x68|\xff\x35)....", re.DOTALL
)
# CPython's two trampolines. Each group spans the instructions at which one word is on the stack.
PERF_TRAMPOLINE = re.compile(
    rb"(?:\xf3\x0f\x1e\xfa)?(?:\x48\x83\xec\x08(?P<reserving>\xff\xd1\x48\x83\xc4\x08)"
    rb"|\x55(?P<saving>\x48\x89\xe5\xff\xd1\x5d))\xc3"
)
EXCEPTION_REGISTERS = tuple(map(REGISTERS.index, ("rax", "rdx")))


def plt_pushes(entry: bytes, offset: int) -> int | None:
    """The words above the return address at an instruction of a PLT entry, if it is a usual one."""
    pushes = int(entry.removeprefix(BRANCH_TARGET).startswith(b"\xff\x35"))  # the first entry
    at = 0
    while found := _PLT_INSTRUCTION.match(entry, at):
        if at == offset:
            return pushes
        at, pushes = found.end(), pushes + bool(found["push"])
    return None


def is_call(instruction: str) -> bool:
    return instruction.startswith("call")


def falls_through(instruction: str) -> bool:
    return not re.match(r"(?:notrack |bnd |repz )?(?:jmp|ret|ud2)", instruction)


def enters_handler(instruction: str) -> bool:
    """How gcc's `__builtin_eh_return` moves to the handler's stack."""
    return bool(re.match(r"mov\s+%rcx,%rsp", instruction))


def ends_with_call(code: bytes) -> bool:
    return _CALL.search(code) is not None


def direct_call_target(code: bytes, end: int) -> int | None:
    """Where the last instruction of `code`, which ends at the address `end`, calls."""
    return (
        end + int.from_bytes(code[-4:], "little", signed=True) if code[-5:-4] == b"\xe8" else None
    )


def loaded_global(code: bytes, address: int) -> int | None:
    """The variable that a function which only returns a global, at `address`, loads."""
    found = re.match(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x55\x48\x89\xe5)?\x48\x8b\x05(....)", code, re.S)
    if not found:
        return None
    return address + found.end() + int.from_bytes(found[1], "little", signed=True)


def main_function(start_code: bytes, address: int) -> int | None:
    """The `main` that a program's entry point, at `address`, passes to the C library."""
    found = re.search(rb"\x48(\x8d\x3d|\xc7\xc7)(....)(?=\xff\x15|\x67?\xe8)", start_code, re.S)
    if not found:
        return None
    base = address + found.end() if found[1] == b"\x8d\x3d" else 0
    return base + int.from_bytes(found[2], "little", signed=True)


def branch_targets(instructions: list[str]) -> list[int]:
    """Where the direct calls and jumps among gdb's disassembled instructions go."""
    matches = (re.match(r"(?:call|j)\w*\s+0x(\w+)", text) for text in instructions)
    return [int(match[1], 16) for match in matches if match]


def frame_size(instructions: list[str]) -> int | None:
    """How far a prologue moves the stack pointer below the frame pointer that it sets."""
    size = None
    for text in instructions:
        if re.match(r"mov\s+%rsp,%rbp", text):
            size = 0
        elif size is None:
            continue
        elif text.startswith("push"):
            size += WORD
        elif reserved := re.match(r"sub\s+\$0x(\w{1,7}),%rsp", text):
            size += int(reserved[1], 16)
        elif re.match(r"add\s+\$0xffffffffffffff80,%rsp", text):
            size += 128
        elif text.startswith(("call", "j", "ret", "syscall")):
            break
    return size
