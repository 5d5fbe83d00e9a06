"""What gdb has said is kept on disk, and gdb is given no more than it needs."""

import contextlib
import os
import random
from pathlib import Path

import pytest

from gdbprof.elf.copies import only_unwind_data
from gdbprof.elf.file import open_elf, open_regular
from gdbprof.gdb.resolver import Resolver
from gdbprof.gdb.symbol_gdb import Binary
from gdbprof.linux import cache
from tests.live import machine


@pytest.fixture(autouse=True)
def _cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def ask(path, name="c_middle", count=1):
    """The answers for a function's first addresses, and whether they took a gdb."""
    with contextlib.closing(open_elf(open_regular(str(path)))) as elf:
        start = elf.find_symbols(name)[name].address
        with contextlib.closing(Resolver(elf.arch, "gdb", cache=True)) as resolver:
            answers = [resolver.describe(Binary(elf, None), start + n) for n in range(count)]
            return answers, resolver.gdb.version != (0, 0)


def test_a_second_run_needs_no_gdb_for_what_the_first_asked(layers):
    first, took_gdb = ask(layers, count=5)
    assert took_gdb and first[0][0][0].name == "c_middle" and first[0][1]
    assert ask(layers, "c_leaf")[1]
    assert ask(layers, count=5) == (first, False)


def test_a_damaged_cache_is_passed_over_and_mended(layers):
    first, _ = ask(layers)
    (file,) = cache.folder("symbols").iterdir()
    whole = file.read_bytes()
    flipped = whole[:40] + bytes([whole[40] ^ 1]) + whole[41:]
    for damaged in whole[:-2], flipped, b"":
        file.write_bytes(damaged)
        assert ask(layers) == (first, True)
    assert ask(layers) == (first, False)


def test_a_library_rebuilt_under_the_same_build_id_is_asked_about_anew(tmp_path):
    lines = []
    for shift in 0, 1:
        source = tmp_path / "plugin.c"
        source.write_text("\n" * shift + (machine.PROGRAMS / "plugin.c").read_text())
        flags = "-DNAME=c_one", "-Wl,--build-id=0x0123456789abcdef"
        library = machine.compile_library(source, tmp_path / "one.so", *flags)
        os.utime(library, (shift, shift))
        lines.append(ask(library, "c_one")[0][0][0][0].line)
    assert lines[1] == lines[0] + 1


def test_a_copy_without_symbols_or_code_gives_the_same_rules():
    with contextlib.ExitStack() as held:
        libc = next(w for w in Path("/proc/self/maps").read_text().split() if "/libc.so" in w)
        elf = held.enter_context(contextlib.closing(open_elf(open_regular(libc))))
        slim = held.enter_context(contextlib.closing(only_unwind_data(elf)))
        resolver = held.enter_context(contextlib.closing(Resolver(elf.arch, "gdb")))
        assert not list(slim.global_functions())
        functions = random.Random(1).sample([f for f in elf.global_functions() if f.size], 100)
        rules = [
            [resolver.describe(Binary(file, None), f.address + f.size // 2)[1] for f in functions]
            for file in (elf, slim)
        ]
        assert rules[0] == rules[1] and len(set(rules[0])) > 10
