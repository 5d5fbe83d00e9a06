"""pprof's gzipped protocol buffer, which Pyroscope and Parca read too.

Protocol buffers that follow one another read as one, so samples are written in pieces and the
tables that they refer to come last.
"""

from __future__ import annotations

import gzip
from collections import Counter
from functools import cache
from typing import Any, BinaryIO

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gdbprof.analysis.display import Label
from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.profile import Part, Profile
from gdbprof.model.samples import Gil, Spans, Status, labels_of
from gdbprof.output.text import printable

# The fields of pprof's schema that are written here: number, type, name; * is repeated.
_MESSAGES = {
    "ValueType": "1 int64 type, 2 int64 unit",
    "Label": "1 int64 key, 2 int64 str",
    "Sample": "1 *uint64 location_id, 2 *int64 value, 3 *Label label",
    "Mapping": "1 uint64 id, 5 int64 filename, 7 bool has_functions, 8 bool has_filenames,"
    " 9 bool has_line_numbers",
    "Line": "1 uint64 function_id, 2 int64 line",
    "Location": "1 uint64 id, 2 uint64 mapping_id, 4 *Line line",
    "Function": "1 uint64 id, 2 int64 name, 4 int64 filename",
    "Profile": "1 *ValueType sample_type, 2 *Sample sample, 3 *Mapping mapping,"
    " 4 *Location location, 5 *Function function, 6 *string string_table, 9 int64 time_nanos,"
    " 10 int64 duration_nanos, 11 ValueType period_type, 12 int64 period",
}
_PIECE = 2000  # samples
_MOST_COUNTED = 300_000  # distinct samples held at once; readers add up those that repeat
_LARGEST = (1 << 63) - 1


@cache
def profile_message() -> Any:
    """The class of pprof's top message, built here so that no protoc version is baked in."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="pprof", package="pprof", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, written_type, name in map(str.split, fields.split(",")):
            kind = written_type.lstrip("*")
            added = message.field.add(name=name, number=int(number))
            added.label = field.LABEL_OPTIONAL if kind == written_type else field.LABEL_REPEATED
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".pprof.{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("pprof.Profile"))


def write(profile: Profile, out: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=out, mtime=0) as packed:
        writer = _Writer(profile, packed)
        for part in profile.parts():
            writer.add(part)
        writer.finish()


class _Writer:
    def __init__(self, profile: Profile, out: gzip.GzipFile) -> None:
        self._profile = profile
        self._out = out
        selection = profile.selection
        self._is_wall = (
            (selection.idle and not selection.cpu) or selection.gil_wait or selection.contention
        )
        self._memory = selection.memory
        self._strings = {"": 0}
        self._tail = profile_message()()

    def add(self, part: Part) -> None:
        facts, tail = part.facts, self._tail
        tail.period = 1 if self._memory else tail.period or _nanoseconds(part.unit)
        tail.time_nanos = min(tail.time_nanos or _LARGEST, _nanoseconds(facts.started))
        tail.duration_nanos = max(tail.duration_nanos, _nanoseconds(part.delay + facts.duration))
        counts: Counter[tuple[Lane, int, int, int]] = Counter()
        for batch in part.batches():
            counts.update(zip(batch.lanes, batch.statuses, batch.nodes, batch.weights, strict=True))
            if len(counts) > _MOST_COUNTED:
                self._write_samples(part, counts)
                counts.clear()
        self._write_samples(part, counts)

    def finish(self) -> None:
        tail, text = self._tail, self._string
        tail.sample_type.add(type=text("samples"), unit=text("count"))
        kinds, unit = ["wall"] if self._is_wall else ["cpu", "running"], "nanoseconds"
        if self._memory:  # named as in Go's heap profiles
            kinds, unit = ["alloc_space" if self._memory == "touched" else "inuse_space"], "bytes"
        for kind in kinds:  # the last is shown first
            tail.sample_type.add(type=text(kind), unit=text(unit))
        tail.period_type.CopyFrom(tail.sample_type[1])
        mappings = {"python": 1}  # pprof takes the first for the program
        functions: dict[Label, int] = {}
        for label_id, label in enumerate(self._profile.tree.labels):
            function = functions.setdefault(label._replace(line=0), len(functions) + 1)
            mapping = mappings.setdefault(label.library or "python", len(mappings) + 1)
            location = tail.location.add(id=label_id + 1, mapping_id=mapping)
            location.line.add(function_id=function, line=label.line)
        for label, function in functions.items():
            tail.function.add(id=function, name=text(label.name), filename=text(label.place))
        for library, mapping in mappings.items():
            known = {"has_functions": True, "has_filenames": True, "has_line_numbers": True}
            tail.mapping.add(id=mapping, filename=text(library), **known)
        tail.string_table.extend(self._strings)
        self._out.write(tail.SerializeToString())

    def _write_samples(self, part: Part, counts: Counter[tuple[Lane, int, int, int]]) -> None:
        tree, message, period = self._profile.tree, profile_message(), part.unit
        parents, label_ids = tree.parents, tree.label_ids

        @cache
        def template(lane: Lane, status: int) -> tuple[Any, list[int]]:
            sample = message().sample.add()
            for key, value in self._tags(
                lane, part.recording.statuses[status], part.recording.spans[status]
            ).items():
                if value:
                    sample.label.add(key=self._string(key), str=self._string(value))
            return sample, [tree.label_id(root) + 1 for root in reversed(lane.roots)]

        piece, statuses = message(), part.recording.statuses
        for written, ((lane, status, node, weight), count) in enumerate(counts.items(), 1):
            tagged, roots = template(lane, status)
            locations = []
            while node:
                locations.append(label_ids[node] + 1)
                node = parents[node]
            sample = piece.sample.add()
            sample.CopyFrom(tagged)
            sample.location_id.extend(locations + roots)
            time = _nanoseconds(count * weight * period)
            on_cpu = [0 if statuses[status].waits_for_cpu else time] * (not self._is_wall)
            size = min(count * weight, _LARGEST)
            sample.value.extend((count, size) if self._memory else (count, *on_cpu, time))
            if written % _PIECE == 0 or written == len(counts):
                self._out.write(piece.SerializeToString())
                piece = message()

    def _tags(self, lane: Lane, status: Status, spans: Spans) -> dict[str, str]:
        return {
            "recording": lane.source if self._profile.catalog.has_runs else "",
            "pid": str(lane.process.pid),
            "tid": str(lane.tid),
            "thread": lane.name,
            "state": status.state.value,
            "syscall": status.syscall,
            "gil": "" if status.gil is Gil.UNKNOWN else status.gil.value,
        } | labels_of(spans)

    def _string(self, text: str) -> int:
        return self._strings.setdefault(printable(text), len(self._strings))


def _nanoseconds(seconds: float) -> int:
    return min(round(seconds * 1e9), _LARGEST)
