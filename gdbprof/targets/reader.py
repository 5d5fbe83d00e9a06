"""Read any target: find its interpreter, copy a thread that holds still, and decode the copy."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gdbprof.builds.interpreter import Interpreter, InterpreterFinder
from gdbprof.cpython.runtime import Runtime
from gdbprof.cpython.thread_extras import Extras, ExtrasCopy, ExtrasOptions
from gdbprof.linux.calls import blockage_of
from gdbprof.model.chains import Comparison, FrameChain, StackExtent
from gdbprof.model.frames import PythonStack, Reason
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.mappings import Mapping
from gdbprof.model.memory import PAGE, WORD, Unreadable, whole_words
from gdbprof.model.samples import Gil, Process, Spans, Status
from gdbprof.model.snapshots import Block, Image, NativeCopy, Snapshot, ThreadContext, Turns
from gdbprof.model.waits import Blockage
from gdbprof.targets.jit_objects import JitObjects
from gdbprof.targets.python_frames import FramesCopy, PythonFrames
from gdbprof.targets.target import Target

MAX_STACK = 16 << 20  # bytes of one C stack
_FOREIGN_STACK = 256 << 10  # bytes of a stack whose end is not known
_OVERFLOW = 64 << 10  # bytes by which the stack pointer may be past the end of its stack
_SECOND_LOOK = 1.0  # seconds between searches for a better interpreter or layout


class CopyOptions(NamedTuple):
    native: bool = True
    extras: ExtrasOptions = ExtrasOptions()


class ThreadCopy(NamedTuple):
    """The raw bytes of one thread at one moment."""

    context: ThreadContext
    runtime: Runtime | None
    stacks: tuple[Block, ...] = ()
    truncated: bool = False
    python: FramesCopy | None = None  # None if the runtime's list of threads could not be read
    gil: Gil = Gil.UNKNOWN
    collecting: bool = False
    extras: ExtrasCopy | None = None
    spans: Spans = ()

    @property
    def is_reusable(self) -> bool:
        """True if this copy stays valid until the thread runs again."""
        return self.extras is None or self.extras.is_reusable


class TargetReader:
    def __init__(self, target: Target, finder: InterpreterFinder, options: CopyOptions) -> None:
        self.target = target
        self.options = options
        self._finder = finder
        self._interpreter: Interpreter | None = None
        self._program = target.program  # the program in which the interpreter was found
        self._searched: tuple[Mapping, ...] = ()
        self._next_search = 0.0
        self._image: Image | None = None
        self._frames = PythonFrames(target)
        self._jit = JitObjects(target)
        self._uvloop: tuple[tuple[Mapping, ...], bool] = (), False  # is it among these mappings?

    @property
    def interpreter(self) -> Interpreter | None:
        return self._interpreter if self._program == self.target.program else None

    @property
    def runtime(self) -> Runtime | None:
        found = self.interpreter
        return found.runtime if found else None

    @property
    def has_labels(self) -> bool:
        """True if the program uses `gdbprof.label`."""
        return bool(self.runtime and self.runtime.extras.labels.are_used)

    def find_interpreter(self) -> Interpreter | None:
        """Find CPython. Search again when the mappings change, or periodically while in doubt."""
        target, found, now = self.target, self.interpreter, time.monotonic()
        mappings = target.mappings
        if mappings is not self._searched:
            if found and found.proven and self._copies(mappings) == self._copies(self._searched):
                self._searched = mappings
                return found
        elif (
            found is None or (found.proven and not found.is_provisional) or now < self._next_search
        ):
            return found
        self._searched, self._next_search = mappings, now + _SECOND_LOOK
        better = self._finder.find(mappings, target.memory, target.open_mapped, target.root)
        if found and better and found.is_same_as(better):
            better = better._replace(runtime=found.runtime, proven=found.proven or better.proven)
        self._interpreter, self._program = better, target.program
        return better

    def _copies(self, mappings: Sequence[Mapping]) -> list[tuple[object, ...]]:
        """The mappings that are, or may be, CPython."""
        own, open_file = self.interpreter and self.interpreter.mapping[:4], self.target.open_mapped
        return [m[:4] for m in mappings if m[:4] == own or self._finder.may_be_python(m, open_file)]

    def image(self) -> Image:
        """The process's current `Image`: the same object for as long as nothing in it changes."""
        target, found, runtime = self.target, self.interpreter, self.runtime
        python, layout = str(found.build) if found else "", runtime.layout.source if runtime else ""
        process = Process(target.pid, target.command, target.parent, python, layout)
        last = self._image
        if last is None or last.mappings is not target.mappings or last.process != process:
            last = self._image = Image(process, target.mappings)
        return last

    def thread_pointers(self) -> Iterable[int]:
        """The thread pointers that the interpreter knows of. Raises Unreadable."""
        return self.runtime.thread_states() if self.runtime else ()

    def thread_name(self, tid: int) -> str:
        """The thread's name in `threading`, or empty."""
        with ignored(Unreadable):
            if runtime := self.runtime:
                return runtime.thread_name(runtime.states_of(self.target.thread_pointer(tid)))
        return ""

    def shared_spans(self) -> Spans:
        """The labelled spans that apply to all threads of the process."""
        return runtime.extras.labels.of_process() if (runtime := self.runtime) else ()

    def gil_of(self, thread_pointer: int, futex: int | None) -> Gil:
        with ignored(Unreadable):
            if runtime := self.runtime:
                return runtime.gil(runtime.states_of(thread_pointer), futex)
        return Gil.UNKNOWN

    def position(self, thread_pointer: int) -> tuple[int, ...]:
        """A cheap key for the thread's place in its Python code. Empty if it has no frame."""
        with ignored(Unreadable):
            if runtime := self.runtime:
                for state in runtime.states_of(thread_pointer):
                    if found := runtime.stacks.position(state.address):
                        return found
        return ()

    def depth(self, thread_pointer: int) -> int:
        """The number of a thread's Python frames."""
        with ignored(Unreadable):
            if runtime := self.runtime:
                copy = runtime.stacks.copy(
                    each.address for each in runtime.states_of(thread_pointer)
                )
                return sum(len(each.chain) for each in copy.states)
        return 0

    def frame_chain(self, thread_pointer: int) -> tuple[FrameChain | None, tuple[Comparison, ...]]:
        """Where a capture finds the thread's frames, and how it tells that it has the GIL."""
        with ignored(Unreadable):
            if runtime := self.runtime:
                states = runtime.last_listing.get(thread_pointer, [])
                return runtime.stacks.frame_chain(states), runtime.gil_tests(states)
        return None, ()

    def stack_extent(self, thread_pointer: int, own: range | None) -> StackExtent | None:
        """Where a capture finds the C stack that `copy` will read."""
        if not self.options.native:
            return None
        low, high, red_zone = (
            own.start if own else 0,
            own.stop if own else 0,
            self.target.arch.red_zone,
        )
        return StackExtent(low, high, thread_pointer, red_zone, MAX_STACK, _FOREIGN_STACK)

    def reads_objects(self, thread_pointer: int) -> bool:
        """True if a copy of the thread includes tasks, greenlets or variables."""
        runtime, extras = self.runtime, self.options.extras
        if runtime is None:
            return False
        states = runtime.last_listing.get(thread_pointer, [])
        return extras.tasks or extras.locals or runtime.extras.has_greenlets(states)

    def prepare(self, tid: int) -> None:
        """Before `copy`, while the thread still runs: find its tasks, greenlets and JIT objects."""
        pointer = self.target.thread_pointer(tid)
        if self.options.native:
            self._jit.prepare()
        if (found := self.interpreter) and (runtime := found.runtime):
            self._frames.prepare((runtime, *found.others))
            with ignored(Unreadable):
                states = runtime.states_of(pointer)
                runtime.extras.prepare(
                    states, self.options.extras, self.target.arch, self.target.heap
                )

    def copy(self, context: ThreadContext, with_labels: bool = True) -> ThreadCopy:
        """Copy a thread that holds still. All that runs here adds to the pause.

        Without registers in the context, the copy has only the Python frames.
        """
        native, runtime = self.options.native and bool(context.registers), self.runtime
        stacks, truncated = self._copy_stacks(context) if native else ((), False)
        found = self.interpreter
        if found is None or runtime is None:
            return ThreadCopy(context, runtime, stacks, truncated)
        try:
            python = self._frames.copy((runtime, *found.others), context, self._sp(context), stacks)
        except Unreadable as error:
            log_ignored(error)
            return ThreadCopy(context, runtime, stacks, truncated)
        states = python.states
        gil = runtime.gil(states, context.futex)
        flag = runtime.is_collecting(states)
        # The flag is the interpreter's. The native stack shows which thread it is about.
        collecting = flag is not False if native else bool(flag) and gil is Gil.HELD
        extras = runtime.extras.copy(states, python.first, self._sp(context), self.options.extras)
        spans = runtime.extras.labels.of_thread(states if with_labels else ())
        return ThreadCopy(
            context, runtime, stacks, truncated, python, gil, collecting, extras, spans
        )

    def decode(self, tid: int, copy: ThreadCopy) -> Snapshot:
        """Decode a raw copy into a Snapshot. This runs after the thread has resumed.

        The snapshot's name is the thread's name in `threading`, or empty.
        """
        context, runtime = copy.context, copy.runtime
        status = Status(
            context.state, context.syscall, copy.gil, copy.collecting, context.waits_for_cpu
        )
        native = NativeCopy(context.registers, copy.stacks, copy.truncated) if copy.stacks else None
        if native and (registered := self._jit.met_by(native)):
            native = native._replace(registered=registered)
        if runtime is None:
            extras = Extras(PythonStack(damage=Reason.NO_LAYOUT if self.interpreter else None))
        elif copy.python is None:
            extras = Extras(PythonStack(damage=Reason.BROKEN_PYTHON_STACK))
        else:
            extras = copy.python.decode(copy.extras)
        name = runtime.thread_name(copy.python.states) if runtime and copy.python else ""
        lacks = self.options.native and not context.registers
        return Snapshot(
            self.target.pid,
            tid,
            name,
            status,
            native=native,
            lacks_registers=lacks,
            turns=self._turns(copy),
            spans=copy.spans,
            blockage=self._blockage(copy) if self.options.extras.waits else None,
            **extras._asdict(),
        )

    def _blockage(self, copy: ThreadCopy) -> Blockage:
        """Read what a thread is blocked on.

        A blocked thread holds still, so this needs no pause.
        """
        context, runtime, python = copy.context, copy.runtime, copy.python
        found, arch = Blockage(context.thread_pointer), self.target.arch
        if context.syscall and context.registers:
            arguments = arch.arguments(context.registers, context.result)
            found = blockage_of(context.syscall, arguments, context.futex, self.target.memory)
            found = found._replace(pointer=context.thread_pointer)
        if not (runtime and python and python.states):
            return found
        locks, interpreter = runtime.extras.locks, python.states[0].interpreter
        if context.futex and copy.gil is not Gil.WAITING:
            awaited = locks.awaited(python.first, interpreter, context.futex, self._sp(context))
            found = found._replace(awaited=awaited)
        return locks.with_holdings(found, python.first, python.states[0].address)

    def _turns(self, copy: ThreadCopy) -> Turns:
        runtime, python, target = copy.runtime, copy.python, self.target
        if not (runtime and python and python.states):
            return Turns()
        if self._uvloop[0] is not target.mappings:
            self._uvloop = target.mappings, any("/uvloop/" in m.path for m in target.mappings)
        loops = runtime.extras.loops
        turns = loops.in_python(python.first)
        if self._uvloop[1] and not turns.has_loop:
            turns = loops.of_uvloop(python.states[0], copy.context.syscall, target.arch.mutex_size)
        is_holder = copy.gil is Gil.HELD
        return turns._replace(gil=runtime.gil_switches(python.states)) if is_holder else turns

    def _sp(self, context: ThreadContext) -> int:
        return (context.registers and context.registers[self.target.arch.sp]) or 0

    def _copy_stacks(self, context: ThreadContext) -> tuple[tuple[Block, ...], bool]:
        sp, own, pointer = self._sp(context), context.stack_range, context.thread_pointer
        if own and sp in own:
            return (self._block(sp, min(own.stop, sp + MAX_STACK)),), own.stop > sp + MAX_STACK
        if 0 < pointer - sp < MAX_STACK:  # forked from a thread that was not the first
            block = self._block(sp, pointer)
            if block.start + len(block.content) == pointer:
                return (block,), False
        # A signal's alternate stack or a coroutine's. It holds the way back to the thread's own.
        foreign = self._block(sp, sp + _FOREIGN_STACK)
        if own:
            words = whole_words(foreign.content[-foreign.start % WORD :])
            low, high = max(own.start, own.stop - MAX_STACK), own.stop
            for word in sorted({word for word in words if low <= word < high}):
                if (block := self._block(word, high)).content:
                    return (foreign, block), False
        return (foreign,), False

    def _block(self, sp: int, end: int) -> Block:
        """Copy a stack and its red zone, where an epilogue's unwind data finds registers."""
        overflowed = range(sp + -sp % PAGE, min(sp + _OVERFLOW, end), PAGE)
        for start in sp - self.target.arch.red_zone, sp, *overflowed:
            if content := self.target.memory.read_some(start, end - start):
                break
        return Block(start, content)
