"""Shrinking a counterexample until a reader can check it by hand."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

from factfold.ir import Op, Scalar, Sort, has_intrinsic

from ..sampling.values import Point
from .facts import Facts, scope_in
from .results import Proof

_MAX_TRIES = 3_000
_MAX_EVALUATIONS = 600_000
_MAX_NAMES = 12
_SMALL = 3
_PLAIN_FLOATS = (0.0, 1.0, -1.0, 2.0, -0.0, 0.5, 3.0, -2.0, 0.1, math.inf, -math.inf, math.nan)


def minimize(proof: Proof, facts: Facts) -> Proof:
    """Return a proof under ``facts`` with a counterexample that is as near to 0 as is found."""
    best = proof.counterexample
    query = scope_in(facts).query(proof.claim)
    sorts = {node.payload: node.sort for node in query.nodes if node.op is Op.VAR}
    if facts.real_algebra and any(node.sort.is_float for node in query.nodes):
        return proof  # The evaluator rounds, so it cannot judge another point.
    if not best or any(map(has_intrinsic, (proof.claim, *proof.given))):
        return proof
    tries, fails_at = min(_MAX_TRIES, _MAX_EVALUATIONS // len(query.nodes)), query.is_refuted_by

    def descend(point: Point) -> Point:
        for _ in range(tries // 16):
            smaller = (
                p for p in _neighbours(point, sorts) if _size(p, sorts) < _size(point, sorts)
            )
            if (found := next(filter(fails_at, islice(smaller, tries // 8)), None)) is None:
                break
            point = found
        return point

    best = descend(best)
    integers = [name for name, sort in sorts.items() if sort.is_int]
    if any(abs(best[name]) > _SMALL for name in integers):
        # Descent gets stuck where the guard ties several values together.
        near = islice(_by_distance([sorts[name] for name in integers]), tries)
        points = (Point(best | dict(zip(integers, values, strict=True))) for values in near)
        found = next(filter(fails_at, points), best)
        best = min(best, descend(found), key=lambda point: _size(point, sorts))
    for call in [key for key in best if key not in sorts]:  # Some were made only on the way here.
        fewer = Point({key: value for key, value in best.items() if key != call})
        best = fewer if fails_at(fewer) and call not in fewer else best
    return replace(proof, counterexample=best)


def _size(point: Point, sorts: dict[str, Sort]) -> float:
    return sum(_weight(point[name]) for name in sorts)


def _weight(value: Scalar) -> float:
    if isinstance(value, float):
        names = list(map(repr, _PLAIN_FLOATS))
        return names.index(repr(value)) if repr(value) in names else len(names) + len(repr(value))
    return math.log2(1 + 2 * abs(value) + (value < 0))  # One large value reads better than two.


def _neighbours(point: Point, sorts: dict[str, Sort]) -> Iterator[Point]:
    integers = {name: int(point[name]) for name, sort in sorts.items() if sort.is_int}
    changes: list[dict[str, Scalar]] = [
        {name: int(value / by) for name, value in integers.items()} for by in (1024, 16, 2)
    ]
    for name, sort in sorts.items():
        changes += [{name: value} for value in _simpler(point[name], sort)]
    for (first, a), (second, b) in combinations(islice(integers.items(), _MAX_NAMES), 2):
        for step in {a, b, a // 2, b // 2, 1, -1} - {0}:
            changes += [{first: a - step, second: b - sign * step} for sign in (1, -1)]
    for change in changes:
        if all(sorts[n].is_float or sorts[n].min <= v <= sorts[n].max for n, v in change.items()):
            yield Point(point | change)


def _simpler(value: Scalar, sort: Sort) -> list[Scalar]:
    if sort.is_float:
        rounded = [float(f"{value:.0e}")] if math.isfinite(value) else []
        return [sort.round(each) for each in (*_PLAIN_FLOATS, *rounded)]
    if sort is Sort.BOOL:
        return [False]
    size, sign = abs(int(value)), 1 if value > 0 else -1
    nearer = [sign * (size - (size >> shift)) for shift in range(1, size.bit_length())]
    return [0, 1, -1, 2, -2, 3, -3, -value, *nearer]


def _by_distance(sorts: list[Sort]) -> Iterator[tuple[int, ...]]:
    """Yield points by the sum of their magnitudes."""

    def at(distance: int, first: int) -> Iterator[tuple[int, ...]]:
        sort, is_last = sorts[first], first == len(sorts) - 1
        for size in [distance] if is_last else range(distance + 1):
            for value in dict.fromkeys((size, -size)):
                if sort.min <= value <= sort.max:
                    for rest in [()] if is_last else at(distance - size, first + 1):
                        yield value, *rest

    for distance in range(_MAX_TRIES if len(sorts) <= _MAX_NAMES else 0):
        yield from at(distance, 0)
