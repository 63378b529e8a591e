"""The commands that take expressions: ``prove`` and ``simplify``."""

import math
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from factfold.ir import FactfoldError, FileError, Origin, as_facts, parse, sorts_of, tree_size
from factfold.rewrite import explain, simplify
from factfold.solver import prove

from .batches import Entry, read_batch
from .output import Exit, complain, show

_EXITS = {"refuted": Exit.NOT_FOUND, "unknown": Exit.NOT_FOUND, "error": Exit.BAD_INPUT}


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
        point = proof.counterexample
        fields = {
            "tier": proof.tier,
            "reason": proof.reason,
            "counterexample": point and {name: _for_json(value) for name, value in point.items()},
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


def _for_json(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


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


def _answer(entry: Entry, given: list[str], solve: _Solve) -> _Answer:
    facts = [*given, entry.given] if entry.given else given
    try:
        if entry.fault is not None:
            raise FileError(entry.fault)
        return solve(entry.expression, facts)
    except FactfoldError as error:
        message = _located(error, entry, facts)
        return _Answer("error", message, {"error": message})


def _located(error: FactfoldError, entry: Entry, facts: list[str]) -> str:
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
