"""Our frames beside gdb's."""

from gdbprof.dumping.held import frame_numbers, side_by_side
from gdbprof.gdb.link import GdbFrame
from gdbprof.model.frames import CodeLocation, Frame, Kind, NativeFrame, NativeStack

MAIN, LOOP, LEAF, INLINED = (Frame(Kind.NATIVE, name) for name in ("main", "loop", "leaf", "in"))
PYTHON = Frame(Kind.PYTHON, "work")
NATIVE = NativeStack(
    (
        NativeFrame(CodeLocation("a", 0x1FF, (MAIN,)), 300, 400),
        NativeFrame(CodeLocation("a", 0x2FF, (LOOP,)), 200, 300),
        NativeFrame(CodeLocation("a", 0x400, (LEAF, INLINED)), 100, 200),
    )
)
STACK = MAIN, LOOP, PYTHON, LEAF, INLINED
PLAIN = [GdbFrame(0x7400, 100, "", True), GdbFrame(0x7300, 200, "", True)]
PLAIN.append(GdbFrame(0x7200, 300, "", True))


def differences(backtrace):
    return [pair.differs for pair in side_by_side(NATIVE, backtrace)]


def test_another_stack_pointer_or_return_address_is_a_difference():
    assert differences(PLAIN) == [False] * 3
    assert differences([*PLAIN[:2], PLAIN[2]._replace(sp=308)]) == [False, False, True]
    assert differences([PLAIN[0], PLAIN[1]._replace(pc=0x7310)]) == [False, True, False]


def test_numbers_count_gdbs_inlined_calls_and_tail_calls():
    assert frame_numbers(STACK, NATIVE, PLAIN) == [2, 1, 1, 0, 0]
    inlined, tail = GdbFrame(0x7400, 100, "", False), GdbFrame(0x7500, 192, "", False)
    assert frame_numbers(STACK, NATIVE, [inlined, PLAIN[0], tail, *PLAIN[1:]]) == [4, 3, 3, 1, 0]


def test_a_frame_that_gdb_does_not_have_gets_no_number():
    astray = [PLAIN[0], PLAIN[1]._replace(sp=208), PLAIN[2]]
    assert frame_numbers(STACK, NATIVE, astray) == [None, None, None, 0, 0]
