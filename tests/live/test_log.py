"""`-v` and `--log`, and what becomes of an error that nothing expected."""

import re
import stat

import pytest

from gdbprof.cli.main import COMMANDS
from gdbprof.model.frames import Reason
from gdbprof.pipeline import pipeline


def test_the_log_has_the_choices_and_what_gdb_says(start, gdbprof, layers, tmp_path):
    noisy = tmp_path / "noisy-gdb"
    noisy.write_text('#!/bin/sh\nprintf "a \\033[2J grumble" >&2\nexec gdb "$@"\n')
    noisy.chmod(0o755)
    target = start("steady_sandwich.py", layers)
    done = gdbprof("dump", "-p", target.pid, "--gdb", noisy, "-v", "--log", "run.log")
    assert done.returncode == 0
    log = (tmp_path / "run.log").read_text()
    for text in log, done.stderr:
        assert re.search(r"engine: \w+, ", text)
        assert re.search(r"layout from .* is chosen, since it reads live frames", text)
        assert r"gdb's stderr: a \x1b[2J grumble" in text
    assert 'to gdb: -interpreter-exec console "show version"' in log
    assert re.search(r"answer: .*c_middle", log)
    assert "to gdb" not in done.stderr
    assert stat.S_IMODE((tmp_path / "run.log").stat().st_mode) == 0o600


def test_every_command_takes_the_flags(gdbprof):
    for command in COMMANDS:
        done = gdbprof(command, "-v", "--log", "no/such/folder")
        assert (done.returncode, "Cannot write the log" in done.stderr) == (1, True)


def test_an_error_in_unwinding_costs_only_its_sample(start, record, layers, monkeypatch, caplog):
    faults, unwind = [ZeroDivisionError("planted")], pipeline.unwind

    def unwind_but_once(*arguments):
        if faults:
            raise faults.pop()
        return unwind(*arguments)

    monkeypatch.setattr(pipeline, "unwind", unwind_but_once)
    first, *others = record(start("sandwich.py", layers), ["c_leaf"]).stacks
    assert first.sample.reason is Reason.INTERNAL_ERROR
    assert first.holds("main", r"\[stack unknown: error in gdbprof\]")
    assert any(stack.is_exact for stack in others)
    assert "ZeroDivisionError: planted" in caplog.text


def test_the_record_fixture_fails_if_the_target_ends_first(record):
    with pytest.raises(AssertionError, match="it ended before"):
        record(["true"], ["never_called"], native=False)
