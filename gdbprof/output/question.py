"""A question that `gdbprof report` can answer.

Its answer is plain data: named tuples or dataclasses of numbers, strings, lists and labels. The
text only renders that data, and the JSON and the CSV are made from it without further code, so
they cannot disagree. `cli/options/questions.py` lists the flags that ask the questions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from gdbprof.analysis.profile import Profile
from gdbprof.output.header import header_lines, header_of
from gdbprof.output.spans import Line, Span

Answer = TypeVar("Answer")


@dataclass(frozen=True, slots=True)
class Question(Generic[Answer]):
    name: str  # as the JSON has it
    answer: Callable[[Profile], Answer]
    text: Callable[[Answer, int | None], Iterable[Line]]  # with at most so many rows in each list
    rows: Callable[[Answer], Sequence[object]]  # its main list, which a CSV file holds
    limit: int = 25  # rows of text, unless --limit is given
    # Turns the profile that the flags select into the one that is asked, and that the header
    # describes. For instance, a question about waits always needs the sleeping threads.
    about: Callable[[Profile], Profile] = lambda profile: profile
    needs_samples: bool = True  # if none is selected, the text only says why

    def lines(self, profile: Profile, limit: int | None) -> Iterator[Line]:
        """The header, and then the answer."""
        profile = self.about(profile)
        answer, header = self.answer(profile), header_of(profile)
        yield from header_lines(header)
        if header.why_empty and self.needs_samples:
            yield [Span(header.why_empty)]
        else:
            yield from self.text(answer, limit)
