"""The flags of `gdbprof report` that each ask a question of their own.

To add a question, declare a `Question` in a module of `gdbprof/output/`, and list it here. It then
has a header, `--limit`, `--json` and CSV, and cannot be asked together with another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import click

from gdbprof.cli.options import with_all
from gdbprof.cli.options.display import seconds
from gdbprof.output import call_tables, label_tables, stall_list, wait_tables
from gdbprof.output.question import Question


class QuestionFlags(NamedTuple):
    """A question and its flags. The question is asked if any of the flags is given."""

    flags: Mapping[str, Mapping[str, Any]]  # each with the keywords of its `click.option`
    question: Callable[..., Question[Any]]  # gets the values of those flags, in order
    formats: tuple[str, ...] = ()  # those that can show it, besides text, JSON and CSV


_QUESTIONS = (
    QuestionFlags(
        {"--callers": {"metavar": "FUNCTION", "help": "Show this function's callers and callees."}},
        call_tables.question,
        ("speedscope", "html", "flamegraph", "raw", "chrometrace", "pprof"),
    ),
    QuestionFlags(
        {
            "--stalls": {
                "metavar": "SECONDS",
                "callback": seconds,
                "help": "List each time that an event loop was blocked, or one thread kept the GIL"
                " from others, for at least this long.",
            }
        },
        lambda _: stall_list.QUESTION,
        ("html",),
    ),
    QuestionFlags(
        {
            "--waits": {
                "is_flag": True,
                "help": "List the locks, sockets and other objects that threads waited for, with"
                " the waiting lines and each lock's holder.",
            }
        },
        lambda _: wait_tables.WAITS,
        ("speedscope", "html", "flamegraph", "raw", "chrometrace", "pprof"),
    ),
    QuestionFlags(
        {
            "--every": {
                "metavar": "SECONDS",
                "callback": seconds,
                "help": "For each interval of this length, show how many threads ran or waited,"
                " and for what.",
            }
        },
        wait_tables.every,
    ),
    QuestionFlags(
        {
            "--spans": {
                "is_flag": True,
                "help": "Show latency percentiles for each label, such as a route, and why its"
                " slow spans are slow.",
            }
        },
        lambda _: label_tables.QUESTION,
    ),
)


class Asked(NamedTuple):
    flag: str
    value: Any
    question: Question[Any]
    formats: tuple[str, ...]


def question_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command, whose function gets those that were given as `asked`."""

    @functools.wraps(command)
    def with_questions(*arguments: Any, **options: Any) -> Any:
        asked = []
        for flags, question, formats in _QUESTIONS:
            values = {flag: options.pop(flag[2:].replace("-", "_")) for flag in flags}
            if flag := next(filter(values.get, flags), None):
                asked.append(Asked(flag, values[flag], question(*values.values()), formats))
        return command(*arguments, asked=asked, **options)

    flags = (each for entry in _QUESTIONS for each in entry.flags.items())
    return with_all([click.option(flag, **keywords) for flag, keywords in flags], with_questions)
