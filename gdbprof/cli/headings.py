"""Lay out --help under headings: the commands by job, and a long list of flags by topic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import click

_JOBS = {
    "Find where time and memory go": "record report top heap",
    "Look into a hang or a crash": "dump group",
    "Compare profiles": "diff compare crosscheck",
    "Set up, and check a result": "doctor explain symbolize layout gdbinit py-spy",
}
_TOPICS = {
    "What to profile": "--pid -m --match --core --subprocesses --wait --remote --root",
    "The other profiler": "--with --peer-path --blocking",
    "What to record": "--rate --duration --async --kernel",
    "Questions to ask": "--by --callers --waits --every --stalls --contention --spans --memory"
    " --peak --touched --disassemble --crash",
    "Output": "--output --format --json --open --sort --limit --rotate --keep --source --redact"
    " --save --verify --delay --every-thread",
    "The verdict": "--margin --tolerance",
    "Hangs and crashes": "--check --dump-on-stall --on-crash --locals",
    "Which samples count": "--idle --idle-workers --cpu --gil --gil-wait --thread --process"
    " --label --frame --without-frame --from --to",
    "How stacks are shown": "--native --threads --function --nolineno --full-filenames --full-names"
    " --interpreter-frames --mine --hide --root-at --group-by --by-rank --merge-processes"
    " --attribute-workers",
    "Engine and symbols": "--engine --nonblocking --gdb --debug-dir --debuginfod --layout --cache",
    "Help and logs": "--verbose --log --help",
}
# A flag that several commands have may do another job in one of them.
_MOVED = {
    ("record", "--memory"): "What to record",
    ("crosscheck", "--native"): "The other profiler",
    ("dump", "--async"): "Output",
    ("dump", "--locals"): "Output",
    ("dump", "--kernel"): "How stacks are shown",
    ("explain", "--kernel"): "How stacks are shown",
}
Row = tuple[str, str]


class CommandWithHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        rows = {
            max(each.opts, key=len): row for each in options if (row := each.get_help_record(ctx))
        }
        moved = {flag: topic for (name, flag), topic in _MOVED.items() if name == self.name}
        topics = {
            topic: [flag for flag in flags.split() if flag not in moved]
            + [flag for flag in moved if moved[flag] == topic]
            for topic, flags in _TOPICS.items()
        }
        _write(formatter, topics, rows, "Other options")


def write_commands(formatter: click.HelpFormatter, commands: Mapping[str, click.Command]) -> None:
    """List the commands by job, each with the whole first sentence of its help."""
    width = max(map(len, commands))
    rows = {
        name: (name.ljust(width), command.get_short_help_str(limit=len(command.help or "")))
        for name, command in commands.items()
    }
    _write(formatter, {job: names.split() for job, names in _JOBS.items()}, rows, "Other commands")


def _write(
    formatter: click.HelpFormatter,
    sections: Mapping[str, Sequence[str]],
    rows: Mapping[str, Row],
    rest: str,
) -> None:
    """`rest` is the heading for the rows that no section names."""
    named = {name for names in sections.values() for name in names}
    for heading, names in [*sections.items(), (rest, [n for n in rows if n not in named])]:
        if own := [rows[name] for name in names if name in rows]:
            with formatter.section(heading):
                formatter.write_dl(own, col_max=24)
