"""What must hold on any build. GDBPROF_TEST_PYTHONS names others, separated by colons."""

import os
import re

import pytest

from tests.live.binaries import assert_sandwich
from tests.live.machine import VERSIONS

pytestmark = pytest.mark.warm_gdb

_NAMED = os.environ.get("GDBPROF_TEST_PYTHONS")


@pytest.fixture(params=_NAMED.split(":") if _NAMED else [*VERSIONS, "python3.11-dbg"])
def python(request):
    return request.param


if _NAMED:  # test_merging.py does this for the usual ones

    def test_a_callback_sits_below_its_c_caller(start, record, layers, python):
        assert_sandwich(record(start("sandwich.py", layers, python=python), ["c_leaf"], count=100))


def test_odd_names_long_line_tables_and_reused_addresses(start, record, layers, python):
    wanted = [rf"(f|{name}) \({name}.py:2\)" for name in ("plain", "café", "函数", "𠀀x")]
    wanted.append(r"long_table \(long.py:35002\)")
    if "2.7" not in python:
        wanted += [r"subclass \(text.py:2\)", r"undecodable \(\\udcff.py:2\)"]
    churned = r"f\d+"

    def has_all(profile):
        return all(map(profile.matching, wanted)) and len(profile.matching(churned)) > 30

    profile = record(start("oddities.py", layers, python=python), has_all, rate=200, native=False)
    # A function can also be caught on its first lines.
    for stack in profile.stacks_with("long_table"):
        assert stack.holds(r"long_table \(long.py:(1|2|35002)\)")
    for stack in profile.stacks_with(churned):
        assert re.search(r";f(\d+) \(m\1.py:(1|\1)\)", repr(stack)), stack
