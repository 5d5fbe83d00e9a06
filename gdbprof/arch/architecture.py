"""What gdbprof must know of a processor under Linux. Each kind is one value of this type."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from gdbprof.model.instructions import Instruction, Reference
from gdbprof.model.memory import WORD, Memory
from gdbprof.model.rules import Rule
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext

# The result of a call that a stop has woken, and that the kernel will make again.
RESTARTING = (-512, -513, -514, -516)


def signed(word: int) -> int:
    return word - (word >> 63 << 64)


class Architecture(ABC):
    """An instruction is given as bytes, or as the text of gdb's disassembly."""

    name: str
    uname: str
    elf_machine: str
    gdb_name: str
    gdb_settings: tuple[str, ...]
    largest_page: int  # bytes
    red_zone: int  # bytes below the stack pointer that a function may use
    relative_relocation: int
    longest_call: int  # bytes
    longest_instruction: int
    call_alignment: int  # of the stack pointer

    # The order of gdb's register packet, and of the registers in a snapshot. Indexes follow.
    registers: tuple[str, ...]
    pc: int
    sp: int
    fp: int
    link: int | None = None  # where a call leaves its return address, if it does not push it
    signs_return_addresses = False  # in the bits above those that any mapping uses
    callee_saved: tuple[int, ...]
    syscall_arguments: tuple[int, ...]
    exception_registers: tuple[int, ...]  # in which a handler gets the exception
    kernel_registers: tuple[str, ...]  # by gdb's names, those of all `register_sets` in order
    register_sets: tuple[tuple[int, int], ...]  # for ptrace and cores: a note's type, and its words

    perf_registers: Mapping[str, int]  # each one's bit in a perf event's mask

    syscalls: Mapping[int, str]  # those in which a thread is likely to be found, and our own
    # Offsets in the C library's thread descriptor, which the thread pointer leads to.
    glibc_robust_list: int
    mutex_size: int  # of glibc's pthread_mutex_t
    glibc_self_pointer: tuple[int, int]  # the word at the first points to the second
    tid_in_descriptor: tuple[int, ...]

    fault_address_at: int  # in the frame that the kernel makes for a signal's handler
    page_fault: tuple[int, int] | None = None  # a word there, and its value after a page fault
    entry_rule: Rule  # at a function's first instruction

    @cached_property
    def pushed(self) -> int:
        """The bytes that a call puts on the stack."""
        return WORD if self.link is None else 0

    @cached_property
    def kernel_result(self) -> int:
        """The index in `kernel_registers` of a system call's result."""
        return self.kernel_registers.index(self.registers[0])

    def syscall_name(self, number: int) -> str:
        return self.syscalls.get(number) or (f"syscall {number}" if number >= 0 else "")

    @cached_property
    def syscall_numbers(self) -> Mapping[str, int]:
        return {name: number for number, name in self.syscalls.items()}

    def context(
        self,
        state: State,
        registers: tuple[int | None, ...],
        syscall: int,
        thread_pointer: int,
        stack_range: range | None,
        result: int | None = None,
    ) -> ThreadContext:
        """`syscall` is negative outside a system call."""
        name = self.syscall_name(syscall)
        # After a stop, a timed wait goes on as restart_syscall, with its arguments still in place.
        is_futex = name in ("futex", "restart_syscall")
        futex = self.arguments(registers, result)[0] if is_futex else None
        return ThreadContext(
            state, registers, name, futex, thread_pointer, stack_range, result=result
        )

    def arguments(self, registers: Sequence[int | None], result: int | None) -> list[int | None]:
        """A system call's arguments, with None for one that the result has overwritten."""
        return [registers[number] for number in self.syscall_arguments]

    def hides_caller(self, read: Callable[[int, int], bytes], pc: int) -> bool | None:
        """True if the return address is in the link register at `pc`. None if that is unclear."""
        return False

    def last_change(self, code: bytes, register: int) -> int | None:
        """How many bytes before the end of `code` the same block last moved `sp` or `fp`.

        None also for a processor whose code cannot be read backwards.
        """
        return None

    @abstractmethod
    def kernel_context(
        self, state: State, kernel: Sequence[int], stack_range: range | None, memory: Memory
    ) -> ThreadContext:
        """Build a thread's context from the values of `kernel_registers`."""

    @abstractmethod
    def tls_table(self, memory: Memory, thread_pointer: int) -> tuple[int, bool]:
        """The address of a thread's dtv, and whether it is glibc's. Raises Unreadable."""

    @abstractmethod
    def perf_syscall(self, values: Mapping[str, int], memory: Memory) -> int | None:
        """The number of the call that a thread is in, given its `perf_registers`.

        It is -1 outside a call, and None for a call that cannot be told.
        """

    @abstractmethod
    def call_target(self, memory: Memory, return_address: int) -> int | None:
        """Where the call before a return address leads, through any PLT stub, if that is fixed."""

    @abstractmethod
    def plt_entry(self, section: str, start: bytes, offset: int) -> range:
        """The offsets of the stub that holds this one. `start` is the beginning of the section."""

    @abstractmethod
    def plt_slot(self, entry: bytes, address: int) -> int | None:
        """The slot of the global offset table through which a stub at `address` jumps."""

    @abstractmethod
    def plt_index(self, entry: bytes) -> int | None:
        """The number of the relocation that a lazy stub passes to the loader."""

    @abstractmethod
    def plt_rule(self, entry: bytes, offset: int) -> Rule | None:
        """How to unwind from an instruction of a stub, if the stub is a usual one."""

    @abstractmethod
    def trampoline_rule(self, arena: bytes, offset: int) -> Rule | None:
        """How to unwind from `offset`, if one of the trampolines of `python -X perf` covers it."""

    @abstractmethod
    def is_call(self, instruction: str) -> bool: ...

    @abstractmethod
    def falls_through(self, instruction: str) -> bool: ...

    @abstractmethod
    def enters_handler(self, instruction: str) -> bool:
        """True if this is how gcc's `__builtin_eh_return` moves to the handler's stack."""

    @abstractmethod
    def branch_targets(self, instructions: Sequence[str]) -> list[int]:
        """Where the direct calls and jumps among the instructions go."""

    @abstractmethod
    def decode(self, instruction: str) -> Instruction: ...

    @abstractmethod
    def stub_rule(self, code: bytes, offset: int) -> Rule | None:
        """The rule for code that the kernel enters: a thread's start, or a signal's return."""

    @abstractmethod
    def references(self, code: bytes, address: int) -> Iterator[tuple[Reference, int, int]]:
        """Each reference's kind, end and target. It finds all within 32 MB, and some false ones."""

    @abstractmethod
    def may_switch_stacks(self, code: bytes) -> bool:
        """A quick look for an instruction that loads the stack pointer."""

    @abstractmethod
    def ends_with_indirect_call(self, code: bytes) -> bool: ...

    @abstractmethod
    def direct_call_target(self, code: bytes, end: int) -> int | None:
        """Where the last instruction of `code`, which ends at the address `end`, calls."""

    @abstractmethod
    def loaded_global(self, code: bytes, address: int) -> int | None:
        """The variable that a function which only returns a global, at `address`, loads."""

    @abstractmethod
    def main_function(self, start: range, read: Callable[[int, int], bytes]) -> int | None:
        """The `main` that the code at a program's entry point passes to the C library."""
