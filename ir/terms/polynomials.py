"""Polynomials whose atoms are terms, and the sparse coefficient arithmetic beneath them.

The simplifier's sums and the prover's linear forms use the same arithmetic with other keys.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from .ops import Op
from .sorts import Sort
from .term import Term, apply, const

Key = TypeVar("Key")
Monomial: TypeAlias = tuple[Term, ...]
Polynomial: TypeAlias = dict[Monomial, int]
"""Coefficients other than zero. Polynomials are shared freely and never changed."""

RING_OPS = (Op.ADD, Op.SUB, Op.MUL)
INDEX_SORTS = (Sort.INT32, Sort.INT64)


def add(left: dict[Key, int], right: dict[Key, int], factor: int = 1) -> dict[Key, int]:
    """Return ``left + factor*right``."""
    total = left.copy()
    for key in right:
        merged = factor * right[key]
        if key in total:
            merged += total[key]
            if not merged:
                del total[key]
        if merged:
            total[key] = merged
    return total


def scale(total: dict[Key, int], factor: int) -> dict[Key, int]:
    if factor == 1:
        return total
    return {key: factor * coefficient for key, coefficient in total.items()} if factor else {}


def multiply(left: Polynomial, right: Polynomial, order: Callable[[Term], Any]) -> Polynomial:
    """Return the product, with the atoms of each monomial sorted by ``order``."""
    total: Polynomial = {}
    for first, coefficient in left.items():
        for second, other in right.items():
            monomial = tuple(sorted(first + second, key=order))
            total[monomial] = total.get(monomial, 0) + coefficient * other
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def cofactor(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    """Return ``monomial / divisor``, if that is a monomial."""
    rest = list(monomial)
    for factor in divisor:
        position = next((i for i, atom in enumerate(rest) if atom is factor), None)
        if position is None:
            return None
        del rest[position]
    return tuple(rest)


def ring_region(*roots: Term) -> list[Term]:
    """Return the sums and products at the top of some terms, and their atoms, operands first."""
    order: dict[Term, None] = {}
    pending = list(reversed(roots))
    while pending:
        term = pending[-1]
        if _is_ring_operation(term) and (waiting := [a for a in term.args if a not in order]):
            pending += reversed(waiting)
        else:
            order[pending.pop()] = None
    return list(order)


def expand(
    roots: Sequence[Term],
    order: Callable[[Term], Any],
    most: float = math.inf,
    atom: Callable[[Term], Polynomial] = lambda term: {(term,): 1},
) -> dict[Term, Polynomial]:
    """Return the polynomial of each term of the roots' ``ring_region``.

    Whatever is not an exact sum or product is read by ``atom``. A product stays an atom if
    multiplying it out would take more than ``most`` steps, which bounds the work on any input.
    """
    found: dict[Term, Polynomial] = {}
    for term in ring_region(*roots):
        if term.op is Op.CONST and term.sort in INDEX_SORTS:
            found[term] = {(): term.payload} if term.payload else {}
        elif not _is_ring_operation(term):
            found[term] = atom(term)
        else:
            left, right = (found[arg] for arg in term.args)
            if term.op is not Op.MUL:
                found[term] = add(left, right, 1 if term.op is Op.ADD else -1)
            elif _weight(left) * _weight(right) <= most:
                found[term] = multiply(left, right, order)
            else:
                found[term] = {(term,): 1}
    return found


def to_term(monomials: Iterable[tuple[Monomial, int]], sort: Sort = Sort.INT64) -> Term:
    """Write monomials out in the order given, subtracting those with a negative coefficient."""
    result: Term | None = None
    for monomial, coefficient in monomials:
        size = coefficient if result is None else abs(coefficient)
        factors = monomial if monomial and size == 1 else (*monomial, const(size, sort))
        piece = reduce(lambda left, right: apply(Op.MUL, left, right), factors)
        op = Op.ADD if coefficient > 0 else Op.SUB
        result = piece if result is None else apply(op, result, piece)
    return const(0, sort) if result is None else result


def _is_ring_operation(term: Term) -> bool:
    return term.op in RING_OPS and term.sort in INDEX_SORTS


def _weight(polynomial: Polynomial) -> int:
    return sum(max(len(monomial), 1) for monomial in polynomial)
