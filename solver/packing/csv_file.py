"""MiniMalloc's CSV format: ``id,lower,upper,size``, and ``alignment``, ``gaps`` and ``offset``."""

import csv
import io
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from factfold.ir import (
    FileError,
    PathLike,
    TableFormat,
    UsageError,
    is_comment,
    read_text,
    warn,
    write_text,
)

from .buffer import Buffer, Gap

_COLUMNS = ("id", "lower", "upper", "size")
_SPELLINGS = {name: name for name in (*_COLUMNS, "alignment", "gaps", "offset")}
_SPELLINGS |= {"buffer": "id", "buffer_id": "id"}
_TABLE = TableFormat(_SPELLINGS, frozenset(_COLUMNS), ",;\t| ")
_STARTS = dict.fromkeys(("begin", "start"), "lower")
# Beside lower and upper, columns such as "start" are only notes. Unlike upper, end is inclusive.
_TABLES = (
    _TABLE,
    replace(_TABLE, spellings=_SPELLINGS | _STARTS),
    TableFormat(
        _SPELLINGS | _STARTS | {"end": "end"},
        frozenset(("id", "lower", "end", "size")),
        _TABLE.separators,
    ),
)
_TOTALS = {"total", "Total", "TOTAL", "sum", "Sum", "SUM"}
_GAP = re.compile(r"(-?[0-9]{1,30})-(-?[0-9]{1,30})(?:@([0-9]{1,30}):([0-9]{1,30}))?")
_WHOLE = re.compile(r"[+-]?[0-9]{1,30}(?:\.0{1,2}|\.0{4,20})?")
_SCIENTIFIC = re.compile(r"[+-]?[0-9]\.?[0-9]{0,30}e\+?[0-9]{1,2}", re.IGNORECASE)


def load_buffers(path: PathLike) -> list[Buffer]:
    """Read buffers from a CSV file with the columns ``id,lower,upper,size``.

    ``begin`` or ``start`` may stand for ``lower``, and the inclusive ``end`` for ``upper``. The
    optional columns are ``alignment``, ``gaps`` and ``offset``, which pins a buffer.
    The columns may come in any order and letter case, separated by commas, semicolons, tabs,
    bars or spaces. Other columns, titles above the header, blank lines and ``#`` comments are
    skipped. Anything else raises ``FileError`` with its line number.
    """
    lines = read_text(path).split("\n")
    for table in _TABLES:
        if header := table.find_header(lines, path):
            break
    else:
        raise FileError(f"{path}: no header line names the columns {','.join(_COLUMNS)}; add one")
    buffers: list[Buffer] = []
    first_seen: dict[Hashable, int] = {}
    for line, _, cells, fault in table.records(lines, header, path):
        try:
            if fault:
                raise UsageError(fault)
            buffer = _buffer(cells, "end" in header.columns, f"{path}:{line}")
        except UsageError as error:
            raise FileError(f"{path}:{line}: {error}") from error
        if (first := first_seen.setdefault(buffer.id, line)) != line:
            raise FileError(f"{path}:{line}: the id {buffer.id!r} is already used on line {first}")
        if buffers and buffer.id in _TOTALS and buffer.size == sum(b.size for b in buffers):
            raise FileError(f"{path}:{line}: this looks like a row of totals; remove or rename it")
        buffers.append(buffer)
    return buffers


def save_offsets(
    path: PathLike, buffers: Sequence[Buffer], offsets: Mapping[Hashable, int]
) -> None:
    """Write the buffers with their offsets."""
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    columns = [*_COLUMNS, *["alignment"] * any(buffer.alignment > 1 for buffer in buffers)]
    has_gaps = any(buffer.gaps for buffer in buffers)
    plain.writerow([*columns, *["gaps"] * has_gaps, "offset"])
    for buffer in buffers:
        cells = [getattr(buffer, column) for column in columns]
        cells += [" ".join(map(_gap_text, buffer.gaps))] * has_gaps
        (quoted if is_comment(str(buffer.id)) else plain).writerow([*cells, offsets[buffer.id]])
    write_text(path, text.getvalue())


def _gap_text(gap: Gap) -> str:
    window = f"@{gap.start}:{gap.stop}" if gap.stop > gap.start else ""
    return f"{gap.lower}-{gap.upper}{window}"


def _buffer(cells: Mapping[str, str], is_inclusive: bool, where: str) -> Buffer:
    columns = ("id", "lower", "end" if is_inclusive else "upper", "size")
    for name in columns:
        if not cells.get(name):
            raise UsageError(f"the {name} is missing; each row needs {','.join(columns)}")
    lower, upper, size = (_whole_number(name, cells[name]) for name in columns[1:])
    gaps = []
    for text in cells.get("gaps", "").partition("#")[0].split():
        if not (match := _GAP.fullmatch(text)):
            raise UsageError(f"the gap is {text!r}: write it like 3-5, or 3-5@0:64 with a window")
        first, last, start, stop = map(int, match.groups("0"))
        gaps.append(Gap(first, last + is_inclusive, start, stop))
    alignment = _whole_number("alignment", cells.get("alignment") or "1")
    pin = _pin(cells.get("offset", "").partition("#")[0].strip(), where)
    return Buffer(cells["id"], lower, upper + is_inclusive, size, alignment, tuple(gaps), pin)


def _pin(cell: str, where: str) -> int | None:
    if not cell:
        return None
    if cell.startswith("-") or not any(map(str.isdigit, cell)):
        warn(f"{where}: the offset {cell!r} is not an address, so the buffer is not pinned")
        return None
    return _whole_number("offset", cell)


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
