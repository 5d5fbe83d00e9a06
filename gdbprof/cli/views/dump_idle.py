"""Choose the idle threads of a dump that are printed as one, because their stacks are equal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gdbprof.analysis.display import Display, is_shown
from gdbprof.analysis.idle import idle_reason, is_asleep
from gdbprof.model.dumps import Crash, ThreadDump

_NAMED = 6  # threads that are named in one line


class IdleThreads:
    """Group equal idle threads, except those that are waited for, or have locals or tasks."""

    def __init__(
        self, threads: Sequence[ThreadDump], display: Display, crash: Crash | None
    ) -> None:
        apart = {holder.tid for each in threads if each.wait for holder in each.wait.holders}
        apart |= {crash.tid} if crash else set()
        self._equals: dict[tuple[int, int], list[ThreadDump]] = {}  # in the same process
        self._first: dict[tuple[int, int], ThreadDump] = {}  # in any process
        in_process: dict[object, list[ThreadDump]] = {}
        anywhere: dict[object, ThreadDump] = {}
        for each in threads:
            is_plain = not (each.thread.tid in apart or each.tasks or any(each.locals))
            if is_plain and is_asleep(each.status) and idle_reason(each.stack):
                shown = tuple(frame for frame in each.stack if is_shown(frame, display))
                stack = shown, each.quality, each.reason
                key = stack, each.thread.process.pid, each.status, each.wait
                self._equals[_id(each)] = equals = in_process.setdefault(key, [])
                equals.append(each)
                self._first[_id(each)] = anywhere.setdefault(stack, each)

    def is_printed_with_another(self, each: ThreadDump) -> bool:
        return self._equals.get(_id(each), [each])[0] is not each

    def has_earlier_stack(self, each: ThreadDump) -> bool:
        return self._first.get(_id(each), each) is not each

    def remarks(self, each: ThreadDump) -> Iterator[str]:
        others = self._equals.get(_id(each), [])[1:]
        idle = f"It is idle ({idle_reason(each.stack)})"
        if others:
            names = [f'{t.thread.tid} "{t.thread.name}"'.removesuffix(' ""') for t in others]
            rest = ", … (--every-thread prints all)" * (len(names) > _NAMED)
            count = "is 1 more thread" if len(others) == 1 else f"are {len(others):,} more threads"
            yield f"{idle}, and so {count} with this stack: {', '.join(names[:_NAMED])}{rest}."
        if self.has_earlier_stack(each):
            first = self._first[_id(each)].thread.tid
            yield f"{idle}. " * (not others) + f"It has the same stack as thread {first}, above."


def _id(each: ThreadDump) -> tuple[int, int]:
    return each.thread.process.pid, each.thread.tid
