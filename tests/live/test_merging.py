import pytest

from tests.live.machine import VERSIONS

SANDWICH = (
    r"main \(sandwich.py:22\)",
    r"py_outer \(sandwich.py:16\)",
    r"c_middle \(layers.c:13\)",
    r"py_callback \(sandwich.py:12\)",
    r"c_leaf \(layers.c:9\)",
    r"c_inlined \(layers.c:5\)",
)


@pytest.mark.parametrize("python", [*VERSIONS, "python3.11", "python3.11-dbg"])
def test_a_callback_sits_below_its_c_caller(start, record, layers, python):
    profile = record(start("sandwich.py", layers, python=python), until=["c_inlined"])
    for stack in profile.stacks_with("c_inlined"):
        assert stack.holds(*SANDWICH[:-1], "c_inlined")
        assert stack.is_exact
    assert profile.matching(*SANDWICH)
