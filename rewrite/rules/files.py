"""Files of rules: lines of rule text, or a table."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from factfold.ir import (
    FactfoldError,
    FileError,
    PathLike,
    Record,
    Sort,
    TableFormat,
    as_sort,
    is_comment,
    read_text,
    strip_comments,
)

from .rule import Rule, RuleError, RuleSet, read_line, rule_lines, written_sort

Sorts: TypeAlias = Iterable[Sort | str] | Sort | str

_TABLE = TableFormat(
    dict.fromkeys(("id", "name"), "id")
    | dict.fromkeys(("pattern", "lhs", "before"), "pattern")
    | dict.fromkeys(("result", "rhs", "after"), "result")
    | dict.fromkeys(("guard", "when", "condition", "predicate"), "guard")
    | dict.fromkeys(("types", "type", "sorts"), "types"),
    required=frozenset({"pattern", "result"}),
    separators="\t;,",
)
_PARTS = ("pattern", "result", "guard")
_WORD = re.compile(r"[^\s,;|]+")


class RuleEntry(NamedTuple):
    """The rule on a line of a file, or the ``fault`` that keeps it from being read."""

    line: int
    rule: Rule | None
    fault: str | None = None


def load_rules(path: PathLike, *, sorts: Sorts = (), only: Sorts = ()) -> RuleSet:
    """Read a file of rule text, or a table with the columns ``pattern`` and ``result``.

    A table may also have ``id``, ``guard`` and ``types``. ``sorts`` are the types of each rule that
    lists none. With ``only``, a rule keeps just those of its types, and is left out if it has none.
    """
    entries = read_entries(read_text(path), sorts, only, path)
    for entry in entries:
        if entry.fault is not None:
            raise FileError(entry.fault)
    return RuleSet(entry.rule for entry in entries if entry.rule)


def read_entries(text: str, sorts: Sorts, only: Sorts, path: PathLike) -> list[RuleEntry]:
    """Like ``load_rules``, but a bad line becomes an entry, and the others are still read."""
    usual, wanted = _as_sorts(sorts), _as_sorts(only)
    rows = list(_rows(text.split("\n"), path))
    if not rows:
        raise FileError(f"{path}: there is no rule in it")
    entries = []
    named: dict[str, tuple[int, Rule]] = {}
    for number, row in rows:
        try:
            rule = _read(row, usual, wanted)
            if rule is not None:
                first, known = named.setdefault(rule.name, (number, rule))
                if known != rule:
                    raise RuleError(f"line {first} has a rule named {rule.name!r} too: rename one")
                entries.append(RuleEntry(number, rule))
        except FactfoldError as error:
            entries.append(RuleEntry(number, None, f"{path}:{number}: {error}"))
    if not entries:
        raise FileError(f"{path}: no rule in it claims {' or '.join(map(str, wanted))}")
    return entries


def _as_sorts(sorts: Sorts) -> tuple[Sort, ...]:
    if isinstance(sorts, str):
        sorts = _WORD.findall(sorts.lower())
    return tuple(map(as_sort, [sorts] if isinstance(sorts, Sort) else sorts))


def _rows(lines: list[str], path: PathLike) -> Iterator[tuple[int, str | Record]]:
    header = _TABLE.find_header(lines, path)
    # A comment in rule text may list any words, those of a header too.
    if header is None or (
        is_comment(lines[header.line - 1])
        and any("=>" in line and not is_comment(line) for line in lines)
    ):
        yield from rule_lines(("" if is_comment(line) else line for line in lines), str(path))
    else:
        records = list(_TABLE.records(lines, header, path))
        cells = [record.cells.get(part, "") for record in records for part in _PARTS]
        bare = iter(strip_comments(cells, str(path), [r.line for r in records for _ in _PARTS]))
        for record in records:
            record.cells.update({part: next(bare).strip() for part in _PARTS})
            yield record.line, record


def _read(row: str | Record, usual: tuple[Sort, ...], wanted: tuple[Sort, ...]) -> Rule | None:
    if isinstance(row, str):
        rule, claimed = read_line(row, ()), usual
    elif row.fault or not (row.cells["pattern"] and row.cells["result"]):
        raise RuleError(row.fault or "it needs both a pattern and a result")
    else:
        name = "-".join(row.cells.get("id", "").split()) or f"line-{row.line}"
        # Spreadsheets save true and false in capitals.
        pattern, result, guard = (
            cell.lower() if cell in ("TRUE", "FALSE") else cell
            for cell in map(row.cells.__getitem__, _PARTS)
        )
        rule = Rule(name, pattern, result, when=guard or True)
        claimed = _as_sorts(row.cells.get("types", "")) or usual
    own = written_sort(rule)
    if own is not Sort.INT32 or not claimed:  # Its text states its types.
        return rule if not wanted or own in wanted else None
    kept = [sort for sort in claimed if not wanted or sort in wanted]
    return Rule(rule.name, rule.pattern, rule.result, when=rule.when, sorts=kept) if kept else None
