"""The Firefox Profiler's format, as `profiling.sampling --gecko` writes it: tables of columns."""

from __future__ import annotations

from collections import Counter
from typing import Any

from gdbprof.comparison.profiles import (
    MAX_DEPTH,
    Clock,
    ImportedProfile,
    Stack,
    Stacks,
    threads_per_tick_bound,
    too_deep,
)
from gdbprof.comparison.readers.documents import JsonReader
from gdbprof.comparison.readers.labels import located_frame
from gdbprof.comparison.readers.source import FORMATS, BadProfile
from gdbprof.model.frames import Frame

_COLUMNS = (
    *("samples.stack", "stackTable.frame", "stackTable.prefix", "frameTable.func"),
    *("funcTable.name", "funcTable.resource", "resourceTable.name"),
)


class GeckoReader(JsonReader):
    def read(self, document: dict[str, Any]) -> ImportedProfile:
        if self.member(document, "meta", dict, "").get("misc") != "Python profiler":
            cause = "it is for the Firefox Profiler, but not from profiling.sampling"
            raise BadProfile(self.source, "", cause, FORMATS)
        strings = self.member(document.get("shared"), "stringArray", list, "shared")
        stacks, sizes = Stacks(self.source), list[float]()
        for index, thread in enumerate(self.member(document, "threads", list, "")):
            place, columns = f"threads[{index}]", {"strings": strings}
            for name in _COLUMNS:
                table, _, column = name.partition(".")
                found = self.member(thread, table, dict, place)
                columns[name] = self.member(found, column, list, f"{place}.{table}")
            leaves = [leaf for leaf in columns["samples.stack"] if leaf is not None]
            for leaf in leaves:
                self.item(columns["stackTable.frame"], leaf, f"{place}.samples.stack")
            for leaf, count in Counter(leaves).items():
                stacks.add(self._stack(columns, leaf, place), count, place=place)
            sizes.append(len(leaves))
        profile = ImportedProfile(self.source, "gecko", "tachyon", {Clock.UNKNOWN: stacks})
        profile.threads_per_tick = threads_per_tick_bound(sizes)
        return profile

    def _stack(self, columns: dict[str, list[Any]], node: Any, place: str) -> Stack:
        def at(name: str, index: Any) -> Any:
            return self.item(columns[name], index, f"{place}.{name}")

        def text(index: Any) -> str:
            return str(self.expect(at("strings", index), str, "shared.stringArray"))

        frames: list[Frame | None] = []
        while node is not None:
            if len(frames) > min(MAX_DEPTH, len(columns["stackTable.frame"])):
                raise too_deep(self.source, place)
            function = at("frameTable.func", at("stackTable.frame", node))
            file = text(at("resourceTable.name", at("funcTable.resource", function)))
            frames.append(located_frame(text(at("funcTable.name", function)), file, True))
            node = at("stackTable.prefix", node)
        return tuple(filter(None, reversed(frames)))
