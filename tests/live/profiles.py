"""What a live test asserts on: the stacks of a recording, as a user sees them."""

import math
import re
from functools import cache

from gdbprof.analysis.display import Display, frame_label, visible
from gdbprof.model.frames import Kind, Quality, Reason
from gdbprof.recording.reader import open_recording

WAITING = "[waiting for a CPU]"
_label = cache(frame_label)


class Stack:
    def __init__(self, sample, display):
        self.sample = sample
        self.labels = [_label(frame, display) for frame in visible(sample.stack, display)]
        if sample.status.waits_for_cpu and self.labels[-1:] == [WAITING]:
            self.labels.pop()  # on a busy machine any stack may end in it

    def __repr__(self):
        return f"{self.sample.quality.value} {self.sample.reason}: {';'.join(self.labels)}"

    @property
    def is_exact(self):
        return self.sample.quality is Quality.EXACT

    @property
    def is_half_linked(self):
        """Caught entering a function, and on a busy machine without a CPU to move on."""
        frames = [frame for frame in self.sample.stack if frame.kind is Kind.PYTHON]
        is_broken = self.sample.reason is Reason.BROKEN_PYTHON_STACK
        return is_broken and any(frame.line in (0, frame.first_line) for frame in frames[-1:])

    @property
    def is_lost(self):
        return self.is_half_linked or self.sample.reason in (Reason.NOT_COPIED, Reason.NOT_STOPPED)

    def count(self, pattern):
        return sum(_matches(pattern, label) for label in self.labels)

    def holds(self, *patterns):
        """Do frames match in this order, root first? Others may lie between."""
        labels = iter(self.labels)
        return all(any(_matches(pattern, label) for label in labels) for pattern in patterns)


@cache
def _matches(pattern, label):
    """A pattern is a regular expression for a frame's name, or for its whole label."""
    return bool(re.fullmatch(rf"(?:{pattern})(?: \(.*\))?", label, re.DOTALL))


class Profile:
    def __init__(self, path, **display):
        self.path = path
        with open_recording(path) as recording:
            self.facts = recording.facts
            self.stacks = [Stack(sample, Display(**display)) for sample in recording.samples()]

    @property
    def copied(self):
        """On a busy machine a thread may get away, and its sample then says only that."""
        return [stack for stack in self.stacks if stack.sample.reason is not Reason.NOT_COPIED]

    @property
    def losses(self):
        """The samples that lack frames. A thread that lies waiting for a CPU counts only once."""
        found, last = [], {}
        for stack in self.stacks:
            tid = stack.sample.thread.tid
            is_repeated = last.get(tid) and stack.sample.status.waits_for_cpu
            found += [stack] if stack.is_lost and not is_repeated else []
            last[tid] = stack.is_lost
        return found

    @property
    def loses_few(self):
        """A few samples are allowed for the start and the end of the program."""
        return len(self.losses) <= 5 + 0.03 * len(self.stacks)

    @property
    def warnings(self):
        """The notes, except that `auto` has stopped a thread, as it must on a busy machine."""
        return [
            note for note in self.facts.notes if not note.startswith("Some threads were stopped")
        ]

    def matching(self, *patterns):
        return [
            stack for stack in self.stacks if stack.holds(*patterns) and not stack.is_half_linked
        ]

    def share_of(self, part, whole):
        """The weight of the stacks that hold `part` among those that hold `whole`, and its error.

        The samples of one wait for a CPU are all alike, so the standard error counts them as one.
        """
        draws = []
        for stack in self.stacks_with(whole):
            if not (draws and stack.sample.status.waits_for_cpu):
                draws.append([0, 0])
            draws[-1][stack.holds(part)] += stack.sample.weight
        total = sum(map(sum, draws))
        share = sum(inside for _, inside in draws) / total
        squares = sum(sum(draw) ** 2 for draw in draws)
        return share, math.sqrt(max(share * (1 - share), 0.05) * squares) / total

    def stacks_with(self, *patterns):
        """Never empty, so that a loop over them always checks something."""
        found = self.matching(*patterns)
        assert found, f"no stack holds {patterns}; some that were seen: {self.stacks[-5:]}"
        return found
