"""pytest's flags. pytest imports this whenever it starts, so it imports the rest only on demand."""

from __future__ import annotations

from collections.abc import Iterator

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gdbprof")
    group.addoption(
        "--gdbprof",
        metavar="FILE",
        help="Profile the tests into this file, such as tests.html; the recording goes beside it.",
    )
    group.addoption(
        "--gdbprof-rate", type=float, default=100, help="Samples per second (default: 100)."
    )
    group.addoption(
        "--gdbprof-source", action="store_true", help="Include the source code of your own files."
    )
    group.addoption(
        "--gdbprof-timeout",
        type=float,
        metavar="SECONDS",
        help="If a test runs for longer than this, print its stacks and what it waits for, and"
        " those of its child processes. The test is not stopped.",
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # before output is captured
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    if early_config.known_args_namespace.gdbprof:
        from gdbprof.embedded.pytest_root import restore_configuration

        restore_configuration(early_config)
    yield


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gdbprof"):
        from gdbprof.embedded.pytest_run import ProfiledRun

        config.pluginmanager.register(ProfiledRun(config))
    if config.getoption("gdbprof_timeout") is not None:
        from gdbprof.embedded.pytest_timeout import WatchedRun

        config.pluginmanager.register(WatchedRun(config))
