"""The base of the engines whose target already holds still, and which yield one tick."""

from __future__ import annotations

from collections import deque

from gdbprof.builds.interpreter import InterpreterFinder
from gdbprof.engines.engine import Message, SamplingOptions, Wish
from gdbprof.engines.launch import StartedCommand
from gdbprof.model.snapshots import Ended, Event, Moment, Snapshot, Started, Tick
from gdbprof.targets.reader import TargetReader, ThreadCopy
from gdbprof.targets.target import Target

_MOMENT = Moment(0, 0.0)


class SingleTickEngine:
    why = ""
    may_stop_sleepers = False
    command: StartedCommand | None = None

    def __init__(self, target: Target, options: SamplingOptions) -> None:
        self._finder = InterpreterFinder(options.builds)
        self._reader = TargetReader(target, self._finder, options.copy)
        self._messages: deque[Message] = deque()
        self.arch = target.arch
        self.is_native = options.copy.native

    def get(self, timeout: float) -> Message:
        return self._messages.popleft()

    def waiting(self) -> list[Message]:
        return []

    def tell(self, wish: Wish) -> None:
        """Do nothing, since there is no sampling to stop or pause."""

    def ask_for_registers(self, tid: int) -> None:
        """Do nothing, since the snapshots already have all registers."""

    def _decode(self, tid: int, copy: ThreadCopy) -> Snapshot:
        snapshot = self._reader.decode(tid, copy)
        name = snapshot.name or self._reader.target.thread_info(tid).name
        return snapshot._replace(name=name, moments=(_MOMENT,))

    def _yield(self, events: list[Event], has_target_ended: bool) -> None:
        started, tick = Started(self._reader.target.pid, 0.0), Tick(_MOMENT, 0, events, [])
        self._messages += started, tick, Ended(0.0, has_target_ended, None)
