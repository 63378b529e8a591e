"""One question, in the shape that Z3 and the evaluator are asked it."""

from functools import cached_property

from factfold.ir import EvaluationError, Overflow, Scalar, Term, evaluate, postorder

from .columns import Columns
from .results import Point


class Query:
    """Do the facts imply the claim? Neither holds a ``let``."""

    def __init__(
        self, claim: Term, facts: tuple[Term, ...], wrapping: bool, real_algebra: bool
    ) -> None:
        self.claim = claim
        self.facts = facts
        self.wrapping = wrapping
        self.real_algebra = real_algebra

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
        functions, overflow = point.functions, self._overflow(exact)
        try:
            return not evaluate(self.claim, point, functions=functions, overflow=overflow) and all(
                evaluate(fact, point, functions=functions, overflow=overflow) for fact in self.facts
            )
        except EvaluationError:
            return False

    def _overflow(self, exact: bool) -> Overflow:
        return "wrap" if self.wrapping else "exact" if exact else "error"
