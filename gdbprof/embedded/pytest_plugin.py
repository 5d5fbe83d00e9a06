"""`pytest --gdbprof FILE`. pytest imports this whenever it starts, so it only adds the flags."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gdbprof")
    group.addoption(
        "--gdbprof",
        metavar="FILE",
        help="Profile the tests into this file, such as tests.html; the recording goes beside it.",
    )
    group.addoption("--gdbprof-rate", type=float, default=100, help="Samples a second (100).")
    group.addoption("--gdbprof-source", action="store_true", help="Include your source text.")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gdbprof"):
        from gdbprof.embedded.pytest_run import ProfiledRun

        config.pluginmanager.register(ProfiledRun(config))
