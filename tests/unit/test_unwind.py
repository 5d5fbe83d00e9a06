"""Applying unwind rules to copied stacks, and reading rules off the make-believe machine."""

import struct

from hypothesis import given
from hypothesis import strategies as st

from gdbprof.arch.x86_64 import X86_64 as ARCH
from gdbprof.gdb.stub import Machine
from gdbprof.model.frames import (
    CodeLocation,
    Evidence,
    Frame,
    FrameGroup,
    Kind,
    PythonStack,
    Reason,
)
from gdbprof.model.rules import Derived, Formula, Rule, UnwindEntry
from gdbprof.model.snapshots import Block, NativeCopy
from gdbprof.stacks.unwind import unwind

BASE = 0x7000_0000
ROOT, BARE, FRAMED = 0x100, 0x200, 0x300


def plain(size):
    """A function that keeps `size` bytes, its return address among them."""
    return Rule.of(
        [(ARCH.sp, Formula(ARCH.sp, (size,))), (ARCH.pc, Formula(ARCH.sp, (size - 8, 0)))], ARCH.sp
    )


WITH_FRAME_POINTER = Rule.of(
    [
        (ARCH.fp, Formula(ARCH.fp, (0, 0))),
        (ARCH.sp, Formula(ARCH.fp, (16,))),
        (ARCH.pc, Formula(ARCH.fp, (8, 0))),
    ],
    ARCH.sp,
)


class Program:
    """Code in which the function at 0x1000 * N keeps N words."""

    arch, address_mask = ARCH, (1 << 64) - 1
    derived = size = callers = None
    non_calls = ()

    def entry(self, address):
        special = {ROOT: Rule(is_outermost=True), BARE: None, FRAMED: WITH_FRAME_POINTER}
        location = CodeLocation("lib", address, ())
        if address & ~0xFF in special:
            return UnwindEntry(location, special[address & ~0xFF])
        return (
            UnwindEntry(location, plain(8 * (address >> 12)))
            if 0x1000 <= address < 0x40000
            else None
        )

    def derive(self, pc, interrupted, registers):
        return self.derived and Derived(self.derived, Evidence.TO_RETURN)

    def frame_size(self, pc, interrupted):
        return self.size

    def all_callers(self, address):
        return self.callers

    def may_call(self, caller, address):
        return self.entry(caller) is not None and caller not in self.non_calls


def walk(pc, words, program=None, truncated=False, python=None, **known):
    registers = [known.get(name) for name in ARCH.registers]
    registers[ARCH.pc], registers[ARCH.sp] = pc, BASE
    block = Block(BASE, struct.pack(f"{len(words)}Q", *words))
    copy = NativeCopy(tuple(registers), (block,), truncated)
    return unwind(copy, program or Program(), python or PythonStack())


def offsets(stack):
    return [frame.location.offset for frame in stack.frames]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=30))
def test_each_frame_owns_the_stack_up_to_its_caller(sizes):
    pcs = [0x1000 * size + 9 for size in sizes] + [ROOT + 9]
    words = [
        word for size, pc in zip(sizes, pcs[1:], strict=True) for word in [7] * (size - 1) + [pc]
    ]
    stack = walk(pcs[0], words)
    assert stack.cut is None
    assert offsets(stack) == [*(pc - 1 for pc in pcs[:0:-1]), pcs[0]]
    assert [frame.cfa - frame.sp for frame in stack.frames[:0:-1]] == [8 * size for size in sizes]


@given(st.lists(st.integers(0, 0x5000) | st.integers(BASE, BASE + 400), min_size=1), st.booleans())
def test_any_bytes_end_the_walk_with_rising_extents(words, framed):
    stack = walk(FRAMED if framed else 0x1000, words, rbp=BASE + 8)
    assert all(frame.sp <= frame.cfa <= BASE + 8 * len(words) for frame in stack.frames)
    assert [frame.sp for frame in stack.frames] == sorted(
        {f.sp for f in stack.frames}, reverse=True
    )


def test_no_caller_is_guessed_where_there_is_no_rule():
    stack = walk(0x1000, [BARE + 1, ROOT + 1, *[0] * 9])
    assert (offsets(stack), stack.cut) == ([BARE, 0x1000], Reason.NO_UNWIND_DATA)


def test_a_walk_that_leaves_the_copy_or_the_code_is_cut():
    assert walk(0x9000, [1, 2]).cut is Reason.BROKEN_NATIVE_STACK
    assert walk(0x9000, [1, 2], truncated=True).cut is Reason.TOO_DEEP
    assert offsets(walk(0x1000, [0xBAD00000])) == [0x1000]


def test_a_derived_rule_counts_only_with_a_call_the_root_and_the_anchors():
    program, rest = Program(), [0] * 9
    program.derived, cut = plain(8), ([BARE], Reason.NO_UNWIND_DATA)
    whole = walk(BARE, [0x1001, ROOT + 1, *rest], program)
    assert (offsets(whole), whole.cut) == ([ROOT, 0x1000, BARE], None)
    assert whole.frames[-1].location.evidence is Evidence.TO_RETURN
    for words in [0x1001, 0xBAD00000, *rest], [0x1001, 0, *rest]:
        stack = walk(BARE, words, program)
        assert (offsets(stack), stack.cut) == cut
    lost = PythonStack((FrameGroup(BASE + 64, (Frame(Kind.PYTHON, "f"),)),))
    stack = walk(BARE, [0x1001, ROOT + 1, *rest], program, python=lost)
    assert (offsets(stack), stack.cut) == cut
    program.non_calls = [0x1001]
    stack = walk(BARE, [0x1001, ROOT + 1, *rest], program)
    assert (offsets(stack), stack.cut) == cut


def test_a_sleepers_frame_pointer_is_recovered_only_with_proof():
    stale, true = 0x4001, ROOT + 1
    words = [0, stale, 0xBAD00000, 0xBAD00000, 0, true, *[0] * 12]
    program = Program()
    assert walk(FRAMED, words, program).cut is Reason.UNKNOWN_REGISTER
    program.size = 48
    assert offsets(walk(FRAMED, words, program)) == [ROOT, FRAMED]
    program.size, program.callers = None, {stale, true}  # after alloca, and both reach the root
    assert walk(FRAMED, words, program).cut is Reason.UNKNOWN_REGISTER
    program.may_call = lambda caller, address: (caller, address) != (true, stale - 1)
    assert offsets(walk(FRAMED, words, program)) == [ROOT, FRAMED]


@given(st.integers(0, 15), st.lists(st.integers(-50_000, 50_000).map(lambda n: 8 * n), min_size=1))
def test_the_machine_tells_how_a_value_was_computed(register, steps):
    machine = Machine(ARCH)
    value = machine.registers()[register] + steps[0]
    for step in steps[1:]:
        value = int.from_bytes(machine.read(value, 8), "little") + step
    assert machine.formula(value) == Formula(register, tuple(steps))
    assert machine.formula(value * 2) is None


@given(st.sampled_from([16, 32, 64, 4096]), st.integers(0, 511).map(lambda n: 8 * n))
def test_a_value_that_was_rounded_has_a_formula_only_for_given_low_bits(alignment, low):
    machine = Machine(ARCH)
    assert machine.formula((machine.registers()[ARCH.sp] & -alignment) + 8) is None
    machine.reset(0, [low] * len(ARCH.registers))
    rounded = (machine.registers()[ARCH.sp] & -alignment) + 8
    assert machine.formula(rounded) == Formula(ARCH.sp, (8 - low % alignment,))
