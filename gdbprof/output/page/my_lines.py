"""The page's data for the user's lines and, if it was asked for, their highlighted source."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from gdbprof.analysis.line_shares import label_for
from gdbprof.analysis.listings import Listing, Texts, listings
from gdbprof.analysis.my_lines import LineState, MyLines
from gdbprof.analysis.profile import Profile
from gdbprof.model.frames import Kind
from gdbprof.output.text import printable

MOST_LISTINGS = 500
_LONGEST_LINE = 1000  # characters
_INKS = {
    "Comment": "c",
    "Keyword": "k",
    "String": "s",
    "Number": "n",
    "Function": "f",
    "Class": "f",
}
Tokens = list[tuple[str, str]]


def describe(
    lines: MyLines, line_states: Sequence[LineState], profile: Profile
) -> dict[str, object]:
    """The page's data. Each `LineState` lists its stack's lines, outermost first, by index."""
    every = MyLines(profile.display, profile.selection)
    every.tree, every.functions = lines.tree, lines.functions
    every.seconds = {line_state: lines.seconds.get(line_state, 1e-9) for line_state in line_states}
    times, display = every.lines(), profile.display
    index = {each.function.place(each.line): number for number, each in enumerate(times)}
    found = listings(times, Texts(profile.paths))[:MOST_LISTINGS] if display.source else []
    highlighted = cache(_highlighted)

    def chain(line_state: LineState) -> list[int]:
        ids, labels = lines.tree.path(line_state.node), lines.tree.labels
        places = [index[lines.functions[each].place(labels[each].line)] for each in ids]
        return list(dict.fromkeys(reversed(places)))[::-1]

    def rows(listing: Listing) -> list[object]:
        file = listing.function.file
        tokens = highlighted(file, tuple(listing.file_lines)) if listing.numbers else []
        return [
            (
                n,
                index.get(listing.function.place(n), -1),
                tokens[n - 1] if 0 < n <= len(tokens) else [],
            )
            for n in listing.numbers or sorted(listing.times)
        ]

    return {
        "lines": [
            (kind, printable(name), printable(file), line)
            for kind, name, file, line, _ in (label_for(e.function, e.line, display) for e in times)
        ],
        "lineStates": [
            (
                chain(line_state),
                line_state.doing,
                printable(line_state.inside),
                line_state.cores,
                line_state.is_selected,
            )
            for line_state in line_states
        ],
        "listings": [
            {
                "kind": each.function.kind,
                "name": printable(each.function.name),
                "file": printable(label_for(each.function, 0, display).file),
                "first": each.function.first_line,
                "lack": each.lack,
                "rows": rows(each),
                "isScript": each.function.kind is not Kind.NATIVE,
            }
            for each in found
        ],
    }


def _highlighted(file: str, lines: tuple[str, ...]) -> list[Tokens]:
    """Highlight a whole file, since a lexer that starts in the middle may be inside a string."""
    from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename

    lexer = find_lexer_class_for_filename(file) or find_lexer_class_by_name("python")
    found: list[Tokens] = [[]]
    for _, kind, text in lexer().get_tokens_unprocessed("\n".join(lines) + "\n"):
        ink = next((_INKS[part] for part in kind if part in _INKS), "")
        for number, piece in enumerate(text.split("\n")):
            found += [[]] * bool(number)
            if piece and sum(len(each) for _, each in found[-1]) < _LONGEST_LINE:
                found[-1].append((ink, printable(piece.replace("\t", "    ")[:_LONGEST_LINE])))
    return found
