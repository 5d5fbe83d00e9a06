"""--help is laid out under headings, and leaves nothing out."""

import re

import click
import pytest
from click.testing import CliRunner

from gdbprof.cli.main import COMMANDS, gdbprof


def help_of(*command):
    return CliRunner().invoke(gdbprof, [*command, "--help"], catch_exceptions=False).output


def test_each_command_is_listed_once_under_its_job_with_a_whole_sentence():
    text = help_of()
    assert sorted(re.findall(r"^  ([a-z][a-z-]+)  +[A-Z]", text, re.M)) == sorted(COMMANDS)
    assert re.search(r"^Look into a hang or a crash:\n  dump ", text, re.M)
    assert not re.search(r"\w\.\.\.$", text, re.M)


@pytest.mark.parametrize("name", ["record", "report", "top", "dump", "explain", "crosscheck"])
def test_each_flag_is_listed_once_under_a_heading(name):
    command = gdbprof.get_command(click.Context(gdbprof), name)
    shown = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    text = help_of(name)
    assert len(re.findall(r"^  -", text, re.M)) == len(shown) + 1  # --help
    assert re.search(r"^Engine and symbols:\n  --", text, re.M)
    assert "Other options" not in text
