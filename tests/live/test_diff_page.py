"""The page of `diff` opens at what changed."""

import pytest
from playwright.sync_api import expect

from gdbprof.cli.main import gdbprof
from tests.live.browsers import ROW, press
from tests.recordings import py, recording_of

HOSTILE = "</script><img src=x>"
FRAMEWORK = [py(f"layer{n}", n, "/usr/lib/python3.11/site-packages/web/core.py") for n in range(60)]


@pytest.fixture
def changed(page, tmp_path):
    """One function grew below 60 frames of a framework, one is gone, and 300 stay as they were."""
    steady = {(*FRAMEWORK, py(f"small{n}", 100 + n)): 1 for n in range(300)}
    sides = (
        {(*FRAMEWORK, py(HOSTILE, 5)): 100, (py("warm_up", 9),): 200},
        {(*FRAMEWORK, py(HOSTILE, 5)): 1500},
    )
    runs = [
        recording_of(tmp_path / f"{n}.gdbprof", steady | side, exit_code=0)
        for n, side in enumerate(sides)
    ]
    with pytest.raises(SystemExit):
        gdbprof(["diff", *map(str, runs), "-o", str(tmp_path / "diff.html")])
    page.goto((tmp_path / "diff.html").as_uri())
    return page


def test_it_opens_at_the_function_that_grew(changed):
    page = changed
    expect(page.locator("#about")).to_contain_text("30.00 s before and 90.00 s after")
    expect(page.locator("#my-changes tbody tr").first).to_contain_text(
        f"+70.0 s5.00 s75.0 s{HOSTILE}"
    )
    expect(page.locator("#functions tbody .name").last).to_have_text("warm_up")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    boxes = page.evaluate("Math.floor(document.getElementById('flame').scrollTop)") // ROW
    page.hover("#flame", position={"x": 20, "y": (61.5 - boxes) * ROW - 1})
    expect(page.locator("#tooltip .name")).to_have_text(HOSTILE)
    expect(page.locator("#details")).to_be_in_viewport()
    assert page.locator("img").count() == 0
    page.click("#functions tr:has-text('warm_up')")
    expect(page.locator("#before")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#details")).to_contain_text("warm_up app.py · 10.0 s before, 0.00 s after")


def test_its_table_sorts_searches_and_fits_a_phone(changed):
    page = changed
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("#functions th:visible")).to_have_count(5)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.click("#functions button:has-text('Before')")
    expect(page.locator("#functions tbody .name").last).to_have_text(HOSTILE)
    page.click("#everything")
    expect(page.locator("#functions > button")).to_have_text("Show more (312 left)")
    press(page, "t", "/", *"small29")
    expect(page.locator("#matched")).to_have_text("11 functions found")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
