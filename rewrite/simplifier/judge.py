"""The simplifier's questions to the prover, within one allowance of work and time."""

import time
from collections.abc import Sequence
from math import inf

from factfold.ir import Term, inline_lets
from factfold.solver import Facts, Proof

from ..rules.verification import same_value
from .decisions import Decider
from .effort import Effort


class Judge:
    """Asks the cheap tiers first, and Z3 for as many questions as the effort allows."""

    def __init__(self, root: Term, facts: Facts, effort: Effort, time_limit: float | None) -> None:
        self.facts = facts
        self.conditions = tuple(map(inline_lets, facts.terms))
        self.decider = Decider(root, facts)
        self._calls = effort.z3_calls
        self._work = effort.z3_work
        self._deadline = inf if time_limit is None else time.monotonic() + time_limit

    def expired(self) -> bool:
        return time.monotonic() >= self._deadline

    def holds(self, claim: Term) -> bool:
        return bool(self._prove(self.facts, claim))

    def equal(self, old: Term, new: Term, conditions: Sequence[Term] = ()) -> Proof:
        """Try to prove that ``new`` can stand for ``old`` wherever ``conditions`` hold too."""
        facts = self.facts.assume(conditions) if conditions else self.facts
        return self._prove(facts, same_value(old, new))

    def _prove(self, facts: Facts, claim: Term) -> Proof:
        proof = facts.prove(claim, work_limit=0)
        if proof.status != "unknown" or not self._calls or self.expired():
            return proof
        self._calls -= 1
        left = None if self._deadline == inf else max(0, self._deadline - time.monotonic())
        return facts.prove(claim, work_limit=self._work, time_limit=left)
