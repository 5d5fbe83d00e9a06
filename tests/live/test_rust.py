import re

import pytest

from tests.live.builds import between, build, marked_lines

pytestmark = pytest.mark.warm_gdb

# Naming the legacy scheme needs unstable options, which this variable allows.
SCHEMES = {
    "legacy": "RUSTC_BOOTSTRAP=1 rustc -Z unstable-options -C symbol-mangling-version=legacy",
    "v0": "rustc -C symbol-mangling-version=v0",
}
CALLS = {
    "generic": "mill::engine::generic",
    "inlined": "mill::engine::inlined",
    "work": "<mill::engine::Mill as mill::engine::Work>::work",
}
GRIND = "mill::engine::Mill::grind"
HASH = r".*(?:\bh[0-9a-f]{16}|\[[0-9a-f]{6,}\]|\$LT\$).*|_[RZ].*"
# The crates are those of Debian's librust-pyo3-dev and librust-pyo3-macros-dev.
PYO3 = """
cat > Cargo.toml <<END
[package]
name = "bound"
version = "0.1.0"
edition = "2021"
[lib]
path = "bound.rs"
crate-type = ["cdylib"]
[dependencies]
pyo3 = { version = "*", features = ["extension-module"] }
END
PYO3_PYTHON=$PYTHON cargo build --quiet --offline --target-dir target \
    --config 'source.crates-io.replace-with="debian"' \
    --config 'source.debian.directory="/usr/share/cargo/registry"' 2> log || { cat log; exit 1; }
mv target/debug/libbound.so bound.so
rm -r target
"""


def crate(scheme, debug="-g"):
    script = f"{SCHEMES[scheme]} -O {debug} --crate-type cdylib --crate-name mill crate.rs"
    return build(script, "crate.rs") / "libmill.so"


@pytest.mark.parametrize("debug", ["-g", ""])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_both_schemes_read_alike(start, record, scheme, debug):
    lines = marked_lines("crate.rs")
    expected = [f"{name} (crate.rs:{lines[mark]})" for mark, name in CALLS.items()]
    if not debug:
        expected = [f"{name} (libmill.so)" for mark, name in CALLS.items() if mark != "inlined"]
    profile = record(
        start("native/run_library.py", crate(scheme, debug), "names"), [GRIND], count=5
    )
    for stack in profile.stacks_with(GRIND):
        assert between(stack, "names", GRIND) == expected
        assert stack.is_exact
        assert not stack.count(HASH)


def test_a_panic_unwinds_below_its_true_callers(start, record):
    raising = "_Unwind_RaiseException"
    target = start("native/run_library.py", crate("v0"), "panics")
    for stack in record(target, [raising], count=50, rate=500).stacks_with(raising):
        callers = "panics", "mill::engine::passer", "mill::engine::panicker"
        gap = re.escape("[native callers unknown: non-local jump]")
        assert stack.holds("main", *callers, raising) or stack.holds("main", gap, raising)


def test_a_callback_sits_below_its_pyo3_function(start, record):
    profile = record(start("native/run_binding.py", build(PYO3, "bound.rs"), "bound"), ["hook"])
    run = rf"bound::run \(bound.rs:{marked_lines('bound.rs')['run']}\)"
    for stack in profile.stacks_with("hook"):
        assert stack.holds("main", run, "pyo3::.*call0", "hook")
        assert stack.is_exact
        assert not stack.count(HASH)
