"""Settling one node from the facts alone, with the prover's cheap tiers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from factfold.ir import (
    DIVISIONS,
    EvaluationError,
    Op,
    Sort,
    Term,
    apply,
    apply_op,
    const,
    postorder,
)
from factfold.solver import Facts

from .arrangement import positive_divisor
from .steps import Change
from .sums import REMAINDERS, Sums, add, shift, without

_POINTS_DRAWN, _STRIDE = 48, 4


class Decider:
    """Decides subterms of ``root``. A failed proof is slow, so a few points are tried first."""

    def __init__(self, root: Term, facts: Facts) -> None:
        self._root = root
        self._facts = facts

    def decide(self, term: Term, sums: Sums | None = None) -> Change | None:
        """Return a proved change of ``term`` to a constant, an operand or a plain sum."""
        with suppress(OverflowError):
            for new in self._outcomes(term, sums):
                claim = apply(Op.EQ, term, new)
                if term.sort is Sort.BOOL:
                    claim = term if new.payload else ~term
                elif term.op in (Op.MIN, Op.MAX):
                    other = term.args[term.args[0] is new]
                    claim = new <= other if term.op is Op.MIN else new >= other
                if all(self._values(claim)) and (proof := self._facts.prove(claim, work_limit=0)):
                    return Change(term, new, proof=proof)
        return None

    def _outcomes(self, term: Term, sums: Sums | None) -> Iterator[Term]:
        if term.sort is Sort.BOOL:
            yield from (const(True), const(False))
        elif term.sort.is_int and term.op in (Op.MIN, Op.MAX):
            yield from term.args
        elif term.sort.is_int and (term.op in DIVISIONS or term.op in (Op.VAR, Op.CALL)):
            yield from (const(value, term.sort) for value in self._only_value(term))
            if sums and (divisor := positive_divisor(term)):
                yield from self._without_division(term, divisor, sums)
            elif term.op in REMAINDERS:
                yield term.args[0]

    def _without_division(self, term: Term, c: int, sums: Sums) -> Iterator[Term]:
        """Split the dividend into a multiple of ``c`` and a rest whose quotient may be known."""
        dividend = sums.read(term.args[0])
        whole = {part: k // c for part, k in without(dividend, None).items() if k % c == 0}
        if whole or term.op in REMAINDERS:
            for quotient in self._only_value(sums.write(add(dividend, whole, -c)) / c):
                total = shift(whole, quotient)
                yield sums.write(add(dividend, total, -c) if term.op in REMAINDERS else total)

    def _only_value(self, term: Term) -> Iterator[int]:
        """Yield the one value that an integer term seems to have, if there is one."""
        values = set(self._values(term)) or set(self._facts.bounds(term))
        if len(values) == 1 and (value := values.pop()) is not None:
            if term.sort.min <= value <= term.sort.max:
                yield value

    @cached_property
    def _columns(self) -> dict[Term, Sequence[Any]]:
        variables = [node for node in postorder(self._root) if node.op is Op.VAR]
        points = self._facts.samples(*variables, count=_POINTS_DRAWN)
        points = points[:: _STRIDE if len(points) > 4 * _STRIDE else 1]
        return {v: [point[v.payload] for point in points] for v in variables}

    def _values(self, term: Term) -> Sequence[Any]:
        """Return the values at the points, or none if the term has a call or may be undefined."""
        columns = self._columns
        count = len(next(iter(columns.values()), [None]))
        for node in () if term in columns else postorder(term):
            if node not in columns:
                columns[node] = [node.payload] * count if node.op is Op.CONST else []
                if node.args and node.op is not Op.CALL:
                    rows = zip(*[columns[arg] for arg in node.args], strict=False)
                    with suppress(EvaluationError):
                        columns[node] = [apply_op(node, row, "exact") for row in rows]
        return columns[term]
