"""Index arithmetic under facts, within one proof's allowance of work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from factfold.ir import (
    Op,
    Polynomial,
    Sort,
    Term,
    apply,
    as_size,
    exact_quotient,
    expand,
    fold,
    known,
    minus,
    plus,
    postorder,
    product,
    rebuild,
    times,
    total,
)
from factfold.solver import Facts, Limits, Proof

_Z3_WORK = 2_000_000


class GiveUp(Exception):
    """The proof cannot go on, for the reason given."""


@dataclass(frozen=True, eq=False)
class Context:
    """What is known at one place in a formula. ``extents`` has the index variables in scope.

    Unless ``divides``, quotients stay as written and are compared as text, which is far quicker.
    """

    given: tuple[Term, ...]
    limits: Limits
    extents: Mapping[Term, Term] = field(default_factory=dict)
    divides: bool = True

    @cached_property
    def _answers(self) -> dict[Term, bool]:
        return {}

    @cached_property
    def conditions(self) -> tuple[Term, ...]:
        ranges = (part for i, extent in self.extents.items() for part in (i >= 0, i < extent))
        return (*self.given, *ranges)

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.conditions)

    def within(self, extents: Iterable[tuple[Term, Term]]) -> Context:
        return replace(self, extents={**self.extents, **dict(extents)})

    def spend(self) -> None:
        self.limits.spent += 1
        if not self.limits.has_room():
            raise GiveUp("time ran out" if self.limits.stopped() else "the sides are too large")

    def prove(self, claim: Term, facts: Facts | None = None) -> Proof:
        self.spend()
        known_facts = self.facts if facts is None else facts
        return known_facts.prove(claim, work_limit=_Z3_WORK, time_limit=self.limits.time_limit)

    def holds(self, claim: Term) -> bool:
        if claim not in self._answers:
            self._answers[claim] = any(claim is c for c in self.conditions) or bool(
                self.prove(claim)
            )
        return self._answers[claim]

    def same(self, left: Term, right: Term) -> bool:
        if left is right or left.sort is not right.sort or left.sort.is_float:
            return left is right
        return self.divides and self.holds(left == right)

    def simplified(self, term: Term, values: Mapping[Term, Term]) -> Term:
        """Substitute, multiply out, and take from each quotient what divides exactly."""

        def visit(node: Term, args: list[Term]) -> Term:
            if not args:
                return values.get(node, node)
            if node.op is Op.FLOOR_DIV and node.sort is Sort.INT64 and self.divides:
                return self._quotient(*map(canonical, args))
            return rebuild(node, args)

        return canonical(fold(term, visit))

    def _quotient(self, top: Term, bottom: Term) -> Term:
        parts = (exact_quotient(monomial, bottom) for monomial in monomials(top))
        whole = total(part for part in parts if part is not None)
        rest = minus(top, times(whole, bottom))
        if not self.holds(bottom > 0):
            return apply(Op.FLOOR_DIV, top, bottom)
        if known(rest) == 0 or (self.holds(rest >= 0) and self.holds(rest < bottom)):
            return whole
        return plus(whole, apply(Op.FLOOR_DIV, rest, bottom))


def canonical(term: Term) -> Term:
    return plus(term, 0) if term.sort is Sort.INT64 and term.args else term


def polynomial(term: Term) -> Polynomial:
    return expand([term], id)[term]


def monomials(term: Term) -> list[Term]:
    return [product([as_size(k), *factors]) for factors, k in polynomial(term).items()]


@lru_cache(maxsize=1 << 14)
def variables_in(term: Term) -> frozenset[Term]:
    return frozenset(node for node in postorder(term) if node.op is Op.VAR)


def linear_in(term: Term, variable: Term) -> tuple[int, Term] | None:
    """Return ``(k, rest)`` such that ``term`` is ``k*variable + rest``, if there are such."""
    slope = polynomial(term).get((variable,), 0)
    rest = minus(term, times(variable, slope))
    return None if not slope or variable in variables_in(rest) else (slope, rest)
