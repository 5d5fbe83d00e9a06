"""For any stack, cut or damaged anywhere, the merge keeps every Python frame and never lies."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gdbprof.model.frames import (
    GREENLET_MARKER,
    CodeLocation,
    Frame,
    FrameGroup,
    Kind,
    NativeFrame,
    NativeStack,
    Proof,
    PythonStack,
    Quality,
    Reason,
    Role,
)
from gdbprof.stacks.merge import COLLECTION, gap, merge
from gdbprof.stacks.pairing import settled
from gdbprof.stacks.pairing_by_count import miscount

TOP = 0x7FFF0000
# For each native frame, root first: its size, and how many Python frames it is running.
shapes = st.lists(st.tuples(st.integers(2, 40), st.sampled_from([0, 0, 1, 1, 3])), max_size=14)
proofs = st.sampled_from([Proof.EXTENT, Proof.HELD])


def build(shape, proof):
    """The two stacks of a true call chain, and that chain."""
    natives, runs, truth, cfa = [], [], [], TOP
    for index, (words, count) in enumerate(shape):
        sp = cfa - 8 * words
        frame = Frame(Kind.NATIVE, "_PyEval_EvalFrameDefault" if count else "c", line=index)
        count = min(count, 1) if proof is Proof.HELD else count
        pythons = tuple(Frame(Kind.PYTHON, f"py_{index}_{each}") for each in range(count))
        anchor = sp + 8 if proof is Proof.EXTENT else 0x1000 * (index + 1)
        holds = (anchor,) if count and proof is Proof.HELD else ()
        location = CodeLocation("lib", index, (frame,), Role.LOOP if count else Role.OTHER)
        natives.append(NativeFrame(location, sp, cfa, holds))
        runs += [FrameGroup(anchor, pythons)] * bool(count)
        truth += [frame, *pythons]
        cfa = sp
    return NativeStack(tuple(natives)), PythonStack(tuple(runs), proof), truth


def only(kind, frames):
    return [frame for frame in frames if frame.kind is kind]


def calls(frames):
    return [frame for frame in frames if frame.kind is not Kind.MARKER]


@given(shapes, proofs)
def test_whole_stacks_merge_exactly(shape, proof):
    native, python, truth = build(shape, proof)
    merged = merge(native, python)
    assert (list(merged.frames), merged.quality, merged.reason) == (truth, Quality.EXACT, None)
    assert miscount(native, python, merged) is None


@given(shapes.filter(len), proofs, st.data())
def test_a_cut_native_stack_keeps_the_true_order_and_shows_the_gap(shape, proof, data):
    native, python, truth = build(shape, proof)
    kept = native.frames[data.draw(st.integers(0, len(shape) - 1)) :]
    merged = merge(NativeStack(kept, Reason.NO_UNWIND_DATA), python)
    start = truth.index(kept[0].location.frames[0])
    expected = [*only(Kind.PYTHON, truth[:start]), gap(Reason.NO_UNWIND_DATA), *truth[start:]]
    assert (list(merged.frames), merged.quality) == (expected, Quality.PARTIAL)


@given(shapes, proofs, st.integers(0, 5))
def test_a_broken_python_chain_keeps_the_true_order_of_what_was_read(shape, proof, lost):
    native, python, truth = build(shape, proof)
    gone = {frame for run in python.runs[:lost] for frame in run.frames}
    merged = merge(native, PythonStack(python.runs[lost:], proof, Reason.BROKEN_PYTHON_STACK))
    assert calls(merged.frames) == [frame for frame in truth if frame not in gone]
    assert gap(Reason.BROKEN_PYTHON_STACK) in merged.frames
    assert merged.quality is Quality.PARTIAL


@st.composite
def damaged(draw):
    """Stacks that are damaged with no warning, and the chain that they came from."""
    proof = draw(proofs)
    native, python, truth = build(draw(shapes), proof)
    natives, runs = list(native.frames), list(python.runs)
    for _ in range(draw(st.integers(1, 3))):
        damage = draw(st.sampled_from(["anchor", "swap", "double", "drop run", "drop loop"]))
        if len(runs) > 1:
            # Not the innermost run: without it, the stacks are those of a loop being entered.
            at = draw(st.integers(0, len(runs) - 2))
            if damage == "anchor":
                runs[at] = runs[at]._replace(anchor=draw(st.integers(TOP - 5000, TOP + 50)))
            elif damage == "swap":
                runs[at : at + 2] = runs[at + 1], runs[at]
            elif damage == "double":
                runs.insert(at, runs[at])
            elif damage == "drop run":
                del runs[at]
            elif loops := [each for each in natives if each.location.role is Role.LOOP]:
                natives.remove(draw(st.sampled_from(loops)))
    return NativeStack(tuple(natives)), PythonStack(tuple(runs), proof), truth


@settings(max_examples=600)
@given(damaged())
def test_a_wrong_result_is_never_called_exact(stacks):
    native, python, truth = stacks
    merged = merge(native, python)
    assert only(Kind.PYTHON, merged.frames) == [f for run in python.runs for f in run.frames]
    assert only(Kind.NATIVE, merged.frames) == [each.location.frames[0] for each in native.frames]
    if merged.quality is Quality.EXACT and native.frames:
        assert list(merged.frames) == [frame for frame in truth if frame in merged.frames]
    elif merged.quality is Quality.PARTIAL:
        assert only(Kind.MARKER, merged.frames)


@settings(max_examples=300)
@given(shapes, st.sampled_from(Proof), st.data())
def test_no_python_frame_is_lost_doubled_or_reordered_whatever_the_input(shape, proof, data):
    native, python, _ = build(shape, Proof.EXTENT)
    anchors, reasons = st.integers(TOP - 3000, TOP), st.none() | st.just(Reason.TOO_DEEP)
    runs = [
        FrameGroup(data.draw(st.just(run.anchor) | anchors), run.frames, data.draw(st.booleans()))
        for run in python.runs
    ]
    native = native._replace(cut=data.draw(reasons))
    merged = merge(native, python := PythonStack(tuple(runs), proof, data.draw(reasons)))
    assert only(Kind.PYTHON, merged.frames) == [frame for run in runs for frame in run.frames]
    miscount(native, python, merged)


SANDWICH = [(4, 0), (30, 1), (4, 0), (30, 1), (4, 0)]


def test_without_anchors_agreeing_counts_give_an_ordered_merge():
    native, python, truth = build(SANDWICH, Proof.EXTENT)
    merged = merge(native, python._replace(proof=Proof.NONE))
    assert (list(merged.frames), merged.quality) == (truth, Quality.ORDERED)
    surplus = merge(native, PythonStack(python.runs[1:], Proof.NONE))
    assert (surplus.quality, surplus.reason) == (Quality.PARTIAL, Reason.STACKS_DISAGREE)


def with_role(native, index, role, **changes):
    frames = list(native.frames)
    location = frames[index].location
    calls = tuple(frame._replace(**changes) for frame in location.frames)
    frames[index] = frames[index]._replace(location=location._replace(role=role, frames=calls))
    return NativeStack(tuple(frames))


@given(proofs)
def test_a_loop_that_is_being_entered_is_exact_but_fools_counting(proof):
    native, python, truth = build(SANDWICH, proof)
    native, python = with_role(native, 4, Role.INTERPRETER), python._replace(runs=python.runs[:1])
    merged = merge(native, python)
    assert (list(merged.frames), merged.quality) == (truth[:5] + truth[6:], Quality.EXACT)
    assert miscount(native, python, merged).frame == truth[4]


@given(proofs, st.integers(0, 1))
def test_a_loop_that_has_called_other_code_must_have_its_frames(proof, kept):
    native, python, truth = build(SANDWICH, proof)
    merged = merge(native, python._replace(runs=python.runs[:kept]))
    missing = only(Kind.PYTHON, truth)[kept:]
    assert list(merged.frames) == [
        gap(Reason.NO_THREAD_STATE) if f in missing else f for f in truth
    ]
    assert (merged.quality, merged.reason) == (Quality.PARTIAL, Reason.NO_THREAD_STATE)


def test_a_loop_of_another_python_is_not_excused_as_being_entered():
    native, python, _ = build(SANDWICH[:4], Proof.EXTENT)
    *outer, leaf = native.frames
    leaf = leaf._replace(location=leaf.location._replace(library="other"))
    merged = merge(NativeStack((*outer, leaf)), python._replace(runs=python.runs[:1]))
    assert merged.frames[-1] == gap(Reason.NO_THREAD_STATE)


def test_a_frame_that_has_not_begun_is_linked_once_its_loop_has_called_on():
    for callees, damage in (0, Reason.BROKEN_PYTHON_STACK), (2, None):
        native, python, _ = build([(30, 1), *[(4, 0)] * callees], Proof.EXTENT)
        python = python._replace(damage=Reason.BROKEN_PYTHON_STACK)
        assert settled(python._replace(is_unbegun=True), native).damage is damage
        assert settled(python, native) == python


def test_a_loop_that_is_freeing_its_last_frame_is_known_by_its_anchor():
    native, python, truth = build(SANDWICH, Proof.EXTENT)
    runs = FrameGroup(python.runs[0].anchor, (), idle=True), python.runs[1]
    merged = merge(native, python._replace(runs=runs))
    assert (list(merged.frames), merged.quality) == (truth[:2] + truth[3:], Quality.EXACT)


@given(proofs, st.booleans())
def test_compiled_frames_around_other_code_are_placed_by_name_or_marked(proof, is_named):
    native, python, _ = build([(30, 1), (4, 0), (4, 0), (4, 0), (30, 1)], proof)
    for index, name in (1, "first"), (3, "second"):
        symbol = f"impl_m$$$function__{index}_{name}" if is_named else "m.so+0x10"
        native = with_role(native, index, Role.COMPILED, name=symbol, plumbing=True)
    compiled = [
        FrameGroup(0, (Frame(Kind.PYTHON, name),), idle=True) for name in ("first", "second")
    ]
    merged = merge(native, python._replace(runs=(python.runs[0], *compiled, python.runs[1])))
    shown = [frame.name for frame in merged.frames if not frame.plumbing][2:5]
    if is_named:
        assert (shown, merged.quality) == (["first", "c", "second"], Quality.EXACT)
    else:
        assert shown == ["first", "second", gap(Reason.STACKS_DISAGREE).name]
        assert merged.quality is Quality.PARTIAL


def test_a_loop_in_a_nameless_fragment_shifts_counting_from_there_on():
    native, python, _ = build(SANDWICH, Proof.EXTENT)
    frames = list(native.frames)
    nameless = frames[1].location._replace(frames=(Frame(Kind.NATIVE, "python+0x1234"),))
    frames[1] = frames[1]._replace(location=nameless)
    native = NativeStack(tuple(frames))
    wrong = miscount(native, python, merge(native, python))
    assert (wrong.frame.name, "python+0x1234" in wrong.cause) == ("py_1_0", True)


def test_markers_for_a_collection_a_greenlet_and_too_deep_a_stack():
    native, python, truth = build(SANDWICH, Proof.EXTENT)
    frames = list(native.frames)
    frames[2] = frames[2]._replace(location=frames[2].location._replace(role=Role.COLLECTOR))
    parent = Frame(Kind.PYTHON, "parent")
    stacks = NativeStack(tuple(frames), in_greenlet=True), python._replace(parents=(parent,))
    expected = [parent, GREENLET_MARKER, *truth[:3], COLLECTION, *truth[3:]]
    assert list(merge(*stacks, collecting=True).frames) == expected
    cut = merge(native, python, max_depth=4)
    assert list(cut.frames) == [*truth[:2], gap(Reason.TOO_DEEP), *truth[-2:]]
    assert cut.quality is Quality.PARTIAL
