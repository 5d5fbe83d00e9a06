"""Reading aarch64's instructions, from gdb's text and from their bits."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.arch.aarch64 import AARCH64 as ARCH
from gdbprof.model.instructions import Assign, Flow, Instruction, Load, Reference, Store
from gdbprof.model.rules import Rule

SP = ARCH.sp
SVC, RET, NOP = 0xD4000001, 0xD65F03C0, 0xD503201F
PUSH, POP, CALL = 0xA9BF7BFD, 0xA8C17BFD, 0x94000010


def code(*words):
    return struct.pack(f"<{len(words)}I", *words)


@pytest.mark.parametrize(
    ("text", "effects"),
    [
        (
            "stp\tx29, x30, [sp, #-32]!",
            [Store(29, SP, -32, 8), Store(30, SP, -24, 8), Assign(SP, SP, -32)],
        ),
        ("ldp\tx29, x30, [sp], #32", [Load(29, SP, 0), Load(30, SP, 8), Assign(SP, SP, 32)]),
        ("ldp\tx29, x30, [x29]", [Load(30, 29, 8), Load(29, 29, 0)]),
        ("sub\tsp, sp, #0x11, lsl #12", [Assign(SP, SP, -0x11000)]),
        ("sub\tsp, sp, x12", [Assign(SP)]),
        ("addvl\tsp, sp, #-2", [Assign(SP)]),
        ("mov\tw19, #0x1                   \t// #1", [Assign(19)]),
        ("str\tq0, [sp, #16]", [Store(None, SP, 16, 16)]),
        ("ldr\tx1, [x0, x2, lsl #3]", [Assign(1)]),
        ("ld1\t{v0.16b, v1.16b}, [x19], x2", [Assign(19)]),
        ("stlxr\tw17, x1, [x2]", [Store(None, 2, 0, 8), Assign(17)]),
        ("ldaddal\tx0, x20, [x2]", [Store(None, 2, 0, 8), Assign(20)]),
        ("cpyfp\t[x0]!, [x1]!, x2!", [Assign(0), Assign(1), Assign(2)]),
        ("cmp\tx19, x20", []),
        ("paciasp", []),
    ],
)
def test_effects(text, effects):
    assert ARCH.decode(text) == Instruction(Flow.NEXT, tuple(effects))


@pytest.mark.parametrize(
    ("text", "flow", "target"),
    [
        ("bl\t0x40 <operator,(int)>", Flow.CALL, 0x40),
        ("blraaz\tx1", Flow.CALL, None),
        ("b.ne\t0x40  // b.any", Flow.BRANCH, 0x40),
        ("tbz\tw0, #3, 0x40", Flow.BRANCH, 0x40),
        ("br\tx17", Flow.JUMP, None),
        ("retaa", Flow.RETURN, None),
        ("ret\tx15", Flow.JUMP, None),
        (".inst\t0xffffffff ; undefined", Flow.STOP, None),
    ],
)
def test_flows(text, flow, target):
    assert ARCH.decode(text) == Instruction(flow, (), target)


@given(st.integers(-(1 << 25), (1 << 25) - 1))
def test_a_call_is_found_at_any_distance(distance):
    call, address = code(0x94000000 | distance & 0x3FFFFFF), 1 << 30
    assert ARCH.direct_call_target(call, address + 4) == address + 4 * distance
    assert [*ARCH.references(call, address)] == [
        (Reference.CALL, address + 4, address + 4 * distance)
    ]


@given(st.integers(-(1 << 20), (1 << 20) - 1), st.integers(0, 4095), st.integers(0, 50))
def test_an_address_is_found_whatever_lies_between_its_halves(pages, offset, between):
    adrp = 0x90000003 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    found = ARCH.references(code(adrp, *[NOP] * between, 0x91000060 | offset << 10), 1 << 40)
    assert [target for *_, target in found] == [(1 << 40) + (pages << 12) + offset]


@given(st.binary(max_size=200), st.integers(0, 200))
def test_any_bytes_can_be_asked_about(data, offset):
    def read(address, size):
        return data[max(address, 0) :][:size]

    assert ARCH.hides_caller(read, 0) in (True, False, None)
    assert offset in ARCH.plt_entry(".plt", data, offset)
    assert (ARCH.last_change(data, SP) or 0) <= len(data)
    for rule in ARCH.stub_rule(data, offset), ARCH.plt_rule(data, offset):
        assert rule is None or isinstance(rule, Rule)
    assert (ARCH.main_function(range(len(data)), read) or 0) < 1 << 65


@pytest.mark.parametrize(
    ("words", "hides"),
    [
        ([NOP, RET], True),
        ([POP, RET], False),
        ([CALL], False),
        ([PUSH, CALL], True),
        ([0x14000000], None),
    ],
)
def test_where_the_return_address_is(words, hides):
    assert ARCH.hides_caller(lambda at, size: code(*words)[at:][:size], 0) is hides


def test_only_the_child_of_clone_has_no_caller():
    clone = code(0xD2801B88, SVC, 0xB4000040, RET, 0xD63F0020, 0xD2800BA8, SVC)
    assert ARCH.stub_rule(clone, 0) is None
    assert ARCH.stub_rule(clone, 8).is_outermost_if_zero == 0
    assert ARCH.stub_rule(clone, 20).is_outermost
    vfork = code(0xD2801B88, SVC, 0xB13FFC1F, 0x54000042, RET)
    assert ARCH.stub_rule(vfork, 8) is None
