"""The prover's inputs: Halide's queries, PyTorch's shape conditions, and huge generated terms."""

import ast
import csv
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.tables import OWN_DATA
from factfold.ir import Term, as_query, call, maximum, minimum, parse, select, var

HALIDE_FILES = ("evaluation", "hard", "unproved")

_RELATIONS = ("Equality", "Unequality", "LessThan", "GreaterThan")
_FROM_SYMPY = ("Add", "Mul", "Or", "StrictLessThan", "StrictGreaterThan", *_RELATIONS)


def halide_queries(data: Path, name: str) -> list[tuple[Term, bool]]:
    """Each claim, and whether it is valid."""
    with (data / "halide" / f"{name}.tsv").open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [(parse(row["expression"]), row["verdict"] == "valid") for row in rows]


def bounds_queries() -> list[tuple[Term, tuple[Term, ...]]]:
    """True claims that accesses of lowered Halide statements are in bounds, with their facts."""
    lines = (OWN_DATA / "halide" / "slow_bounds.jsonl").read_text().splitlines()
    return [as_query(row["claim"], row["given"]) for row in map(json.loads, lines)]


def shape_queries() -> list[tuple[Any, list[Any], bool]]:
    """Each condition in SymPy, its facts, and its constant truth value."""
    queries = []
    for line in (OWN_DATA / "shape_queries.jsonl").read_text().splitlines():
        row = json.loads(line)
        condition = _from_srepr(ast.parse(row["srepr"], mode="eval").body)
        facts = [symbol >= 2 for symbol in sorted(condition.free_symbols, key=str)]
        queries.append((condition, facts, row["always"]))
    return queries


@cache
def _inert_class(name: str) -> type:
    import sympy

    return type(name, (sympy.Function,), {"is_integer": True})


def _from_srepr(node: Any) -> Any:
    """Rebuild an expression exactly as written, with inert stand-ins for PyTorch's classes."""
    import sympy

    name = node.func.id
    if name in ("Integer", "Symbol"):
        options = {word.arg: ast.literal_eval(word.value) for word in node.keywords}
        return getattr(sympy, name)(ast.literal_eval(node.args[0]), **options)
    operands = map(_from_srepr, node.args)
    if name in _FROM_SYMPY:
        return getattr(sympy, name)(*operands, evaluate=False)
    return _inert_class(name)(*operands)


def _chain(steps: int, step: Callable[[Term, int], Term]) -> Term:
    term = var("x")
    for index in range(steps):
        term = step(term, index)
    return term


def _shared_calls(nodes: int) -> Term:
    term = _chain(nodes, lambda t, _: call("f", t, t))
    return term + 1 > term


def _shared_clamps(nodes: int) -> Term:
    y = var("y")
    return _chain(nodes // 3, lambda t, _: maximum(t, minimum(t + 1, y))) >= var("x")


def _sum_of_names(nodes: int) -> Term:
    return _chain(nodes // 2, lambda t, i: t + var(f"v{i}")) != 7


def _nested_minima(nodes: int) -> Term:
    return _chain(nodes // 2, lambda t, i: minimum(t, var(f"v{i}"))) <= var("x")


def _nested_selects(nodes: int) -> Term:
    y = var("y")
    return _chain(nodes // 3, lambda t, _: select(t < y, t + 1, t)) >= var("x")


def _nested_divisions(nodes: int) -> Term:
    x = var("x")
    return _chain(nodes // 2, lambda t, _: (t + x) / 2) == x


HUGE_CLAIMS: dict[str, tuple[Callable[[int], Term], str]] = {
    "f(t, t), repeated": (_shared_calls, "proved"),
    "max(t, min(t + 1, y)), repeated": (_shared_clamps, "proved"),
    "a sum of distinct names": (_sum_of_names, "refuted"),
    "a minimum of distinct names": (_nested_minima, "proved"),
    "select(t < y, t + 1, t), repeated": (_nested_selects, "proved"),
    "(t + x)/2, repeated": (_nested_divisions, "proved"),
}
"""Claims of about the given number of nodes, nested at least a third as deep, and their status."""
