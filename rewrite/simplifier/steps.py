"""The steps that one simplification has taken so far."""

from collections.abc import Callable
from typing import NamedTuple

from factfold.ir import Term, substitute
from factfold.solver import Proof

from ..egraph.explanations import Step
from ..rules.rule import Rule


class Replacement(NamedTuple):
    """``old`` equals ``new``, by a rule, by a proof, or else for the ``reason`` given."""

    old: Term
    new: Term
    rule: Rule | None = None
    proof: Proof | None = None
    reason: str = "constants"


class Journal:
    """The steps so far. Writing out the whole term at each is left out unless ``with_terms``."""

    def __init__(self, *, with_terms: bool) -> None:
        self.steps: list[Step] = []
        self.context: tuple[Term, dict[Term, Term], Term] | None = None
        """While one piece is searched: the whole, its finished pieces, and that piece."""
        self._with_terms = with_terms

    def record(self, stage: str, change: Replacement, after: Callable[[], Term]) -> None:
        old, new, rule, proof, reason = change
        reason = rule.name if rule else f"proved by {proof.tier}" if proof else reason
        term = after() if self._with_terms else None
        if term is not None and self.context:
            whole, finished, piece = self.context
            term = substitute(whole, finished | {piece: term})
        self.steps.append(Step(stage, reason, old, new, term, rule, proof))
