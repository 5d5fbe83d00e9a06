"""`group` on what launchers and remote shells really print. No dump is dropped in silence."""

import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.analysis.dump_streams import Found, read_dumps
from gdbprof.cli.main import gdbprof


def dump(rank, name="step", indent=2):
    frame = {"kind": "python", "name": name, "file": "train.py", "line": 9, "library": ""}
    thread = {"pid": 7, "tid": 7, "rank": rank, "name": "MainThread", "state": "sleeping"}
    threads = [thread | {"syscall": "futex", "frames": [frame]}]
    return json.dumps({"threads": threads, "host": f"node{rank}"}, indent=indent) + "\n"


def labelled(label, text):
    return "".join(label + line for line in text.splitlines(keepends=True))


def grouped(text):
    """The number of ranks, and the warnings."""
    done = CliRunner().invoke(gdbprof, ["group", "-"], input=text, catch_exceptions=False)
    ranks = re.search(r"^(\d+) ranks", done.output, re.M)
    return int(ranks[1]), re.findall(r"^Warning: (.*)", done.output, re.M)


@pytest.mark.parametrize("indent", [2, None])
@pytest.mark.parametrize(
    "label", ["", "{:2}: ", "{:02}: ", "node{}: ", "fe80::{}: ", "[1,{}]<stdout>:", "[{}] "]
)
def test_every_launchers_labels_are_read(label, indent):
    text = "".join(labelled(label.format(rank), dump(rank, indent=indent)) for rank in range(12))
    assert grouped(text) == grouped(text.replace("\n", "\r\n")) == (12, [])


def test_an_error_line_is_skipped_with_a_warning_even_within_a_dump():
    lines = "".join(labelled(f"{rank:2}: ", dump(rank)) for rank in range(12)).splitlines(True)
    lines[70:70] = [" 2: Warning: slow disk\n", "99: Error: No process matches.\n"]
    assert grouped("".join(lines)) == (
        12,
        [
            'stdin, line 72 (labelled 99): skipped "Error: No process matches.", which is not a'
            " dump.",
            'stdin, line 71 (labelled 2): skipped "Warning: slow disk", which is not a dump.',
        ],
    )


@pytest.mark.parametrize("banner", ["Welcome\n", "Welcome", "[sudo] motd\n", '"Hi" to all\n'])
def test_a_banner_before_each_dump_gets_one_warning(banner):
    ranks, (warning,) = grouped("".join(banner + dump(rank) for rank in range(3)))
    assert ranks == 3 and warning.startswith("stdin, line 1 and 2 more")


@pytest.mark.parametrize("indent", [2, None])
def test_a_dump_that_is_cut_off_anywhere_costs_only_itself(indent):
    first, cut, last = (dump(rank, indent=indent) for rank in range(3))
    for length in range(1, len(cut) - 1):
        ranks, warnings = grouped(first + cut[:length] + last)
        assert ranks == 2 and warnings


def test_a_malformed_dump_is_not_taken_in_part():
    broken = json.loads(dump(1))
    broken["threads"].append({"pid": 7})
    ranks, (warning,) = grouped(dump(0, indent=None) + json.dumps(broken) + "\n" + dump(2))
    assert ranks == 2 and warning == (
        "stdin, line 2: the JSON that begins here is cut off, or is not a dump."
    )


def test_a_process_that_two_dumps_have_is_mentioned():
    ranks, (warning,) = grouped(dump(0) + dump(1) + dump(1))
    assert ranks == 2 and warning.startswith("Process 7 on node1 is in more than one dump")


def test_a_long_line_that_the_launcher_has_broken_is_joined():
    lines = "".join(dump(rank, "f" * 3000) for rank in range(2)).splitlines()
    pieces = [line[at : at + 1024] for line in lines for at in range(0, len(line), 1024)]
    assert grouped(labelled("0: ", "\n".join(pieces))) == (2, [])


def test_utf_16_is_read():
    assert grouped((dump(0) + dump(1)).encode("utf-16")) == (2, [])


@given(st.lists(st.text('{}[]":, \\a1\n', max_size=12), min_size=3, max_size=3))
def test_no_noise_between_dumps_hides_one(noise):
    text = "".join(f"{each}\n{dump(rank)}" for rank, each in enumerate(noise))
    found = [each.document for each in read_dumps(text) if isinstance(each, Found)]
    assert [each["host"] for each in found if "host" in each] == ["node0", "node1", "node2"]
