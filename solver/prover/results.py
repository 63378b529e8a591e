"""A question for the prover, and its answer: plain data that pickles."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from factfold.ir import (
    DIVISIONS,
    Displayable,
    EvaluationError,
    FactfoldError,
    Op,
    Overflow,
    Scalar,
    Term,
    abbreviate,
    evaluate,
    evaluate_nodes,
    postorder,
)

from ..sampling.values import Columns, Point, call_entry, zero
from ..verdicts import Status, Verdict

Tier: TypeAlias = Literal["normal form", "bounds", "sampling", "z3"]

_SHOWN_VALUES = 12


class SoundnessError(FactfoldError):
    """Two tiers of the prover disagree. This is a bug in factfold or Z3, never in the input."""


class Interval(NamedTuple):
    """Inclusive bounds on an integer; an end is None where no bound was found."""

    low: int | None
    high: int | None


@dataclass(frozen=True, slots=True, repr=False)
class Proof(Displayable, Verdict):
    """The answer to "do these facts imply that claim?". It is true only if the claim is proved.

    ``tier`` names the tier that decided, or is None if none did; ``reason`` says how, or why not.
    A refutation has a ``counterexample`` that the evaluator has confirmed. ``contradictory`` means
    that nothing satisfies the facts, so that they imply every claim. ``checked`` means that Z3 gave
    the answer or confirmed it.
    """

    claim: Term
    given: tuple[Term, ...]
    status: Status
    tier: Tier | None
    reason: str
    counterexample: Point | None = field(default=None, hash=False)
    contradictory: bool = False
    checked: bool = False

    def __str__(self) -> str:
        if not self.counterexample:
            return f"{self.status}: {self.reason}"
        values = [f"{name} = {value}" for name, value in self.counterexample.items()]
        if len(values) > _SHOWN_VALUES:
            values[_SHOWN_VALUES:] = [f"and {len(values) - _SHOWN_VALUES} more"]
        return f"{self.status} at {', '.join(values)}: {self.reason}"

    def __repr__(self) -> str:
        return f"<Proof of {abbreviate(self.claim)}: {self}>"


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

    @property
    def is_nonlinear(self) -> bool:
        return any(
            (node.op in DIVISIONS or (node.op is Op.MUL and node.args[0].op is not Op.CONST))
            and node.args[1].op is not Op.CONST
            for node in self.nodes
        )

    def point_from(self, values: dict[Term, Scalar], *, exact: bool = False) -> Point:
        """Turn the values of variable and call nodes into a point."""
        columns = Columns([{}], lambda node: [values[node]], self._overflow(exact))
        columns.compute(self.nodes, careful=True)
        return columns.point(0)

    def is_refuted_by(self, point: Point, *, exact: bool = False) -> bool:
        """Have the evaluator confirm a counterexample. Unless ``exact``, nothing may overflow."""
        overflow = self._overflow(exact)

        def call(node: Term, arguments: list[Scalar]) -> Scalar:
            return point.setdefault(call_entry(node.payload, arguments), zero(node.sort))

        try:
            if evaluate_nodes(self.claim_nodes, point, call, overflow):
                return False
            functions = point.functions if self.facts else {}
            return all(
                evaluate(f, point, functions=functions, overflow=overflow) for f in self.facts
            )
        except EvaluationError:
            return False

    def _overflow(self, exact: bool) -> Overflow:
        return "wrap" if self.wrapping else "exact" if exact else "error"
