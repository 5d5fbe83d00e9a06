"""What the page does when a file, a thread, a rank or a zoom is chosen."""

import re

import pytest
from playwright.sync_api import expect

from gdbprof.model.frames import Quality, Reason
from gdbprof.model.samples import Gil, Status, Thread
from tests.live.browsers import ROW, expect_samples, press, rendered, show
from tests.recordings import PROCESS, WORKER, Builder, c, py, recording_of

NO_CPU = Status(gil=Gil.HELD, waits_for_cpu=True)


@pytest.mark.parametrize("flags", [[], ["-F"], ["--nolineno"]])
def test_the_source_follows_the_thread_and_keeps_namesakes_apart(page, tmp_path, flags):
    with Builder(tmp_path / "run.gdbprof") as run:
        for app in "blog", "store":
            run.keep(f"/srv/{app}/views.py", f"def index():\n    {app}()\n")
        run.add([py("index", 2, "/srv/blog/views.py", first_line=1)], 30)
        run.add([py("index", 2, "/srv/store/views.py", first_line=1)], 10, WORKER, tick=0)
    show(page, run.path, "--source", *flags)
    expect(page.locator("#source .sampled")).to_have_text(["75.0%75.0%2    blog()"])
    page.select_option("#thread", label="worker-1 (101)")
    expect(page.locator("#source .sampled")).to_have_text(["100.0%100.0%2    store()"])
    press(page, "Escape")
    expect_samples(page, 40)
    page.click("#mine tr:has-text('store/views.py:2')")
    expect(page.locator("#source [aria-current]")).to_contain_text("store()")
    expect(page.locator("#matched")).to_have_text("store/views.py:2: 25.0% own, 25.0% total")
    page.select_option("#file", label="blog/views.py")
    expect(page.locator("#source .sampled")).to_contain_text(["blog()"])


def test_a_rotated_run_is_one_thread_on_one_axis(page, tmp_path):
    pieces = [
        recording_of(tmp_path / f"{n}.gdbprof", {(py(f"f{n}", n),): 40}, piece=n, started=2.0 * n)
        for n in range(1, 6)
    ]
    show(page, *pieces, "--from", "4", "--to", "8")
    expect(page.locator("#thread option")).to_have_text(["All (1)", "MainThread (100)"])
    expect(page.locator("#run")).to_be_hidden()
    page.focus("#timeline")
    press(page, "ArrowRight")
    expect(page.locator("#range")).to_contain_text("4.00 s to 5.00 s")
    expect(page.locator("#functions tbody .name")).to_have_text(["f3"])
    page.focus("#range")
    press(page, "Enter")
    expect(page.locator("#timeline")).to_be_focused()


def test_a_job_names_its_straggler(page, tmp_path):
    def counts(solving):
        return {(py("solve", 2),): solving, (py("gather", 3), c("MPI_Wait")): 400 - solving}

    runs = [
        recording_of(tmp_path / f"{rank}.gdbprof", counts(390 if rank == 2 else 200), rank=rank)
        for rank in range(4)
    ]
    show(page, *runs, "--by-rank")
    expect(page.locator("#stragglers")).to_have_text("Out of line: rank 2")
    page.fill("#search", "rank 1")
    expect(page.locator("#matched")).to_have_text("found in 25.0% of samples")
    page.fill("#search", "solve (app.py)")
    straggler = page.locator("#ranks tbody tr").first
    expect(straggler).to_contain_text("97.5% own in solve (app.py), against a median of 50.0%")
    straggler.click()
    expect(page.locator("#matched")).to_have_text("found in 97.5% of samples")
    expect(page.locator("#run-name")).to_have_text("Rank")
    page.goto(rendered(runs[0], ".svg", *runs[1:], "--by-rank").as_uri())
    for query, share in ("rank 1", "25.0"), ("gather (app.py)", "38.1"):
        page.once("dialog", lambda dialog, query=query: dialog.accept(query))
        page.click("#search")
        expect(page.locator("#matched")).to_have_text(f"Matched: {share}%")


def test_waiting_for_a_cpu_is_a_column_and_doubts_are_samples(page, tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("work")], 8)
        run.add([py("work")], 30, status=NO_CPU)
        run.add([py("work")], 2, quality=Quality.PARTIAL, reason=Reason.NO_UNWIND_DATA)
    show(page, run.path)
    for table in "#mine", "#functions", "#lines":
        expect(page.locator(f"{table} td.figures")).to_have_text(["75.0%"])
    expect(page.locator("#details")).to_contain_text("75.0% waiting for a CPU · 2 samples not")
    expect(page.locator("#timeline-legend")).to_contain_text("Waiting for a CPU")


def test_a_deep_graph_keeps_its_details_in_view_and_its_zoom(page, tmp_path):
    deep = [py(f"layer{n}", n) for n in range(1, 60)]
    page.set_viewport_size({"width": 1280, "height": 600})
    show(page, recording_of(tmp_path / "run.gdbprof", {(*deep, py("end", 99)): 3, (c("x"),): 1}))
    page.focus("#flame")
    press(page, *["ArrowDown"] * 30, "Enter")
    for each in "#details", "#reset":
        expect(page.locator(each)).to_be_in_viewport(ratio=1)
    link = page.url
    press(page, "i", "i")
    expect(page.locator("#details")).to_contain_text("layer30 ")
    assert page.url == link
    page.focus("#reset")
    press(page, "Enter")
    expect(page.locator("#flame")).to_be_focused()
    page.hover("#flame", position={"x": 20, "y": ROW / 2})
    expect(page.locator("#tooltip .name")).to_have_text("all")


def test_short_names_of_threads_keep_what_differs(page, tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("work")], 1, Thread(PROCESS, 5, "one"))
    show(page, run.path)
    titles = [
        f"{pid}: {name} ({pid + tid})"
        for pid in (24791, 24891)
        for tid, name in enumerate(
            ["MainThread", "ThreadPoolExecutor-0_1", "ThreadPoolExecutor-0_12", "python", "python"]
        )
    ]
    for room in 14, 29:
        names = page.evaluate("([titles, room]) => shortNames(titles, room)", [titles, room])
        assert len(set(names)) == len(titles) and max(map(len, names)) <= room
        assert re.fullmatch("24791: .*0_12", names[2])
