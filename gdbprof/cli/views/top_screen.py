"""What `top` shows, and what its keys change. Names reach rich as `Text`, never as markup."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from rich.text import Text

from gdbprof.analysis.activity import Activity, ThreadActivity
from gdbprof.analysis.display import Display, Label
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Gil, Status, Thread
from gdbprof.output import remarks
from gdbprof.output.text import printable

_COLUMNS = ("%Own", "%Total", "OwnTime", "TotalTime")
_KINDS = {"python": "bright_blue", "cython": "green", "native": "yellow", "marker": "magenta"}
_HELP = (
    ("1", "Sort by %Own: time in the function itself, since the last refresh"),
    ("2", "Sort by %Total: time in the function and its callees, since the last refresh"),
    ("3", "Sort by OwnTime: time in the function itself, since the start"),
    ("4", "Sort by TotalTime: time in the function and its callees, since the start"),
    ("L", "Switch between a row for each line and a row for each function"),
    ("N", "Show or hide native frames"),
    ("T", "Show or hide the threads"),
    ("R", "Reset the times"),
    ("X", "Close this help"),
    ("Q", "Quit"),
)


class Screen:
    def __init__(
        self,
        activity: Activity,
        display: Display,
        all_threads: Callable[[], Iterable[tuple[Thread, Status]]],
    ) -> None:
        self.display = display
        self._all_threads = all_threads
        self._activity = activity
        self._order = _COLUMNS.index("OwnTime")
        self._by_line = False
        self._shows_threads = True
        self._shows_help = False
        self._shows_cpu_wait = False

    def press(self, key: str) -> None:
        if key in ("1", "2", "3", "4"):
            self._order = int(key) - 1
        elif key == "l":
            self._by_line = not self._by_line
        elif key == "n":
            self.display = dataclasses.replace(self.display, native=not self.display.native)
        elif key == "t":
            self._shows_threads = not self._shows_threads
        elif key == "r":
            self._activity.reset()
        elif key in ("?", "x"):
            self._shows_help = key == "?" and not self._shows_help

    def lines(self, height: int, with_keys: bool) -> list[Text]:
        threads = self._threads()
        lines = [*self._header(threads), Text()]
        if self._shows_help:
            lines += [Text.assemble((f"  {key}  ", "bold"), words) for key, words in _HELP]
        else:
            if self._shows_threads and threads:
                lines += [*self._thread_rows(threads, max(2, height // 5)), Text()]
            lines += self._function_rows(max(1, height - len(lines) - 3))
        if not with_keys:
            return lines
        lines = [*lines, *[Text()] * height][: height - 1]
        return [*lines, Text("Press Q or Control-C to quit, or ? for help.", "dim")]

    def _threads(self) -> list[ThreadActivity]:
        """All threads, the busiest first, including those that have no recent sample."""
        threads = dict(self._activity.threads)
        for thread, status in self._all_threads():
            threads.setdefault(thread.tid, ThreadActivity(thread, status))
        return sorted(
            threads.values(),
            key=lambda seen: (-seen.running, -seen.with_gil(Gil.WAITING), seen.thread.tid),
        )

    def _header(self, threads: list[ThreadActivity]) -> Iterator[Text]:
        activity = self._activity
        recording, ticks = activity.recording, activity.ticks or 1
        rows = list(recording.processes.values())
        if rows:
            process = next(p for p in reversed(rows) if p.pid == rows[0].pid)
            version = f" (python v{printable(process.python)})" if process.python else ""
            command = (printable(process.command), "bold")
            yield Text.assemble("Collecting samples from '", command, "'", version)
        else:
            yield Text("Waiting for the first sample")
        _, verdict_ids, verdicts = recording.merges
        samples = activity.samples.total()
        exact = sum(
            count
            for merge, count in activity.samples.items()
            if verdicts[verdict_ids[merge]].quality is Quality.EXACT
        )
        rate = remarks.hertz(recording.facts.achieved_rate)
        health = (
            f" at {rate}, {100 * exact // samples}% exact, by {recording.facts.engine}"
            if samples
            else ""
        )
        yield Text.assemble("Total Samples ", (str(samples), "bold"), health)
        held, waited = (sum(t.with_gil(gil) for t in threads) for gil in (Gil.HELD, Gil.WAITING))
        figures = {"GIL": f"{held / ticks:.2%}", "GIL wait": f"{waited / ticks:.2%}"}
        if any(seen.with_gil(Gil.ABSENT) for seen in threads):
            figures = {"GIL": "none"}
        figures["Active"] = f"{sum(seen.running for seen in threads) / ticks:.2%}"
        figures["Threads"] = str(len(threads))
        if recording.facts.subprocesses:
            figures["Processes"] = str(len({seen.thread.process.pid for seen in threads}))
        yield Text(", ").join(Text.assemble(f"{k}: ", (v, "bold")) for k, v in figures.items())
        if early := len(recording.early.times):
            yield Text(f"gdb is reading libraries: {early:,} samples await native frames", "yellow")
        for note in recording.facts.notes[-2:]:
            yield Text(printable(note), "yellow")

    def _thread_rows(self, threads: list[ThreadActivity], room: int) -> Iterator[Text]:
        ticks = self._activity.ticks or 1
        yield Text(f"{'TID':>7} {'%Run':>5} {'%GIL':>5} {'%Wait':>5}  {'State':16} Thread", "bold")
        for seen in threads[:room]:
            counts = seen.running, seen.with_gil(Gil.HELD), seen.with_gil(Gil.WAITING)
            shares = " ".join(f"{count / ticks:5.0%}" for count in counts)
            words = f"{seen.thread.tid:7} {shares}  {_state(seen.status):16} {seen.thread.name}"
            row = Text(printable(words))
            if seen.merge:
                row += Text("  ") + _name(self._activity.innermost(seen.merge, self.display))
            yield row
        if len(threads) > room:
            yield Text(f"{'':7} and {len(threads) - room} more", "dim")

    def _function_rows(self, room: int) -> Iterator[Text]:
        heading = Text()
        for column, name in enumerate(_COLUMNS):
            heading.append(f"{name:>9} ", "bold reverse" if column == self._order else "bold")
        rows = self._activity.usage(self.display, "line" if self._by_line else "function")
        rows.sort(key=lambda row: (row[:4][self._order], row.total_seconds), reverse=True)
        # Once shown, the column stays, so that the names do not jump between refreshes.
        self._shows_cpu_wait |= any(row.cpu_wait for row in rows)
        heading.append(" CPU wait " * self._shows_cpu_wait, "bold")
        yield heading.append(f" Function (filename{':line' if self._by_line else ''})", "bold")
        for own, total, own_time, total_time, label, cpu_wait in rows[:room]:
            numbers = f"{own:9.2%} {total:9.2%} {own_time:8.2f}s {total_time:8.2f}s "
            yield Text(numbers + f"{cpu_wait:9.2%} " * self._shows_cpu_wait + " ") + _name(label)


def _state(status: Status) -> str:
    if status.gil is Gil.WAITING:
        return "waits for GIL"
    if status.waits_for_cpu:
        return "waits for a CPU"
    if status.collecting:
        return "collecting"
    return f"in {status.syscall}" if status.syscall else status.state.value


def _name(label: Label) -> Text:
    place = f" ({printable(label.place)})" if label.place else ""
    return Text.assemble((printable(label.name), _KINDS[label.kind.value]), (place, "dim"))
