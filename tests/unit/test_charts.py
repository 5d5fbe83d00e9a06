"""A chart's series are cut into equal slices of time, and lose nothing by it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.analysis.charts import Series


def test_a_value_holds_until_the_next_time():
    assert Series("", [1, 2.5, 4], [2, 4]).means(0, 5, 5) == [0, 2, 3, 4, 0]


def test_what_lies_outside_the_axis_is_cut_off():
    assert Series("", [0, 2, 9, 12], [5, 1, 7]).means(3, 5, 2) == [1, 1]


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1e9)), max_size=20), st.integers(1, 50))
def test_the_slices_have_the_area_of_the_series(steps, count):
    times = [0.0]
    for length, _ in steps:
        times.append(times[-1] + length)
    means = Series("", times, [value for _, value in steps]).means(0, 20, count)
    area = sum(length * value for length, value in steps)
    assert sum(means) * 20 / count == pytest.approx(area, abs=1e-3)
