"""Pieces of HTML. Whatever is not already ``Markup`` is escaped, so names stay text."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from markupsafe import Markup

from factfold.ir import Sort, Term, abbreviate

Item = TypeVar("Item")

MOST_ROWS = 30
_MOST_CHARACTERS = 300
_MOST_LINES = 60
_CELL = "text-align:left;vertical-align:top;padding:2px 10px"
_GOOD, _BAD, _UNSURE = "#1a7f37", "#cf222e", "#9a6700"
_COLOURS = dict.fromkeys(("proved", "disjoint", "safe", "optimal"), _GOOD)
_COLOURS |= dict.fromkeys(("refuted", "overlap", "unsafe"), _BAD)


def clip(text: object, width: int = _MOST_CHARACTERS) -> str:
    """Return one line of at most ``width`` characters, with control characters spelled out."""
    whole = str(text)
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in whole[: width + 1])
    return line if len(line) <= width else line[: width - 1] + "…"


def stack(*parts: object) -> Markup:
    """Put the parts that are not empty beneath one another."""
    return Markup().join(Markup('<div style="margin:4px 0">{}</div>').format(p) for p in parts if p)


def code(text: object) -> Markup:
    return Markup("<code>{}</code>").format(clip(text))


def term(shown: Term, default: Sort | None = None) -> Markup:
    return code(abbreviate(shown, _MOST_CHARACTERS, default=default))


def listing(items: Iterable[Item], show: Callable[[Item], Markup] = code) -> Markup:
    """Join the first few items with commas, and count the rest."""
    every = list(items)
    rest = [f"and {len(every) - MOST_ROWS:,} more"] if len(every) > MOST_ROWS else []
    return Markup(", ").join([*map(show, every[:MOST_ROWS]), *rest])


def preformatted(text: object) -> Markup:
    lines = str(text).split("\n")
    rest = [f"… and {len(lines) - _MOST_LINES:,} more lines"] if len(lines) > _MOST_LINES else []
    return Markup("<pre>{}</pre>").format("\n".join([*map(clip, lines[:_MOST_LINES]), *rest]))


def heading(title: object, detail: object = "") -> Markup:
    return Markup("<b>{}</b> {}").format(clip(title), detail)


def verdict(status: str) -> Markup:
    return Markup('<b style="color:{}">{}</b>').format(_COLOURS.get(status, _UNSURE), status)


def _row(tag: str, cells: Iterable[object]) -> Markup:
    cell = Markup(f'<{tag} style="{_CELL}">{{}}</{tag}>')
    return Markup("<tr>{}</tr>").format(Markup().join(map(cell.format, cells)))


def table(
    columns: Sequence[str], items: Sequence[Item], cells: Callable[[Item], Iterable[object]]
) -> Markup:
    """Return a row for each of the first few items, and count the rest."""
    if not items:
        return Markup()
    rows = [_row("th", columns), *(_row("td", cells(item)) for item in items[:MOST_ROWS])]
    rest = f"… and {len(items) - MOST_ROWS:,} more" if len(items) > MOST_ROWS else ""
    return Markup("<table>{}</table>{}").format(Markup().join(rows), rest)


def fields(named: dict[str, object]) -> Markup:
    """Return a table of the named values that are not empty."""
    row = Markup(f'<tr><th style="{_CELL}">{{}}</th><td style="{_CELL}">{{}}</td></tr>')
    rows = (row.format(name, value) for name, value in named.items() if value)
    return Markup("<table>{}</table>").format(Markup().join(rows))


def folded(summary: str, contents: Markup) -> Markup:
    return contents and Markup("<details><summary>{}</summary>{}</details>").format(
        summary, contents
    )


def image(data: bytes, kind: str, description: str, width: int | None = None) -> Markup:
    size = "" if width is None else f";width:{width}px"
    return Markup('<img alt="{}" style="max-width:100%{}" src="data:image/{};base64,{}">').format(
        description, size, kind, b64encode(data).decode()
    )
