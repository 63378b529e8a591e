"""Whether two strided views share a byte: by arithmetic if they are concrete, else by proof."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import gcd
from typing import Any, NamedTuple

from factfold.ir import (
    Given,
    LimitError,
    Op,
    Sort,
    SortError,
    Term,
    UsageError,
    all_of,
    as_facts,
    as_size,
    const,
    evaluate,
    free_variables,
    select,
    sorts_of,
    var,
)

from ..prover.facts import Facts
from ..prover.results import Point, Proof
from .diophantine import solve_bounded
from .radix import linear_consequence
from .views import Overlap, View

_SEARCH_STEPS = 200_000
_INDEX = "#"  # Starts the names of index variables, which are no part of a witness.


class Meeting(NamedTuple):
    """The condition under which the elements of two views at these indices share a byte."""

    condition: Term
    indices: tuple[list[Term], list[Term]]
    element: Term
    relaxed: Term | None = None
    """A weaker condition without products of unknowns, which is easier to rule out."""

    def under(self, conditions: Sequence[Term]) -> Meeting:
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
    return decide(meeting_of(a, b), facts, **limits)


def meeting_of(a: View, b: View) -> Meeting | None:
    """State how two views can meet; None if they are concrete and do not."""
    if all(term.op is Op.CONST for term in (*a.terms, *b.terms)):
        with suppress(LimitError):
            return _concrete_meeting(a, b)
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
    return Meeting(gap == 0, (first, second), here, linear).under(inside)


def decide(meeting: Meeting | None, facts: Facts, **limits: Any) -> Overlap:
    """Prove that a meeting cannot happen, or find the smallest values at which it does."""
    if meeting is None:
        return Overlap("disjoint", "no indices give the same address")
    proof = meeting.refute(facts, **limits)
    if proof.status == "proved":
        return Overlap("disjoint", f"proved by {proof.tier}")
    if proof.counterexample is None:
        return Overlap("unknown", proof.reason)
    point, condition = proof.counterexample, meeting.condition
    symbols = free_variables(condition, *facts.terms).values()
    named = [symbol for symbol in symbols if not symbol.payload.startswith(_INDEX)]
    for term in (*named, meeting.element):
        if term.sort.is_int and term.op is not Op.CONST:
            point = _nearest_zero(term, point, condition, facts, limits)
            condition &= term == _at(term, point)
    first, second = (tuple(_at(index, point) for index in side) for side in meeting.indices)
    witness = Point({name: x for name, x in point.items() if not name.startswith(_INDEX)})
    return Overlap("overlap", "", witness, _at(meeting.element, point), (first, second))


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


def _concrete_meeting(a: View, b: View) -> Meeting | None:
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
    return Meeting(const(True), (first, second), as_size(_at(_element(a, first), Point())))
