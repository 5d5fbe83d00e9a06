"""Each source of a layout, and the shipped tables against the builds that are installed."""

import json
from contextlib import closing

import pytest

from gdbprof.builds import layout_sources
from gdbprof.builds.installation import find_build, from_headers
from gdbprof.cpython.fields import REQUIRED
from gdbprof.model.errors import GdbprofError
from tests.live import machine
from tests.live.binaries import Copy, assert_sandwich, by_build_id, config, run, split, strip


def source_of(profile):
    return profile.stacks[-1].sample.thread.process.layout


def for_stacks(layout):
    """Other offsets, such as the GIL's, may move in a patch release."""
    kinds = ("frame.", "cframe.", "code.", "str.")
    fields = {*REQUIRED, "thread.frame", "thread.cframe", "runtime.interpreters"}
    return {f: at for f, at in layout.offsets.items() if f in fields or f.startswith(kinds)}


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("python", [*machine.VERSIONS, "python3.11", "python3.11-dbg"])
def test_a_shipped_table_agrees_with_the_installed_build(python):
    build = find_build(machine.python(python))
    with closing(build.elf):
        truth = from_headers(build) or layout_sources.from_dwarf(build, cache=False)
        tables = layout_sources.shipped_tables(build)
        if published := layout_sources.with_published_offsets(tables[0], build):
            tables = [published]
    assert for_stacks(truth) in map(for_stacks, tables)
    assert truth.conventions == tables[0].conventions


@pytest.mark.parametrize(
    ("python", "source"), [("3.13", "_Py_DebugOffsets"), ("3.12", "shipped table 3.12.")]
)
def test_a_stripped_build_needs_no_help(start, record, layers, tmp_path, python, source):
    copy = Copy(python, tmp_path / "copy")
    strip(copy.holder)
    profile = record(start("sandwich.py", layers, **copy.options), ["c_leaf"], count=5)
    assert_sandwich(profile)
    assert source_of(profile).startswith(source)


def test_a_layout_from_dwarf_is_cached_and_preferred(start, record, gdbprof, layers, tmp_path):
    target = start("sandwich.py", layers, python="python3.11-dbg")
    assert source_of(record(target, ["c_leaf"], count=1)).startswith(("shipped table", "DWARF"))
    assert "layout from DWARF" in gdbprof("layout", machine.python("python3.11-dbg")).stderr
    [cached] = tmp_path.glob("cache/gdbprof/layouts/*.json")
    profile = record(target, ["c_leaf"], count=5)
    assert {stack.sample.thread.process.layout for stack in profile.stacks} == {"DWARF"}
    cached.write_text("{")
    assert_sandwich(record(target, ["c_leaf"], count=5))


def test_layout_reads_dwarf_that_is_split_off_and_shared(gdbprof, tmp_path):
    """A tiny stand-in has the symbols of a runtime and the real types, so that dwz is quick."""
    python = machine.python("python3.11")
    source = tmp_path / "pystate.c"
    source.write_text(
        "#define Py_BUILD_CORE\n#include <Python.h>\n#include <internal/pycore_runtime.h>\n"
        "#include <internal/pycore_frame.h>\nconst unsigned long Py_Version = PY_VERSION_HEX;\n"
        "_PyRuntimeState _PyRuntime;\nPyInterpreterState *PyInterpreterState_Head(void) {}\n"
    )
    library, store = tmp_path / "libpython.so", tmp_path / "store"
    flags = "-fno-eliminate-unused-debug-types", f"-I{config(python)['INCLUDEPY']}"
    machine.compile_library(source, library, *flags)
    store.mkdir()
    run("cp", library, tmp_path / "twin.so")
    run("dwz", "-m", store / "shared", "-M", "/nowhere/shared", library, tmp_path / "twin.so")
    split(library, by_build_id(store, library))
    done = gdbprof("layout", library, "--debug-dir", store)
    assert "layout from DWARF" in done.stderr
    table = layout_sources.shipped_tables(find_build(python))[0]
    assert json.loads(done.stdout)["offsets"].items() >= for_stacks(table).items()


def test_headers_give_a_stripped_build_s_layout(start, record, gdbprof, layers, tmp_path):
    copy = Copy("3.9", tmp_path / "copy")
    strip(copy.holder)
    right, wrong = (config(machine.python(each))["INCLUDEPY"] for each in ("3.9", "3.8"))
    assert (
        "are not those of Python 3.9" in gdbprof("layout", copy.holder, "--include", wrong).stderr
    )
    done = gdbprof("layout", copy.holder, "--include", right, "-o", "mine.json")
    assert "layout from its headers" in done.stderr
    target = start("sandwich.py", layers, **copy.options)
    profile = record(target, ["c_leaf"], count=5, layout=str(tmp_path / "mine.json"))
    assert_sandwich(profile)
    assert source_of(profile) == "file mine.json"


@pytest.mark.parametrize("field", ["frame.code", "code.name", "object.type", "thread.interpreter"])
def test_a_wrong_layout_is_refused(start, record, layers, tmp_path, field):
    build = find_build(machine.python("3.11"))
    content = json.loads(layout_sources.shipped_tables(build)[0].to_json())
    content["offsets"][field] += 24
    (tmp_path / "wrong.json").write_text(json.dumps(content))
    with pytest.raises(GdbprofError, match=r"from file wrong\.json does not fit Python 3\.11"):
        record(start("sandwich.py", layers), layout=str(tmp_path / "wrong.json"))


@pytest.mark.parametrize("content", ["", "[]", '{"format": 99}', '{"format": 1}', "\0\xff", None])
def test_a_damaged_layout_file_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.json").write_text(content)
    with pytest.raises(GdbprofError, match=r"Cannot use .*bad\.json as a layout.*gdbprof layout"):
        layout_sources.load_file(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("part", "name", "value", "cause"),
    [
        ("conventions", "line_table", "novel", "no line table is called 'novel'"),
        ("offsets", "code.instructions", None, "it lacks code.instructions"),
    ],
)
def test_a_layout_that_cannot_work_is_blamed_and_not_the_process(
    start, gdbprof, layers, tmp_path, part, name, value, cause
):
    content = json.loads(layout_sources.shipped_tables(find_build(machine.python()))[0].to_json())
    content[part].pop(name)
    content[part].update({name: value} if value else {})
    (tmp_path / "bad.json").write_text(json.dumps(content))
    done = gdbprof("dump", "-p", start("sandwich.py", layers).pid, "--layout", "bad.json")
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_an_unknown_build_is_refused_with_the_remedy(start, gdbprof, layers, tmp_path):
    copy = Copy("python3.11", tmp_path / "copy")
    build = find_build(str(strip(copy.holder)))
    with closing(build.elf):
        version = build.elf.read(build.elf.find_symbols("Py_Version")["Py_Version"].address, 8)
    future = version[:2] + bytes([40]) + version[3:]
    copy.holder.write_bytes(copy.holder.read_bytes().replace(version, future))
    target = start("sandwich.py", layers, **copy.options)
    for command in "record", "doctor":
        done = gdbprof(command, "-p", target.pid)
        assert done.returncode == 1
        assert "No known layout fits Python 3.40" in done.stdout + done.stderr
        assert "gdbprof layout PYTHON -o FILE" in done.stdout + done.stderr
    assert "no shipped table fits" in gdbprof("layout", copy.holder).stderr
    assert target.poll() is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-python"], "There is no no-such-python"),
        (["true"], "is not CPython"),
        (["/usr/bin/python3.11", "-o", "/dev/null/a.json"], "Cannot write /dev/null/a.json"),
    ],
)
def test_layout_explains_bad_input(gdbprof, tmp_path, arguments, message):
    if arguments[1:]:
        arguments = [strip(Copy(arguments[0], tmp_path / "copy").holder), *arguments[1:]]
    done = gdbprof("layout", *arguments)
    assert done.returncode == 1
    assert message in done.stderr
