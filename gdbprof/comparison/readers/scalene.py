"""Scalene's JSON. Its `stacks` have only the program's own files, and their shares of the time."""

from __future__ import annotations

import re
from typing import Any

from gdbprof.comparison.profiles import Clock, ImportedProfile, Stacks
from gdbprof.comparison.readers.documents import JsonReader
from gdbprof.comparison.readers.labels import located_frame
from gdbprof.comparison.readers.source import BadProfile, excerpt
from gdbprof.model.frames import Frame

_FRAME = re.compile(r"(.*) (\S+):-?\d+;", re.S)  # a path may have spaces, and a name has none
_MAX_LABEL = 8192


class ScaleneReader(JsonReader):
    def read(self, document: dict[str, Any]) -> ImportedProfile:
        if not document.get("stacks"):
            remedy = "Record again with Scalene 2 or later and --stacks, for a second at least."
            raise BadProfile(self.source, "", "it is Scalene's, but has no stacks", remedy)
        stacks = Stacks(self.source)
        for index, row in enumerate(self.member(document, "stacks", list, "")):
            labels, sums = self.pair(row, place := f"stacks[{index}]")
            frames = [self._frame(label, place) for label in self.expect(labels, list, place)]
            count = self.weight(self.expect(sums, dict, place).get("count"), f"{place}.count")
            share = self.weight(sums.get("cpu_samples"), f"{place}.cpu_samples")
            if count >= 1:
                stacks.add(tuple(filter(None, frames)), count, share / count, place)
        profile = ImportedProfile(self.source, "scalene", "scalene", {Clock.UNKNOWN: stacks})
        profile.duration = self.weight(document.get("elapsed_time_sec"), "elapsed_time_sec") or None
        profile.own_files_only = True
        return profile

    def _frame(self, label: Any, place: str) -> Frame | None:
        is_short = len(self.expect(label, str, place)) < _MAX_LABEL
        if not (found := is_short and _FRAME.fullmatch(label)):
            raise BadProfile(
                self.source, place, f"{excerpt(label)} is not a frame in Scalene's format"
            )
        return located_frame(found[2], found[1], True)
