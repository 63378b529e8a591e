"""Reading a file of many expressions: one a line, or a table."""

from dataclasses import dataclass, replace

from factfold.ir import (
    FileError,
    Origin,
    Record,
    TableFormat,
    is_comment,
    read_text,
    strip_comments,
)

from .output import complain

_TABLE = TableFormat(
    dict.fromkeys(("expression", "expr", "claim"), "expression") | {"given": "given", "id": "id"},
    required=frozenset({"expression"}),
    separators="\t;,",
)
_LINES_ABOVE_HEADER = 10


@dataclass(frozen=True)
class Entry:
    """An expression with its own fact, or the ``fault`` that keeps its line from being read."""

    origin: Origin
    expression: str = ""
    given: str = ""
    id: str | None = None
    fault: str | None = None


def read_batch(path: str) -> list[Entry]:
    """Return the file's entries. Blank lines, and comments that start with # or //, are skipped."""
    lines = read_text(path).split("\n")
    numbers = [
        number
        for number, line in enumerate(lines, 1)
        if line.strip(f' "\xa0\x1a{_TABLE.separators}') and not is_comment(line)
    ]
    header = _TABLE.find_header(lines[: max(numbers[:_LINES_ABOVE_HEADER], default=0)], path)
    # Below other lines, a lone "expr" is a variable, and a comment may list any words.
    if header and header.line in (numbers if len(header.columns) > 1 else numbers[:1]):
        if header.line > numbers[0]:
            complain(f"{path}:{header.line}: the table starts here; the lines above are skipped")
        entries = [_entry(path, record) for record in _TABLE.records(lines, header, path)]
    else:
        texts = ((number, lines[number - 1]) for number in numbers)
        entries = [Entry(Origin(path, n), t if "`" in t else t.partition("#")[0]) for n, t in texts]
    if not entries:
        raise FileError(f"{path}: there is no expression in it")
    cells = [cell for entry in entries for cell in (entry.expression, entry.given)]
    bare = strip_comments(cells, path, [entry.origin.line for entry in entries for _ in range(2)])
    return [
        replace(entry, expression=expression, given=given)
        for entry, expression, given in zip(entries, bare[::2], bare[1::2], strict=True)
    ]


def _entry(path: str, record: Record) -> Entry:
    number, text, cells, fault = record
    if fault or "expression" not in cells:
        return Entry(Origin(path, number), fault=fault or "it has too few cells for an expression")
    start = Origin(path, number, text.find(cells["expression"]) + 1 or 1)
    return Entry(start, cells["expression"], cells.get("given", ""), cells.get("id") or None)
