"""Reading tables as people and spreadsheets save them, on the csv module."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from .errors import FileError, warn
from .files import MAX_FILE_BYTES, PathLike

_COMMENT = ("#", "//", "```")
_BLANK = ' \t"\xa0\x1a'


class Record(NamedTuple):
    """A row's cells by column, or the ``fault`` that keeps it from being read."""

    line: int
    text: str
    cells: dict[str, str]
    fault: str | None = None


class Header(NamedTuple):
    """The number of the header's line, its separator, and its columns; "" is an unknown one."""

    line: int
    separator: str
    columns: list[str]


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(_COMMENT)


@dataclass(frozen=True)
class TableFormat:
    """A kind of table. ``spellings`` maps each accepted heading, in lower case, to its column."""

    spellings: Mapping[str, str]
    required: frozenset[str]
    separators: str

    def find_header(self, lines: Sequence[str], source: PathLike) -> Header | None:
        """Return the first line that names the required columns.

        One in a comment, as NumPy's ``savetxt`` writes it, serves if there is no other.
        """
        commented = None
        for number, line in enumerate(lines, 1):
            if header := self._as_header(number, line):
                if not is_comment(line):
                    return _distinct(header, source)
                commented = commented or (header if len(header.columns) > 1 else None)
        return commented and _distinct(commented, source)

    def records(self, lines: Sequence[str], header: Header, source: PathLike) -> Iterator[Record]:
        """Yield the rows below the header. Warn of any skipped line that would fit it."""
        at = 0
        while at < len(lines):
            line, number = lines[at], at + 1
            at += 1
            if not line.strip(_BLANK + self.separators) or self._is_header(line, header):
                continue
            if number < header.line or is_comment(line):
                if self._fits(line, header):
                    why = "as a comment" if is_comment(line) else "above the header"
                    advice = "quote its first cell" if is_comment(line) else "move it below"
                    warn(f"{source}:{number}: skipped {why}; if it is a row, {advice}")
                continue
            cells, length = _split(lines, number - 1, header.separator)
            at += length - 1
            yield self._record(number, line, cells, header)

    def _record(self, number: int, line: str, cells: list[str] | None, header: Header) -> Record:
        if cells is None:
            return Record(number, line, {}, "its quotes are not balanced")
        named = {key: cell.strip() for key, cell in zip(header.columns, cells, strict=False) if key}
        surplus = "".join(cells[len(header.columns) :]).strip()
        if surplus and not is_comment(surplus):
            fault = (
                f"it has {len(cells)} cells under {len(header.columns)} columns: put double quotes "
                f"round a cell that holds {header.separator!r}, and write numbers without it"
            )
            return Record(number, line, named, fault)
        return Record(number, line, named)

    def _as_header(self, number: int, line: str) -> Header | None:
        if len(line) > csv.field_size_limit() or not any(k in line.lower() for k in self.spellings):
            return None
        for separator in self.separators:
            cells = _split([line.lstrip("#")], 0, separator)[0] or []
            names = [cell.lstrip("#").strip(_BLANK).lower() for cell in cells]
            # In min(a, expr, b) the commas belong to a call.
            if all(name.count("(") == name.count(")") for name in names):
                columns = [self.spellings.get(name, "") for name in names]
                if self.required <= set(columns):
                    return Header(number, separator, columns)
        return None

    def _is_header(self, line: str, header: Header) -> bool:
        """Files that were joined repeat their header."""
        return self._as_header(header.line, line) == header

    def _fits(self, line: str, header: Header) -> bool:
        cells = _split([line], 0, header.separator)[0] or []
        needed = 1 + max(header.columns.index(column) for column in self.required)
        return max(needed, 2) <= len(cells) and not any(cells[len(header.columns) :])


def _distinct(header: Header, source: PathLike) -> Header:
    for column in filter(None, header.columns):
        if header.columns.count(column) > 1:
            raise FileError(
                f"{source}:{header.line}: the column {column!r} appears twice; remove one"
            )
    return header


def _split(lines: Sequence[str], start: int, separator: str) -> tuple[list[str] | None, int]:
    """Return the cells of the row that starts at a line, or None, and how many lines it spans."""
    first = lines[start].strip(" ")
    rest = (lines[at] + "\n" for at in range(start + 1, len(lines)))
    options: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        reader = csv.reader(chain([first + "\n"], rest), strict=True, **options)
        return next(reader), reader.line_num
    except csv.Error:  # Text after a closing quote is harmless; a quote left open is not.
        return (None if first.count('"') % 2 else next(csv.reader([first], **options))), 1
    finally:
        csv.field_size_limit(limit)
