"""Arithmetic on sizes, kept as expanded polynomials so that equal sizes are one term."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from ..terms import (
    COMPARISONS,
    Op,
    Polynomial,
    Sort,
    Term,
    add,
    apply,
    as_size,
    cofactor,
    const,
    expand,
    format_term,
    inline_lets,
    postorder,
    rebuild,
    to_term,
)
from .errors import GraphError

Size: TypeAlias = Term | int | str


# A longer product stays unexpanded, which bounds the work on any input.
_MOST_MONOMIALS = 256

_INFIX = {Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, *COMPARISONS}

ZERO = const(0, Sort.INT64)
ONE = const(1, Sort.INT64)


def size(amount: Any) -> Term:
    """Return an int64 term for a number, text, a term or a SymPy expression."""
    if type(amount) is int:
        return _constant(amount)
    return amount if isinstance(amount, Term) and amount.sort is Sort.INT64 else as_size(amount)


@lru_cache(maxsize=4096)
def _constant(number: int) -> Term:
    return as_size(number)


def known(term: Term) -> int | None:
    """Return a constant size's value, and None for any other."""
    return term.payload if term.op is Op.CONST and isinstance(term.payload, int) else None


def as_cost(amount: Any) -> Term:
    """Return a cost: a size, or a float64 constant for a fraction such as 0.5 milliseconds."""
    if not isinstance(amount, float):
        return size(amount)
    if not 0 <= amount < math.inf:
        raise GraphError(f"a cost must be a finite number from 0 up, not {amount}")
    return size(int(amount)) if amount.is_integer() else const(amount)


def size_text(term: Term) -> str:
    return format_term(term, default=Sort.INT64)


def size_label(term: Term) -> str:
    """Return a term's text for people: without the parentheses around the whole."""
    text = size_text(term)
    return text[1:-1] if term.op in _INFIX and text.startswith("(") else text


def plus(left: Size, right: Size) -> Term:
    return _combine(Op.ADD, size(left), size(right))


def minus(left: Size, right: Size) -> Term:
    return _combine(Op.SUB, size(left), size(right))


def times(left: Size, right: Size) -> Term:
    return _combine(Op.MUL, size(left), size(right))


def quotient(left: Size, right: Size) -> Term:
    """Return ``left // right``."""
    exact = exact_quotient(size(left), size(right))
    return _combine(Op.FLOOR_DIV, size(left), size(right)) if exact is None else exact


def larger(left: Term, right: Term) -> Term:
    excess = known(minus(left, right))
    if excess is None:
        return apply(Op.MAX, left, right)
    return left if excess >= 0 else right


def total(terms: Iterable[Size]) -> Term:
    return reduce(plus, terms, ZERO)


def product(terms: Iterable[Size]) -> Term:
    return reduce(times, terms, ONE)


def same_size(left: Term, right: Term) -> bool:
    """Whether two sizes are equal as polynomials."""
    return left is right or minus(left, right) is ZERO


def differ(left: Term, right: Term) -> bool:
    """Whether two sizes are unequal whatever their symbols are."""
    return left is not right and bool(known(minus(left, right)))


def exact_quotient(left: Term, right: Term) -> Term | None:
    """Return ``left / right`` if ``right`` is one monomial that divides each of ``left``'s."""
    divisor = _expand(right)
    if len(divisor) != 1:
        return ONE if divisor and same_size(left, right) else None
    ((factors, multiple),) = divisor.items()
    result: Polynomial = {}
    for monomial, coefficient in _expand(left).items():
        if (rest := cofactor(monomial, factors)) is None or coefficient % multiple:
            return None
        result[rest] = coefficient // multiple
    return _spell(result)


@lru_cache(maxsize=1 << 16)
def _combine(op: Op, left: Term, right: Term) -> Term:
    first, second = known(left), known(right)
    if first is not None and second is not None and op is not Op.FLOOR_DIV:
        exact = {Op.ADD: first + second, Op.SUB: first - second, Op.MUL: first * second}
        return size(exact[op])
    return _spell(_expand(apply(op, left, right)))


@lru_cache(maxsize=4096)
def _expand(term: Term) -> Polynomial:
    def atom(node: Term) -> Polynomial:
        return quotients.get(node, {(node,): 1})

    root, quotients = inline_lets(term), dict[Term, Polynomial]()
    for node in postorder(root):
        if node.op is Op.FLOOR_DIV and node.sort is Sort.INT64:
            operands = expand(node.args, _spelling, _MOST_MONOMIALS, atom)
            quotients[node] = _quotient(node, *(_spell(operands[arg]) for arg in node.args))
    return expand([root], _spelling, _MOST_MONOMIALS, atom)[root]


def _quotient(like: Term, top: Term, bottom: Term) -> Polynomial:
    numerator, denominator = known(top), known(bottom)
    if numerator is not None and denominator:
        return add({}, {(): numerator // denominator})
    return {(rebuild(like, (top, bottom)),): 1}


@lru_cache(maxsize=4096)
def _spelling(atom: Term) -> str:
    """Order atoms by their text, so that a size is spelled alike in every process."""
    return size_text(atom)


def _spell(polynomial: Polynomial) -> Term:
    def order(monomial: tuple[Term, ...]) -> tuple[bool, int, list[str]]:
        return polynomial[monomial] < 0, -len(monomial), [*map(_spelling, monomial)]

    return to_term((monomial, polynomial[monomial]) for monomial in sorted(polynomial, key=order))
