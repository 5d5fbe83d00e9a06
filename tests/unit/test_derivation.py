"""Rules derived from instructions, held against a processor that runs them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.arch.x86_64 import X86_64 as ARCH
from gdbprof.derivation.blocks import Blocks
from gdbprof.derivation.rules import Deriver, Function
from gdbprof.model.instructions import Assign, Flow, Store
from gdbprof.model.rules import Formula

SAVED = ["rbx", "r12", "r13", "r14"]
NUMBER = {name: number for number, name in enumerate(ARCH.registers)}
START, TOP, RETURN = 0x100, 0x7000_0008, 0xC0DE


def deriver(lines, knows_entry=True):
    """Each instruction takes one byte."""
    listing = [(at, at + 1, ARCH.decode(text)) for at, text in enumerate(lines, START)]
    blocks = Blocks(
        ARCH,
        lambda address, size: bytes(min(size, START + len(lines) - address) * (address >= START)),
        lambda code, address: listing[address - START :],
    )
    function = Function(range(START, START + len(lines)))
    return Deriver(blocks, lambda address: [function] * knows_entry)


class Processor:
    def __init__(self):
        self.registers = {name: 1000 + number for name, number in NUMBER.items()} | {"rsp": TOP}
        self.memory = {TOP: RETURN}

    def step(self, kind, name, amount):
        registers = self.registers
        if kind == "push":
            registers["rsp"] -= 8
            self.memory[registers["rsp"]] = registers[name]
        elif kind == "pop":
            registers[name], registers["rsp"] = self.memory[registers["rsp"]], registers["rsp"] + 8
        elif kind == "mov":
            registers[name] = registers[amount]
        elif kind == "add":
            registers[name] += amount
        elif kind == "and":
            registers[name] &= amount
        elif kind == "xor":
            registers[name] = 0

    def evaluate(self, formula):
        value = self.registers[ARCH.registers[formula.register]] + formula.offsets[0]
        for offset in formula.offsets[1:]:
            value = self.memory[value] + offset
        return value


def text_of(kind, name, amount):
    source = f"%{amount}," if kind == "mov" else f"${amount % 2**64:#x}," if amount else ""
    return f"{kind} %{name},%{name}" if kind == "xor" else f"{kind} {source}%{name}"


@st.composite
def functions(draw):
    """Nested pairs of steps, each of which the second undoes."""
    opening, closing, free = [], [], [*SAVED, "rbp"]
    for kind in draw(st.lists(st.sampled_from(["save", "reserve", "realign"]), max_size=5)):
        if kind == "reserve":
            size = 8 * draw(st.integers(1, 40))
            opening.append(("add", "rsp", -size))
            closing.insert(0, ("add", "rsp", size))
            continue
        name = free.pop(draw(st.integers(0, len(free) - 1)))
        opening += [("push", name, 0), ("xor", name, 0)]
        closing.insert(0, ("pop", name, 0))
        if kind == "realign":
            opening += [("mov", name, "rsp"), ("and", "rsp", -64)]
            closing.insert(0, ("mov", "rsp", name))
    return opening + closing


@given(functions(), st.booleans())
def test_at_each_instruction_the_rule_gives_the_callers_registers(steps, knows_entry):
    code = deriver([*(text_of(*step) for step in steps), "ret"], knows_entry)
    processor = Processor()
    caller = processor.registers | {"rsp": TOP + 8, "rip": RETURN}
    for pc, step in enumerate([*steps, ("ret", "", 0)], START):
        changes = dict(code.derive(pc, True).rule.changes)
        for name in "rsp", "rip", "rbp", *SAVED:
            if formula := changes.get(NUMBER[name], Formula(NUMBER[name], (0,))):
                assert processor.evaluate(formula) == caller[name]
        processor.step(*step)


def test_a_loop_that_moves_the_stack_pointer_gives_no_rule():
    lines = ["push %rax", "dec %rcx", f"jne {START:#x}", "pop %rax", "ret"]
    for knows_entry in False, True:
        assert deriver(lines, knows_entry).derive(START + 1, True) is None


def test_a_register_that_a_loop_saves_again_each_time_round_is_found():
    lines = ["push %rbp", "xor %ebp,%ebp", "call *%rax", "pop %rbp", f"jne {START:#x}", "ret"]
    rule = deriver(lines, knows_entry=False).derive(START + 2, True).rule
    assert dict(rule.changes)[ARCH.fp] == Formula(ARCH.sp, (0, 0))


def test_what_follows_a_call_that_never_returns_is_not_taken_for_the_way_out():
    lines = ["push %rbx", "call *%rax", "push %rbp", "call *%rax", "pop %rbp", "ret"]
    assert deriver(lines, knows_entry=False).derive(START + 2, False) is None
    assert deriver(lines).derive(START + 2, False).rule.distance == 16


def test_a_frame_has_no_fixed_size_after_alloca():
    lines = ["push %rbp", "mov %rsp,%rbp", "sub $0x20,%rsp", "call *%rax"]
    lines += ["sub %rax,%rsp", "call *%rax", "leave", "ret"]
    assert [deriver(lines).frame_size(START + n, False) for n in (4, 6)] == [48, None]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("cpuid", "rax rbx rcx rdx"),
        ("xchg   %rbx,%r12", "rbx r12"),
        ("mulx   %rax,%rbp,%r13", "rbp r13"),
        ("imul   %rcx", "rax rdx"),
        ("imul   $0x3,%rcx,%rbx", "rbx"),
        ("rep stos %al,%es:(%rdi)", "rax rcx rsi rdi"),
        ("vmovq  %xmm0,%r14", "r14"),
        ("sete   %bpl", "rbp"),
        ("mov    %eax,%r15d", "r15"),
        ("cmp    %rax,%rbx", ""),
        ("cs nopw 0x0(%rax,%rax,1)", ""),
        ("vfmadd231ps 0x40(%rsp){1to16},%zmm1,%zmm2", ""),
    ],
)
def test_what_an_instruction_overwrites(text, written):
    assert ARCH.decode(text) == (Flow.NEXT, tuple(Assign(NUMBER[n]) for n in written.split()), None)


def test_a_store_covers_its_whole_width():
    assert ARCH.decode("vmovups %zmm1,-0x40(%rbp){%k1}").effects == (Store(None, ARCH.fp, -64, 64),)
    assert ARCH.decode("vmovsd %xmm1,0x8(%rsp)").effects == (Store(None, ARCH.sp, 8, 8),)
