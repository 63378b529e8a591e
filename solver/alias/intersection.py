"""Whether two strided views share a byte: by arithmetic if they are concrete, else by proof.

Z3 is weak on products of unknowns, but addresses are numbers in a mixed radix: ``q*n + r == 0``
with ``|r| < |n|`` forces ``q == 0`` and ``r == 0``. Taking off one digit at a time leaves no
product.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from math import gcd
from typing import Any, NamedTuple

from factfold.ir import (
    Given,
    LimitError,
    Op,
    Polynomial,
    Sort,
    SortError,
    Term,
    UsageError,
    all_of,
    apply,
    as_facts,
    as_size,
    cofactor,
    const,
    evaluate,
    expand,
    free_variables,
    postorder,
    select,
    sorts_of,
    to_term,
    var,
)

from ..prover.facts import Facts
from ..prover.results import Proof
from ..sampling.values import Point
from .diophantine import solve_bounded
from .views import Overlap, View

_SEARCH_STEPS = 200_000
_INDEX = "#"  # Starts the names of index variables, which are no part of a witness.

_MOST_MONOMIALS = 128
_MOST_DIGITS = 6


class OverlapConstraint(NamedTuple):
    """The condition under which the elements of two views at these indices share a byte."""

    condition: Term
    indices: tuple[list[Term], list[Term]]
    element: Term
    relaxed: Term | None = None
    """A weaker condition without products of unknowns, which is easier to rule out."""

    def under(self, conditions: Sequence[Term]) -> OverlapConstraint:
        relaxed = None if self.relaxed is None else all_of([*conditions, self.relaxed])
        return self._replace(condition=all_of([*conditions, self.condition]), relaxed=relaxed)

    def refute(self, facts: Facts, **limits: Any) -> Proof:
        """Try to prove that it never happens."""
        if self.relaxed is not None and (proof := facts.prove(~self.relaxed, **limits)):
            return proof
        return facts.prove(~self.condition, **limits)


def overlap(
    a: View,
    b: View,
    given: Given = (),
    *,
    work_limit: int | None = None,
    time_limit: float | None = None,
) -> Overlap:
    """Decide whether two views of one storage share a byte for any symbols that satisfy ``given``.

    A witness has its symbols as near to zero as the prover can get them, in order of appearance.
    The limits are those of ``prove``, and hold for each question put to it.

    >>> overlap(View(0, ["n"], [2]), View(1, ["n"], [2])).status
    'disjoint'
    >>> print(overlap(View(0, ["k"]), View(4, [4]), given=["0 <= k", "k <= 10"]))
    overlap at element 4 when k = 5
    """
    for view in (a, b):
        if not isinstance(view, View):
            raise UsageError(f"expected a View, not {view!r}; for values, ask AliasDb.overlap")
    assumed = (*a.facts, *b.facts)
    sorts = sorts_of(*a.terms, *b.terms, *assumed)
    facts = Facts([*as_facts(given, sorts=sorts, default=Sort.INT64), *assumed])
    limits: dict[str, Any] = {"work_limit": work_limit, "time_limit": time_limit}
    if facts.prove(const(False), **limits).status == "proved":
        raise UsageError(f"no values satisfy {facts}, so any views would be disjoint; drop a fact")
    return decide(overlap_constraint(a, b), facts, **limits)


def overlap_constraint(a: View, b: View) -> OverlapConstraint | None:
    """State how two views can meet; None if they are concrete and do not."""
    if all(term.op is Op.CONST for term in (*a.terms, *b.terms)):
        with suppress(LimitError):
            return _concrete_constraint(a, b)
    first = [var(f"{_INDEX}a{axis}", Sort.INT64) for axis in range(len(a.shape))]
    second = [var(f"{_INDEX}b{axis}", Sort.INT64) for axis in range(len(b.shape))]
    here, there = _element(a, first), _element(b, second)
    inside = [*_within(a, first), *_within(b, second)]
    gap, indices = here - there, [*first, *second]
    if a.item_size != b.item_size:
        # How far into the second element the first one starts, in bytes.
        indices.append(lag := var(f"{_INDEX}lag", Sort.INT64))
        inside += (lag > -a.item_size, lag < b.item_size)
        gap = here * a.item_size - there * b.item_size - lag
    linear = None
    with suppress(SortError):  # A coefficient may not fit int64.
        linear = linear_consequence(gap, indices)
    return OverlapConstraint(gap == 0, (first, second), here, linear).under(inside)


def decide(constraint: OverlapConstraint | None, facts: Facts, **limits: Any) -> Overlap:
    """Prove that two views cannot overlap, or find the smallest values at which it does."""
    if constraint is None:
        return Overlap("disjoint", "no indices give the same address")
    proof = constraint.refute(facts, **limits)
    if proof.status == "proved":
        return Overlap("disjoint", f"proved by {proof.tier}")
    if proof.counterexample is None:
        return Overlap("unknown", proof.reason)
    point, condition = proof.counterexample, constraint.condition
    symbols = free_variables(condition, *facts.terms).values()
    named = [symbol for symbol in symbols if not symbol.payload.startswith(_INDEX)]
    for term in (*named, constraint.element):
        if term.sort.is_int and term.op is not Op.CONST:
            point = _nearest_zero(term, point, condition, facts, limits)
            condition &= term == _at(term, point)
    first, second = (tuple(_at(index, point) for index in side) for side in constraint.indices)
    witness = Point({name: x for name, x in point.items() if not name.startswith(_INDEX)})
    return Overlap("overlap", "", witness, _at(constraint.element, point), (first, second))


def _nearest_zero(
    term: Term, point: Point, condition: Term, facts: Facts, limits: dict[str, Any]
) -> Point:
    """Bisect, in the order 0, 1, -1, 2, ..., for a point that still satisfies the condition."""
    wide = as_size(term)
    rank = select(wide > 0, wide * 2 - 1, wide * -2)
    lowest = 0
    while lowest < (highest := _at(rank, point)):
        # Witnesses are usually small, so grow from zero before halving.
        bound = min((lowest + highest - 1) // 2, 4 * lowest, Sort.INT64.max)
        proof = facts.prove(~(condition & (rank <= bound)), **limits)
        if proof.status == "unknown" or lowest > bound:
            break
        if proof.counterexample is None:
            lowest = bound + 1
        else:
            point = proof.counterexample
    return point


def _at(term: Term, point: Point) -> Any:
    return evaluate(term, point, functions=point.functions, overflow="exact")


def _element(view: View, indices: Sequence[Term]) -> Term:
    return sum((i * stride for i, stride in zip(indices, view.strides, strict=True)), view.offset)


def _within(view: View, indices: Sequence[Term]) -> Iterator[Term]:
    for index, extent in zip(indices, view.shape, strict=True):
        yield from (index >= 0, index < extent)


def _concrete_constraint(a: View, b: View) -> OverlapConstraint | None:
    if any(extent.payload <= 0 for extent in (*a.shape, *b.shape)):
        return None
    # Addresses count the largest unit that divides both items; an item is one more axis.
    unit = gcd(a.item_size, b.item_size)
    terms, total = [], 0
    for sign, view in ((1, a), (-1, b)):
        scale = view.item_size // unit
        axes = zip(view.strides, view.shape, strict=True)
        terms += [(sign * scale * stride.payload, extent.payload - 1) for stride, extent in axes]
        terms.append((sign, scale - 1))
        total -= sign * scale * view.offset.payload
    solution = solve_bounded(terms, total, _SEARCH_STEPS)
    if solution is None:
        return None
    indices = [as_size(index) for index in solution]
    first, second = indices[: len(a.shape)], indices[len(a.shape) + 1 : -1]
    return OverlapConstraint(
        const(True), (first, second), as_size(_at(_element(a, first), Point()))
    )


def linear_consequence(difference: Term, indices: Collection[Term]) -> Term | None:
    """A linear condition that ``difference == 0`` implies; None if that is linear already."""
    ages = {term: age for age, term in enumerate(postorder(difference))}
    polynomial = expand([difference], ages.__getitem__, _MOST_MONOMIALS)[difference]
    if _is_linear(polynomial):
        return None
    return _vanishes(polynomial, set(indices), _MOST_DIGITS)


def _vanishes(polynomial: Polynomial, indices: set[Term], digits: int) -> Term:
    if _is_linear(polynomial):
        return apply(Op.EQ, to_term(polynomial.items()), 0)
    products = [monomial for monomial in polynomial if len(monomial) > 1]
    # A radix divides every product, so that the remainder is linear.
    radixes = [
        atom
        for atom in dict.fromkeys(products[0])
        if atom not in indices and all(atom in set(monomial) for monomial in products)
    ]
    if not radixes or not digits:
        return const(True)
    # Each choice is sound, and sharing the digits among them bounds the size of the result.
    left = (digits - 1) if len(radixes) == 1 else digits // 2
    return all_of(_split(polynomial, radix, indices, left) for radix in radixes)


def _split(polynomial: Polynomial, radix: Term, indices: set[Term], digits: int) -> Term:
    quotient: Polynomial = {}
    remainder: Polynomial = {}
    for monomial, coefficient in polynomial.items():
        if (others := cofactor(monomial, (radix,))) is None:
            remainder[monomial] = coefficient
        else:
            quotient[others] = coefficient
    rest, unit = to_term(remainder.items()), radix * gcd(*quotient.values())
    is_large = ((rest >= unit) & (rest >= -unit)) | ((rest <= unit) & (rest <= -unit))
    return is_large | (apply(Op.EQ, rest, 0) & _vanishes(quotient, indices, digits))


def _is_linear(polynomial: Polynomial) -> bool:
    return all(len(monomial) < 2 for monomial in polynomial)
