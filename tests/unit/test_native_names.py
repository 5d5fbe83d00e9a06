import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gdbprof.model.frames import STAGE_SUFFIXES, Frame, Kind, Piece, Stage
from gdbprof.recording.migration import pieces_from_names
from gdbprof.stacks.plumbing import tidy
from gdbprof.symbols.names.compiled import cython_function, mypyc_function
from gdbprof.symbols.names.cpp import short_name
from gdbprof.symbols.names.rust import demangle_legacy, short_rust_name, without_hashes

seeded = settings(database=None, deadline=None)
words = st.from_regex(r"[a-z][a-z0-9]{0,5}(_[a-z0-9]{1,4}){0,2}", fullmatch=True).map("x{}".format)
types = st.recursive(
    st.sampled_from(["int", "unsigned long", "char const*", "void (*)(int)"]),
    lambda inner: st.builds("{}<{} >".format, words, st.lists(inner, max_size=3).map(", ".join)),
    max_leaves=6,
)
OPERATORS = ["()", "[]", "<", "<<", "<=>", ">>=", "->", "+", "&&", " new[]", " unsigned long"]


@pytest.mark.parametrize(
    ("whole", "short"),
    [
        ("analysis::Solver<double>::sweep(int)", "analysis::Solver<double>::sweep"),
        ("c_function.isra.0.cold", "c_function"),
        ("ns::f(int) [clone ._omp_fn.0]", "ns::f"),
        ("f.omp_outlined_debug__", "f"),
        (".omp_outlined.", ".omp_outlined."),
        ("ns::name[abi:cxx11]() const &", "ns::name"),
        ("(anonymous namespace)::f(int)", "(anonymous namespace)::f"),
        ("A::f(int) const::{lambda(int)#2}::operator()(int) const", "A::f::{lambda}"),
        ("auto f()::{lambda(auto:1)#1}::operator()<int>(int) const", "f::{lambda}"),
        ("f()::$_0::operator()() const", "f::{lambda}"),
        ("bool operator< <int>(A<int>, A<int>)", "operator< <int>"),
        ("decltype (({parm#1}->x)<(1)) f<int>(int)", "f<int>"),
        ("void (*pick<int>(int))(long)", "pick<int>"),
        ("non-virtual thunk to A::~A()", "non-virtual thunk to A::~A"),
        ("A::operator char const*() const", "A::operator char const*"),
        (f"void f<{'long, ' * 9}int>()", "f<...>"),
    ],
)
def test_short_names(whole, short):
    assert short_name(whole) == short


@seed(4)
@seeded
@given(
    st.just("") | types.map("{} ".format),
    st.lists(words, max_size=3),
    words | st.sampled_from(OPERATORS).map("operator{}".format),
    st.lists(types, max_size=3),
    st.sampled_from(["", " const", " const &&", " [clone .cold]"]),
)
def test_only_scopes_and_name_are_left(returned, scopes, name, parameters, ending):
    qualified = "::".join([*scopes, name])
    assert short_name(f"{returned}{qualified}({', '.join(parameters)}){ending}") == qualified


@seed(4)
@seeded
@given(
    st.sampled_from(["", "_ZN", "__pyx_pf_", "__pyx_pw_1m_", "__pyx_gb_1m_", "CPyDef_"]),
    st.text("ab_0129$.<>(){}[]*: -", min_size=1),
    st.sampled_from(["", "17h0123456789abcdefE", "___get__"]),
)
def test_no_symbol_breaks_a_decoder_or_loses_its_name(start, middle, end):
    symbol = start + middle + end
    functions = cython_function(symbol, bool, str), mypyc_function(symbol)
    assert short_name(symbol) and short_rust_name(demangle_legacy(symbol) or symbol)
    assert all(function.name for function in functions if function)


@seed(4)
@seeded
@given(st.lists(words, min_size=1, max_size=4), st.integers(0, 2**64 - 1))
def test_a_legacy_rust_name_loses_its_hash(path, digest):
    symbol = f"_ZN{''.join(f'{len(part)}{part}' for part in path)}17h{digest:016x}E"
    assert demangle_legacy(symbol) == "::".join(path)


@pytest.mark.parametrize(
    ("legacy", "v0", "short"),
    [
        ("1a1f28_$u7b$$u7b$closure$u7d$$u7d$", "a[3f]::f::<u8>::{closure#0}", "a::f::{closure}"),
        ("29_$LT$a..B$u20$as$u20$a..T$GT$1f", "<a[3f]::B as a[3f]::T>::f", "<a::B as a::T>::f"),
        ("1a1B1f", "<a[3f]::B>::f::<fn() -> u8>", "a::B::f"),
    ],
)
def test_rusts_schemes_read_alike(legacy, v0, short):
    assert short_rust_name(demangle_legacy(f"_ZN{legacy}17h0123456789abcdefE")) == short
    assert short_rust_name(without_hashes(v0)) == short


@seed(4)
@seeded
@given(
    st.lists(words, min_size=1, max_size=3),
    words,
    st.sampled_from(["pw", "pf", "f"]),
    st.integers(0, 12),
    st.sampled_from(["", "__pyx_fuse_1", "__pyx_fuse_0_2"]),
)
def test_a_cython_name_is_recovered(scopes, name, kind, counter, fused):
    number = str(counter) if counter and kind != "f" else ""
    symbol = f"{fused}__pyx_{kind}_{''.join(f'{len(s)}{s}_' for s in scopes)}{number}{name}"
    qualified = ".".join([*scopes, name])
    function = cython_function(symbol, qualified.__eq__, lambda prefix: None)
    assert (function.name, function.qualified) == (name, qualified)


@seed(4)
@seeded
@given(st.lists(st.tuples(st.sampled_from("fg"), st.sets(st.sampled_from(Stage))), max_size=8))
def test_each_call_is_one_frame_whichever_of_its_stages_are_left(calls):
    order = [stage for stage in Stage if stage is not Stage.REGION]
    pieces = {
        Frame(Kind.CYTHON, name, line=call, library="m.so", full_name=f"m.{name}{suffix}"): Piece(
            f"m.{name}", stage
        )
        for call, (name, stages) in enumerate(calls)
        for stage, suffix in zip(order, STAGE_SUFFIXES, strict=False)
        if stage in stages or stage is Stage.BODY
    }
    frames = list(pieces)
    assert pieces_from_names(frames) == tuple(pieces.values())  # as format 1 has them
    tidied = tidy(frames, pieces)
    assert [frame._replace(plumbing=False) for frame in tidied] == frames
    assert [frame.line for frame in tidied if not frame.plumbing] == list(range(len(calls)))


def test_a_split_function_is_one_frame_and_its_recursion_two():
    head = Frame(Kind.NATIVE, "f", library="m.so")
    rest = head._replace(full_name="f.part.0")
    tidied = tidy([head, rest] * 2, {rest: Piece("f", is_split=True)})
    assert [frame for frame in tidied if not frame.plumbing] == [rest, rest]
