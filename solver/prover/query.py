"""One question, in the shape that Z3 and the evaluator are asked it."""

from functools import cached_property
from typing import Any

from factfold.ir import (
    COMPARISONS,
    DIVISIONS,
    MEANINGS,
    EvaluationError,
    Op,
    Overflow,
    Scalar,
    Term,
    apply_op,
    evaluate,
    postorder,
)

from .candidates import zero
from .columns import Columns
from .results import Point, call_entry

_CONST, _VAR = Op.CONST, Op.VAR  # Looking up a member of an enum is slow.
_BINARY = {
    op: MEANINGS[op]
    for op in (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.AND, *DIVISIONS, *COMPARISONS)
}


class Query:
    """Do the facts imply the claim? Neither holds a ``let``."""

    def __init__(
        self, claim: Term, facts: tuple[Term, ...], wrapping: bool, real_algebra: bool
    ) -> None:
        self.claim = claim
        self.facts = facts
        self.wrapping = wrapping
        self.real_algebra = real_algebra
        self.claim_nodes = postorder(claim)

    @cached_property
    def nodes(self) -> list[Term]:
        return postorder(*self.facts, self.claim)

    def point_from(self, values: dict[Term, Scalar], *, exact: bool = False) -> Point:
        """Turn the values of variable and call nodes into a point."""
        columns = Columns([{}], lambda node: [values[node]], self._overflow(exact))
        columns.compute(self.nodes, careful=True)
        return columns.point(0)

    def is_refuted_by(self, point: Point, *, exact: bool = False) -> bool:
        """Have the evaluator confirm a counterexample. Unless ``exact``, nothing may overflow."""
        overflow = self._overflow(exact)
        try:
            if _value(self.claim_nodes, point, overflow):
                return False
            functions = point.functions if self.facts else {}
            return all(
                evaluate(f, point, functions=functions, overflow=overflow) for f in self.facts
            )
        except EvaluationError:
            return False

    def _overflow(self, exact: bool) -> Overflow:
        return "wrap" if self.wrapping else "exact" if exact else "error"


def _value(nodes: list[Term], point: Point, overflow: Overflow) -> Scalar:
    """``evaluate`` for nodes that are already in order, and a point known to be in range."""
    values: dict[Term, Any] = {}
    for node in nodes:
        op, args, sort = node.op, node.args, node.sort
        if op is _CONST:
            value = node.payload
        elif op is _VAR:
            value = point[node.payload]
        elif op in _BINARY and not sort.is_float:
            value = _BINARY[op](values[args[0]], values[args[1]])
            if not sort.min <= value <= sort.max:
                value = apply_op(node, [values[arg] for arg in args], overflow)
        elif op is Op.CALL:
            entry = call_entry(node.payload, [values[arg] for arg in args])
            value = point.setdefault(entry, zero(sort))
        else:
            value = apply_op(node, [values[arg] for arg in args], overflow)
        values[node] = value
    result: Scalar = values[nodes[-1]]
    return result
