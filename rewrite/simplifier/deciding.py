"""Replacing a term by a constant, an operand or a plain sum, where the facts leave no choice."""

from collections.abc import Iterator
from contextlib import suppress

from factfold.ir import DIVISIONS, Op, Sort, Term, add, apply, cast, const, has_intrinsic
from factfold.solver import IncrementalProver

from .arrangement import positive_divisor
from .steps import Replacement
from .sums import REMAINDERS, Sums, shift, without

_TRUE, _FALSE = const(True), const(False)
_EQ, _NOT, _MIN, _MAX, _CAST = Op.EQ, Op.NOT, Op.MIN, Op.MAX, Op.CAST  # Enum look-ups are slow.
_LE, _AND, _OR, _BOOL = Op.LE, Op.AND, Op.OR, Sort.BOOL
_ORDERED = frozenset({_MIN, _MAX, Op.LT, Op.LE, Op.GT, Op.GE})
_AT_MOST = (Op.LE, Op.GT)  # These state or deny left <= right, and the others right <= left.
_WEAK = (Op.LE, Op.GE)
DECIDABLE = frozenset({_MIN, _MAX, _CAST, Op.VAR, Op.CALL, *DIVISIONS})
"""The operators on integers that may be decided."""


def decide(
    term: Term, prover: IncrementalProver, sums: Sums | None = None, *, patient: bool = False
) -> Replacement | None:
    """Return a proved change of ``term``, whose operands have been decided as far as they can."""
    if term.args and term.args[0].sort.is_float and not term.sort.is_float:
        if (exact := prover.without_floats(term)) is not term:
            return Replacement(term, exact, reason="the floats are exact")
    if term.op in _ORDERED and term.args[0].sort.is_int and not patient and not has_intrinsic(term):
        return _by_order(term, prover)
    with suppress(OverflowError):
        for new, claim in _outcomes(term, prover, sums, patient):
            if proof := prover.prove(claim, patient=patient):
                return Replacement(term, new, proof=proof)
    return None


def _by_order(term: Term, prover: IncrementalProver) -> Replacement | None:
    op, (left, right) = term.op, term.args
    if op is _MIN or op is _MAX:
        if found := prover.order(left, right, 0):
            smaller, larger = (left, right) if found[0] else (right, left)
            proof = prover.proof(apply(_LE, smaller, larger), found[1])
            return Replacement(term, smaller if op is _MIN else larger, proof=proof)
    elif found := prover.order(*((left, right) if op in _AT_MOST else (right, left)), 1):
        holds = found[0] == (op in _WEAK)
        proof = prover.proof(term if holds else apply(_NOT, term), found[1])
        return Replacement(term, _TRUE if holds else _FALSE, proof=proof)
    return None


def _outcomes(
    term: Term, prover: IncrementalProver, sums: Sums | None, patient: bool
) -> Iterator[tuple[Term, Term]]:
    """Yield candidates, each with a claim that shows it to equal ``term``."""
    op, sort = term.op, term.sort
    if sort is _BOOL:
        if patient or op not in (_AND, _NOT):
            yield _TRUE, term
        if patient or op not in (_OR, _NOT):
            yield _FALSE, apply(_NOT, term)
    elif not sort.is_int or op not in DECIDABLE:
        return
    elif op is _MIN or op is _MAX:
        for smaller, larger in (term.args, term.args[::-1]):
            yield smaller if op is _MIN else larger, apply(_LE, smaller, larger)
    else:
        for new in _plainer(term, prover, sums):
            yield new, apply(_EQ, term, new)


def _plainer(term: Term, prover: IncrementalProver, sums: Sums | None) -> Iterator[Term]:
    sort = term.sort
    if (value := prover.value(term)) is not None:
        if sort.min <= value <= sort.max:
            yield const(value, sort)
    elif term.op is _CAST:
        inner = term.args[0]
        if inner.op is _CAST and inner.sort.is_int and not inner.args[0].sort.is_float:
            yield cast(sort, inner.args[0])
    elif term.op in DIVISIONS and prover.is_linear_in(term, term.args[0]):
        if sums and (divisor := positive_divisor(term, DIVISIONS)):
            yield from _without_division(term, divisor, prover, sums)
        elif term.op in REMAINDERS:
            yield term.args[0]


def _without_division(term: Term, c: int, prover: IncrementalProver, sums: Sums) -> Iterator[Term]:
    """Split the dividend into a multiple of ``c`` and a rest whose quotient is known."""
    dividend = sums.read(term.args[0])
    whole = {part: k // c for part, k in without(dividend, None).items() if k % c == 0}
    if (quotient := prover.value(sums.write(add(dividend, whole, -c)) / c)) is not None:
        total = shift(whole, quotient)
        yield sums.write(add(dividend, total, -c) if term.op in REMAINDERS else total)
