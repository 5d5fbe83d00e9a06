"""Record a run of pytest, with each sample labelled by its test and its phase.

Each of xdist's workers records itself, and the process that drives them joins the recordings.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from gdbprof.analysis.display import Display
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.spans import timed_spans
from gdbprof.cli.options.destination import Destination
from gdbprof.embedded.labels import process_label
from gdbprof.embedded.region import profile, with_settings
from gdbprof.model.errors import GdbprofError
from gdbprof.output.formats import write_profile
from gdbprof.output.label_tables import hottest_line
from gdbprof.output.spans import Span, plain
from gdbprof.output.text import printable
from gdbprof.recording.joining import join

SLOWEST = 10
_PYTESTS_OWN = r"\((?:_pytest/|pluggy/|pytest/|xdist/|execnet/|<frozen runpy>|runpy\.py|pytest:)"


class ProfiledRun:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._run: profile | None = None
        self._lines: list[str] = []
        worker = getattr(config, "workerinput", None)
        self._name: str = worker["workerid"] if worker else ""
        if worker:
            self._folder = Path(worker["gdbprof"])
            return
        path = config.invocation_params.dir / config.getoption("gdbprof")
        if path.suffix == ".py":
            raise pytest.UsageError(
                f"--gdbprof would overwrite {path.name}. Name an output: --gdbprof=tests.html"
            )
        self._destination = Destination(str(path), None)
        try:
            self._destination.check(0)
        except GdbprofError as error:
            raise pytest.UsageError(str(error)) from None
        self._folder = Path(tempfile.mkdtemp(prefix="gdbprof-"))
        config.add_cleanup(lambda: shutil.rmtree(self._folder, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["gdbprof"] = str(self._folder)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Iterator[None]:
        config = self._config
        if not config.pluginmanager.has_plugin("dsession"):
            self._run = profile(
                self._folder / f"{self._name or 'main'}.gdbprof",
                rate=config.getoption("gdbprof_rate"),
                idle=True,  # a test is as slow asleep as running
                source=config.getoption("gdbprof_source"),
            )
            try:
                with_settings(self._run, group_by=["test", "phase"]).start()
            except GdbprofError as error:
                pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        yield
        try:
            if self._run:
                self._run.stop()
            if not self._name:
                self._lines = self._finish()
        except (GdbprofError, OSError) as error:  # the tests' own result must stand
            self._lines = [f"Error: {error}"]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        with process_label(test=item.nodeid):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Iterator[None]:
        yield from _in_phase("setup")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        yield from _in_phase("call")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self) -> Iterator[None]:
        yield from _in_phase("teardown")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("gdbprof: the slowest tests")
            for line in self._lines:
                terminalreporter.line(line)

    def _finish(self) -> list[str]:
        if not (parts := sorted(self._folder.glob("*.gdbprof"))):
            return []
        recording, output = (
            self._destination.recording(os.getpid()),
            self._destination.output(os.getpid()),
        )
        join(parts, recording)
        display = Display(hide=(_PYTESTS_OWN,), source=self._config.getoption("gdbprof_source"))
        display = display.for_format(self._destination.format if output else "table")
        tests = Profile([recording], display, Selection(idle=True))
        if output:
            write_profile(tests, self._destination.format, output)
        slowest = [
            [
                Span(f"{each.seconds:8.2f} s  {printable(each.labels[0][1])}"),
                *hottest_line(each, display),
            ]
            for each in timed_spans(tests, "test")[:SLOWEST]
        ]
        return [*plain(slowest).splitlines(), printable(f"Wrote {output or recording}")]


def _in_phase(phase: str) -> Generator[None, object, None]:
    with process_label(phase=phase):
        yield
