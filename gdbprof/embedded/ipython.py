"""`%load_ext gdbprof`; then `%%gdbprof` begins a cell, and `%gdbprof` a statement."""

from __future__ import annotations

import argparse
import ast
import contextlib
import html
import linecache
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from gdbprof.embedded.commands import report
from gdbprof.embedded.region import profile, with_settings
from gdbprof.embedded.warning import warn
from gdbprof.model.errors import GdbprofError

_HEIGHT = 860  # pixels
_UNTRUSTED = "To see the flame graph and the source, trust this notebook or run the cell again."
_KERNEL = (
    r"\((?:IPython/|ipykernel|tornado/|traitlets/|prompt_toolkit/|<frozen runpy>|<?ipython>?:"
    r"|asyncio/(?:base_)?events\.py)|^(?:context_run|gen_send|task_(?:step|wakeup)\w*|TaskStep\w+) "
)

_compiled: dict[str, str] = {}  # for the file of each cell that was profiled, its name


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise GdbprofError(f"{message}.", " ".join(self.format_usage().split()))


class Page:
    """A notebook shows the page, and a terminal the table."""

    def __init__(self, markup: str, table: str) -> None:
        self._markup, self._table = markup, table

    def __repr__(self) -> str:
        return self._table

    def _repr_html_(self) -> str:
        """In an untrusted notebook Jupyter removes the frame and the style, so the table shows."""
        style = f"width: 100%; height: {_HEIGHT}px; border: 0; resize: vertical"
        frame = f'<iframe class="gdbprof" title="gdbprof" sandbox="allow-scripts" style="{style}"'
        return (
            f'<div>{frame} srcdoc="{html.escape(self._markup)}"></iframe>'
            f"<pre>{html.escape(self._table)}\n{_UNTRUSTED}</pre>"
            "<style>iframe.gdbprof + pre { display: none }</style></div>"
        )


def load_ipython_extension(shell: Any) -> None:
    from IPython.core.magic import needs_local_scope, no_var_expand

    def gdbprof(line: str, cell: str | None = None, *, local_ns: dict[str, Any]) -> Any:
        """Profile a cell or a statement, and show the page with its source.

        %%gdbprof [-r RATE] [--idle] [--no-native] [--async] [-s] [-o FILE.html]
        %gdbprof [the same flags] STATEMENT
        """
        with _as_usage_errors():
            flags, text = _split(line) if cell is None else (line, "\n" + cell)
            given = _parse(shell.var_expand(flags))
        return _run(shell, given, text, local_ns)

    # As for %time: `{name}` and `$name` in a statement are Python's, and not to be filled in.
    shell.register_magic_function(no_var_expand(needs_local_scope(gdbprof)), "line_cell")


def _split(line: str) -> tuple[str, str]:
    """Split a line into the flags and the statement, which keeps its quotes and spaces."""
    flag = r"""(?:-[ro]|--rate|--output)\s+(?:"[^"]*"|'[^']*'|\S+)|--[a-z]\S*|-[is]+|-r\d\S*"""
    flags = re.match(rf"\s*(?:(?:{flag})(?:\s+|$))*", line)
    assert flags
    if not line[flags.end() :].strip():
        raise GdbprofError(
            "%gdbprof needs a statement to profile.", "For a whole cell, begin it with %%gdbprof."
        )
    return flags[0], line[flags.end() :]


def _parse(flags: str) -> dict[str, Any]:
    try:
        return vars(_parser().parse_args(shlex.split(flags)))
    except ValueError as error:
        raise GdbprofError(f"The flags cannot be read: {error}.", "Close the quote.") from None


@contextlib.contextmanager
def _as_usage_errors() -> Iterator[None]:
    """Turn gdbprof's errors into usage errors, which IPython shows without a traceback."""
    from IPython.core.error import UsageError

    try:
        yield
    except GdbprofError as error:
        raise UsageError(str(error)) from None


def _run(shell: Any, given: dict[str, Any], text: str, variables: dict[str, Any]) -> Any:
    """Profile `text`, keeping its line numbers. `variables` are the caller's locals."""
    code = "\n" * (len(text) - len(text.lstrip("\n"))) + shell.transform_cell(text.lstrip("\n"))
    number = len(shell.history_manager.input_hist_raw) - 1
    file = shell.compile.cache(code, number, raw_code=text)
    name = _compiled[file] = "%gdbprof in " * (not text.startswith("\n")) + f"Cell In[{number}]"
    tree = shell.transform_ast(shell.compile.ast_parse(code, file))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    body = shell.compile(tree, file, "exec")
    value = shell.compile(ast.Expression(last.value), file, "eval") if last else None
    shared = _globals(shell, variables, [body, value] if value else [body])
    with tempfile.TemporaryDirectory(prefix="gdbprof-") as folder:
        run = profile(given.pop("output") or Path(folder, "cell.html"), source=True, **given)
        with _as_usage_errors():
            display = {"hide": [_KERNEL], "cell": name}
            with_settings(run, cells=_cells(shell), display=display).start()
        try:
            exec(body, shared, variables)
            result = eval(value, shared, variables) if value else None
        finally:
            run.stop()
            try:
                _show(run, name, given["idle"])
            except (GdbprofError, OSError) as error:  # the code's own result matters more
                warn(f"gdbprof cannot show the profile. {error}")
    return None if shell.displayhook.semicolon_at_end_of_expression(code) else result


def _globals(shell: Any, variables: dict[str, Any], codes: list[CodeType]) -> dict[str, Any]:
    """The globals for `exec`, in which a comprehension or lambda also looks for locals."""
    shared: dict[str, Any] = shell.user_global_ns
    if variables is shared or variables.keys().isdisjoint(_inner_names(codes)):
        return shared
    return {**shared, **variables}


def _inner_names(codes: list[CodeType]) -> Iterator[str]:
    for inner in (each for code in codes for each in code.co_consts if isinstance(each, CodeType)):
        yield from inner.co_names
        yield from _inner_names([inner])


def _parser() -> _Parser:
    parser = _Parser(prog="gdbprof", add_help=False)
    parser.add_argument("-r", "--rate", type=float, default=100)
    parser.add_argument("-i", "--idle", action="store_true")
    parser.add_argument("--no-native", dest="native", action="store_false")
    parser.add_argument("--async", dest="tasks", action="store_true")
    parser.add_argument("-s", "--subprocesses", action="store_true")
    parser.add_argument("-o", "--output", metavar="FILE")
    return parser


def _cells(shell: Any) -> list[tuple[str, str, str]]:
    """Each cell's file, name and text. A profiled cell also has a file that calls the magic."""
    numbers: dict[str, int] = getattr(shell.compile, "_filename_map", {})
    found = []
    for file, number in numbers.items():
        name = _compiled.get(file) or f"Cell In[{number}]"
        is_wrapper = file not in _compiled and name in _compiled.values()
        found.append((file, "<ipython>" if is_wrapper else name, "".join(linecache.getlines(file))))
    return found


def _show(run: profile, name: str, idle: bool) -> None:
    from IPython.display import display

    assert run.recording
    table = report([run.recording], "--by", "mine", "--limit", "5", *["--idle"] * idle)
    table = name + "\n" + table.partition("\n")[2]  # in place of the kernel's command line
    if not (idle or "My lines" in table):
        table = f"{name}\nThe cell was never seen running. If it sleeps or waits, add --idle.\n"
    is_page = run.output and run.output.suffix in (".html", ".htm")
    if run.output and is_page:
        display(Page(run.output.read_text("utf-8"), table))
    else:
        print(table)
