"""What objects tell about a thread beyond its frames: its name, tasks, greenlets and locals.

There are three steps. `prepare` searches while the thread runs, `copy` confirms while it holds
still, and `decode` gives the result. None of them can fail: what cannot be read is left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.cpython.code import Code
from gdbprof.cpython.concurrency import weaving
from gdbprof.cpython.concurrency.greenlets import Greenlets, GreenletsCopy, Heap
from gdbprof.cpython.concurrency.labels import Labels
from gdbprof.cpython.concurrency.locks import Locks
from gdbprof.cpython.concurrency.loop_turns import LoopTurns
from gdbprof.cpython.concurrency.tasks import Tasks, TasksCopy
from gdbprof.cpython.concurrency.thread_names import ThreadNames
from gdbprof.cpython.concurrency.weaving import Located, TaskWeaver
from gdbprof.cpython.frame_groups import Chain, PythonCopy
from gdbprof.cpython.layout import Layout
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.types import Types
from gdbprof.cpython.stack import StackReader, ThreadState
from gdbprof.cpython.variables import read_variables
from gdbprof.model.frames import GREENLET_MARKER, FrameGroup, PythonStack
from gdbprof.model.log import log_ignored
from gdbprof.model.memory import Memory, Unreadable
from gdbprof.model.snapshots import Suspended, Task, Variable

MAX_SAMPLED_TASKS = 100  # suspended tasks of one thread at one tick; as many greenlets again
MAX_DUMPED_TASKS = 2_000
_NO_LOOP = (
    "An event loop was running whose tasks could not be found, so they are not shown. The layout"
    " may not fit this patch release: install its debug symbols, or see `gdbprof layout --help`."
)


class ExtrasOptions(NamedTuple):
    tasks: bool = False  # name the running asyncio task, and those that await it
    suspended: bool = False  # with `tasks`: read suspended tasks and greenlets too
    as_tree: bool = False  # give them as `Extras.tasks`, and not as stacks
    locals: bool = False
    waits: bool = False  # what each thread waits for

    @property
    def limit(self) -> int:
        """How many suspended tasks to read."""
        if not (self.tasks and self.suspended):
            return 0
        return MAX_DUMPED_TASKS if self.as_tree else MAX_SAMPLED_TASKS


class Extras(NamedTuple):
    python: PythonStack  # with the markers of tasks, and a greenlet's parents
    suspended: tuple[Suspended, ...] = ()
    locals: tuple[tuple[Variable, ...], ...] = ()
    tasks: tuple[Task, ...] = ()
    notes: tuple[str, ...] = ()


class ExtrasCopy(NamedTuple):
    running: Chain  # the frames of the thread and of its greenlet's parents
    tasks: list[TasksCopy]
    greenlets: GreenletsCopy | None
    codes: dict[int, Code]
    variables: dict[int, tuple[Variable, ...]]
    options: ExtrasOptions

    @property
    def is_reusable(self) -> bool:
        """False if a random choice of tasks, or a search of the heap, could give another copy."""
        searches = self.greenlets is not None and bool(self.options.limit)
        return not searches and not any(each.is_sampled for each in self.tasks)


class ThreadExtras:
    def __init__(self, memory: Memory, layout: Layout, stacks: StackReader, cache: bool) -> None:
        self._stacks = stacks
        self._objects = objects = Objects(Types(memory, layout), stacks.strings)
        self._names = ThreadNames(objects, cache)
        self._tasks = Tasks(objects, stacks, cache)
        self._greenlets = Greenlets(objects, stacks, cache)
        self.labels = Labels(objects, cache)
        self.loops = LoopTurns(objects, stacks, cache)

    @cached_property
    def locks(self) -> Locks:
        return Locks(self._objects, self._stacks)

    def name(self, states: Sequence[ThreadState], main: int) -> str:
        """The thread's name in `threading`. `main` is the address of the main interpreter."""
        self._objects.types.doubt()
        interpreters = [state.interpreter for state in states]
        return self._names.of(states[0].pointer, interpreters, main) if states else ""

    def prepare(
        self, states: Sequence[ThreadState], options: ExtrasOptions, arch: Architecture, heap: Heap
    ) -> None:
        self._objects.types.doubt()
        self.labels.prepare(states)
        for state in states:
            self._greenlets.prepare(state, arch, options.limit, heap)
            if options.tasks:
                self._tasks.prepare(state.address, state.interpreter, options.limit)

    def has_greenlets(self, states: Sequence[ThreadState]) -> bool:
        return any(state.address in self._greenlets for state in states)

    def copy(
        self, states: Sequence[ThreadState], python: PythonCopy, sp: int, options: ExtrasOptions
    ) -> ExtrasCopy | None:
        switching = [state for state in states if state.address in self._greenlets]
        if not (switching or options.tasks or options.locals):
            return None
        running = {frame: raw for each in python.states for frame, raw in each.chain.items()}
        variables = {}
        if options.locals:
            variables = read_variables(self._objects, self._stacks.without_shims(running))
        chains: list[Chain] = []
        greenlets, limit = None, options.limit
        if switching:
            greenlets = self._greenlets.copy(switching[0].address, sp, running, limit)
            chains += [*greenlets.parents, *(each.chain for each in greenlets.suspended.values())]
            for chain in greenlets.parents:
                running.update(chain)
        tasks = []
        for address, interpreter, _ in states if options.tasks else ():
            if found := self._tasks.copy(address, interpreter, limit, running):
                tasks.append(found)
                chains += [task.chain for task in found.tasks.values()]
        codes = self._stacks.current_codes(chains) if chains else {}
        return ExtrasCopy(running, tasks, greenlets, codes, variables, options)

    def decode(self, stack: PythonStack, python: PythonCopy, copy: ExtrasCopy) -> Extras:
        decode = partial(self._decode, copy.codes)
        options = copy.options
        parents = weaving.parents_of(copy.greenlets, decode) if copy.greenlets else []
        groups = self._locate(stack.runs, python)
        suspended: list[Suspended] = []
        tree: list[Task] = []
        weavers = [TaskWeaver(tasks, decode, copy.running) for tasks in copy.tasks]
        for weaver in weavers:
            if options.as_tree:  # the tree shows who awaits whom, so the stack need not
                tree += weaver.tree([*parents, *(each for group in groups for each in group)])
            else:
                parents, groups = weaver.weave(parents), [weaver.weave(group) for group in groups]
                state = python.states[0].address if python.states else 0
                suspended += weaver.suspended(partial(self.labels.of_context, state=state))
        if copy.greenlets:
            greenlets = weaving.suspended_greenlets(copy.greenlets, decode)
            if options.as_tree:
                tree += greenlets
            else:
                suspended += [
                    Suspended(
                        g.frames if g.name else (GREENLET_MARKER, *g.frames),
                        copy.greenlets.weights.get(g.address, 1),
                    )
                    for g in greenlets
                ]
        pairs = zip(stack.runs, groups, strict=True)
        stack = stack._replace(
            runs=tuple(group._replace(frames=tuple(f for _, f in found)) for group, found in pairs),
            parents=tuple(frame for _, frame in parents),
        )
        variables = [
            copy.variables.get(at, ()) for group in groups for at, _ in group if options.locals
        ]
        notes = _notes(copy) + (_NO_LOOP,) * (
            options.tasks and not copy.tasks and _runs_a_loop(stack)
        )
        return Extras(stack, tuple(suspended), tuple(variables), tuple(tree), notes)

    def _decode(self, codes: dict[int, Code], chain: Chain) -> Located:
        try:
            return self._stacks.located(chain, codes)
        except Unreadable as error:
            log_ignored(error)
            return []

    def _locate(self, groups: Sequence[FrameGroup], python: PythonCopy) -> list[Located]:
        """Pair each group's frames with their addresses. Each group ends some state's chain."""
        chains = [self._decode(python.codes, state.chain) for state in python.states]
        located: list[Located] = []
        for group in reversed(groups):
            count = len(group.frames)
            for chain in chains:
                if count and [f[:3] for _, f in chain[-count:]] == [f[:3] for f in group.frames]:
                    located.append(
                        [(at, f) for (at, _), f in zip(chain[-count:], group.frames, strict=True)]
                    )
                    del chain[-count:]
                    break
            else:
                located.append([(0, frame) for frame in group.frames])
        return located[::-1]


def _runs_a_loop(stack: PythonStack) -> bool:
    """True if asyncio's own event loop is on the stack."""
    frames = (frame for group in stack.runs for frame in group.frames)
    return any(f.name == "_run_once" and f.file.endswith("asyncio/base_events.py") for f in frames)


def _notes(copy: ExtrasCopy) -> tuple[str, ...]:
    kinds = ["tasks"] * any(each.is_sampled for each in copy.tasks)
    kinds += ["greenlets"] * bool(copy.greenlets and copy.greenlets.is_sampled)
    limit = copy.options.limit
    shown, how = "each tick shows", ", weighted to stand for all"
    if copy.options.as_tree:
        shown, how = "this shows", ""
    return tuple(
        f"A thread had more than {limit} {kind}, so {shown} {limit} of them, chosen at random{how}."
        for kind in kinds
    )
