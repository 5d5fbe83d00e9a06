"""Read the labels that gdbprof.embedded.labels publishes.

A thread's or a task's context is a trie, whose nodes hold pairs of a key and a value, or None and
a further node. A context has few variables, so the whole trie is searched and no hash is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.cpython.concurrency.ray_labels import RayLabels, ray_modules
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.memo import Memo
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.values import Writer
from gdbprof.cpython.stack import ThreadState
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable, whole_words
from gdbprof.model.samples import Span, Spans

MODULE = "gdbprof.embedded.labels"
MAX_NESTING, MAX_PAIRS, MAX_TEXT = 16, 16, 300
_STATE_WORDS = 48  # among which a thread state has its context
_MAX_NODES, _BRANCHES = 200, 32
_MAX_THREADS = 10_000
_MAX_ENTERED = 32  # contexts that a thread is in at once; each one's first member is the one before
_CONTEXT = "_contextvars.Context", "Context"


class _Label(NamedTuple):
    span: Span
    origin: int  # the context in which it was set; zero if unknown, or once its block is left


class _Modules(NamedTuple):
    ours: int = 0
    variable: int = 0  # the key of the labels in a context
    threads_inherit: bool = False  # a new thread gets a copy of its starter's context
    ray: tuple[int, int] | None = None


class Labels:
    def __init__(self, objects: Objects, cache: bool) -> None:
        self._objects = objects
        self._modules = Memo(objects, _modules, cache)
        self._shared = Memo(objects, _of_process, cache)
        self._nested = Memo(objects, _nested, cache)
        self._ray = RayLabels(objects, cache)
        self._context_at = 0
        self._found = _Modules()
        self._births: dict[int, tuple[int, Sequence[Span]]] = {}  # by thread state

    def prepare(self, states: Sequence[ThreadState]) -> None:
        with ignored(Unreadable):
            for state in states[-1:]:
                self._found = self._modules.get(state.interpreter)
            for state in states if self._found.variable and not self._context_at else ():
                head = self._objects.memory.read_some(state.address, WORD * _STATE_WORDS)
                for index, word in enumerate(whole_words(head)):
                    if any(self._objects.is_a(word, name) for name in _CONTEXT):
                        self._context_at = WORD * index
            if self._found.ray:  # so that the pause need only confirm it
                self._ray.read(*self._found.ray)

    def of_process(self) -> Spans:
        found, spans = self._found, tuple[Span, ...]()
        if found.ray:
            with ignored(Unreadable):
                spans += self._ray.read(*found.ray)
        if found.variable:
            with ignored(Unreadable):
                spans += self._shared.get(found.ours)
        return spans

    @property
    def are_used(self) -> bool:
        return bool(self._found.variable)

    def of_thread(self, states: Sequence[ThreadState]) -> Spans:
        """A thread's labels. The thread must be holding still."""
        with ignored(Unreadable):
            if states and self._context_at and self._found.variable:
                state = states[0].address
                context = self._objects.word(state + self._context_at)
                if self._found.threads_inherit:
                    self._note_birth(state, context)
                return self.of_context(context, state)
        return self.of_process()

    def of_context(self, context: int, state: int) -> Spans:
        """The labels in a context. `state` is the thread that is in it, or has its task.

        Labels that the thread has only because it was started under them are left out. But a
        context that it has entered since may have been handed to it on purpose, as by
        `asyncio.to_thread`. There such a label counts for as long as its block has not been left.
        """
        with ignored(Unreadable):
            base, born_with = self._births.get(state, (0, ()))
            return self.of_process() + tuple(
                span
                for span, origin in self._labels_in(context)
                if span not in born_with or (origin and context != base)
            )
        return self.of_process()

    def _note_birth(self, state: int, context: int) -> None:
        """Find the thread's first context, and the labels in it that were set in another."""
        for _ in range(_MAX_ENTERED):
            if not (context and (previous := self._objects.first_member(context))):
                break
            context = previous
        if len(self._births) >= _MAX_THREADS:
            self._births.clear()
        labels = self._labels_in(context)
        self._births[state] = context, [span for span, origin in labels if origin != context]

    def _labels_in(self, context: int) -> Sequence[_Label]:
        value = context and self._found.variable and self._value_in(context)
        return self._nested.get(value) if value else ()

    def _value_in(self, context: int) -> int:
        objects, body = self._objects, self._objects.at["object.body"]
        nodes = [objects.word(objects.word(context + body + WORD) + body)]
        for _ in range(_MAX_NODES):
            if not nodes:
                break
            if objects.is_a(node := nodes.pop(), "hamt_array_node"):
                nodes += filter(None, objects.words(node + body, _BRANCHES))
                continue
            count = min(objects.field(node, "object.size"), 2 * _BRANCHES)
            words = objects.words(node + body + 2 * WORD, count)
            for key, value in zip(words[::2], words[1::2], strict=False):
                if key == self._found.variable:
                    return value
                nodes += [value] * (not key)
        return 0


def _modules(objects: Objects, interpreter: int) -> _Modules:
    ours = dicts.module(objects, interpreter, MODULE)
    variable = ours and dicts.attribute(objects, ours, "of_context")
    flag = ours and dicts.attribute(objects, ours, "threads_inherit")
    return _Modules(
        ours, variable, bool(flag and objects.integer(flag)), ray_modules(objects, interpreter)
    )


def _of_process(objects: Objects, module: int) -> Spans:
    labels = _nested(objects, dicts.attribute(objects, module, "of_process"))
    return tuple(each.span for each in labels)


def _nested(objects: Objects, label: int) -> Sequence[_Label]:
    """A label and those around it, the outermost first."""
    found: list[_Label] = []
    for _ in range(MAX_NESTING):
        if not objects.is_a(label, "tuple") or len(parts := objects.items(label, 4)) < 3:
            break
        pairs = dicts.pairs(objects, parts[0], MAX_PAIRS)
        if texts := tuple((_text(objects, key), _text(objects, value)) for key, value in pairs):
            origin = _origin(objects, parts[3]) if len(parts) == 4 else 0
            found.append(_Label(Span(texts, objects.integer(parts[1])), origin))
        label = parts[2]
    return found[::-1]


def _origin(objects: Objects, tokens: int) -> int:
    """A token's first member is its context."""
    return next(map(objects.first_member, objects.items(tokens, 1)), 0)


def _text(objects: Objects, value: int) -> str:
    """A label's value as text. No code of the target's is run, so most objects give their class."""
    if objects.is_a(value, "str"):
        return objects.text(value, MAX_TEXT)
    written = Writer(objects).write(value)[:MAX_TEXT]
    return f"<{objects.type_of(value).name}>" if written.startswith("<") else written
