"""x86-64 under Linux."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from gdbprof.arch import x86_64_instructions
from gdbprof.arch.architecture import Architecture, signed
from gdbprof.model.instructions import Instruction, Reference
from gdbprof.model.memory import WORD, Memory, read_word
from gdbprof.model.rules import Formula, Rule
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext

_KERNEL_REGISTERS = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
    *("rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base"),
    *("ds", "es", "fs", "gs"),
)
_REGISTERS = x86_64_instructions.REGISTERS
_PC, _SP, _FP = map(_REGISTERS.index, ("rip", "rsp", "rbp"))
_PERF_REGISTERS = {
    **{name: bit for bit, name in enumerate(_REGISTERS[:8])},
    "rip": 8,
    "eflags": 9,
    **{f"r{number}": number + 8 for number in range(8, 16)},
}
_FROM_KERNEL = tuple(map(_KERNEL_REGISTERS.index, _REGISTERS))
_THREAD_POINTER, _SYSCALL_NUMBER = map(_KERNEL_REGISTERS.index, ("fs_base", "orig_rax"))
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
    441:epoll_pwait2 449:futex_waitv 274:get_robust_list
    110:getppid 278:vmsplice 298:perf_event_open 319:memfd_create 322:execveat 434:pidfd_open
"""

# With each length of operand, ending where the bytes end.
_INDIRECT_CALL = re.compile(
    rb"(\xff([\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54.."
    rb"|[\x15\x90-\x93\x95-\x97]....|[\x14\x94].....))\Z",
    re.DOTALL,
)
_BRANCH_TARGET = b"\xf3\x0f\x1e\xfa"  # endbr64
# How a PLT entry goes on while it has pushed nothing: `jmp *slot`, maybe after `endbr64`.
_PLT_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
_PLT_LAZY = re.compile(rb"\xf3\x0f\x1e\xfa\x68(....)", re.DOTALL)  # pushes its own number
_PLT_INSTRUCTION = re.compile(
    rb"\xf3\x0f\x1e\xfa|\xf2?(?:\xff\x25|\xe9)....|(?P<push>\x68|\xff\x35)....", re.DOTALL
)
# CPython's two trampolines. Each group spans the instructions at which one word is on the stack.
_PERF_TRAMPOLINE = re.compile(
    rb"(?:\xf3\x0f\x1e\xfa)?(?:\x48\x83\xec\x08(?P<reserving>\xff\xd1\x48\x83\xc4\x08)"
    rb"|\x55(?P<saving>\x48\x89\xe5\xff\xd1\x5d))\xc3"
)
_LONGEST_TRAMPOLINE = 16  # bytes
# The C libraries' clone and clone3. Both threads run `shared`; the child then clears rbp.
_CLONE = re.compile(
    rb"(?:\xb8(?:\x38\0|\xb3\x01)\0\0|\xb0\x38).{0,48}?\x0f\x05"
    rb"(?P<shared>\x48?\x85\xc0(?:\x7c.)?(?:\x74\x01\xc3|\x75.))(?P<child>\x31\xed.{0,32}?\x0f\x05)",
    re.DOTALL,
)
_SIGRETURN = re.compile(rb"(?:\x48\xc7\xc0|\xb8)\x0f\0\0\0\x0f\x05")
_SIGNAL_CONTEXT = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip"
_SIGNAL_CONTEXT_AT = 5 * WORD  # in a ucontext_t
_REFERENCES = {
    Reference.CALL: re.compile(rb"\xe8(?=...[\0\x01\xfe\xff])", re.DOTALL),
    Reference.JUMP: re.compile(rb"(?:\xe9|\x0f[\x80-\x8f])(?=...[\0\x01\xfe\xff])", re.DOTALL),
    Reference.ADDRESS: re.compile(rb"[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]"),
}
_SHORT_JUMP = re.compile(rb"\xeb(?=(.))", re.DOTALL)
# `mov`, `xchg` or `lea` into rsp.
_SETS_SP = re.compile(
    rb"[\x48\x4c][\x87\x89][\xc4\xcc\xd4\xdc\xe4\xec\xf4\xfc]"
    rb"|[\x48\x49][\x87\x8b][\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7]"
    rb"|[\x48\x49]\x8d[\x60-\x63\x66\x67\xa0-\xa3\xa6\xa7]"
)


def _signed(operand: bytes) -> int:
    return int.from_bytes(operand, "little", signed=True)


def _after_pushes(words: int, saves_frame_pointer: bool = False) -> Rule:
    """For code that has only pushed so many words, of which the frame pointer may be the first."""
    size = words * WORD
    changes = [(_SP, Formula(_SP, (size + WORD,))), (_PC, Formula(_SP, (size, 0)))]
    if saves_frame_pointer:
        changes.append((_FP, Formula(_SP, (size - WORD, 0))))
    return Rule.of(changes, _SP)


class _X86_64(Architecture):
    name = "x86-64"
    uname = "x86_64"
    elf_machine = "EM_X86_64"
    gdb_name = "i386:x86-64"
    gdb_settings = (f"set architecture {gdb_name}", "set disassembly-flavor att")
    largest_page = 4096
    red_zone = 128
    relative_relocation = 8
    longest_call = 7
    longest_instruction = 15
    call_alignment = 16

    registers = _REGISTERS
    pc, sp, fp = _PC, _SP, _FP
    callee_saved = tuple(map(_REGISTERS.index, ("rbx", "rbp", "r12", "r13", "r14", "r15")))
    syscall_arguments = tuple(map(_REGISTERS.index, ("rdi", "rsi", "rdx", "r10", "r8", "r9")))
    exception_registers = tuple(map(_REGISTERS.index, ("rax", "rdx")))
    kernel_registers = _KERNEL_REGISTERS
    register_sets = ((1, len(_KERNEL_REGISTERS)),)  # NT_PRSTATUS
    perf_registers = _PERF_REGISTERS

    glibc_robust_list = 0x2E0
    mutex_size = 40
    glibc_self_pointer = 0, 0
    tid_in_descriptor = (0x2D0, 0x30)  # glibc, musl

    fault_address_at = _SIGNAL_CONTEXT_AT + 22 * WORD  # cr2
    page_fault = _SIGNAL_CONTEXT_AT + 20 * WORD, 14  # trapno
    entry_rule = _after_pushes(0)

    def __init__(self) -> None:
        self.syscalls = {int(n): name for n, name in re.findall(r"(\d+):(\w+)", _SYSCALLS)}

    def kernel_context(
        self, state: State, kernel: Sequence[int], stack_range: range | None, memory: Memory
    ) -> ThreadContext:
        number, registers = kernel[_SYSCALL_NUMBER], tuple(map(kernel.__getitem__, _FROM_KERNEL))
        syscall, result = (-1, None) if number >> 31 else (number, signed(registers[0]))
        return self.context(state, registers, syscall, kernel[_THREAD_POINTER], stack_range, result)

    def tls_table(self, memory: Memory, thread_pointer: int) -> tuple[int, bool]:
        is_glibc = read_word(memory, thread_pointer + 2 * WORD) == thread_pointer
        return read_word(memory, thread_pointer + WORD), is_glibc

    def perf_syscall(self, values: Mapping[str, int], memory: Memory) -> int | None:
        # `syscall` leaves the return address in rcx and the flags in r11. rax is overwritten.
        if (values["rcx"], values["r11"]) != (values["rip"], values["eflags"]):
            return -1
        code = memory.read_some(values["rip"] - 7, 7)
        if code.endswith(b"\x31\xc0\x0f\x05"):
            return 0
        return _signed(code[1:5]) if code[:1] + code[5:] == b"\xb8\x0f\x05" else None

    def call_target(self, memory: Memory, return_address: int) -> int | None:
        code = memory.read_some(return_address - 6, 6)
        slot = return_address + _signed(code[2:]) if code.startswith(b"\xff\x15") else None
        target = None if slot else self.direct_call_target(code, return_address)
        if target:
            slot = self.plt_slot(memory.read_some(target, 16), target)
        return int.from_bytes(memory.read_some(slot, WORD), "little") if slot else target

    def plt_entry(self, section: str, start: bytes, offset: int) -> range:
        size = 8 if section == ".plt.got" and not start.startswith(_BRANCH_TARGET) else 16
        return range(offset & -size, (offset & -size) + size)

    def plt_slot(self, entry: bytes, address: int) -> int | None:
        jump = _PLT_JUMP.match(entry)
        return address + jump.end() + _signed(jump[1]) if jump else None

    def plt_index(self, entry: bytes) -> int | None:
        lazy = _PLT_LAZY.match(entry)
        return int.from_bytes(lazy[1], "little") if lazy else None

    def plt_rule(self, entry: bytes, offset: int) -> Rule | None:
        pushes = int(entry.removeprefix(_BRANCH_TARGET).startswith(b"\xff\x35"))  # the first entry
        at = 0
        while found := _PLT_INSTRUCTION.match(entry, at):
            if at == offset:
                return _after_pushes(pushes)
            at, pushes = found.end(), pushes + bool(found["push"])
        return None

    def trampoline_rule(self, arena: bytes, offset: int) -> Rule | None:
        window = max(offset - _LONGEST_TRAMPOLINE, 0), offset + _LONGEST_TRAMPOLINE
        for found in _PERF_TRAMPOLINE.finditer(arena, *window):
            if found.start() <= offset < found.end():
                framed = "saving" if found["saving"] else "reserving"
                is_framed = found.start(framed) <= offset < found.end(framed)
                return _after_pushes(is_framed, is_framed and framed == "saving")
        return None

    def is_call(self, instruction: str) -> bool:
        return instruction.startswith("call")

    def falls_through(self, instruction: str) -> bool:
        return not re.match(r"(?:notrack |bnd |repz )?(?:jmp|ret|ud2)", instruction)

    def enters_handler(self, instruction: str) -> bool:
        return bool(re.match(r"mov\s+%rcx,%rsp", instruction))

    def branch_targets(self, instructions: Sequence[str]) -> list[int]:
        matches = (re.match(r"(?:call|j)\w*\s+0x(\w+)", text) for text in instructions)
        return [int(match[1], 16) for match in matches if match]

    def decode(self, instruction: str) -> Instruction:
        return x86_64_instructions.decode(instruction)

    def stub_rule(self, code: bytes, offset: int) -> Rule | None:
        for found in _CLONE.finditer(code):
            if found.start("shared") <= offset < found.end("shared"):
                return self.entry_rule._replace(is_outermost_if_zero=_REGISTERS.index("rax"))
            if found.start("child") <= offset <= found.end("child"):
                return Rule(is_outermost=True)
        if any(found.start() <= offset < found.end() for found in _SIGRETURN.finditer(code)):
            places = enumerate(map(_REGISTERS.index, _SIGNAL_CONTEXT.split()))
            saved = [(r, Formula(_SP, (_SIGNAL_CONTEXT_AT + n * WORD, 0))) for n, r in places]
            return Rule.of(saved, _SP, is_signal=True)
        return None

    def references(self, code: bytes, address: int) -> Iterator[tuple[Reference, int, int]]:
        for kind, pattern in _REFERENCES.items():
            for found in pattern.finditer(code):
                end = found.end() + 4
                yield kind, address + end, address + end + _signed(code[end - 4 : end])
        for found in _SHORT_JUMP.finditer(code):
            end = address + found.end() + 1
            yield Reference.JUMP, end, end + _signed(found[1])

    def may_switch_stacks(self, code: bytes) -> bool:
        return _SETS_SP.search(code) is not None

    def ends_with_indirect_call(self, code: bytes) -> bool:
        return _INDIRECT_CALL.search(code) is not None

    def direct_call_target(self, code: bytes, end: int) -> int | None:
        return end + _signed(code[-4:]) if code[-5:-4] == b"\xe8" else None

    def loaded_global(self, code: bytes, address: int) -> int | None:
        pattern = rb"(?:\xf3\x0f\x1e\xfa)?(?:\x55\x48\x89\xe5)?\x48\x8b\x05(....)"
        found = re.match(pattern, code, re.DOTALL)
        return address + found.end() + _signed(found[1]) if found else None

    def main_function(self, start: range, read: Callable[[int, int], bytes]) -> int | None:
        pattern = rb"\x48(\x8d\x3d|\xc7\xc7)(....)(?=\xff\x15|\x67?\xe8)"
        found = re.search(pattern, read(start.start, len(start)), re.DOTALL)
        if not found:
            return None
        return (start.start + found.end() if found[1] == b"\x8d\x3d" else 0) + _signed(found[2])


X86_64: Architecture = _X86_64()
