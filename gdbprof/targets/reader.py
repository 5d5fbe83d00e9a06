"""Read any target: find its interpreter, copy a thread that holds still, and decode the copy."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gdbprof.builds.interpreter import Interpreter, InterpreterFinder, is_named_python
from gdbprof.cpython.ownership import Ownership, ThreadStack
from gdbprof.cpython.runtime import Runtime
from gdbprof.cpython.stack import PythonCopy, ThreadState, interleave
from gdbprof.cpython.thread_extras import Extras, ExtrasCopy, ExtrasOptions
from gdbprof.model.frames import Proof, PythonStack, Reason
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.mappings import Mapping
from gdbprof.model.memory import WORD, Unreadable, read_int, whole_words
from gdbprof.model.samples import Gil, Process, Status
from gdbprof.model.snapshots import Block, Image, NativeCopy, Snapshot, ThreadContext
from gdbprof.targets.jit_objects import JitObjects
from gdbprof.targets.target import Target

MAX_STACK = 16 << 20  # bytes of one C stack
_FOREIGN_STACK = 256 << 10  # bytes of a stack whose end is not known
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
    states: Sequence[ThreadState] = ()
    python: PythonCopy | None = None  # None if the runtime's list of threads could not be read
    gil: Gil = Gil.UNKNOWN
    collecting: bool = False
    extras: ExtrasCopy | None = None
    others: tuple[tuple[Runtime, PythonCopy], ...] = ()  # its frames in further copies of CPython
    stack: ThreadStack | None = None

    @property
    def is_reusable(self) -> bool:
        """It can stand for the thread until that moves."""
        return self.extras is None or self.extras.is_reusable


class TargetReader:
    def __init__(self, target: Target, finder: InterpreterFinder, options: CopyOptions) -> None:
        self.target = target
        self.options = options
        self._finder = finder
        self._interpreter: Interpreter | None = None
        self._program = target.program  # in which the interpreter was found
        self._searched: tuple[Mapping, ...] = ()
        self._next_search = 0.0
        self._image: Image | None = None
        self._owners: dict[Runtime, Ownership] = {}
        self._next_survey = 0.0
        self._jit = JitObjects(target)

    @property
    def interpreter(self) -> Interpreter | None:
        return self._interpreter if self._program == self.target.program else None

    @property
    def runtime(self) -> Runtime | None:
        found = self.interpreter
        return found.runtime if found else None

    def find_interpreter(self) -> Interpreter | None:
        """Search when the mappings have changed, and now and then while there is doubt."""
        target, found, now = self.target, self.interpreter, time.monotonic()
        mappings = target.mappings
        if mappings is not self._searched:
            if (
                found
                and found.proven
                and _copies(mappings, found) == _copies(self._searched, found)
            ):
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

    def image(self) -> Image:
        """The same object for as long as nothing in it changes."""
        target, found, runtime = self.target, self.interpreter, self.runtime
        python, layout = str(found.build) if found else "", runtime.layout.source if runtime else ""
        process = Process(target.pid, target.command, target.parent, python, layout)
        last = self._image
        if last is None or last.mappings is not target.mappings or last.process != process:
            last = self._image = Image(process, target.mappings)
        return last

    def thread_pointers(self) -> Iterable[int]:
        """Those that the interpreter knows of. Raises Unreadable."""
        return self.runtime.thread_states() if self.runtime else ()

    def thread_name(self, tid: int) -> str:
        """The one that `threading` has, or empty."""
        with ignored(Unreadable):
            if runtime := self.runtime:
                return runtime.thread_name(runtime.states_of(self.target.thread_pointer(tid)))
        return ""

    def gil_of(self, thread_pointer: int, futex: int | None) -> Gil:
        with ignored(Unreadable):
            if runtime := self.runtime:
                return runtime.gil(runtime.states_of(thread_pointer), futex)
        return Gil.UNKNOWN

    def position(self, thread_pointer: int) -> tuple[int, ...]:
        """Tells one place in the Python code from another, quickly. Empty if there is none."""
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

    def frame_chunks(self, thread_pointer: int) -> list[range]:
        """Memory that a copy of the thread is likely to read much of."""
        found: list[range] = []
        with ignored(Unreadable):
            if runtime := self.runtime:
                for state in runtime.states_of(thread_pointer):
                    found += runtime.stacks.chunks(state.address)
        return found

    def prepare(self, tid: int) -> None:
        """Before `copy`, while the thread still runs: find its tasks, greenlets and JIT objects."""
        pointer = self.target.thread_pointer(tid)
        if self.options.native:
            self._jit.prepare()
        if runtime := self.runtime:
            if runtime not in self._owners or time.monotonic() >= self._next_survey:
                self._survey(runtime)
            with ignored(Unreadable):
                states = runtime.states_of(pointer)
                runtime.extras.prepare(states, self.options.extras, self.target.heap)

    def _survey(self, runtime: Runtime) -> None:
        pointers = set()
        for tid in self.target.thread_ids():
            with ignored(OSError):
                pointers.add(self.target.thread_pointer(tid))
        found = self.interpreter
        self._owners = {
            each: self._owner(each) for each in (runtime, *(found.others if found else ()))
        }
        for owner in self._owners.values():
            owner.survey(pointers)
        self._next_survey = time.monotonic() + _SECOND_LOOK

    def _owner(self, runtime: Runtime) -> Ownership:
        return self._owners.get(runtime) or Ownership(runtime, self._is_on_a_stack, self._has_id)

    def _is_on_a_stack(self, address: int) -> bool:
        for tid in self.target.thread_ids():
            with ignored(OSError):
                if address in (self.target.stack_range(tid) or ()):
                    return True
        return False

    def _has_id(self, pointer: int, tid: int) -> bool:
        """The thread that made a fork lives on under a new id, as the process's first."""
        target = self.target
        with ignored(OSError, LookupError):
            if target.thread_pointer(target.pid) == pointer:
                return True
        return any(
            read_int(target.memory, pointer + at) == tid for at in target.arch.tid_in_descriptor
        )

    def _copy_python(
        self, runtime: Runtime, pointer: int, stack: ThreadStack
    ) -> tuple[list[ThreadState], PythonCopy]:
        found = self._owner(runtime).copy(pointer, stack)
        return [state for state, _ in found], runtime.stacks.with_codes([each for _, each in found])

    def copy(self, context: ThreadContext) -> ThreadCopy:
        """Copy a thread that holds still. All that runs here adds to the pause.

        Without registers in the context, the copy has only the Python frames.
        """
        native, runtime = self.options.native and bool(context.registers), self.runtime
        stacks, truncated = self._copy_stacks(context) if native else ((), False)
        found, pointer, others = self.interpreter, context.thread_pointer, []
        if found is None or runtime is None:
            return ThreadCopy(context, runtime, stacks, truncated)
        stack = ThreadStack(
            self.target.memory,
            context.stack_range,
            self._sp(context),
            *(stacks[-1] if stacks else (0, b"")),
        )
        try:
            states, python = self._copy_python(runtime, pointer, stack)
            for other in found.others:
                others.append((other, self._copy_python(other, pointer, stack)[1]))
        except Unreadable as error:
            log_ignored(error)
            return ThreadCopy(context, runtime, stacks, truncated)
        if (others or states[1:]) and runtime.stacks.proof is Proof.HELD:
            stack.fetch()
        gil = runtime.gil(states, context.futex)
        flag = runtime.is_collecting(states)
        # The flag is the interpreter's. The native stack shows which thread it is about.
        collecting = flag is not False if native else bool(flag) and gil is Gil.HELD
        extras = runtime.extras.copy(states, python, self._sp(context), self.options.extras)
        return ThreadCopy(
            context,
            runtime,
            stacks,
            truncated,
            states,
            python,
            gil,
            collecting,
            extras,
            tuple(others),
            stack,
        )

    def decode(self, tid: int, copy: ThreadCopy) -> Snapshot:
        """Decode a raw copy into a Snapshot. Runs after the thread has resumed.

        Its name is the one that `threading` has, or empty.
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
            extras = Extras(runtime.stacks.decode(copy.python, _places(runtime, copy)))
            if copy.extras:
                extras = runtime.extras.decode(extras.python, copy.python, copy.extras)
            for other, python in copy.others:
                extras = _joined(
                    extras, other.stacks.decode(python, _places(other, copy)), _places(other, copy)
                )
        name = runtime.thread_name(list(copy.states)) if runtime else ""
        lacks = self.options.native and not context.registers
        return Snapshot(
            self.target.pid,
            tid,
            name,
            status,
            native=native,
            lacks_registers=lacks,
            **extras._asdict(),
        )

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
        """With the red zone, where an epilogue's unwind data still looks for saved registers."""
        for start in sp - self.target.arch.red_zone, sp:
            if content := self.target.memory.read_some(start, end - start):
                break
        return Block(start, content)


def _copies(mappings: Sequence[Mapping], found: Interpreter) -> list[tuple[object, ...]]:
    """The mappings that are, or may be, CPython."""
    return [m[:4] for m in mappings if is_named_python(m) or m[:4] == found.mapping[:4]]


def _places(runtime: Runtime, copy: ThreadCopy) -> Callable[[int], int]:
    return copy.stack.place_of if copy.stack and runtime.stacks.proof is Proof.HELD else int


def _joined(extras: Extras, other: PythonStack, place_of: Callable[[int], int]) -> Extras:
    """With the frames in another copy of CPython. Locals are read only in the first."""
    own = extras.python
    if not other.runs:
        return extras
    if not own.runs:
        return extras._replace(python=other)
    if own.proof is not other.proof:
        return extras._replace(python=own._replace(damage=own.damage or Reason.NO_THREAD_STATE))
    runs, values, variables = interleave([own.runs, other.runs], place_of), iter(extras.locals), []
    for run in runs if extras.locals else ():
        variables += [next(values, ()) if run in own.runs else () for _ in run.frames]
    joined = own._replace(runs=runs, damage=own.damage or other.damage)
    return extras._replace(python=joined, locals=tuple(variables))
