"""Sums of terms with integer coefficients, and the plain way to write one down.

The prover's normal form gives equal expressions one shape. A sum here keeps every operand as it was
written, because the aim is the cheapest of the many shapes.
"""

from collections.abc import Callable, Sequence
from math import gcd
from operator import itemgetter
from typing import TypeAlias

from factfold.ir import RING_OPS, Op, Sort, Term, add, apply, const, scale

Sum: TypeAlias = dict[Term | None, int]
"""Coefficients other than zero. That of None is the constant. Sums are never changed."""

_Piece: TypeAlias = tuple[bool, Term]
"""Whether a term is added or subtracted, and the term."""


REMAINDERS = (Op.MOD, Op.FLOOR_MOD, Op.TRUNC_MOD)

_CONST, _ADD, _SUB, _MUL = Op.CONST, Op.ADD, Op.SUB, Op.MUL  # Enum look-ups are slow.
_MAX_WIDTH = 32  # A wider sum counts as one operand, which keeps long chains linear in time.
_is_added = itemgetter(0)
_FLIPPED = {Op.LT: Op.GT, Op.LE: Op.GE, Op.EQ: Op.EQ, Op.NE: Op.NE}


def shift(total: Sum, amount: int) -> Sum:
    return add(total, {None: amount}) if amount else total


def without(total: Sum, dropped: Term | None) -> Sum:
    return {term: k for term, k in total.items() if term is not dropped}


def is_number(total: Sum) -> bool:
    return len(total) == (None in total)


def common_factor(total: Sum) -> int:
    """Return the greatest divisor of every coefficient but the constant."""
    return gcd(*without(total, None).values())


def fewest_nodes(total: Sum, size: Callable[[Term], float]) -> float:
    """Return a lower bound on the nodes that writing ``total`` takes."""
    nodes: float = len(total) - 1
    factors = {1}
    for term, k in total.items():
        nodes += 1 if term is None else size(term)
        factors.add(1 if term is None else abs(k))
    return nodes + 2 * (len(factors) - 1)


def divide(total: Sum, divisor: int) -> Sum:
    """Return the floor of ``total / divisor``, for a positive divisor of the common factor."""
    return {term: k // divisor for term, k in total.items() if k // divisor}


class Sums:
    """Reads terms of one integer type as sums, and writes sums as terms.

    Summands are written in the order of their ``ages``, to which new ones are added. Writing raises
    OverflowError if a constant does not fit the type.
    """

    def __init__(self, sort: Sort, ages: dict[Term, int] | None = None) -> None:
        self.sort = sort
        self._read: dict[Term, Sum] = {}
        self._ages = {} if ages is None else ages

    def read(self, term: Term) -> Sum:
        """Return ``term`` as a sum. Read a deep term's operands first: this recurses."""
        total = self._read.get(term)
        if total is None:
            if term.op is _CONST:
                return {None: term.payload} if term.payload else {}
            total = self._open(term) if term.op in RING_OPS else {term: 1}
            if len(total) > _MAX_WIDTH or sum(map(abs, total.values())) >> 128:
                total = {term: 1}
            if term in total:
                self._age(term)
            self._read[term] = total
        return total

    def _open(self, term: Term) -> Sum:
        op = term.op
        left, right = self.read(term.args[0]), self.read(term.args[1])
        if op is not _MUL:
            return add(left, right, 1 if op is _ADD else -1)
        if is_number(right):
            return scale(left, right.get(None, 0))
        if is_number(left):
            return scale(right, left.get(None, 0))
        factors, coefficient = [], 1
        for operand, total in zip(term.args, (left, right), strict=True):
            (inner, k), *more = total.items()
            factors.append(operand if more or inner is None else inner)
            coefficient *= 1 if more else k
        return {apply(Op.MUL, *factors): coefficient}

    def _age(self, term: Term) -> int:
        return self._ages.setdefault(term, len(self._ages))

    def number(self, value: int) -> Term:
        value = self.sort.wrap(value) if self.sort.wraps else value
        if not self.sort.min <= value <= self.sort.max:
            raise OverflowError
        return const(value, self.sort)

    def write(self, total: Sum) -> Term:
        """Return ``total`` with one multiplication for each size of coefficient."""
        pieces, constant = self._pieces(total), total.get(None, 0)
        for added, _ in pieces:
            if added:
                return self._offset(self._chain(pieces), constant)
        for place, (_, term) in enumerate(pieces):
            if not constant and term.op is Op.MUL and term.args[1].op is Op.CONST:
                pieces[place] = True, term.args[0] * self.number(-term.args[1].payload)
                return self._chain(pieces)
        return self._chain([(True, self.number(constant)), *pieces])

    def write_comparison(self, op: Op, total: Sum) -> Term:
        """Return ``total < 0``, ``total == 0`` or ``total != 0``, with nothing negated."""
        factor, constant = common_factor(total), total.get(None, 0)
        if not factor or (op is not Op.LT and constant % factor):
            truth = constant < 0 if op is Op.LT else (constant == 0) == (op is Op.EQ)
            return const(truth, Sort.BOOL)
        pieces, constant = self._pieces(divide(total, factor)), constant // factor
        if op is Op.LT and constant == -1:
            op, constant = Op.LE, 0
        left = [(True, term) for added, term in pieces if added]
        right = [(True, term) for added, term in pieces if not added]
        if not left:
            return apply(_FLIPPED[op], self._chain(right), self.number(constant))
        if not right:
            return apply(op, self._chain(left), self.number(-constant))
        smaller = self._offset(self._chain(left), max(constant, 0))
        return apply(op, smaller, self._offset(self._chain(right), max(-constant, 0)))

    def _pieces(self, total: Sum) -> list[_Piece]:
        groups: dict[int | Term, list[_Piece]] = {}
        terms = [term for term in total if term is not None]
        if len(terms) == 1 and abs(total[terms[0]]) == 1:
            return [(total[terms[0]] > 0, terms[0])]
        for term in sorted(terms, key=self._age):
            factor = abs(total[term])
            groups.setdefault(term if factor == 1 else factor, []).append((total[term] > 0, term))
        pieces = []
        for size, members in groups.items():
            if not isinstance(size, int):
                pieces += members
                continue
            added = max(members, key=_is_added)[0]
            inner = self._chain(members if added else [(True, term) for _, term in members])
            pieces.append((added, apply(_MUL, inner, self.number(size))))
        return pieces

    def _offset(self, term: Term, amount: int) -> Term:
        if not amount:
            return term
        return apply(_ADD if amount > 0 else _SUB, term, self.number(abs(amount)))

    @staticmethod
    def _chain(pieces: Sequence[_Piece]) -> Term:
        """Add up pieces, of which at least one is added."""
        (_, total), *rest = sorted(pieces, key=_is_added, reverse=True)
        for added, term in rest:
            total = apply(_ADD if added else _SUB, total, term)
        return total
