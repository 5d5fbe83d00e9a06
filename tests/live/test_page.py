"""The page's lines, source, callers and stalls, its URL, and its widths in two browsers."""

import shutil

import pytest
from playwright.sync_api import expect
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from gdbprof.analysis.charts import Chart, Series
from gdbprof.model.frames import marker
from gdbprof.model.samples import Process, Thread, Trait
from gdbprof.output.page import charts
from tests.live import machine
from tests.live.browsers import ROW, expect_samples, press, rendered, show
from tests.recordings import ASLEEP, WORKER, Builder, c, py, recording_of

WIDTHS = 390, 1280, 1920
# What a reader must be able to see, at any width. It gives the faults.
FAULTS = """() => {
  const faults = [];
  const right = (element) => element.getBoundingClientRect().right;
  const isCut = (name) => right(name.lastChild) > right(name.closest("td")) + 1;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
  for (const table of ["functions", "lines", "mine"]) {
    const names = [...document.querySelectorAll(`#${table} tbody .name`)];
    if (!names.length || names.some((name) => name.offsetWidth < 20)) faults.push(table);
    if (table !== "functions" && names.some(isCut)) faults.push(`numbers in ${table}`);
  }
  const details = document.getElementById("details");
  if (details.scrollWidth > details.clientWidth) faults.push("the details are cut");
  if (!document.querySelector("#source .k")?.offsetWidth) faults.push("no source");
  return faults;
}"""


@pytest.fixture
def wordy(tmp_path):
    file = f"/srv/{'a_long_name_' * 9}.py"
    with Builder(tmp_path / "wordy.gdbprof") as run:
        run.keep(file, "\n" * 1145 + f"def {'parse_' * 20}():\n" + "    pass\n" * 3)
        for line in 1147, 1148, 1149:
            run.add([py("parse_" * 20, line, file, first_line=1146)], 5)
    return rendered(run.path, ".html", "--source")


@pytest.mark.parametrize("width", WIDTHS)
def test_each_width_in_chromium(page, wordy, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(wordy.as_uri())
    page.click("#functions tbody tr")
    assert page.evaluate(FAULTS) == []


def test_each_width_in_firefox(wordy, tmp_path):
    """Its window cannot be as narrow as a phone, so the page is in a frame."""
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
    options.add_argument("-headless")
    options.set_preference("network.proxy.type", 1)  # to nowhere, so it calls no server
    options.set_preference("network.proxy.ssl", "127.0.0.1")
    options.set_preference("network.proxy.ssl_port", 9)
    service = webdriver.FirefoxService(str(machine.TOOLS / "geckodriver/bin/geckodriver"))
    with webdriver.Firefox(options, service) as firefox:
        firefox.set_window_size(2000, 1400)
        for width in WIDTHS:
            frame = f'<iframe src="{wordy.name}" width="{width}" height="1200" frameborder="0">'
            (holder := tmp_path / f"{width}.html").write_text(frame)
            firefox.get(holder.as_uri())
            firefox.switch_to.frame(0)
            rows = WebDriverWait(firefox, 60).until(
                lambda _: firefox.find_elements(
                    "css selector", "body:not([aria-busy]) #mine tbody td"
                )
            )
            rows[0].click()
            assert firefox.find_element("id", "matched").text.endswith("33.3% own, 33.3% total")
            assert firefox.execute_script(f"return ({FAULTS})()") == []


def test_my_lines_lead_to_their_source_which_stays_text(page, mixed):
    show(page, mixed)
    expect(page.locator("#source-section")).to_be_hidden()
    show(page, mixed, "--source")
    expect(page.locator("#mine tbody tr").nth(1)).to_have_text("27.3%app.py:40archivedeflate 67%")
    expect(page.locator("#source .hottest")).to_have_text(
        "36.4%36.4%15    return x * x  # the hottest"
    )
    page.click("#flame", position={"x": 50, "y": 2.5 * ROW})
    expect(page.locator("#source-name")).to_have_text("solve (app.py)")
    page.click("#mine tr:has-text('app.py:10')")
    expect(page.locator("#source [aria-current] .s").nth(1)).to_have_text("</script><img src=x>")
    expect(page.locator("#matched")).to_have_text("app.py:10: 13.6% own, 13.6% total")
    assert page.locator("img").count() == 0


def test_the_url_keeps_the_view_for_back_and_for_links(page, mixed):
    show(page, mixed)
    page.select_option("#thread", label="worker-1 (101)")
    page.select_option("#state", label="Waiting for the GIL")
    page.type("#search", "arch")
    link = page.url
    page.goto("data:text/html,elsewhere")
    for visit in page.go_back, page.reload:
        visit()
        expect_samples(page, 20)
        expect(page.locator("#search")).to_have_value("arch")
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    page.go_back()
    expect_samples(page, 40)
    page.goto(link.partition("#")[0] + "#thread=99&zoom=x_7&focus=1e9&state=-3&range=5&line=.5")
    expect_samples(page, 200)


def test_a_search_finds_frames_as_report_does(page, tmp_path):
    child = Thread(Process(7, "python parse.py --fast"), 7)
    with Builder(tmp_path / "run.gdbprof", subprocesses=True) as run:
        run.add([py("main"), py("parse"), marker("garbage collection")], 1, child)
        run.add([py("main"), py("parse_all")], 9, child)
    searches = {"[garbage collection]": "10.0", "fast": "0.0", "^parse$": "10.0"}
    show(page, run.path)
    expect(page.locator("#functions")).not_to_contain_text("process 7")
    for query, share in searches.items():
        page.fill("#search", query)
        expect(page.locator("#matched")).to_have_text(f"found in {share}% of samples")
    page.goto(rendered(run.path, ".svg").as_uri())
    for query, share in searches.items():
        page.once("dialog", lambda dialog, query=query: dialog.accept(query))
        page.click("#search")
        expect(page.locator("#matched")).to_have_text(f"Matched: {share}%")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.click("#search")
    press(page, "ArrowDown", "ArrowDown", "Enter")
    expect(page.locator("#matched")).to_have_text("Matched: 10.0%")
    expect(page.locator("#details")).to_contain_text("main (app.py:1)")
    expect(page.locator("#reset")).to_be_visible()


def test_a_functions_callers_and_callees(page, tmp_path):
    helper = py("helper", 9)
    counts = {
        (py("a", 2), helper, c("x")): 6,
        (py("b", 3), helper, helper, c("y")): 3,
        (py("z"),): 1,
    }
    show(page, recording_of(tmp_path / "run.gdbprof", counts))
    page.click("#functions tr:has-text('helper')")
    expect(page.locator("#callers tbody b")).to_have_text(["60.0%", "30.0%"])
    expect(page.locator("#callers tbody .place")).to_have_text(["app.py:2", "app.py:3"])
    expect(page.locator("#callees tbody .name")).to_have_text(["x", "y"])
    page.click("#flame", position={"x": 50, "y": 2.5 * ROW})
    page.click("#invert")
    page.focus("#flame")
    press(page, "ArrowDown", "ArrowDown", "ArrowRight")
    expect(page.locator("#details")).to_contain_text("b app.py · 30.0%")


def test_a_table_stays_as_it_is_when_a_row_is_picked(page, tmp_path):
    show(page, recording_of(tmp_path / "run.gdbprof", {(py(f"f{n}", n),): n for n in range(1, 61)}))
    page.click("#functions button:has-text('Show more')")
    page.locator("#functions tbody tr").last.focus()
    press(page, "Enter")
    expect(page.locator("#functions tbody tr")).to_have_count(60)
    expect(page.locator("#functions [aria-current]")).to_be_focused()
    page.click("#unpick")
    expect(page.locator("#matched")).to_have_text("")


def test_namesakes_filters_the_busiest_thread_and_stalls(page, tmp_path):
    with Builder(tmp_path / "run.gdbprof", idle=True) as run:
        run.add([py("run", 5, first_line=4)], 40, status=ASLEEP)
        run.add(
            [py("run", 9, first_line=8)], 40, WORKER, tick=0, traits=Trait.IN_TURN | Trait.SAME_TURN
        )
    show(page, run.path, "-F", "--frame", "run")
    expect(page.locator("#functions tbody .place")).to_have_text(["app.py:4", "app.py:8"])
    expect(page.locator("#warnings")).to_contain_text("It has only stacks with run")
    expect(page.locator("#thread option").nth(1)).to_have_text("worker-1 (101)")
    page.hover("#timeline", position={"x": 600, "y": 30})
    expect(page.locator("#tooltip")).to_contain_text("The event loop did not poll for 2.00 s")
    assert "only stacks with run" in rendered(run.path, ".svg", "--frame", "run").read_text()


def test_a_chart_shares_the_time_axis_and_follows_the_process(page, tmp_path, monkeypatch):
    series = [
        Series("<b>heap", [0, 2, 4], [1e8, 3e8], pid=100),
        Series("<b>heap", [0, 4], [2e8], pid=7),
        Series("files", [0, 4], [5e7], pid=100),
    ]
    monkeypatch.setattr(charts, "_CHARTS", [lambda _: [Chart("Memory", "bytes", series)]])
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("main")], 80)
        run.add([py("child")], 80, Thread(Process(7, "python child.py"), 7), tick=0)
    show(page, run.path)
    expect(page.locator(".chart .legend li")).to_have_text(["<b>heap", "files"])
    page.hover(".chart canvas", position={"x": 1000, "y": 30})
    expect(page.locator("#tooltip b")).to_have_text(["550 MB", "50 MB", "500 MB"])
    page.mouse.down()
    page.hover(".chart canvas", position={"x": 100, "y": 30})
    page.mouse.up()
    expect(page.locator("#range")).to_contain_text("0.00 s to 3.")
    page.select_option("#process", label="7 python child.py")
    expect(page.locator(".chart .legend li")).to_have_text(["<b>heap"])
    page.hover(".chart canvas", position={"x": 1000, "y": 30})
    expect(page.locator("#tooltip b")).to_have_text(["200 MB", "200 MB"])
