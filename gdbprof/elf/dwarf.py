"""Read the offsets of C structures' members from DWARF."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gdbprof.elf.file import ElfFile

_AGGREGATES = ("DW_TAG_structure_type", "DW_TAG_union_type")
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_atomic_type")
_UNIT_HEAD = 80  # bytes of a unit that hold its header and the attribute with its name


def read_offsets(
    elf: ElfFile, fields: Mapping[str, Sequence[str]], sources: Sequence[str]
) -> dict[str, int]:
    """Resolve each field's spellings (see cpython.fields) in the units compiled from `sources`."""
    types: dict[str, Any] = {}
    seen: set[tuple[int, int]] = set()
    dwarf = elf.parsed.get_dwarf_info(follow_links=False)
    if elf.supplement:
        dwarf.supplementary_dwarfinfo = elf.supplement.parsed.get_dwarf_info(follow_links=False)
    for unit in _units(dwarf, sources):
        _index(unit.get_top_DIE(), types, seen)
    offsets = {}
    for field, spellings in fields.items():
        found = (_resolve(types, spelling) for spelling in spellings)
        if (offset := next((each for each in found if each is not None), None)) is not None:
            offsets[field] = offset
    return offsets


def _units(dwarf: Any, sources: Sequence[str]) -> Iterator[Any]:
    """The units of these sources.

    Opening one takes 10 ms, so its first bytes are searched first.
    """
    names = b"|".join(re.escape(source.encode()) for source in sources)
    pattern = re.compile(rb"(?:^|/)(?:%s)$" % names)
    hints = []
    for section in filter(None, (dwarf.debug_str_sec, dwarf.debug_line_str_sec)):
        strings = section.stream.getvalue()
        for found in re.finditer(rb"(?:%s)\0" % names, strings):
            start = strings.rfind(b"\0", 0, found.start()) + 1
            hints += [at.to_bytes(4, "little") for at in range(start, found.start() + 1)]
    units = list(dwarf.iter_CUs())
    info = dwarf.debug_info_sec.stream.getbuffer()
    heads = [bytes(info[unit.cu_offset : unit.cu_offset + _UNIT_HEAD]) for unit in units]
    likely = [u for u, head in zip(units, heads, strict=True) if any(h in head for h in hints)]
    for candidates in likely, units:
        chosen = [unit for unit in candidates if pattern.search(_name(unit.get_top_DIE()))]
        if chosen:
            yield from chosen
            return


def _name(entry: Any) -> bytes:
    attribute = entry.attributes.get("DW_AT_name")
    return attribute.value if attribute and isinstance(attribute.value, bytes) else b""


def _index(unit: Any, types: dict[str, Any], seen: set[tuple[int, int]]) -> None:
    if (key := (id(unit.dwarfinfo), unit.offset)) in seen:
        return
    seen.add(key)
    for entry in unit.iter_children():
        if entry.tag == "DW_TAG_imported_unit":  # dwz moves shared types into such units
            _index(entry.get_DIE_from_attribute("DW_AT_import"), types, seen)
        elif entry.tag in (*_AGGREGATES, "DW_TAG_typedef"):
            name = _name(entry).decode(errors="replace")
            if name not in types and (aggregate := _aggregate(entry)) is not None:
                types[name] = aggregate


def _aggregate(entry: Any) -> Any:
    """The complete structure or union behind any typedefs and qualifiers, or None."""
    for _ in range(16):
        if entry.tag not in _ALIASES or "DW_AT_type" not in entry.attributes:
            break
        entry = entry.get_DIE_from_attribute("DW_AT_type")
    return entry if entry.tag in _AGGREGATES and "DW_AT_byte_size" in entry.attributes else None


def _resolve(types: dict[str, Any], spelling: str) -> int | None:
    name, *path = spelling.split(".")
    aggregate = types.get(name)
    if aggregate is not None and not path:
        return int(aggregate.attributes["DW_AT_byte_size"].value)
    bits = 0
    for step in path:
        if aggregate is None or (found := _member(aggregate, step.encode())) is None:
            return None
        member, offset = found
        bits += offset
        if "DW_AT_bit_size" in member.attributes:
            return bits
        aggregate = _aggregate(member.get_DIE_from_attribute("DW_AT_type"))
    return bits // 8 if path else None


def _member(aggregate: Any, name: bytes) -> tuple[Any, int] | None:
    """A member and its offset in bits, looking into anonymous unions and structures too."""
    for member in aggregate.iter_children():
        if member.tag != "DW_TAG_member":
            continue
        if _name(member) == name:
            return member, _bit_offset(member)
        if not _name(member):
            inner = _aggregate(member.get_DIE_from_attribute("DW_AT_type"))
            if inner is not None and (found := _member(inner, name)):
                return found[0], found[1] + _bit_offset(member)
    return None


def _bit_offset(member: Any) -> int:
    values = {name: attribute.value for name, attribute in member.attributes.items()}
    if "DW_AT_data_bit_offset" in values:
        return int(values["DW_AT_data_bit_offset"])
    location = values.get("DW_AT_data_member_location", 0)
    if isinstance(location, list):  # DWARF 2: DW_OP_plus_uconst and a LEB128 number
        location = sum((byte & 127) << 7 * index for index, byte in enumerate(location[1:]))
    bits = 8 * location
    if "DW_AT_bit_offset" in values:  # before DWARF 5, counted from the top of the storage unit
        bits += 8 * values["DW_AT_byte_size"] - values["DW_AT_bit_offset"]
        bits -= values["DW_AT_bit_size"]
    return int(bits)
