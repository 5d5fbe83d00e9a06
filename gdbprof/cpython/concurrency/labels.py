"""Read the labels that gdbprof.embedded.labels publishes.

A thread's or a task's context is a trie, whose nodes hold pairs of a key and a value, or None and
a further node. A context has few variables, so the whole trie is searched and no hash is needed.
"""

from __future__ import annotations

from collections.abc import Sequence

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
_CONTEXT = "_contextvars.Context", "Context"


class Labels:
    def __init__(self, objects: Objects, cache: bool) -> None:
        self._objects = objects
        self._modules = Memo(objects, _module, cache)
        self._shared = Memo(objects, _of_process, cache)
        self._spans = Memo(objects, _spans, cache)
        self._context_at = 0
        self._module = self._variable = 0

    def prepare(self, states: Sequence[ThreadState]) -> None:
        with ignored(Unreadable):
            for state in states[-1:]:
                self._module, self._variable = self._modules.get(state.interpreter)
            for state in states if self._variable and not self._context_at else ():
                head = self._objects.memory.read_some(state.address, WORD * _STATE_WORDS)
                for index, word in enumerate(whole_words(head)):
                    if any(self._objects.is_a(word, name) for name in _CONTEXT):
                        self._context_at = WORD * index

    def of_process(self) -> Spans:
        with ignored(Unreadable):
            return self._shared.get(self._module) if self._variable else ()
        return ()

    def of_thread(self, states: Sequence[ThreadState]) -> Spans:
        """While it holds still."""
        with ignored(Unreadable):
            for state in states[:1] if self._context_at and self._variable else ():
                return self.of_context(self._objects.word(state.address + self._context_at))
        return self.of_process()

    def of_context(self, context: int) -> Spans:
        with ignored(Unreadable):
            if context and self._variable and (value := self._value_in(context)):
                return self.of_process() + self._spans.get(value)
        return self.of_process()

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
                if key == self._variable:
                    return value
                nodes += [value] * (not key)
        return 0


def _module(objects: Objects, interpreter: int) -> tuple[int, int]:
    module = dicts.module(objects, interpreter, MODULE)
    return module, module and dicts.attribute(objects, module, "of_context")


def _of_process(objects: Objects, module: int) -> Spans:
    return _spans(objects, dicts.attribute(objects, module, "of_process"))


def _spans(objects: Objects, label: int) -> Spans:
    found: list[Span] = []
    while objects.is_a(label, "tuple") and len(found) < MAX_NESTING:
        if len(parts := objects.items(label, 3)) != 3:
            break
        pairs = dicts.pairs(objects, parts[0], MAX_PAIRS)
        texts = tuple((_text(objects, key), _text(objects, value)) for key, value in pairs)
        found.append(Span(texts, objects.integer(parts[1])))
        label = parts[2]
    return tuple(reversed(found))


def _text(objects: Objects, value: int) -> str:
    """No code of the target's is run, so other objects give only their class."""
    if objects.is_a(value, "str"):
        return objects.text(value, MAX_TEXT)
    written = Writer(objects).write(value)[:MAX_TEXT]
    return f"<{objects.type_of(value).name}>" if written.startswith("<") else written
