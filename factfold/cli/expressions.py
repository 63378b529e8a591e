"""The commands that take expressions, ``prove`` and ``simplify``, and their files of many."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from factfold.ir import (
    FactfoldError,
    FileError,
    Origin,
    Record,
    TableFormat,
    as_facts,
    is_comment,
    parse,
    read_text,
    sorts_of,
    strip_comments,
    tree_size,
)
from factfold.rewrite import explain, simplify
from factfold.solver import prove

from .output import Exit, complain, point_for_json, show

_EXITS = {"refuted": Exit.NOT_FOUND, "unknown": Exit.NOT_FOUND, "error": Exit.BAD_INPUT}

_TABLE = TableFormat(
    dict.fromkeys(("expression", "expr", "claim"), "expression") | {"given": "given", "id": "id"},
    required=frozenset({"expression"}),
    separators="\t;,",
)
_LINES_ABOVE_HEADER = 10


@dataclass(frozen=True)
class _Answer:
    status: str
    text: str
    fields: dict[str, object]


_Solve = Callable[[str, list[str]], _Answer]


def prove_command(options: Namespace) -> Exit:
    def solve(claim: str, given: list[str]) -> _Answer:
        proof = prove(
            claim,
            given,
            check=options.check,
            wrapping=options.wrapping,
            real_algebra=options.real_algebra,
            work_limit=options.work_limit,
            time_limit=options.time_limit,
        )
        fields = {
            "tier": proof.tier,
            "reason": proof.reason,
            "counterexample": point_for_json(proof.counterexample),
            "contradictory": proof.contradictory,
        }
        return _Answer(proof.status, str(proof), dict(fields))

    return _run(options, solve)


def simplify_command(options: Namespace) -> Exit:
    def solve(expression: str, given: list[str]) -> _Answer:
        limits = {key: getattr(options, key) for key in ("effort", "wrapping", "time_limit")}
        story = explain(expression, given, **limits) if options.explain else None
        result = story.result if story else simplify(expression, given, **limits)
        fields: dict[str, object] = {"result": str(result), "nodes": tree_size(result)}
        if story:
            fields |= {"steps": list(map(str, story.steps)), "stop_reason": story.stop_reason}
        return _Answer("simplified", str(story or result), fields)

    return _run(options, solve)


def _run(options: Namespace, solve: _Solve) -> Exit:
    if options.file is not None:
        return _run_batch(options, solve)
    answer = solve(options.expression, options.given)
    fields = {"expression": options.expression.strip(), "status": answer.status, **answer.fields}
    show(options.json, answer.text, fields)
    return _EXITS.get(answer.status, Exit.SUCCESS)


def _run_batch(options: Namespace, solve: _Solve) -> Exit:
    results = []
    counts: Counter[str] = Counter()
    try:
        for entry in read_batch(options.file):
            answer = _answer(entry, options.given, solve)
            counts[answer.status] += 1
            where = {
                "line": entry.origin.line,
                "id": entry.id,
                "expression": entry.expression.strip(),
            }
            results.append({**where, "status": answer.status, **answer.fields})
            if answer.status == "error":
                complain(answer.text)
            elif not options.json:
                print(f"{entry.id or entry.origin.line}\t{answer.text}")
    finally:  # After Ctrl-C, too, the answers so far are not lost.
        if results:
            summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
            show(options.json, f"# {summary}", {"results": results, "counts": counts})
    return max(_EXITS.get(status, Exit.SUCCESS) for status in counts)


def _answer(entry: BatchEntry, given: list[str], solve: _Solve) -> _Answer:
    facts = [*given, entry.given] if entry.given else given
    try:
        if entry.fault is not None:
            raise FileError(entry.fault)
        return solve(entry.expression, facts)
    except FactfoldError as error:
        message = _located(error, entry, facts)
        return _Answer("error", message, {"error": message})


def _located(error: FactfoldError, entry: BatchEntry, facts: list[str]) -> str:
    """Return the message with the file's position in place of the bare text's."""
    where = f"{entry.origin.name}:{entry.origin.line}"
    if not str(error).startswith(f"{Origin().name}:"):
        return f"{where}: {error}"
    try:
        known = sorts_of(*as_facts(facts))
    except FactfoldError:
        known = {}
    try:
        parse(entry.expression, sorts=known, origin=entry.origin)
    except FactfoldError as located:
        return str(located)
    return f"{where}: in a fact: {error}"


@dataclass(frozen=True)
class BatchEntry:
    """An expression with its own fact, or the ``fault`` that keeps its line from being read."""

    origin: Origin
    expression: str = ""
    given: str = ""
    id: str | None = None
    fault: str | None = None


def read_batch(path: str) -> list[BatchEntry]:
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
        entries = [
            BatchEntry(Origin(path, n), t if "`" in t else t.partition("#")[0]) for n, t in texts
        ]
    if not entries:
        raise FileError(f"{path}: there is no expression in it")
    cells = [cell for entry in entries for cell in (entry.expression, entry.given)]
    bare = strip_comments(cells, path, [entry.origin.line for entry in entries for _ in range(2)])
    return [
        replace(entry, expression=expression, given=given)
        for entry, expression, given in zip(entries, bare[::2], bare[1::2], strict=True)
    ]


def _entry(path: str, record: Record) -> BatchEntry:
    number, text, cells, fault = record
    if fault or "expression" not in cells:
        return BatchEntry(
            Origin(path, number), fault=fault or "it has too few cells for an expression"
        )
    start = Origin(path, number, text.find(cells["expression"]) + 1 or 1)
    return BatchEntry(start, cells["expression"], cells.get("given", ""), cells.get("id") or None)
