"""A linear consequence of an equation between addresses with symbolic strides.

Z3 is weak on products of unknowns, but addresses are numbers in a mixed radix: ``q*n + r == 0``
with ``|r| < |n|`` forces ``q == 0`` and ``r == 0``. Taking off one digit at a time leaves no
product.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product
from math import gcd

from factfold.ir import Op, Term, all_of, apply, as_size, const, fold, postorder

_Polynomial = dict[tuple[Term, ...], int]
_MOST_MONOMIALS = 64
_MOST_DIGITS = 6


def linear_consequence(difference: Term, indices: Collection[Term]) -> Term | None:
    """A linear condition that ``difference == 0`` implies; None if that is linear already."""
    ages = {term: age for age, term in enumerate(postorder(difference))}
    polynomial = fold(difference, lambda term, operands: _expand(term, operands, ages))
    if _is_linear(polynomial):
        return None
    return _vanishes(polynomial, set(indices), _MOST_DIGITS)


def _vanishes(polynomial: _Polynomial, indices: set[Term], digits: int) -> Term:
    if _is_linear(polynomial):
        return apply(Op.EQ, _spell(polynomial), 0)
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


def _split(polynomial: _Polynomial, radix: Term, indices: set[Term], digits: int) -> Term:
    quotient: _Polynomial = {}
    remainder: _Polynomial = {}
    for monomial, coefficient in polynomial.items():
        at = next((at for at, atom in enumerate(monomial) if atom is radix), None)
        if at is None:
            remainder[monomial] = coefficient
        else:
            quotient[monomial[:at] + monomial[at + 1 :]] = coefficient
    rest, unit = _spell(remainder), radix * gcd(*quotient.values())
    is_large = ((rest >= unit) & (rest >= -unit)) | ((rest <= unit) & (rest <= -unit))
    return is_large | (apply(Op.EQ, rest, 0) & _vanishes(quotient, indices, digits))


def _expand(term: Term, operands: Sequence[_Polynomial], ages: dict[Term, int]) -> _Polynomial:
    sums: Counter[tuple[Term, ...]] = Counter()
    if not term.sort.is_int or term.sort.wraps:
        return {(term,): 1}
    if term.op is Op.CONST:
        sums[()] = term.payload
    elif term.op is Op.ADD or term.op is Op.SUB:
        sums.update(operands[0])
        (sums.update if term.op is Op.ADD else sums.subtract)(operands[1])
    elif term.op is Op.MUL and _weight(operands[0]) * _weight(operands[1]) <= _MOST_MONOMIALS:
        for (left, a), (right, b) in product(*(operand.items() for operand in operands)):
            sums[tuple(sorted(left + right, key=ages.__getitem__))] += a * b
    else:
        return {(term,): 1}
    return {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}


def _weight(polynomial: _Polynomial) -> int:
    return len(polynomial) + max(map(len, polynomial), default=0)


def _is_linear(polynomial: _Polynomial) -> bool:
    return all(len(monomial) < 2 for monomial in polynomial)


def _spell(linear: _Polynomial) -> Term:
    parts = (atoms[0] * scale if atoms else as_size(scale) for atoms, scale in linear.items())
    return sum(parts, as_size(0))
