"""What is known of each e-class: the user's analyses, bounds, and guards decided from both."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from factfold.ir import (
    Op,
    Term,
    UsageError,
    all_of,
    conjuncts,
    const,
    inline_lets,
    postorder,
    rebuild,
    substitute,
    var,
)
from factfold.solver import Facts, Interval, Limits

from .eclasses import EClasses, Row

_GUARD_WORK = 200_000


@dataclass(frozen=True)
class Analysis:
    """A value for each e-class, such as a matrix's shape, that holds of all the terms in it.

    ``make(term, values)`` gives one e-node's value from those of its operands, and ``join(a, b)``
    combines the values of two equal nodes; by default the first stands. None means unknown:
    ``make`` may return it and may meet it among ``values``, and ``join`` never sees it.
    """

    make: Callable[[Term, Sequence[Any]], Any]
    join: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.make) or not (self.join is None or callable(self.join)):
            raise UsageError("an Analysis takes the functions make(term, values) and join(a, b)")


class Knowledge:
    """The facts and the analyses, applied to the e-classes of one moment."""

    def __init__(self, classes: EClasses, facts: Facts, analyses: Mapping[str, Analysis]) -> None:
        self.classes, self._facts, self._analyses = classes, facts, analyses
        self._values: dict[str, list[Any]] = {}
        self._subterms = postorder(*map(inline_lets, facts.terms))

    def values(self, name: str) -> list[Any]:
        if name not in self._values:
            analysis, spelled = self._analyses[name], self.classes.spelled
            self._values[name] = self.classes.analyze(
                lambda row, values: analysis.make(spelled(row), values),
                analysis.join or (lambda first, _: first),
            )
        return self._values[name]

    @cached_property
    def bounds(self) -> list[Interval | None]:
        known: dict[int, Interval] = {}
        for term in self._subterms:
            if term.sort.is_int and (eclass := self.classes.find(term)) is not None:
                found = self._facts.bounds(term)
                known[eclass] = intersect(known.get(eclass, found), found)
        return self.classes.analyze(self._bound, intersect, known)

    def _bound(self, row: Row, operands: list[Interval | None]) -> Interval | None:
        term = row.prototype
        if not term.sort.is_int:
            return None
        if term.op is Op.CONST:
            return Interval(term.payload, term.payload)
        if term.op in (Op.VAR, Op.CALL):
            term, operands = var("operand", term.sort), []
        return _bounds_of(term, tuple(operands), self._facts.wrapping)

    def holds(self, guard: Term, limits: Limits) -> bool:
        """Tell whether a guard is proved by the facts and by what the e-graph adds to them."""
        classes, values = self.classes, {}
        for node in postorder(guard):
            if node.op is Op.CALL and node.payload in self._analyses and len(node.args) == 1:
                eclass = classes.find(node.args[0])
                if eclass is None or (value := self.values(node.payload)[eclass]) is None:
                    return False
                values[node] = const(value, node.sort)
        parts = conjuncts([substitute(guard, values)])
        claim = all_of(part for part in parts if not classes.are_equal(part, const(True)))
        learned = (*self._equalities, *self._ranges(claim))
        return claim is const(True) or _is_proved(claim, self._facts, learned, limits)

    @cached_property
    def _equalities(self) -> list[Term]:
        """A guard is about the smallest terms of e-classes, but a fact may be about others."""
        eclasses = ((t, self.classes.find(t)) for t in self._subterms if t.sort.is_int)
        pairs = ((t, self.classes.term(eclass)) for t, eclass in eclasses if eclass is not None)
        return [term == smallest for term, smallest in pairs if term is not smallest]

    def _ranges(self, claim: Term) -> list[Term]:
        ranges = []
        for term in postorder(claim):
            if term.sort.is_int and term.op is not Op.CONST:
                eclass = self.classes.find(term)
                if eclass is not None and len(self.classes.members[eclass]) > 1:
                    ranges += _within(term, self.bounds[eclass])
        return ranges


def intersect(a: Interval, b: Interval) -> Interval:
    """Only a wrong trusted rule can make two disjoint. Then the first stands."""
    low = max((end for end in (a.low, b.low) if end is not None), default=None)
    high = min((end for end in (a.high, b.high) if end is not None), default=None)
    return a if low is not None and high is not None and low > high else Interval(low, high)


def _within(term: Term, bounds: Interval | None) -> list[Term]:
    ends = zip(bounds or (), (term.__ge__, term.__le__), strict=False)
    return [test(n) for n, test in ends if n is not None and term.sort.min < n < term.sort.max]


@lru_cache(maxsize=1 << 14)
def _bounds_of(term: Term, operands: tuple[Interval | None, ...], wrapping: bool) -> Interval:
    names = [var(f"operand {place}", arg.sort) for place, arg in enumerate(term.args)]
    given = [fact for pair in zip(names, operands, strict=True) for fact in _within(*pair)]
    return Facts(given, wrapping=wrapping).bounds(rebuild(term, names))


def _is_proved(claim: Term, facts: Facts, learned: Sequence[Term], limits: Limits) -> bool:
    known = facts.assume(learned) if learned else facts
    is_proved = known.can_prove(claim, work_limit=_GUARD_WORK, time_limit=limits.time_limit)
    return is_proved and not (learned and known.contradictory)
