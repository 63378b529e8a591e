"""Reading a file of many expressions: one a line, or a table."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass

from factfold.ir import FileError, Origin, read_text

from .output import complain

_SEPARATORS = "\t;,"
_COLUMNS = {"expression": "expression", "expr": "expression", "claim": "expression"}
_COLUMNS |= {"given": "given", "id": "id"}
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
    lines = [
        (number, line)
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if line.strip(f' "\xa0\x1a{_SEPARATORS}') and not line.lstrip().startswith(("#", "//"))
    ]
    entries = list(_entries(path, lines))
    if not entries:
        raise FileError(f"{path}: there is no expression in it")
    return entries


def _entries(path: str, lines: list[tuple[int, str]]) -> Iterator[Entry]:
    for index, (number, line) in enumerate(lines[:_LINES_ABOVE_HEADER]):
        if header := _header(line, f"{path}:{number}", alone=index == 0):
            if index:
                complain(f"{path}:{number}: the table starts here; the lines above are skipped")
            for row_number, row in lines[index + 1 :]:
                if row != line:  # Joined files repeat their header.
                    yield _row(Origin(path, row_number), row, *header)
            return
    for number, line in lines:
        yield Entry(Origin(path, number), line if "`" in line else line.partition("#")[0])


def _fields(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(separator)  # The csv module would limit a field's length.
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))


def _header(line: str, where: str, *, alone: bool) -> tuple[str, list[str]] | None:
    """Return the separator and the role of each column, if the line is a table's header."""
    separator = next((each for each in _SEPARATORS if each in line), "\t")
    names = [name.strip(' "\xa0').lower() for name in line.split(separator)]
    roles = [_COLUMNS.get(name, "") for name in names]
    is_inside_a_call = any(name.count("(") != name.count(")") for name in names)
    if "expression" not in roles or is_inside_a_call or (len(roles) == 1 and not alone):
        return None
    if repeated := [role for role in roles if role and roles.count(role) > 1]:
        raise FileError(f"{where}: two columns hold the {repeated[0]}: remove one")
    return separator, roles


def _row(origin: Origin, line: str, separator: str, roles: list[str]) -> Entry:
    try:
        fields = _fields(line, separator)
    except csv.Error as error:
        return Entry(origin, fault=f"its quotes are not balanced, or it is too long ({error})")
    cells = dict(zip(roles, fields, strict=False))
    if "expression" not in cells or any(field.strip() for field in fields[len(roles) :]):
        return Entry(
            origin,
            fault=f"it has {len(fields)} fields, but the header has {len(roles)}: "
            f"put double quotes round a field that holds {separator!r}",
        )
    start = Origin(origin.name, origin.line, line.find(cells["expression"]) + 1 or 1)
    label = cells.get("id", "").strip() or None
    return Entry(start, cells["expression"], cells.get("given", "").strip(), label)
