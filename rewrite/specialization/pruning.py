"""Pruning and promoting the branches of a tree under the whole path condition."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from factfold.ir import (
    Branching,
    EvaluationError,
    Specialization,
    Term,
    abbreviate,
    const,
    evaluate,
    inline_lets,
    symbols_in,
    tree_size,
)
from factfold.solver import Facts, Point

from ..simplifier.entry_points import simplify_safely
from .report import Log

Tree = TypeVar("Tree", bound=Branching[Any])


_RECENT = 12  # Keeping every earlier sibling among the facts would take quadratic time.
_RECALLS = 4


@dataclass(frozen=True)
class Path:
    """What is known at a branch. ``tests`` are the conditions on the way, with their outcomes.

    ``older`` also holds here. It comes from siblings long past, and is consulted only for pruning.
    """

    where: str
    facts: Facts
    tests: tuple[tuple[Term, bool], ...] = ()
    older: tuple[Term, ...] = ()

    def inside(self, condition: Term) -> "Path":
        where = f"{self.where} / {abbreviate(condition, 60)}"
        return Path(
            where, self.facts.assume(condition), (*self.tests, (condition, True)), self.older
        )

    def past(self, missed: Sequence[Term]) -> "Path":
        """Return the path on which the sibling conditions whose negations are ``missed`` failed."""
        recent = missed[-_RECENT:]
        tests = (*self.tests, *((negation.args[0], False) for negation in recent))
        return Path(self.where, self.facts.assume(recent), tests, (*self.older, *missed[:-_RECENT]))

    def proving(self, claim: Term) -> Facts | None:
        """Return facts of the path that imply a claim, recalling older ones as they are needed."""
        facts = self.facts
        for _ in range(_RECALLS):
            if proof := facts.prove(claim):
                return facts
            point = proof.counterexample
            broken = [] if point is None else [f for f in self.older if _is_false(f, point)]
            if not broken:
                return None
            facts = facts.assume(broken[-_RECENT:])
        return None


def _is_false(fact: Term, point: Point) -> bool:
    """Tell whether a point breaks a fact. One that lacks a name of the fact does not."""
    if not all(name in point for name, _ in symbols_in(fact)):
        return False
    try:
        return not evaluate(fact, point, functions=point.functions, overflow="exact")
    except EvaluationError:
        return False


def decide(facts: Facts, condition: Term) -> bool | None:
    """Return the value that the facts force on a condition; None if they are not known to."""
    if facts.can_prove(condition):
        return True
    return False if facts.can_prove(~condition) else None


@dataclass(frozen=True)
class Pruner:
    """The part of the pass that is the same whatever the leaves hold."""

    simplify_body: Callable[[Any, Path], Any]
    log: Log

    def __call__(self, tree: Tree, path: Path) -> Tree:
        body, waiting = tree.body, deque(tree.specializations)
        kept: list[Specialization[Tree]] = []
        start, missed = path, list[Term]()
        while waiting:
            branch = waiting.popleft()
            condition = branch.condition
            if branch.failure is not None:
                # The default's facts are contradictory and would prove anything: leave it be.
                self.log.add("unreachable", path.where, condition, None, path.facts, condition)
                return tree.rebuilt(body, [*kept, branch])
            if (facts := path.proving(condition)) is not None:
                self.log.add("promoted", path.where, condition, None, facts, condition)
                for later in waiting:
                    self.log.add("pruned", path.where, later.condition, None, facts, condition)
                body, waiting = branch.definition.body, deque(branch.definition.specializations)
                start = path = replace(path, tests=(*path.tests, (condition, True)))
                missed = []
            elif (facts := path.proving(~condition)) is not None:
                self.log.add("pruned", path.where, condition, None, facts, ~condition)
            else:
                condition = self._simplified(condition, path)
                inside = self(branch.definition, path.inside(condition))
                kept.append(replace(branch, condition=condition, definition=inside))
                missed.append(~condition)
                path = start.past(missed)
        return tree.rebuilt(self.simplify_body(body, path), kept)

    def _simplified(self, condition: Term, path: Path) -> Term:
        simpler = simplify_safely(condition, path.facts)
        if simpler is const(True) or simpler is const(False):
            return condition  # Only the prover's verdict removes or promotes a branch.
        if tree_size(simpler) >= tree_size(inline_lets(condition)):
            return condition  # The author's spelling stays unless another is shorter.
        self.log.add("simplified", path.where, condition, simpler, path.facts, condition == simpler)
        return simpler
