"""Asserting that a pass kept a program's meaning, by running it before and after."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from factfold.ir import (
    EvaluationError,
    Func,
    Given,
    Graph,
    Op,
    Scalar,
    Sort,
    SpecializationFailure,
    Term,
    TermLike,
    UsageError,
    abbreviate,
    as_facts,
    as_query,
    as_term,
    evaluate,
    free_variables,
    postorder,
    sorts_of,
)
from factfold.solver import Facts, near_value

from .behaviour import agree, assert_same_behaviour

_POINTS = 64


def assert_equivalent(
    before: TermLike | Func | Graph,
    after: TermLike | Func | Graph,
    given: Given = (),
    *,
    inputs: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    domain: Sequence[int | range] | None = None,
    aliasing: bool = True,
    tolerance: float = 0.0,
) -> None:
    """Raise ``AssertionError``, with the point, unless two terms, Funcs or graphs behave alike.

    Terms and Funcs are run at 64 fixed points that satisfy ``given``; ``inputs`` pins some values.
    Wherever ``before`` is defined, ``after`` must give the same bits or the same failure. For
    terms the prover also looks for a counterexample. Funcs are realized over ``domain``.

    Graphs are run once on ``inputs``. Their outputs, their writes, their calls of ``functions``
    and, with ``aliasing``, what shares memory must be the same. With a ``tolerance``, floats may
    differ by that much, absolutely or as a share of their size.

    >>> assert_equivalent("x/2*2", "x", given="x % 2 == 0")
    >>> assert_equivalent("min(x, 1000)", "x", given="x <= 1001")
    Traceback (most recent call last):
    AssertionError: at {'x': 1001}: 1000 became 1001
    """
    if not isinstance(tolerance, Real) or not tolerance >= 0:
        raise UsageError(f"tolerance must be a number from 0 up, not {tolerance!r}")
    if isinstance(before, Graph) and isinstance(after, Graph):
        assert_same_behaviour(
            before, after, inputs, functions, aliasing=aliasing, tolerance=tolerance
        )
    elif isinstance(before, Func) and isinstance(after, Func):
        supplied = {**(inputs or {}), **(functions or {})}
        _compare_funcs(before, after, given, supplied, domain, tolerance)
    elif isinstance(before, Func | Graph) or isinstance(after, Func | Graph):
        raise UsageError(f"cannot compare a {type(before).__name__} with a {type(after).__name__}")
    else:
        _compare_terms(before, after, given, inputs or {}, functions or {}, tolerance)


def _compare_terms(
    before: TermLike,
    after: TermLike,
    given: Given,
    inputs: Mapping[str, Any],
    functions: Mapping[str, Callable[..., Any]],
    tolerance: float,
) -> None:
    old, facts = as_query(before, given)
    new = as_term(after, sorts=sorts_of(old, *facts))
    if old.sort is not new.sort:
        raise AssertionError(f"the type of {abbreviate(old)} changed from {old.sort} to {new.sort}")
    calls = {t.payload: t.sort for t in postorder(old, new, *facts) if t.op is Op.CALL}
    stand_ins = {name: _stand_in(name, sort) for name, sort in calls.items()} | dict(functions)
    cases = [(point, stand_ins) for point in _points([old, new], facts, inputs, stand_ins)]
    if not (inputs or functions) and (found := Facts(facts).prove(old == new).counterexample):
        cases.insert(0, (found, stand_ins | found.functions))

    def run(term: Term, point: Mapping[str, Any], table: Mapping[str, Any]) -> list[Any]:
        return [evaluate(term, point, functions=table)]

    for point, table in cases:
        _compare(run, old, new, point, table, tolerance)


def _compare_funcs(
    before: Func,
    after: Func,
    given: Given,
    inputs: Mapping[str, Any],
    domain: Sequence[int | range] | None,
    tolerance: float,
) -> None:
    parameters = list((before.parameters | after.parameters).values())
    facts = as_facts(given, sorts=sorts_of(*parameters))
    stand_ins = {name: _stand_in(name, sort) for name, sort in before.calls.items()}
    table = {name: np.vectorize(stand_in) for name, stand_in in stand_ins.items()} | dict(inputs)
    extents = domain or [range(-2, 4)] * len(before.variables)
    conditions = [fact for stage in before.stages for path, _ in stage.paths() for fact in path]

    def run(func: Func, point: Mapping[str, Any], table: Mapping[str, Any]) -> list[Any]:
        try:
            result = func.realize(extents, {**table, **point})
        except SpecializationFailure as failure:
            return [f"the failure {str(failure)!r}"]
        return list(result) if isinstance(result, tuple) else [result]

    # The conditions lend their constants, so that the points fall on both sides of them.
    points = _points([*parameters, *conditions], facts, inputs, stand_ins)
    if not sum(_compare(run, before, after, point, table, tolerance) for point in points):
        run(before, {**dict.fromkeys(before.parameters, 0), **inputs}, table)  # Says what is wrong.


def _compare(
    run: Callable[..., list[Any]],
    before: object,
    after: object,
    point: Mapping[str, Any],
    table: object,
    tolerance: float,
) -> bool:
    """Compare at one point, and tell whether ``before`` is defined there."""
    try:
        expected = run(before, point, table)
    except EvaluationError:
        return False
    try:
        found = run(after, point, table)
    except EvaluationError as error:
        found = [f"an error: {error}"]
    pairs = zip(expected, found, strict=False)
    if len(found) != len(expected) or not all(agree(a, b, tolerance) for a, b in pairs):
        raise AssertionError(f"at {dict(point)}: {_shown(expected)} became {_shown(found)}")
    return True


def _shown(results: Sequence[Any]) -> str:
    return ", ".join(
        f"{each.dtype}{each.tolist()}" if isinstance(each, np.ndarray) else str(each)
        for each in results
    )


def _points(
    terms: Sequence[Term],
    facts: Sequence[Term],
    inputs: Mapping[str, Any],
    functions: Mapping[str, Any],
) -> Iterator[dict[str, Any]]:
    variables = free_variables(*terms, *facts)
    constants = [t.payload for t in postorder(*terms, *facts) if t.op is Op.CONST and t.sort.is_int]
    chance = random.Random(0)
    seeds: Sequence[Mapping[str, Any]] = Facts(facts).samples(count=_POINTS) if facts else [{}]
    if not seeds:
        raise UsageError("no point that satisfies the facts was found, so nothing can be compared")
    for index in range(_POINTS):
        point = {name: near_value(chance, v.sort, constants) for name, v in variables.items()}
        point |= {name: v for name, v in seeds[index % len(seeds)].items() if name in variables}
        point |= {name: value for name, value in inputs.items() if name in variables}
        try:
            if all(evaluate(fact, point, functions=functions) for fact in facts):
                yield point
        except EvaluationError:
            continue


def _stand_in(name: str, sort: Sort) -> Callable[..., Scalar]:
    """Return an arbitrary but fixed function, for a call that has no definition."""
    return lambda *args: near_value(random.Random(f"{name}{[float(arg) for arg in args]}"), sort)
