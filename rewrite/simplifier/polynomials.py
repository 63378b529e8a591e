"""Polynomial algebra in SymPy: expanding, factoring, cancelling and using equations.

SymPy sees only its own sparse polynomials over opaque symbols, never a division, a minimum or a
remainder. What comes back is a guess, which the caller proves.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from factfold.ir import (
    DIVISIONS,
    INDEX_SORTS,
    RING_OPS,
    Op,
    Term,
    add,
    apply,
    expand,
    postorder,
    ring_region,
)

from .sums import REMAINDERS, Sum, Sums

_MAX_MONOMIALS = 256
_MAX_FACTORED = 24  # Factoring cannot be interrupted for long, but it can take long.
_MAX_SYMBOLS = 16
_MAX_DEGREE = 12


def _is_product(term: Term) -> bool:
    return term.op is Op.MUL and all(arg.op is not Op.CONST for arg in term.args)


def polynomial_parts(term: Term, equations: Sequence[Term]) -> Iterator[tuple[Term, list[Term]]]:
    """Yield the subterms on which polynomial algebra may gain, each with the equations about it."""
    nodes = postorder(term)
    outermost = {term, *(arg for node in nodes if node.op not in RING_OPS for arg in node.args)}
    regions = [(equation, ring_region(equation)) for equation in equations]
    for node in nodes:
        divides = node.op in DIVISIONS and node.args[1].op is not Op.CONST
        if node.sort in INDEX_SORTS and (divides or (node.op in RING_OPS and node in outermost)):
            region = ring_region(*node.args) if divides else ring_region(node)
            symbols = {part for part in region if part.op not in (*RING_OPS, Op.CONST)}
            related = [pair for pair in regions if len(symbols.intersection(pair[1])) > 1]
            parts = [*region, *(part for _, other in related for part in other)]
            if sum(map(_is_product, parts)) > (not divides):
                yield node, [equation for equation, _ in related]


def equal_forms(term: Term, equations: Sequence[Term]) -> list[Term]:
    """Return terms that are likely to equal ``term`` where each of ``equations`` is zero."""
    forms: list[Term] = []
    with suppress(OverflowError):
        operands = term.args if term.op in DIVISIONS else (term,)
        ring = _Ring([*operands, *equations])
        zeros = [ring.read[equation] for equation in equations]
        polynomials = [ring.read[operand] for operand in operands]
        variants = [polynomials, *_solved(polynomials, zeros)]
        for variant in variants:
            forms += ring.divisions(term.op, *variant) if variant[1:] else ring.forms(variant[0])
    return forms


def _solved(polynomials: list[Any], zeros: Sequence[Any]) -> Iterator[list[Any]]:
    """Yield the polynomials with one equation solved for one of its monomials."""
    for zero in zeros:
        for monomial, k in zero.terms():
            if abs(k) == 1 and any(monomial):
                lead = zero.ring({monomial: k})
                yield [p - p.div([lead])[0][0] * zero if p else p for p in polynomials]


class _Ring:
    """Terms as polynomials in their other subterms. Too large a one raises OverflowError."""

    def __init__(self, terms: Sequence[Term]) -> None:
        from sympy import ZZ
        from sympy.polys.rings import PolyRing

        nodes = ring_region(*terms)
        self._sums = Sums(terms[0].sort)
        self._symbols = [node for node in nodes if node.op not in (*RING_OPS, Op.CONST)]
        if not 0 < len(self._symbols) <= _MAX_SYMBOLS:
            raise OverflowError
        ring = PolyRing([f"s{place}" for place in range(len(self._symbols))], ZZ)
        place = {symbol: index for index, symbol in enumerate(self._symbols)}
        expanded = expand(terms, lambda atom: place.get(atom, -1), _MAX_MONOMIALS * _MAX_DEGREE)
        self.read: dict[Term, Any] = {}
        for term in terms:
            monomials = expanded[term]
            if len(monomials) > _MAX_MONOMIALS or any(
                len(atoms) > _MAX_DEGREE or not place.keys() >= set(atoms) for atoms in monomials
            ):
                raise OverflowError
            powers = ((Counter(atoms), k) for atoms, k in monomials.items())
            self.read[term] = ring({tuple(power[s] for s in place): k for power, k in powers})

    def forms(self, polynomial: Any) -> list[Term]:
        """Return the polynomial expanded and, if it has factors, factored."""
        forms = [self._write(polynomial)]
        if 1 < len(polynomial) <= _MAX_FACTORED:
            content, powers = polynomial.factor_list()
            factors = [self._write(factor) for factor, power in powers for _ in range(power)]
            if len(factors) > 1:
                forms.append(self._sums.write({reduce(_times, factors): int(content)}))
        return forms

    def divisions(self, op: Op, dividend: Any, divisor: Any) -> Iterator[Term]:
        """Yield a division without the multiples of its divisor, and without a common factor."""
        if not dividend or not divisor:
            return
        (whole,), rest = dividend.div([divisor])
        part = apply(op, self._write(rest), self._write(divisor)) if rest else self._sums.number(0)
        yield part if op in REMAINDERS else self._write(whole) + part
        if op not in REMAINDERS:
            yield self._write(whole)
        else:
            yield self._write(rest)
        common, top, bottom = dividend.cofactors(divisor)
        if common != 1:
            part = apply(op, self._write(top), self._write(bottom))
            yield part * self._write(common) if op in REMAINDERS else part

    def _write(self, polynomial: Any) -> Term:
        total: Sum = {}
        for powers, k in polynomial.terms():
            factors = [
                s for s, power in zip(self._symbols, powers, strict=True) for _ in range(power)
            ]
            total = add(total, {reduce(_times, factors) if factors else None: int(k)})
        return self._sums.write(total)


def _times(left: Term, right: Term) -> Term:
    return apply(Op.MUL, left, right)
