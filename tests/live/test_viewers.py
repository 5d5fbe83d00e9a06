"""Each format in the program that people open it with."""

import json
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
from playwright.sync_api import expect

from gdbprof.model.samples import Process, Thread
from gdbprof.output.page import writer
from tests.live.browsers import ROW, expect_samples, press, rendered, show
from tests.recordings import HOSTILE_NAMES, Builder, c, mixed_run, py, recording_of

SPEEDSCOPE = Path.home() / ".cache/gdbprof-tests/node_modules/speedscope/dist/release"


@pytest.fixture
def hostile(tmp_path):
    facts = {"subprocesses": True, "notes": HOSTILE_NAMES, "host": HOSTILE_NAMES[0]}
    with Builder(tmp_path / "hostile.gdbprof", **facts) as run:
        for number, name in enumerate(HOSTILE_NAMES):
            thread = Thread(Process(number, name), number, name)
            run.add([py(name, file=name), c(name, file="", library=name)], 9 - number, thread)
    return run.path


def test_speedscope_files_fit_the_official_schema(mixed, hostile, tmp_path):
    schema = json.loads((SPEEDSCOPE / "file-format-schema.json").read_text())
    validator = jsonschema.Draft7Validator(schema)
    for recording in mixed, hostile, recording_of(tmp_path / "empty.gdbprof", {}):
        assert not list(validator.iter_errors(json.loads(rendered(recording, ".json").read_text())))


def test_speedscope_shows_the_profile(page, mixed):
    page.goto((SPEEDSCOPE / "index.html").as_uri())
    page.set_input_files("input[type=file]", rendered(mixed, ".speedscope.json"))
    expect(page.locator("body")).to_contain_text("MainThread (100)")
    page.get_by_text("Sandwich").click()
    expect(page.locator("tr", has_text="callback")).to_contain_text("4.00s (50%)")


def test_go_tool_pprof_reads_stacks_and_tags(mixed):
    def pprof(*options):
        command = ["go", "tool", "pprof", *options, rendered(mixed, ".pb.gz")]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    top = pprof("-top", "-unit=ms")
    assert "Total samples = 10000ms" in top
    assert re.search(r" 4000ms 40.00% .* callback", top)
    worker = pprof("-top", "-lines", "-sample_index=samples", "-tagfocus=thread=worker-1")
    assert re.search(r" 40 20.00% .* deflate libz.so.1\n.* archive app.py:40", worker)


def test_the_svg_zooms_and_searches(page, mixed):
    page.goto(rendered(mixed, ".svg").as_uri())
    load = page.locator("#boxes g", has_text="load (app.py:10)")
    page.locator("#boxes g", has_text="c_solve").click()
    expect(load).to_be_hidden()
    expect(page.locator("#details")).to_have_text("c_solve (ext.c:44) (116 samples, 58.00%)")
    page.click("#reset")
    expect(load).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept("solve|load"))
    page.click("#search")
    expect(page.locator("#matched")).to_have_text("Matched: 78.0%")


def test_the_page_opens_on_the_selection_and_filters_it(page, mixed):
    show(page, mixed)
    expect_samples(page, 200)
    expect(page.locator("#functions tbody tr").first).to_contain_text("40.0%33.5–46.9")  # noqa: RUF001
    expect(page.locator("#lines tbody tr").first).to_contain_text("app.py:15")
    expect(page.locator("#verdicts")).to_contain_text("4: A native function has no unwind data")
    page.select_option("#quality", label="Doubtful only")
    expect_samples(page, 4)
    page.select_option("#quality", label="Any quality")
    for state, count in ("Waiting for the GIL", 20), ("Asleep in poll", 100), ("Running", 200):
        page.select_option("#state", label=state)
        expect_samples(page, count)
    page.select_option("#thread", label="worker-1 (101)")
    expect_samples(page, 40)


def test_the_page_by_mouse(page, mixed):
    show(page, mixed)
    page.click("#flame", position={"x": 50, "y": 2.5 * ROW})
    expect(page.locator("#details")).to_contain_text("solve app.py · 58.0%")
    page.click("#reset")
    page.click("#functions tr:has-text('load')")
    expect(page.locator("#matched")).to_have_text("load in 20.0% of samples")
    expect(page.locator("#lines tbody .name")).to_have_text(["app.py:10", "app.py:11"])
    strip = page.locator("#timeline").bounding_box()
    page.mouse.move(strip["x"] + 0.9 * strip["width"], strip["y"] + 30)
    page.mouse.down()
    page.mouse.move(strip["x"] + 0.7 * strip["width"], strip["y"] + 30)
    page.mouse.up()
    expect(page.locator("#range")).to_contain_text(re.compile(r"5\.\d+ s to 7\.\d+ s"))
    expect(page.locator("#matched")).to_have_text("load in 0.0% of samples")


def test_the_page_by_keyboard(page, mixed):
    show(page, mixed)
    press(page, "/", *"kern", "Enter")
    expect(page.locator("#matched")).to_have_text("found in 18.0% of samples")
    press(page, "Escape", "ArrowDown", "ArrowDown", "ArrowRight", "Enter")
    expect(page.locator("#details")).to_contain_text("load app.py · 20.0%")
    expect(page.locator("#reset")).to_be_visible()
    press(page, "Escape", "i", "ArrowDown", "ArrowDown")
    expect(page.locator("#details")).to_contain_text("c_solve ext.c · 40.0%")
    page.focus("#timeline")
    press(page, "ArrowRight")
    expect_samples(page, 80)
    press(page, "ArrowDown")
    expect_samples(page, 40)


def test_the_page_follows_the_system_into_the_dark(page, mixed):
    page.emulate_media(color_scheme="dark")
    show(page, mixed)
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    press(page, "t")
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_hostile_names_stay_text_in_a_browser(page, hostile):
    show(page, hostile, "-t")
    page.hover("#flame", position={"x": 20, "y": 3.5 * ROW})
    for place in "#tooltip", "#functions", "#warnings", "#process", "h1":
        expect(page.locator(place)).to_contain_text(HOSTILE_NAMES[0])
    assert page.locator("img").count() == 0
    page.goto(rendered(hostile, ".svg").as_uri())
    expect(page.locator("#heading")).to_have_text(HOSTILE_NAMES[0])
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_the_page_takes_a_stack_of_20000_frames_and_an_empty_run(page, tmp_path):
    show(page, recording_of(tmp_path / "deep.gdbprof", {(py("down"),) * 20_000 + (c("end"),): 3}))
    page.evaluate("document.getElementById('flame').scrollTop = 1e6")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    height = page.locator("#flame").bounding_box()["height"]
    page.hover("#flame", position={"x": 20, "y": height - ROW / 2})
    expect(page.locator("#tooltip .name")).to_have_text("end")
    show(page, recording_of(tmp_path / "empty.gdbprof", {}))
    expect_samples(page, 0)


def test_a_job_too_large_for_exact_times_keeps_its_totals(page, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_TIMED", 100)
    monkeypatch.setattr(writer, "_TIME_STEPS", 10)
    runs = [mixed_run(tmp_path / f"{rank}.gdbprof", rank=rank) for rank in range(3)]
    show(page, *runs, "--by-rank")
    expect_samples(page, 600)
    page.select_option("#run", label="rank 2")
    page.focus("#flame")
    press(page, "ArrowDown")
    expect(page.locator("#details")).to_contain_text(re.compile("rank 2 .*200 samples"))
