"""Choosing which remainders to compute from their quotients, so that divisions are shared.

``x % 8`` and ``x//8 % 4`` take three divisions, but only two as ``x - 8*(x//8)`` and
``x//8 - 4*(x//32)``. In that form, digits that are put together again also cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from factfold.ir import (
    DIVISIONS,
    RING_OPS,
    Op,
    Polynomial,
    Sort,
    SortError,
    Term,
    add,
    cofactor,
    postorder,
    rebuild,
    scale,
)

from .quotients import ONE, Quotients

_QUOTIENTS, _REMAINDERS = (Op.DIV, Op.FLOOR_DIV), (Op.MOD, Op.FLOOR_MOD)
_MOST_SEARCHED = 32
_MOST_DIVISIONS = 200
_ROUNDS = 2


def count_divisions(term: Term) -> int:
    """Return how many distinct quotients and remainders a term computes."""
    return sum(node.op in DIVISIONS and node.sort.is_int for node in postorder(term))


def index_cost(term: Term) -> tuple[int, int, int]:
    """Order terms by their divisions, then by those outside ``a//b % c``, then by their nodes."""
    nodes = postorder(term)
    divisions = [node for node in nodes if node.op in DIVISIONS]
    alone = {term, *(a for n in nodes for a in (n.args[1:] if n.op in _REMAINDERS else n.args))}
    return (
        len(divisions),
        sum(node.op in _REMAINDERS or node in alone for node in divisions),
        len(nodes),
    )


def with_fewer_divisions(
    term: Term, quotients: Quotients, is_wanted: Callable[[Term], bool] = lambda _: True
) -> list[Term]:
    """Return the term and equal ones that a local search finds, by their ``index_cost``.

    The search moves away from forms that are not wanted, but may return some.
    """
    found = [term]
    if 0 < count_divisions(term) <= _MOST_DIVISIONS:
        with suppress(SortError):  # A coefficient is beyond int64.
            found += _Search(term, quotients, is_wanted).results()
    return sorted(dict.fromkeys(found), key=index_cost)


class _Search:
    """A choice is the set of the input's divisions whose remainders are written by quotients."""

    def __init__(self, root: Term, quotients: Quotients, is_wanted: Callable[[Term], bool]) -> None:
        self.root, self.algebra, self.is_wanted = root, quotients, cache(is_wanted)
        self.leaves = [n for n in postorder(root) if n.args and not _is_arithmetic(n)]
        self.below = {leaf: frozenset(postorder(leaf)) for leaf in self.leaves}
        self.by_positive = {
            node
            for node in self.leaves
            if node.op in DIVISIONS and quotients.holds(node.args[1] > 0, insist=True)
        }
        arms = ((node, _taken_arm(node, quotients)) for node in self.leaves)
        self.decided = {node: arm for node, arm in arms if arm is not None}
        self.sites: dict[Term, None] = {}
        self._known: dict[tuple[Term, frozenset[Term]], Polynomial] = {}

    def results(self) -> Iterator[Term]:
        for choice in (frozenset[Term](), frozenset(self.leaves)):
            best = self._value(choice)
            cost = self._cost(best)
            yield self._written(self._with_remainders(best))
            for _ in range(_ROUNDS if len(self.sites) <= _MOST_SEARCHED else 0):
                start = cost
                for site in list(self.sites):
                    other = self._value(choice ^ {site})
                    if (other_cost := self._cost(other)) < cost:
                        choice, best, cost = choice ^ {site}, other, other_cost
                        yield self._written(best)
                if cost == start:
                    break
            yield self._written(self._with_remainders(best))

    def _written(self, polynomial: Polynomial) -> Term:
        if self.root.sort is Sort.INT64:
            return self.algebra.term(polynomial)
        ((atom,),) = polynomial
        return atom

    def _cost(self, polynomial: Polynomial) -> tuple[int, ...]:
        term = self._written(polynomial)
        return not self.is_wanted(term), *index_cost(term)

    def _value(self, choice: frozenset[Term]) -> Polynomial:
        atoms: dict[Term, Polynomial] = {}
        for leaf in self.leaves:
            if (key := (leaf, choice & self.below[leaf])) not in self._known:
                self._known[key] = self._leaf(leaf, atoms, leaf in choice)
            atoms[leaf] = self._known[key]
        return self.algebra.read(self.root, atoms)

    def _leaf(self, node: Term, atoms: dict[Term, Polynomial], is_chosen: bool) -> Polynomial:
        algebra = self.algebra
        if node.sort is Sort.INT64 and node.op in (*_QUOTIENTS, *_REMAINDERS):
            top, bottom = (algebra.read(arg, atoms) for arg in node.args)
            if node in self.by_positive and bottom:
                operands = (top, bottom) if node.op in _REMAINDERS else self._swapped(top, bottom)
                if operands is None:
                    return algebra.quotient(top, bottom)
                self.sites[node] = None
                return (algebra.by_quotient if is_chosen else algebra.remainder)(*operands)
        if node in self.decided:
            return algebra.read(self.decided[node], atoms)
        args = [self._operand(arg, atoms) for arg in node.args]
        return {(rebuild(node, args),): 1}

    def _operand(self, term: Term, atoms: dict[Term, Polynomial]) -> Term:
        if term.sort is Sort.INT64:
            return self.algebra.term(self.algebra.read(term, atoms))
        return next(iter(atoms[term]))[0] if term in atoms else term

    def _swapped(self, top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial] | None:
        """Return the operands of the remainder that ``a % (e*d) // e`` is."""
        (monomial, coefficient), *more = top.items() or [((), 0)]
        if more or coefficient != 1 or len(monomial) != 1 or monomial[0].op is not Op.FLOOR_MOD:
            return None
        dividend, modulus = self.algebra.parts.get(monomial[0], ({}, {}))
        period = self.algebra.exact(modulus, bottom)
        return (self.algebra.quotient(dividend, bottom), period) if period else None

    def _with_remainders(self, total: Polynomial) -> Polynomial:
        """Write ``a - d*(a//d)`` as a remainder again wherever that costs less."""
        while self.root.sort is Sort.INT64:
            best = min([total, *self._regrouped(total)], key=self._cost)
            if best is total:
                break
            total = best
        return total

    def _regrouped(self, total: Polynomial) -> Iterator[Polynomial]:
        algebra = self.algebra
        atoms = dict.fromkeys(atom for monomial in total for atom in monomial)
        quotients = [a for a in atoms if a.op is Op.FLOOR_DIV and a in algebra.parts]
        for atom in quotients:
            top, bottom = algebra.parts[atom]
            factor = {
                rest: k for m, k in total.items() if (rest := cofactor(m, (atom,))) is not None
            }
            for step in (ONE, *(algebra.parts[other][1] for other in quotients)):
                period = algebra.exact(bottom, step)
                if (
                    period
                    and period != ONE
                    and (weight := algebra.exact(scale(factor, -1), period))
                ):
                    digits = algebra.quotient(top, step)
                    spelled = add(digits, algebra.times({(atom,): 1}, period), -1)
                    change = add(algebra.remainder(digits, period), spelled, -1)
                    yield add(total, algebra.times(weight, change))


def _taken_arm(term: Term, quotients: Quotients) -> Term | None:
    """Return the operand that an integer select, minimum or maximum always is, if there is one."""
    if term.sort is not Sort.INT64 or term.op not in (Op.SELECT, Op.MIN, Op.MAX):
        return None
    *condition, a, b = term.args
    if condition:
        first, second = condition[0], ~condition[0]
        if first.op is Op.LT:  # As PyTorch wraps a negative index; signs decide this quickly.
            second = first.args[0] >= first.args[1]
    else:
        first, second = (a <= b, b <= a) if term.op is Op.MIN else (a >= b, b >= a)
    return a if quotients.holds(first) else b if quotients.holds(second) else None


def _is_arithmetic(term: Term) -> bool:
    return term.op in RING_OPS and term.sort is Sort.INT64
