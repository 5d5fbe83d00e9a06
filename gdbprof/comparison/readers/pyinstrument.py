"""pyinstrument's saved sessions, JSON and pages. It samples the wall time of one thread.

A session has every sample. The other two have a tree of times, in which the samples are counted as
if they were all of one length.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from gdbprof.comparison.profiles import MAX_DEPTH, Clock, ImportedProfile, Stack, Stacks, too_deep
from gdbprof.comparison.readers.documents import JsonReader
from gdbprof.comparison.readers.labels import located_frame
from gdbprof.model.frames import Frame

IN_PAGE = "const sessionData = "
PRUNED = (
    "pyinstrument leaves calls below 1% of the time out of this format, and gives their time to"
    " the callers. Its session and its page (-r pyisession, -r html) have them all"
)
_OWN_FILE = re.compile(r"(?:^|/)(?:bin/pyinstrument$|pyinstrument/(?:\w+/)?\w+\.py$)")
_ROUNDING = 1e-5  # seconds; a tree's times have six decimals


def as_pyinstrument(profile: ImportedProfile) -> ImportedProfile:
    """Mark a profile as pyinstrument's: it has the wall time of one thread, in any format."""
    (stacks,) = profile.clocks.values()
    profile.clocks, profile.tool = {Clock.WALL: stacks}, "pyinstrument"
    profile.one_thread, profile.threads_per_tick = True, 1.0
    return profile


def is_pyinstrument(frame: Frame) -> bool:
    """True for pyinstrument's own frames, including the string by which it runs the program."""
    is_launcher = (frame.name, frame.file) == ("<module>", "<string>")
    return is_launcher or bool(_OWN_FILE.search(frame.file))


@lru_cache(maxsize=4096)
def _identified(identifier: str) -> Frame | None:
    """Parse an identifier such as `name NUL file NUL line`, with attributes after it."""
    name, _, rest = identifier.partition("\x01")[0].partition("\0")
    return located_frame(name, rest.partition("\0")[0], True) if rest else None


class PyinstrumentReader(JsonReader):
    def read(self, document: dict[str, Any]) -> ImportedProfile:
        stacks = Stacks(self.source)
        session = self.expect(document.get("session", document), dict, "session")
        profile = ImportedProfile(self.source, "pyinstrument", "", {Clock.WALL: stacks}, unit=1.0)
        profile.duration = self.weight(session.get("duration"), "duration") or None
        if "frame_records" in document:
            self._add_records(stacks, self.member(document, "frame_records", list, ""))
        elif root := document.get(key := "frame_tree" if "session" in document else "root_frame"):
            samples = max(self.weight(session.get("sample_count"), "sample_count"), 1.0)
            self._add_tree(stacks, root, key, self._time(root, key) / samples)
            profile.notes += [PRUNED] * (key == "root_frame")
        return as_pyinstrument(profile)

    def _add_records(self, stacks: Stacks, records: list[Any]) -> None:
        for index, record in enumerate(records):
            identifiers, seconds = self.pair(record, place := f"frame_records[{index}]")
            names = (
                self.expect(each, str, place) for each in self.expect(identifiers, list, place)
            )
            stack = tuple(filter(None, map(_identified, names)))
            stacks.add(stack, 1, self.weight(seconds, place), place)

    def _add_tree(self, stacks: Stacks, root: Any, place: str, each: float) -> None:
        """Add a tree of times. An error names the root, since a deep node's path would not help."""
        pending: list[tuple[Any, Stack]] = [(root, ())]
        while pending and each:
            node, above = pending.pop()
            stack = (*above, frame) if (frame := self._frame(node, place)) else above
            if len(stack) > MAX_DEPTH:
                raise too_deep(self.source, place)
            children = self.member(node, "children", list, place)
            own = self._time(node, place) - sum(self._time(child, place) for child in children)
            if own > _ROUNDING:
                stacks.add(stack, own / each, each, place)
            pending += [(child, stack) for child in children]

    def _frame(self, node: Any, place: str) -> Frame | None:
        if "identifier" in self.expect(node, dict, place):
            return _identified(self.member(node, "identifier", str, place))
        file = self.expect(node.get("file_path") or "", str, f"{place}.file_path")
        return located_frame(self.member(node, "function", str, place), file, True)

    def _time(self, node: Any, place: str) -> float:
        return self.weight(self.expect(node, dict, place).get("time"), f"{place}.time")
