"""A normal form for floor quotients and remainders of polynomials by positive divisors.

Each rewrite is one of the ``IDENTITIES``, whose side condition the prover has shown.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from factfold.ir import (
    Monomial,
    Op,
    Polynomial,
    Sort,
    Term,
    add,
    apply,
    apply_to_columns,
    cofactor,
    conjuncts,
    const,
    expand,
    multiply,
    postorder,
    to_term,
    unseen,
)
from factfold.solver import Facts, IncrementalProver

IDENTITIES = (
    "(a + d*k)//d == a//d + k",
    "floor_mod(a + d*k, d) == floor_mod(a, d)",
    "floor_mod(a, d) == a - d*(a//d)",
    "(a//e + k)//d == (a + e*k)//(e*d)",
    "(a*e + k)//(e*d) == (a + k//e)//d",
    "floor_mod(a, e*d)//e == floor_mod(a//e, d)",
    "a < d*k || a >= d*(k + 1) || a//d == k",
)
"""They hold for all ``d > 0`` and ``e > 0``. The tests prove each."""

ONE: Polynomial = {(): 1}

_ZERO = const(0, Sort.INT64)
_KEEP_NATURAL = (Op.ADD, Op.MUL, Op.FLOOR_DIV, Op.MIN)
_POINTS = 32
_PATIENT_FAILURES, _MOST_FAILURES = 2, 16
_MOST_PRODUCTS = 400
_MOST_DIVISION_STEPS = 64


class Quotients:
    """Divides int64 polynomials under some facts. A quotient or remainder that stays is an atom."""

    def __init__(self, root: Term, facts: Facts) -> None:
        self.parts: dict[Term, tuple[Polynomial, Polynomial]] = {}
        """The dividend and the divisor of each atom that was made here."""
        self._root, self._facts, self._prover = root, facts, IncrementalProver(facts)
        self._ages: dict[Term, int] = {}
        self._proved: set[Term] = set()
        self._tried: set[tuple[Term, bool]] = set()
        self._failures = 0
        self._natural: dict[Term, bool] = {}
        self._results: dict[tuple[Op, Term, Term], Polynomial] = {}
        self.limits = {
            fact.args[fact.op is Op.GT]: fact.args[fact.op is Op.LT]
            for fact in conjuncts(facts.terms)
            if fact.op in (Op.LT, Op.GT) and fact.args[0].sort is Sort.INT64
        }
        """What the facts say that each term, such as a loop's variable, is below."""

    def age(self, atom: Term) -> int:
        return self._ages.setdefault(atom, len(self._ages))

    def read(self, term: Term, atoms: dict[Term, Polynomial]) -> Polynomial:
        """Return the term's polynomial, with ``atoms`` in the place of its leaves."""
        found = expand([term], self.age, _MOST_PRODUCTS, lambda t: atoms.get(t, {(t,): 1}))
        return found[term]

    def term(self, polynomial: Polynomial) -> Term:
        def order(item: tuple[Monomial, int]) -> tuple[Any, ...]:
            return item[1] < 0, not item[0], [self.age(atom) for atom in item[0]]

        return to_term(sorted(polynomial.items(), key=order))

    def times(self, left: Polynomial, right: Polynomial) -> Polynomial:
        return multiply(left, right, self.age)

    def holds(self, claim: Term, *, insist: bool = False) -> bool:
        """Tell whether the claim is proved.

        A failed proof is slow, so points are tried first. After some failures the prover gets less
        time, and then none, unless the caller insists.
        """
        is_patient = insist or self._failures < _PATIENT_FAILURES
        if not insist and self._failures >= _MOST_FAILURES:
            return claim in self._proved or self._has_natural_parts(claim)
        return self._holds(claim, is_patient)

    def holds_quickly(self, claim: Term) -> bool:
        return self._holds(claim, False)

    def seems_true(self, claim: Term) -> bool:
        return all(self._values(claim))

    def _holds(self, claim: Term, is_patient: bool) -> bool:
        if claim not in self._proved and (claim, is_patient) not in self._tried:
            self._tried |= {(claim, is_patient), (claim, False)}
            if self._has_natural_parts(claim):
                self._proved.add(claim)
            elif self.seems_true(claim):
                proof = self._prover.prove(claim, patient=is_patient)
                self._proved |= {claim} if proof else set()
                self._failures += not proof
        return claim in self._proved

    def _has_natural_parts(self, claim: Term) -> bool:
        """Show ``term >= 0`` from the signs of its operands, which is far quicker than a proof."""
        if claim.op is not Op.GE or claim.args[1] is not _ZERO:
            return False
        natural = self._natural
        for node in unseen(claim.args[0], natural):
            op, signs = node.op, [natural[arg] for arg in node.args]
            if node.sort is not Sort.INT64:
                natural[node] = False
            elif op is Op.CONST:
                natural[node] = node.payload >= 0
            elif op is Op.VAR:
                natural[node] = bool(self._prover.prove(node >= 0))
            elif op is Op.SELECT:
                natural[node] = all(signs[1:])
            else:
                natural[node] = (op in _KEEP_NATURAL and all(signs)) or (
                    (op is Op.FLOOR_MOD and signs[1]) or (op is Op.MAX and any(signs))
                )
        return natural[claim.args[0]]

    def is_at_least(self, polynomial: Polynomial, least: int) -> bool:
        if polynomial.keys() <= {()}:
            return polynomial.get((), 0) >= least
        return self.holds(self.term(polynomial) >= least)

    def divided(self, top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Return ``k`` and the rest, such that ``top`` is ``k*bottom + rest``, by long division."""
        leading = max(bottom, key=self._rank)
        whole: Polynomial = {}
        rest = top
        for _ in range(_MOST_DIVISION_STEPS):
            steps = (
                {factor: rest[monomial] // bottom[leading]}
                for monomial in sorted(rest, key=self._rank, reverse=True)
                if rest[monomial] % bottom[leading] == 0
                and (factor := cofactor(monomial, leading)) is not None
            )
            if (step := next(steps, None)) is None:
                break
            whole, rest = add(whole, step), add(rest, self.times(step, bottom), -1)
        return (whole, rest) if len(rest) < len(top) else ({}, top)

    def exact(self, top: Polynomial, bottom: Polynomial) -> Polynomial | None:
        whole, rest = self.divided(top, bottom)
        return None if rest else whole

    def quotient(self, top: Polynomial, bottom: Polynomial) -> Polynomial:
        key = (Op.FLOOR_DIV, self.term(top), self.term(bottom))
        if key not in self._results:
            self._results[key] = self._quotient(top, bottom)
        return self._results[key]

    def remainder(self, top: Polynomial, bottom: Polynomial) -> Polynomial:
        key = (Op.FLOOR_MOD, self.term(top), self.term(bottom))
        if key not in self._results:
            self._results[key] = self._remainder(top, bottom)
        return self._results[key]

    def by_quotient(self, top: Polynomial, bottom: Polynomial) -> Polynomial:
        """Return the remainder as the dividend less a multiple of the divisor."""
        return add(top, self.times(self.quotient(top, bottom), bottom), -1)

    def _rank(self, monomial: Monomial) -> tuple[int, list[int]]:
        return len(monomial), [self.age(atom) for atom in reversed(monomial)]

    def _atom(self, op: Op, top: Polynomial, bottom: Polynomial) -> Polynomial:
        atom = apply(op, self.term(top), self.term(bottom))
        self.parts[atom] = top, bottom
        return {(atom,): 1}

    def _reduced(self, top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Take multiples of the divisor out. A dividend stays at 0 or more, as C's ``%`` needs."""
        if bottom.keys() == {()}:
            size = bottom[()]
            whole = {m: k // size if k > 0 or not m else -(-k // size) for m, k in top.items()}
            whole = {monomial: k for monomial, k in whole.items() if k}
            rest = add(top, whole, -size)
        else:
            whole, rest = self.divided(top, bottom)
        if whole and not self.is_at_least(rest, 0) and self.is_at_least(top, 0):
            kept: Polynomial = {(): whole[()]} if whole.get((), 0) > 0 else {}
            whole, rest = add(whole, kept, -1), add(rest, self.times(kept, bottom))
            return (whole, rest) if self.is_at_least(rest, 0) else ({}, top)
        return whole, rest

    def _quotient(self, top: Polynomial, bottom: Polynomial) -> Polynomial:
        if bottom == ONE:
            return top
        whole, rest = self._reduced(top, bottom)
        for taken, dividend in ((whole, rest), ({}, top)):
            if (value := self._constant_quotient(dividend, bottom)) is not None:
                return add(taken, value)
        for factor, smaller in self._factors(rest, bottom):
            multiples, small = self.divided(rest, factor)
            if multiples and (carry := self._constant_quotient(small, factor)) is not None:
                return add(whole, self.quotient(add(multiples, carry), smaller))
        for monomial, coefficient in rest.items():
            inner = monomial[0] if len(monomial) == coefficient == 1 else None
            if inner is not None and inner.op is Op.FLOOR_DIV and inner in self.parts:
                dividend, divisor = self.parts[inner]
                merged = add(dividend, self.times(add(rest, {monomial: 1}, -1), divisor))
                return add(whole, self.quotient(merged, self.times(divisor, bottom)))
        return add(whole, self._atom(Op.FLOOR_DIV, rest, bottom))

    def _remainder(self, top: Polynomial, bottom: Polynomial) -> Polynomial:
        unwrapped = top
        for monomial, coefficient in top.items():
            for atom in monomial:
                if atom.op is Op.FLOOR_MOD and atom in self.parts:
                    dividend, modulus = self.parts[atom]
                    factor = {cofactor(monomial, (atom,)) or (): coefficient}
                    if self.exact(self.times(factor, modulus), bottom) is not None:
                        change = self.times(factor, add(dividend, {(atom,): 1}, -1))
                        unwrapped = add(unwrapped, change)
                        break
        if unwrapped is not top and (
            self.is_at_least(unwrapped, 0) or not self.is_at_least(top, 0)
        ):
            return self.remainder(unwrapped, bottom)
        rest = self._reduced(top, bottom)[1]
        if (value := self._constant_quotient(rest, bottom)) is not None:
            return add(rest, self.times(value, bottom), -1)
        remainder = apply(Op.FLOOR_MOD, self.term(rest), self.term(bottom))
        if len(values := set(self._values(remainder))) == 1:
            if self.holds(remainder == (only := values.pop())):
                return {(): only} if only else {}
        return self._atom(Op.FLOOR_MOD, rest, bottom)

    def _constant_quotient(self, top: Polynomial, bottom: Polynomial) -> Polynomial | None:
        if not top:
            return {}
        guesses = set(self._values(apply(Op.FLOOR_DIV, self.term(top), self.term(bottom)))) or {0}
        if len(guesses) > 1 or abs(guess := guesses.pop()) > Sort.INT32.max:
            return None
        rest = add(top, bottom, -guess)
        if self.is_at_least(rest, 0) and self.is_at_least(add(bottom, rest, -1), 1):
            return {(): guess} if guess else {}
        return None

    def _factors(
        self, top: Polynomial, bottom: Polynomial
    ) -> Iterator[tuple[Polynomial, Polynomial]]:
        """Yield factors of the divisor that a part of the dividend may be below, with cofactors."""
        content = math.gcd(*bottom.values())
        found: list[Polynomial] = []
        for monomial, coefficient in top.items():
            common = monomial
            for other in bottom:
                common = _common(common, other)
            found.append({common: math.gcd(coefficient, content)})
            if len(monomial) == 1 and monomial[0] in self.limits:
                found.append(self.read(self.limits[monomial[0]], {}))
            elif (
                len(monomial) == 1 and monomial[0].op is Op.FLOOR_MOD and monomial[0] in self.parts
            ):
                found.append(self.parts[monomial[0]][1])
        found.append({(): math.gcd(content, *(k for monomial, k in top.items() if monomial))})
        for factor in sorted(filter(None, found), key=lambda f: -max(f.values())):
            if factor != ONE and factor != bottom and (smaller := self.exact(bottom, factor)):
                if self.is_at_least(factor, 1):
                    yield factor, smaller

    @cached_property
    def _columns(self) -> dict[Term, Sequence[Any]]:
        variables = [
            node for node in postorder(self._root, *self._facts.terms) if node.op is Op.VAR
        ]
        points = self._facts.samples(*variables)
        points = points[:: max(len(points) // _POINTS, 1)]
        return {v: [point[v.payload] for point in points] for v in variables}

    def _values(self, term: Term) -> Sequence[Any]:
        """Return the values at the points; none if the term has a call, or may be undefined."""
        columns = self._columns
        count = len(next(iter(columns.values()), [None]))
        for node in unseen(term, columns):
            columns.setdefault(node, [node.payload] * count if node.op is Op.CONST else [])
            if node.args and node.op is not Op.CALL and not columns[node]:
                undefined: set[int] = set()
                operands = [columns[arg] for arg in node.args]
                column = apply_to_columns(node, operands, "exact", undefined, careful=False)
                columns[node] = [] if undefined else column
        return columns[term]


def _common(first: Monomial, second: Monomial) -> Monomial:
    shared = []
    for atom in first:
        if (rest := cofactor(second, (atom,))) is not None:
            second = rest
            shared.append(atom)
    return tuple(shared)
