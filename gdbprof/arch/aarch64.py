"""aarch64 under Linux.

A call leaves its return address in the link register, x30, and only a function that calls on saves
it, maybe with a signature in its upper bits. The thread register points past the C library's thread
descriptor, whose size differs between versions.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from gdbprof.arch import aarch64_encoding as encoding
from gdbprof.arch import aarch64_instructions
from gdbprof.arch.aarch64_encoding import FP, LINK, RET, SIZE, SP, SVC, words
from gdbprof.arch.architecture import RESTARTING, Architecture, signed
from gdbprof.model.instructions import Flow, Instruction, Reference
from gdbprof.model.memory import WORD, Memory, whole_words
from gdbprof.model.rules import Formula, Rule
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext

_REGISTERS = aarch64_instructions.REGISTERS
_PC, _SYSCALL_NUMBER = 32, 8
_SYSCALLS = """
    4:io_getevents 21:epoll_ctl 22:epoll_pwait 25:fcntl 29:ioctl 32:flock 34:mkdirat 35:unlinkat
    38:renameat 46:ftruncate 47:fallocate 48:faccessat 56:openat 57:close 61:getdents64 62:lseek
    63:read 64:write 65:readv 66:writev 67:pread64 68:pwrite64 69:preadv 70:pwritev 71:sendfile
    72:pselect6 73:ppoll 75:vmsplice 76:splice 79:newfstatat 80:fstat 81:sync 82:fsync
    83:fdatasync 93:exit 94:exit_group 95:waitid 98:futex 100:get_robust_list 101:nanosleep
    113:clock_gettime 115:clock_nanosleep 124:sched_yield 128:restart_syscall 129:kill 131:tgkill
    133:rt_sigsuspend 134:rt_sigaction 135:rt_sigprocmask 137:rt_sigtimedwait 172:getpid
    173:getppid 182:mq_timedsend 183:mq_timedreceive 188:msgrcv 189:msgsnd 192:semtimedop
    193:semop 202:accept 203:connect 206:sendto 207:recvfrom 211:sendmsg 212:recvmsg 214:brk
    215:munmap 216:mremap 220:clone 221:execve 222:mmap 226:mprotect 227:msync 233:madvise
    279:memfd_create 434:pidfd_open
    241:perf_event_open 242:accept4 243:recvmmsg 260:wait4 269:sendmmsg 278:getrandom
    281:execveat 285:copy_file_range 291:statx 292:io_pgetevents 426:io_uring_enter 435:clone3
    441:epoll_pwait2 449:futex_waitv
"""
_CLONES = (encoding.sets_syscall(220), encoding.sets_syscall(435))
_SIGRETURN, _EXIT = encoding.sets_syscall(139), encoding.sets_syscall(93)
_SIGNAL_CONTEXT_AT = 312  # x0, in the kernel's rt_sigframe
_ENTRY = [(_PC, Formula(LINK, (0,)))]
_PLT_HEADER, _PLT_SAVE = 32, 0xA9BF7BF0  # stp x16, x30, [sp, #-16]!
_PLT_JUMP = 0xD61F0220  # br x17
# CPython's trampoline: stp x29, x30, [sp, #-16]!; mov x29, sp; blr x3; ldp x29, x30, [sp], #16
_PERF_TRAMPOLINE = re.compile(
    rb"(?:.[\x23\x24]\x03\xd5){0,2}\xfd\x7b\xbf\xa9(?P<framed>\xfd\x03\0\x91\x60\0\x3f\xd6"
    rb"\xfd\x7b\xc1\xa8)(?:.\x23\x03\xd5)?\xc0\x03\x5f\xd6",
    re.DOTALL,
)
_LONGEST_TRAMPOLINE = 32  # bytes
_LOOK_AHEAD = 64  # instructions
# Each descriptor points into itself: glibc's to its first block of keys, musl's to its start.
_GLIBC_SIZES, _GLIBC_KEYS, _GLIBC_KEYS_POINTER = range(0x600, 0xA00, 16), 0x110, 0x310
_MUSL_SIZES = range(0xA0, 0x140, 8)
_STATIC_TLS = 1 << 20  # bytes after the thread register, within which the C library's block lies


def _framed(size: int, saves_frame: bool) -> Rule:
    """For code that has lowered `sp`, and may have saved the frame pointer and x30 there."""
    saved = [(FP, Formula(SP, (0, 0))), (_PC, Formula(SP, (WORD, 0)))] if saves_frame else _ENTRY
    return Rule.of([(SP, Formula(SP, (size,))), *saved], SP)


def _descriptor(memory: Memory, thread_register: int) -> int:
    """pthread_self(), or zero."""
    for sizes, at, into in (_GLIBC_SIZES, _GLIBC_KEYS_POINTER, _GLIBC_KEYS), (_MUSL_SIZES, 0, 0):
        first = thread_register - sizes[-1] + at
        found = whole_words(
            memory.read_some(first, sizes[-1] - sizes[0] + WORD) if first > 0 else b""
        )
        for index in range(0, len(found), sizes.step // WORD):
            if found[index] == (start := first + index * WORD - at) + into:
                return start
    return 0


def _word(memory: Memory, address: int) -> int:
    return int.from_bytes(memory.read_some(address, WORD), "little") if 0 < address < 1 << 63 else 0


class _AArch64(Architecture):
    name = uname = gdb_name = "aarch64"
    elf_machine = "EM_AARCH64"
    gdb_settings = (f"set architecture {gdb_name}",)
    largest_page = 1 << 16
    red_zone = 0
    relative_relocation = 1027
    longest_call = longest_instruction = SIZE
    call_alignment = 16

    registers = _REGISTERS
    pc, sp, fp, link = _PC, SP, FP, LINK
    signs_return_addresses = True
    callee_saved = tuple(range(19, 30))
    syscall_arguments = tuple(range(6))
    exception_registers = tuple(range(4))
    kernel_registers = (*_REGISTERS, "cpsr", "tpidr")
    register_sets = ((1, 34), (0x401, 1))  # NT_PRSTATUS, NT_ARM_TLS
    perf_registers = {name: bit for bit, name in enumerate(_REGISTERS)}  # noqa: RUF012

    glibc_robust_list = 0xE0
    mutex_size = 48
    glibc_self_pointer = _GLIBC_KEYS_POINTER, _GLIBC_KEYS
    tid_in_descriptor = (0xD0, 0x20)  # glibc, musl

    fault_address_at = _SIGNAL_CONTEXT_AT - WORD
    entry_rule = Rule.of(_ENTRY, SP)

    def __init__(self) -> None:
        self.syscalls = {int(n): name for n, name in re.findall(r"(\d+):(\w+)", _SYSCALLS)}

    def kernel_context(
        self, state: State, kernel: Sequence[int], stack_range: range | None, memory: Memory
    ) -> ThreadContext:
        """Before a stop, the kernel forgets the call, and rewinds the pc to restart it."""
        registers, pointer = tuple(kernel[: len(_REGISTERS)]), _descriptor(memory, kernel[-1])
        around = list(words(memory.read_some(registers[_PC] - SIZE, 2 * SIZE)))
        if SVC not in around:
            return self.context(state, registers, -1, pointer, stack_range)
        result = RESTARTING[0] if around[1:] == [SVC] else signed(registers[0])
        number = registers[_SYSCALL_NUMBER] & 0xFFFFFFFF
        return self.context(state, registers, number, pointer, stack_range, result)

    def arguments(self, registers: Sequence[int | None], result: int | None) -> list[int | None]:
        first, *others = super().arguments(registers, result)
        return [first if result is None or result in RESTARTING else None, *others]

    def perf_syscall(self, values: Mapping[str, int], memory: Memory) -> int | None:
        is_in_call = list(words(memory.read_some(values["pc"] - SIZE, SIZE))) == [SVC]
        return values["x8"] & 0xFFFFFFFF if is_in_call else -1

    def tls_table(self, memory: Memory, thread_pointer: int) -> tuple[int, bool]:
        is_musl = _word(memory, thread_pointer) == thread_pointer
        for size in _MUSL_SIZES if is_musl else _GLIBC_SIZES:
            register = thread_pointer + size
            table = _word(memory, register - WORD * is_musl)
            blocks = whole_words(memory.read_some(table, 16 * WORD) if 0 < table < 1 << 63 else b"")
            # musl's table lies after the blocks; glibc's has its length before it.
            is_table = 0 < table - register < _STATIC_TLS if is_musl else False
            if is_table or (
                0 < _word(memory, table - 2 * WORD) < 1 << 16
                and any(0 < block - register < _STATIC_TLS for block in blocks[2::2])
            ):
                return table, not is_musl
        return 0, not is_musl

    def hides_caller(self, read: Callable[[int, int], bytes], pc: int) -> bool | None:
        for _ in range(_LOOK_AHEAD):
            for word in words(read(pc, SIZE)) if pc >= 0 else ():
                is_load, transferred = encoding.transferred(word)
                if encoding.is_call(word) or (is_load and LINK in transferred):
                    return False
                if transferred == (FP, LINK) or encoding.is_return(word) or word == _PLT_JUMP:
                    return True
                distance = encoding.branch_distance(word) if encoding.ends_block(word) else SIZE
                if distance is None or LINK in transferred:
                    return None
                pc += distance
        return None

    def last_change(self, code: bytes, register: int) -> int | None:
        for back, word in enumerate(reversed(words(code)), 1):
            if encoding.ends_block(word) or encoding.is_call(word):
                break
            if encoding.moves(word, register):
                return back * SIZE
        return None

    def call_target(self, memory: Memory, return_address: int) -> int | None:
        return_address &= (1 << 48) - 1
        code = memory.read_some(return_address - SIZE, SIZE) if return_address >> 12 else b""
        target = self.direct_call_target(code, return_address)
        slot = (
            self.plt_slot(memory.read_some(target, 24), target) if target and target > 0 else None
        )
        return _word(memory, slot) if slot else target

    def plt_entry(self, section: str, start: bytes, offset: int) -> range:
        header = _PLT_HEADER if _PLT_SAVE in words(start)[:2] else 0
        if offset < header:
            return range(header)
        # With a landing pad, or a check of the slot's signature, the jump is the fifth or sixth.
        size = 16 if any(map(encoding.ends_block, words(start[header : header + 16]))) else 24
        first = offset - (offset - header) % size
        return range(first, first + size)

    def plt_slot(self, entry: bytes, address: int) -> int | None:
        return self.loaded_global(entry, address) if _PLT_JUMP in words(entry) else None

    def plt_index(self, entry: bytes) -> int | None:
        return None

    def plt_rule(self, entry: bytes, offset: int) -> Rule | None:
        if _PLT_SAVE in words(entry[:offset]):
            return _framed(2 * WORD, saves_frame=False)
        is_usual = _PLT_SAVE in words(entry) or self.plt_slot(entry, 0) is not None
        return self.entry_rule if is_usual else None

    def trampoline_rule(self, arena: bytes, offset: int) -> Rule | None:
        window = max(offset - _LONGEST_TRAMPOLINE, 0), offset + _LONGEST_TRAMPOLINE
        for found in _PERF_TRAMPOLINE.finditer(arena, *window):
            if found.start() <= offset < found.end():
                is_framed = found.start("framed") <= offset < found.end("framed")
                return _framed(2 * WORD, saves_frame=True) if is_framed else self.entry_rule
        return None

    def is_call(self, instruction: str) -> bool:
        return self.decode(instruction).flow is Flow.CALL

    def falls_through(self, instruction: str) -> bool:
        return self.decode(instruction).flow in (Flow.NEXT, Flow.CALL, Flow.BRANCH)

    def enters_handler(self, instruction: str) -> bool:
        return bool(re.fullmatch(r"add\s+sp, sp, x[45]", instruction))

    def branch_targets(self, instructions: Sequence[str]) -> list[int]:
        targets = (self.decode(text).target for text in instructions)
        return [target for target in targets if target is not None]

    def decode(self, instruction: str) -> Instruction:
        return aarch64_instructions.decode(instruction)

    def stub_rule(self, code: bytes, offset: int) -> Rule | None:
        found, at = list(words(code[offset % SIZE :])), offset // SIZE
        if [_SIGRETURN, SVC] in (found[at : at + 2], found[max(at - 1, 0) : at + 1]):
            saved = range(len(_REGISTERS))
            places = [(n, Formula(SP, (_SIGNAL_CONTEXT_AT + n * WORD, 0))) for n in saved]
            return Rule.of(places, SP, is_signal=True)
        # The C libraries' clone and clone3: both threads run up to the `ret`, and the child on.
        for call in range(max(at - 16, 1), min(at, len(found))):
            if found[call] == SVC and any(
                each in _CLONES for each in found[max(call - 4, 0) : call]
            ):
                shared, child = found[call : call + 7], found[call : call + 18]
                if RET in shared and _EXIT in child and at <= call + child.index(_EXIT) + 2:
                    if at <= call + shared.index(RET):
                        return self.entry_rule._replace(is_outermost_if_zero=0)
                    return Rule(is_outermost=True)
        return None

    def references(self, code: bytes, address: int) -> Iterator[tuple[Reference, int, int]]:
        return encoding.references(code, address)

    def may_switch_stacks(self, code: bytes) -> bool:
        return any(
            encoding.is_offsetting(word) and encoding.destination(word) == SP
            for word in words(code)
            if encoding.base(word) not in (SP, FP)
        )

    def ends_with_indirect_call(self, code: bytes) -> bool:
        return any(map(encoding.is_indirect_call, words(code[-SIZE:])))

    def direct_call_target(self, code: bytes, end: int) -> int | None:
        for word in filter(encoding.is_call, words(code[-SIZE:]) if not end % SIZE else ()):
            if (distance := encoding.branch_distance(word)) is not None:
                return end - SIZE + distance
        return None

    def loaded_global(self, code: bytes, address: int) -> int | None:
        found = words(code)
        first = next((n for n, word in enumerate(found[:-1]) if not encoding.is_hint(word)), None)
        if first is None:
            return None
        page = encoding.made_address(found[first], address + first * SIZE)
        offset = encoding.loaded_offset(found[first + 1])
        return None if page is None or offset is None else page + offset

    def main_function(self, start: range, read: Callable[[int, int], bytes]) -> int | None:
        """Find `main`: x0 is loaded with its address, or with the address of a jump to it."""
        value = 0
        for at, word in zip(start[::SIZE], words(read(start.start, len(start))), strict=False):
            if encoding.is_call(word):
                break
            if encoding.destination(word) == 0 and not encoding.is_hint(word):
                if (offset := encoding.loaded_offset(word)) is not None:
                    value = int.from_bytes(read(value + offset, WORD), "little")
                elif word & 0xDF800000 == 0xD2800000:  # movz or movk
                    value = value * (word >> 29 & 1) | (word >> 5 & 0xFFFF) << (word >> 17 & 0x30)
                else:
                    value = encoding.made_address(word, at) or value + (encoding.added(word) or 0)
        for at, word in enumerate(words(read(value, 2 * SIZE)) if value in start else ()):
            if (distance := encoding.branch_distance(word)) is not None:
                return value + at * SIZE + distance
        return value or None


AARCH64: Architecture = _AArch64()
