"""Write the probe's memory readings and samples into the current recording."""

from __future__ import annotations

from gdbprof.model.growth import Resident
from gdbprof.recording.growth import MemoryRecord
from gdbprof.recording.writer import RecordingWriter


class MemoryLog:
    _writer: RecordingWriter

    def __init__(self) -> None:
        self._origin = 0.0
        self._last: dict[int, Resident] = {}  # by pid, the newest reading that was written

    def write_to(self, writer: RecordingWriter, origin: float) -> None:
        """Continue in this file, whose times count from `origin`. It starts with the last sizes."""
        self._writer, self._origin = writer, origin
        self._last = {pid: reading for pid, reading in self._last.items() if reading.total}
        for reading in self._last.values():
            writer.add_memory(reading, -origin)

    def add(self, record: MemoryRecord, is_early: bool = False) -> None:
        """While gdb is busy, each record comes twice: early, and again when its turn comes.

        A reading is written at once, so that it is on the disk if gdbprof is killed with its
        target. The others wait for their turn, when their stacks are whole.
        """
        if isinstance(record, Resident):
            last = self._last.get(record.pid)
            if last is None or last.time < record.time:
                self._last[record.pid] = record
                self._writer.add_memory(record, -self._origin)
        elif not is_early:
            self._writer.add_memory(record, -self._origin)
