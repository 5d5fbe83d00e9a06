"""Parse JSON, and check the parts of it that a reader uses, naming the place of each fault."""

from __future__ import annotations

import json
import re
from typing import Any

from gdbprof.comparison.readers.source import FORMATS, BadProfile
from gdbprof.comparison.readers.weights import is_weight

MAX_JSON = 128 << 20
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


def load_json(source: str, text: str, start: int | None = None) -> Any:
    """Parse JSON. With `start`, parse the one value that begins there, and ignore the rest."""
    if len(text) > MAX_JSON:
        cause = f"it holds more than {MAX_JSON >> 20} MiB of JSON"
        raise BadProfile(source, "", cause, "Record for less time, or as collapsed stacks.")
    try:
        return json.loads(text) if start is None else json.JSONDecoder().raw_decode(text, start)[0]
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 20].strip()
        is_cut = error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.\\+-]{0,6}", rest)
        cause = "the JSON is cut off" if is_cut else f"the JSON is broken ({error.msg.lower()})"
        raise BadProfile(source, f"line {error.lineno}, column {error.colno}", cause) from None
    except RecursionError:
        raise BadProfile(source, "", "its JSON is nested too deeply", FORMATS) from None
    except ValueError:
        raise BadProfile(source, "", "its JSON holds a number that is too long", FORMATS) from None


class JsonReader:
    def __init__(self, source: str) -> None:
        self.source = source

    def expect(self, value: Any, kind: type, place: str) -> Any:
        if not isinstance(value, kind):
            raise BadProfile(self.source, place, f"it is missing, or is not {_KINDS[kind]}")
        return value

    def member(self, parent: Any, key: str, kind: type, place: str) -> Any:
        """A member of an object, checked for its type. `place` is the path to the object."""
        value = self.expect(parent, dict, place).get(key)
        return self.expect(value, kind, f"{place}.{key}".lstrip("."))

    def weight(self, value: Any, place: str) -> float:
        if type(value) not in (int, float) or not is_weight(value):
            raise BadProfile(
                self.source, place, "it is not a number, or is negative or out of range"
            )
        return float(value)

    def item(self, table: list[Any], index: Any, place: str) -> Any:
        if type(index) is not int or not 0 <= index < len(table):
            raise BadProfile(self.source, place, "it refers to an entry that its table lacks")
        return table[index]

    def pair(self, value: Any, place: str) -> list[Any]:
        if len(found := self.expect(value, list, place)) != 2:
            raise BadProfile(self.source, place, "it is not a pair")
        return list(found)
