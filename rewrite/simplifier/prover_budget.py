"""The simplifier's questions to the prover, within one allowance of work and time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from factfold.ir import (
    Op,
    Sort,
    Term,
    apply,
    postorder,
    rebuild,
    var,
)
from factfold.solver import Facts, IncrementalProver, Limits, Proof

from ..rules.verification import same_value
from .effort import Effort
from .premises import premises_of
from .safety import adds_undefined, can_overflow, in_range, is_wide, new_hazards

_NARROW_WINDOW, _WIDE_WINDOW = 24, 256
_MOST_NARROWED = 8  # The range of a long sum is slow to prove, and seldom holds.


class ProverBudget:
    """Asks the cheap tiers first, and Z3 for as many questions as the effort allows.

    If ``safe``, a result must also have a value wherever the input had one.
    """

    def __init__(self, facts: Facts, effort: Effort, time_limit: float | None, safe: bool) -> None:
        self.facts = facts
        self.safe = safe
        self.premises = premises_of(facts)
        self.quick = IncrementalProver(facts)
        self._calls = effort.z3_calls
        self._work = effort.z3_work
        self._has_narrowed = False
        self.limits = Limits.start(time_limit)

    def expired(self) -> bool:
        return self.limits.stopped()

    def holds(self, claim: Term) -> bool:
        return bool(self.quick.prove(claim) or self._prove(self.facts, claim))

    def holds_at_once(self, claim: Term) -> bool:
        return self.quick.prove(claim, patient=False) is not None

    def admits(self, old: Term, new: Term, *, afresh: bool = False) -> bool:
        """Tell whether ``new``, which equals ``old``, is also safe to compute in its place.

        A term that was written ``afresh`` may have other types and operators than ``old``.
        """
        if self.safe:
            hazards = new_hazards(old, new)
            if not all(map(can_overflow, hazards)):
                return False
            return self.facts.wrapping or self._cannot_overflow(hazards, old)
        if afresh and adds_undefined(old, new):
            return False
        if self.facts.wrapping or not (self._has_narrowed or (afresh and is_wide(old))):
            return True
        hazards = [n for n in new_hazards(old, new) if n.sort is Sort.INT32 and can_overflow(n)]
        if len(hazards) > _MOST_NARROWED or not self._cannot_overflow(hazards, old):
            return False
        # What has been moved to int32 must not be rearranged into an overflow by a later step.
        self._has_narrowed |= bool(hazards)
        return True

    def _cannot_overflow(self, nodes: list[Term], old: Term) -> bool:
        if not nodes:
            return True
        facts = self.facts.assume([in_range(n) for n in postorder(old) if can_overflow(n)])
        return all(self._prove(facts, in_range(node)) for node in nodes)

    def equal(self, old: Term, new: Term, conditions: Sequence[Term] = ()) -> Proof:
        """Try to prove that ``new`` can stand for ``old`` wherever ``conditions`` hold too."""
        claim = same_value(old, new)
        if conditions:
            facts = self.facts.assume(conditions)
            return IncrementalProver(facts).prove(claim) or self._prove(facts, claim)
        return self.quick.prove(claim) or self._prove(self.facts, claim)

    def identical(self, old: Term, new: Term, *, is_small: bool, with_z3: bool) -> Proof:
        """Try to prove two terms equal, in a time independent of their depth."""
        claim = apply(Op.EQ, old, new)
        if is_small and (quick := self.quick.prove(claim)):
            return quick
        no_facts = Facts(wrapping=self.facts.wrapping)
        general = _generalized(claim, _NARROW_WINDOW)
        if general is not claim:
            if proof := no_facts.prove(general, work_limit=0):
                return proof
            general = _generalized(claim, _WIDE_WINDOW)
        return self._prove(no_facts, general, with_z3=with_z3)

    def _prove(self, facts: Facts, claim: Term, *, with_z3: bool = True) -> Proof:
        proof = facts.prove(claim, work_limit=0)
        if proof.status != "unknown" or not with_z3 or not self._calls or self.expired():
            return proof
        self._calls -= 1
        return facts.prove(claim, work_limit=self._work, time_limit=self.limits.time_limit)


def _generalized(claim: Term, window: int) -> Term:
    """Keep the ``window`` operators nearest the root, and put variables for what lies below."""
    kept = dict.fromkeys(islice(_breadth_first(claim), window))
    below = dict.fromkeys(arg for node in kept for arg in node.args if arg.args and arg not in kept)
    done = {node: var(f"subterm {place}", node.sort) for place, node in enumerate(below)}
    stack = [claim] if below else []
    while stack:
        if pending := [arg for arg in stack[-1].args if arg.args and arg not in done]:
            stack += pending
        else:
            node = stack.pop()
            done[node] = rebuild(node, [done.get(arg, arg) for arg in node.args])
    return done.get(claim, claim)


def _breadth_first(root: Term) -> Iterator[Term]:
    seen, queue = {root}, deque([root])
    while queue:
        yield (node := queue.popleft())
        fresh = [arg for arg in dict.fromkeys(node.args) if arg.args and arg not in seen]
        seen.update(fresh)
        queue += fresh
