"""The decoders against each interpreter's own answers, on generated programs."""

import json
import textwrap

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gdbprof.cpython.layout import conventions_of
from gdbprof.cpython.line_tables import DECODERS, LineTable
from tests.live.machine import VERSIONS

# Around the sizes at which a step in line or in offset no longer fits one entry.
GAPS = st.sampled_from([0, 1, 2, 3, 31, 32, 126, 127, 128, 129, 254, 255, 256, 3000]).map(
    "\n".__mul__
)
SIMPLE = st.one_of(
    st.sampled_from(["pass", "x = y", "assert x, y", "x = [a for a in y if a]", "raise x"]),
    st.integers(1, 140).map(lambda count: "x = " + " + ".join("y" * count)),
    st.builds("f({}x,{}y if x else{}z)".format, GAPS, GAPS, GAPS.map(" {}".format)),
)
BLOCKS = (
    "if x:\n{}\nelse:\n{}",
    "while x:\n{}\nelse:\n{}",
    "for x in y:\n{}\n{}",
    "try:\n{}\nexcept E as e:\n{}",
    "try:\n{}\nfinally:\n{}",
    "with x:\n{}\n{}",
    "@d\ndef g():\n{}\n yield x\n{}",
    "class C:\n{}\n{}",
)


def compound(bodies):
    indented = bodies.map(lambda body: textwrap.indent(body, " "))
    return st.builds(str.format, st.sampled_from(BLOCKS), indented, indented)


PROGRAMS = st.recursive(st.builds(str.__add__, GAPS, SIMPLE), compound, max_leaves=6)
SETTINGS = settings(
    max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


@pytest.mark.parametrize("python", [each for each in VERSIONS if not each.endswith("t")])
def test_every_offset_has_the_interpreter_s_own_line(start, python):
    oracle = start("line_oracle.py", python=python, bufsize=-1)
    form = conventions_of((*map(int, python.split(".")), 0)).line_table

    @SETTINGS
    @given(PROGRAMS)
    def agree(source):
        oracle.stdin.write(json.dumps(source + "\n").encode() + b"\n")
        oracle.stdin.flush()
        for table, first_line, lines in json.loads(oracle.stdout.readline()):
            decoded = LineTable(form, bytes(table), first_line)
            known = {offset: line for offset, line in lines if line > 0}
            assert {offset: decoded.line_at(offset) for offset in known} == known

    agree()


@settings(SETTINGS, max_examples=200)
@given(st.sampled_from(list(DECODERS)), st.binary(), st.integers(-2, 10**6))
def test_any_bytes_decode_to_some_line(form, table, offset):
    assert LineTable(form, table, 7).line_at(offset) > 0
