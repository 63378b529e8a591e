"""Pruning and promoting the branches of a tree under the whole path condition."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from factfold.ir import Branching, Specialization, Term, abbreviate, const, inline_lets, tree_size
from factfold.solver import Facts

from .report import Log

Tree = TypeVar("Tree", bound=Branching[Any])


@dataclass(frozen=True)
class Path:
    """What is known at a branch. ``tests`` are the conditions on the way, with their outcomes."""

    where: str
    facts: Facts
    tests: tuple[tuple[Term, bool], ...] = ()

    def after(self, condition: Term, outcome: bool) -> "Path":
        facts = self.facts.assume(condition if outcome else ~condition)
        where = f"{self.where} / {abbreviate(condition, 60)}" if outcome else self.where
        return Path(where, facts, (*self.tests, (condition, outcome)))

    def decide(self, condition: Term) -> bool | None:
        """Return the value that the facts force on a condition; None if they are not known to."""
        if self.facts.can_prove(condition):
            return True
        return False if self.facts.can_prove(~condition) else None


@dataclass(frozen=True)
class Pruner:
    """The part of the pass that is the same whatever the leaves hold."""

    simplify_condition: Callable[[Term, Facts], Term]
    simplify_body: Callable[[Any, Path], Any]
    log: Log

    def __call__(self, tree: Tree, path: Path) -> Tree:
        body, waiting = tree.body, deque(tree.specializations)
        kept: list[Specialization[Tree]] = []
        while waiting:
            branch = waiting.popleft()
            condition = branch.condition
            if branch.failure is not None:
                # The default's facts are contradictory and would prove anything: leave it be.
                self.log.add("unreachable", path.where, condition, None, path.facts, condition)
                return tree.rebuilt(body, [*kept, branch])
            outcome = path.decide(condition)
            if outcome is None:
                condition = self._simplified(condition, path)
                inside = self(branch.definition, path.after(condition, True))
                kept.append(replace(branch, condition=condition, definition=inside))
                path = path.after(condition, False)
            elif outcome:
                self.log.add("promoted", path.where, condition, None, path.facts, condition)
                for later in waiting:
                    self.log.add("pruned", path.where, later.condition, None, path.facts, condition)
                body, waiting = branch.definition.body, deque(branch.definition.specializations)
                path = replace(path, tests=(*path.tests, (condition, True)))
            else:
                self.log.add("pruned", path.where, condition, None, path.facts, ~condition)
        return tree.rebuilt(self.simplify_body(body, path), kept)

    def _simplified(self, condition: Term, path: Path) -> Term:
        simpler = self.simplify_condition(condition, path.facts)
        if simpler is const(True) or simpler is const(False):
            return condition  # Only the prover's verdict removes or promotes a branch.
        if tree_size(simpler) >= tree_size(inline_lets(condition)):
            return condition  # The author's spelling stays unless another is shorter.
        self.log.add("simplified", path.where, condition, simpler, path.facts, condition == simpler)
        return simpler
