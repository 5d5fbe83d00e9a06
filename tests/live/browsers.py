"""Chromium, for the tests of pages."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.recordings import mixed_run, report

ROW = 21  # pixels, in the page's flame graph
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, or the page asks for anything but a local file."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 1100}, offline=True), []
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or faults.append(r))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def mixed(tmp_path):
    return mixed_run(tmp_path / "run.gdbprof")


def rendered(recording, suffix, *options):
    report(recording, "-o", recording.with_suffix(suffix), *options)
    return recording.with_suffix(suffix)


def show(page, recording, *options):
    page.goto(rendered(recording, ".html", *options).as_uri())
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def expect_samples(page, count):
    expect(page.locator("#figures dd").first).to_have_text(f"{count:,}")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
