"""Settling one node from the facts alone, with the prover's cheap tiers."""

from collections.abc import Iterator
from contextlib import suppress

from factfold.ir import DIVISIONS, Op, Sort, Term, apply, const
from factfold.solver import Facts

from .arrangement import positive_divisor
from .steps import Change
from .sums import Sums, add, shift, without

_REMAINDERS = (Op.MOD, Op.FLOOR_MOD, Op.TRUNC_MOD)


def decide(term: Term, facts: Facts, sums: Sums | None) -> Change | None:
    """Return a proved change of ``term`` to a constant, an operand or a sum without a division."""
    with suppress(OverflowError):
        for new in _outcomes(term, facts, sums):
            claim = apply(Op.EQ, term, new)
            if term.sort is Sort.BOOL:
                claim = term if new.payload else ~term
            elif term.op in (Op.MIN, Op.MAX):
                other = term.args[term.args[0] is new]
                claim = new <= other if term.op is Op.MIN else new >= other
            if proof := facts.prove(claim, work_limit=0):
                return Change(term, new, proof=proof)
    return None


def _outcomes(term: Term, facts: Facts, sums: Sums | None) -> Iterator[Term]:
    if term.sort is Sort.BOOL:
        yield from (const(True), const(False))
    elif not term.sort.is_int:
        return
    elif term.op in (Op.MIN, Op.MAX):
        yield from term.args
    elif sums and (divisor := positive_divisor(term)):
        yield from _without_division(term, divisor, facts, sums)
    elif term.op in DIVISIONS or term.op in (Op.VAR, Op.CALL):
        if (value := _only_value(term, facts)) is not None:
            yield const(value, term.sort)
        if term.op in _REMAINDERS:
            yield term.args[0]


def _without_division(term: Term, divisor: int, facts: Facts, sums: Sums) -> Iterator[Term]:
    """Split the dividend into a multiple of the divisor and a rest whose quotient may be known."""
    dividend = sums.read(term.args[0])
    whole = {part: k // divisor for part, k in without(dividend, None).items() if k % divisor == 0}
    rest = sums.write(add(dividend, whole, -divisor))
    if (quotient := _only_value(rest / divisor, facts)) is not None:
        whole = shift(whole, quotient)
        yield sums.write(add(dividend, whole, -divisor) if term.op in _REMAINDERS else whole)
    elif term.op in _REMAINDERS and facts.terms:
        if (value := _only_value(term, facts)) is not None:
            yield sums.number(value)


def _only_value(term: Term, facts: Facts) -> int | None:
    low, high = facts.bounds(term)
    return (
        low if low is not None and low == high and term.sort.min <= low <= term.sort.max else None
    )
