"""What the profile's page and the page of `diff` share: one file, with its style and script."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from html import escape
from importlib import resources

from gdbprof.output.text import printable


def around(body: str, scripts: Sequence[str], title: str) -> tuple[bytes, bytes]:
    """The HTML before and after the page's data. The arguments name files of this package."""
    script = "".join(_read(f"{name}.js") for name in scripts)
    start = _read("head.html") + _read(f"{body}.html")
    start = start.format(
        title=escape(printable(title)),
        style=_read("page.css"),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return start.encode(), f"<script>{script}</script>\n</body>\n</html>\n".encode()


def facts(data: object) -> bytes:
    """Data for the page's script, which puts every name on the page as text only."""
    text = json.dumps(data, separators=(",", ":"))
    text = text.replace("<", "\\u003c")  # nothing in it can then close the element
    return f'<script type="application/json" id="facts">{text}</script>\n'.encode()


def _read(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")
