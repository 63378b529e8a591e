"""Comparing costs that depend on symbolic sizes: at sample points, and then for all of them."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce
from itertools import islice
from typing import Any

from factfold.ir import (
    EvaluationError,
    Graph,
    Sort,
    Term,
    cofactor,
    const,
    evaluate,
    global_facts,
    known,
    product,
    total,
    var,
)
from factfold.solver import Facts

from ...tensors.indices import polynomial

_DRAWS = 400
_LARGEST_LOG = 14
_WORK = 300_000

Point = Mapping[str, Any]


def extents_of(values: Iterable[Any]) -> list[Term]:
    extents = (n for value in values for n in getattr(value.type, "shape", ()))
    return [extent for extent in dict.fromkeys(extents) if known(extent) is None]


def without_empty_tensors(facts: Facts, extents: Iterable[Term]) -> Facts:
    """Costs are compared where no tensor is empty, unless the facts say that one is."""
    nonempty = facts.assume([extent >= 1 for extent in extents])
    return facts if nonempty.contradictory else nonempty


def sample_points(graph: Graph, count: int) -> list[Point]:
    """Return values of the symbols that meet the facts, spread over many orders of magnitude."""
    if not graph.symbols:
        return [{}]
    values = (value for node in graph.walk() for value in node.outputs)
    facts = without_empty_tensors(Facts(global_facts(graph)), extents_of(values))
    rng, symbols = random.Random(0), graph.symbols

    def draw() -> Point:
        return {
            name: sort is Sort.BOOL or min(round(2 ** rng.uniform(0, _LARGEST_LOG)), sort.max)
            for name, sort in symbols.items()
        }

    def is_allowed(point: Point) -> bool:
        try:
            return all(evaluate(fact, point) for fact in facts.terms)
        except EvaluationError:
            return False

    drawn = list(islice(filter(is_allowed, (draw() for _ in range(_DRAWS))), count))
    if len(drawn) < count:  # The facts are narrow, so the prover must find the points.
        found = facts.samples(*(var(name, sort) for name, sort in symbols.items()))
        drawn += found[:: math.ceil(len(found) / (count - len(drawn))) or 1]
    return drawn or [draw()]


def price_at(point: Point) -> Callable[[Term], float]:
    @cache
    def price(cost: Term) -> float:
        return float(evaluate(cost, point, overflow="exact"))

    return price


def is_never_negative(gain: Term, facts: Facts) -> bool:
    """``facts`` are those of ``without_empty_tensors``."""
    if (number := known(gain)) is not None:
        return number >= 0
    return facts.can_prove(is_gain(gain, facts, strictly=False), work_limit=_WORK)


def is_gain(gain: Term, facts: Facts, *, strictly: bool) -> Term:
    """Return the condition that a gain is positive, without the positive factors of all its terms.

    So ``4*d*s*s - 4*d*d*s`` gives ``d < s``.
    """
    terms = polynomial(gain)
    if not terms:
        return const(not strictly)
    common = reduce(Counter.__and__, map(Counter, terms))
    factors = tuple(f for f in common.elements() if facts.can_prove(f > 0, work_limit=0))
    divisor = math.gcd(*terms.values())
    losses, wins = (
        total(
            product([abs(k) // divisor, *(cofactor(monomial, factors) or ())])
            for monomial, k in terms.items()
            if k * sign > 0
        )
        for sign in (-1, 1)
    )
    return losses < wins if strictly else losses <= wins
