"""The page counts again in the browser, and must find what the terminal finds."""

import json

import pytest
from playwright.sync_api import expect

from tests.random_runs import Case
from tests.recordings import report

FIGURES = """() => {
  const { model, times } = window.shown;
  const { weight, samples, sampled } = model.counts;
  const range = (row, key) => model.range(row[key], row.squares[key]).split("\\u2013").map(Number);
  const functions = model.rows(model.functions).map((row) => [
    `${row.item.name} (${row.item.place})`,
    {
      shares: [row.own, row.total, row.cpuWait, row.totalCpuWait].map((each) => each / weight),
      ranges: [...range(row, "own"), ...range(row, "total")],
    },
  ]);
  const lines = times.times.filter(({ own }) => own).map((row) => [
    row.item.place, [row.own, row.total / times.sum, ...row.parts.map((part) => part / times.sum)],
  ]);
  const tiles = [...document.querySelectorAll("#figures div")].map((tile) => [
    tile.firstChild.textContent.split(",")[0], tile.lastChild.textContent,
  ]);
  const [ofFunctions, ofLines, ofTiles] = [functions, lines, tiles].map(Object.fromEntries);
  return { samples, sampled, functions: ofFunctions, lines: ofLines, tiles: ofTiles };
}"""


def open_page(page, case, flags):
    report(*case.paths, *flags, "-o", path := case.paths[0].with_suffix(".html"))
    page.goto(path.as_uri())
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    # The page keeps its state to itself, so catch it as it next draws.
    page.evaluate("""() => {
      const show = Page.prototype.show;
      Page.prototype.show = function (view) { window.shown = this; show.call(this, view); };
      byId("state").dispatchEvent(new Event("change", { bubbles: true }));
    }""")


def assert_agrees(page, case, flags):
    document = json.loads(report(*case.paths, *flags, "--json")[0])
    header, answer, shown = document["header"], document["answer"], page.evaluate(FIGURES)
    assert shown["samples"] == header["samples"] > 0
    assert shown["sampled"] == pytest.approx(header["seconds"], abs=1e-5)
    for tile, key in ("CPU wait", "cpu_wait"), ("GIL wait", "gil_wait"):
        share = float(shown["tiles"].get(tile, "0").removesuffix("%")) / 100
        assert share == pytest.approx(header[key], abs=0.00051)
    assert len(shown["functions"]) == len(answer["rows"])
    for row in answer["rows"]:
        found, both = shown["functions"]["{name} ({file})".format(**row["frame"])], ("own", "total")
        shares = [row[measure][key] for key in ("share", "cpu_wait") for measure in both]
        ranges = [100 * row[measure][end] for measure in both for end in ("low", "high")]
        assert found["shares"] == pytest.approx(shares, abs=1e-5)
        assert found["ranges"] == pytest.approx(ranges, abs=0.051)
    assert shown["lines"] == {
        "{file}:{line}".format(**line["frame"]): pytest.approx(
            [line["seconds"], line["total"], *line["split"].values()], abs=1e-5
        )
        for line in answer["mine"]["lines"]
    }


@pytest.mark.parametrize("seed", range(8))
def test_the_page_opens_on_the_figures_of_the_terminal(page, tmp_path, seed):
    case = Case(tmp_path, seed, with_idle=True)
    open_page(page, case, case.flags)
    assert_agrees(page, case, case.flags)


@pytest.mark.parametrize("seed", range(3))
def test_each_choice_on_the_page_gives_the_figures_of_its_flag(page, tmp_path, seed):
    case, flags = Case(tmp_path, seed, with_idle=True), []
    open_page(page, case, flags)
    for menu, choice, more in (
        ("label", "route=/a", ["--label", "route=/a"]),
        ("state", "On a CPU", ["--cpu"]),
    ):
        page.select_option(f"#{menu}", label=choice)
        assert_agrees(page, case, flags := flags + more)
    page.evaluate("window.shown.narrow({ range: [1520, 4520] })")
    assert_agrees(page, case, [*flags, "--from", "1.52", "--to", "4.52"])
