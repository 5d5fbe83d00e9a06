"""`pytest --gdbprof-timeout SECONDS`: tell gdbprof.cli.watchdog when each test begins and ends."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from gdbprof.embedded.detached import Detached
from gdbprof.embedded.warning import warn
from gdbprof.model.errors import GdbprofError

_LONGEST = 10**6  # seconds


class WatchedRun:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._seconds: float = config.getoption("gdbprof_timeout")
        if not 0 <= self._seconds <= _LONGEST:
            raise pytest.UsageError(
                f"--gdbprof-timeout takes a number of seconds up to {_LONGEST}, or 0 for none."
            )
        self._watchdog: Detached | None = None
        self._is_timing = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Iterator[None]:
        """Output is not captured here, so the watchdog inherits the real stderr."""
        if self._seconds and not self._config.pluginmanager.has_plugin("dsession"):
            try:
                self._watchdog = Detached("watchdog", reads_forks=True)
            except GdbprofError as error:
                pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        yield
        if self._watchdog:
            self._watchdog.close()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        if self._watchdog:
            self._watchdog.send({"name": item.nodeid, "seconds": self._seconds})
            self._is_timing = True
        yield
        self._stop_clock()

    def pytest_enter_pdb(self) -> None:
        self._stop_clock()

    def _stop_clock(self) -> None:
        """Returns once any dump is printed. The watchdog knows this function by its name."""
        watchdog, is_timing, self._is_timing = self._watchdog, self._is_timing, False
        if watchdog and is_timing and watchdog.is_ours:
            try:
                watchdog.send({"ended": True})
                watchdog.receive()
            except GdbprofError as error:
                self._watchdog = None
                watchdog.close()
                warn(f"--gdbprof-timeout has stopped watching the tests. {error}")
