"""MiniMalloc's CSV format: ``id,lower,upper,size``, and ``offset`` in a solution."""

import csv
import io
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from decimal import Decimal

from factfold.ir import FileError, PathLike, UsageError, read_text, write_text

from .buffer import Buffer

_COLUMNS = ("id", "lower", "upper", "size")
_SYNONYMS = {"buffer": "id", "buffer_id": "id"}
# These columns constrain a placement, so ignoring them would answer another question.
_UNSUPPORTED = {"alignment": "pass one alignment for all buffers", "gaps": "split the buffer"}
_TOTALS = {"total", "Total", "TOTAL", "sum", "Sum", "SUM"}
_SEPARATORS = ",;\t| "
_WHOLE = re.compile(r"[+-]?[0-9]{1,30}(?:\.0{1,2}|\.0{4,20})?")
_SCIENTIFIC = re.compile(r"[+-]?[0-9]\.?[0-9]{0,30}e\+?[0-9]{1,2}", re.IGNORECASE)


def load_buffers(path: PathLike) -> list[Buffer]:
    """Read buffers from a CSV file with the columns ``id,lower,upper,size``.

    The columns may come in any order and letter case, separated by commas, semicolons, tabs,
    bars or spaces. Other columns, titles above the header, blank lines and ``#`` comments are
    skipped. Anything else raises ``FileError`` with its line number.
    """
    lines = read_text(path).split("\n")
    header_line, separator, names = _find_header(lines, path)
    buffers: list[Buffer] = []
    first_seen: dict[Hashable, int] = {}
    for line, cells in _rows(lines, header_line, separator, path):
        if _names(cells) == names:  # Files that were joined repeat their header.
            continue
        try:
            buffer = _buffer(names, cells)
        except UsageError as error:
            raise FileError(f"{path}:{line}: {error}") from error
        if (first := first_seen.setdefault(buffer.id, line)) != line:
            raise FileError(f"{path}:{line}: the id {buffer.id!r} is already used on line {first}")
        if buffers and buffer.id in _TOTALS and buffer.size == sum(b.size for b in buffers):
            raise FileError(f"{path}:{line}: this looks like a row of totals; remove or rename it")
        buffers.append(buffer)
    return buffers


def save_offsets(
    path: PathLike, buffers: Iterable[Buffer], offsets: Mapping[Hashable, int]
) -> None:
    """Write the buffers with their offsets."""
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    plain.writerow((*_COLUMNS, "offset"))
    for buffer in buffers:
        writer = quoted if _is_comment(str(buffer.id)) else plain
        writer.writerow((buffer.id, buffer.lower, buffer.upper, buffer.size, offsets[buffer.id]))
    write_text(path, text.getvalue())


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))


def _names(cells: list[str]) -> list[str]:
    names = (cell.lstrip("#").strip().lower() for cell in cells)
    return [_SYNONYMS.get(name, name) for name in names]


def _find_header(lines: list[str], path: PathLike) -> tuple[int, str, list[str]]:
    """Return the header's line number, its separator and its column names."""
    candidates = []
    for number, line in enumerate(lines, start=1):
        if "size" not in line.lower() or len(line) > csv.field_size_limit():
            continue
        for separator in _SEPARATORS:
            # NumPy's savetxt puts "# " before the header.
            text = line.lstrip("#").strip(" ")
            names = _names(next(csv.reader([text], delimiter=separator, skipinitialspace=True)))
            if set(_COLUMNS) <= set(names):
                candidates.append((_is_comment(line), number, separator, names))
    if not candidates:
        raise FileError(f"{path}: no header line names the columns {','.join(_COLUMNS)}; add one")
    _, number, separator, names = min(candidates)
    for name in _COLUMNS:
        if names.count(name) > 1:
            raise FileError(f"{path}:{number}: the column {name!r} appears twice; remove one")
    return number, separator, names


def _rows(
    lines: list[str], header_line: int, separator: str, path: PathLike
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row below the header that holds something."""
    body = ("" if _is_comment(line) else line.strip(" ") + "\n" for line in lines[header_line:])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield header_line + reader.line_num, cells
    except csv.Error as error:
        raise FileError(f"{path}:{header_line + reader.line_num}: not CSV: {error}") from error


def _buffer(names: list[str], cells: list[str]) -> Buffer:
    surplus = "".join(cells[len(names) :])
    if surplus and not _is_comment(surplus):
        raise UsageError(
            f"{len(cells)} cells under {len(names)} columns; "
            "write numbers without separators, and quote an id that holds one"
        )
    row = dict(zip(names, cells, strict=False))
    for name, advice in _UNSUPPORTED.items():
        if row.get(name, "") not in ("", "1"):
            raise UsageError(f"the column {name!r} is not supported: remove it and {advice}")
    for name in _COLUMNS:
        if not row.get(name):
            raise UsageError(f"the {name} is missing; each row needs {','.join(_COLUMNS)}")
    return Buffer(row["id"], *(_whole_number(name, row[name]) for name in _COLUMNS[1:]))


def _whole_number(name: str, cell: str) -> int:
    """Read 1024, 1024.0 or 1.024e3. "1.000" and "1.02E+06" may hide digits, so they are refused."""
    text = cell.partition("#")[0].strip()
    if _WHOLE.fullmatch(text):
        return int(Decimal(text))
    if _SCIENTIFIC.fullmatch(text):
        number = Decimal(text)
        if number == int(number) and len(number.as_tuple().digits) > number.adjusted():
            return int(number)
    raise UsageError(f"the {name} is {cell!r}: write a whole number in full, digits only")
