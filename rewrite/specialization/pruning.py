"""Pruning and promoting a tree's branches, and rewriting their bodies, under the path condition."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from factfold.ir import (
    Branching,
    EvaluationError,
    Op,
    Sort,
    Specialization,
    Stage,
    Term,
    abbreviate,
    const,
    evaluate,
    free_variables,
    inline_lets,
    postorder,
    substitute,
    symbols_in,
    tree_size,
)
from factfold.solver import Facts, Point

from ..simplifier.api import simplify_safely
from .report import Log

Tree = TypeVar("Tree", bound=Branching[Any])


_RECENT = 12  # Keeping every earlier sibling among the facts would take quadratic time.
_RECALLS = 4


@dataclass(frozen=True)
class BranchPath:
    """What is known at a branch. ``tests`` are the conditions on the way, with their outcomes.

    ``older`` also holds here. It comes from siblings long past, and is consulted only for pruning.
    """

    where: str
    facts: Facts
    tests: tuple[tuple[Term, bool], ...] = ()
    older: tuple[Term, ...] = ()

    def inside(self, condition: Term) -> BranchPath:
        where = f"{self.where} / ({abbreviate(condition, 60)})"
        return BranchPath(
            where, self.facts.assume(condition), (*self.tests, (condition, True)), self.older
        )

    def past(self, missed: Sequence[Term]) -> BranchPath:
        """Return the path on which the sibling conditions whose negations are ``missed`` failed."""
        recent = missed[-_RECENT:]
        tests = (*self.tests, *((negation.args[0], False) for negation in recent))
        return BranchPath(
            self.where, self.facts.assume(recent), tests, (*self.older, *missed[:-_RECENT])
        )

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

    simplify_body: Callable[[Any, BranchPath], Any]
    log: Log

    def __call__(self, tree: Tree, path: BranchPath) -> Tree:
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

    def _simplified(self, condition: Term, path: BranchPath) -> Term:
        simpler = simplify_safely(condition, path.facts)
        if simpler is const(True) or simpler is const(False):
            return condition  # Only the prover's verdict removes or promotes a branch.
        if tree_size(simpler) >= tree_size(inline_lets(condition)):
            return condition  # The author's spelling stays unless another is shorter.
        self.log.add("simplified", path.where, condition, simpler, path.facts, condition == simpler)
        return simpler


@dataclass(frozen=True)
class StageFolder:
    """Substitutes known variables, folds decided conditions, then simplifies."""

    log: Log

    def __call__(self, stage: Stage, path: BranchPath) -> Stage:
        terms = [inline_lets(term) for term in (*stage.args, *stage.values)]
        for variable, value in _stated_equalities(path):
            terms = self._substituted(terms, variable, value, path)
        for variable, value in _forced_constants(terms, path.facts):
            terms = self._substituted(terms, variable, value, path)
        decided = self._decided_conditions(terms, path)
        terms = [self._simplified(substitute(term, decided), path) for term in terms]
        count = len(stage.args)
        return replace(stage, args=tuple(terms[:count]), values=tuple(terms[count:]))

    def _substituted(
        self, terms: list[Term], variable: Term, value: Term, path: BranchPath
    ) -> list[Term]:
        if variable.payload not in free_variables(*terms):
            return terms
        self.log.add("substituted", path.where, variable, value, path.facts, variable == value)
        return [substitute(term, {variable: value}) for term in terms]

    def _decided_conditions(self, terms: list[Term], path: BranchPath) -> dict[Term, Term]:
        """Return the outermost boolean subterms that the facts prove or refute."""
        decided: dict[Term, Term] = {}
        exposed = set(terms)
        for term in reversed(postorder(*terms)):
            if term not in exposed:
                continue
            is_open = term.sort is Sort.BOOL and term.op is not Op.CONST
            outcome = decide(path.facts, term) if is_open else None
            if outcome is None:
                exposed.update(term.args)
            else:
                decided[term] = const(outcome)
                claim = term if outcome else ~term
                self.log.add("folded", path.where, term, decided[term], path.facts, claim)
        return decided

    def _simplified(self, term: Term, path: BranchPath) -> Term:
        simpler = simplify_safely(term, path.facts) if term.args else term
        if simpler is not term:
            # A float may be NaN, which does not equal itself.
            same = (term == simpler) | (term != term) if term.sort.is_float else term == simpler
            self.log.add("simplified", path.where, term, simpler, path.facts, same)
        return simpler


def _stated_equalities(path: BranchPath) -> Iterator[tuple[Term, Term]]:
    """Yield, innermost first, what the conditions ``v == e`` on the path say that ``v`` is."""
    for condition, outcome in reversed(path.tests):
        if condition.op is not Op.EQ or condition.args[0].op is not Op.VAR:
            continue
        variable, value = condition.args[0], inline_lets(condition.args[1])
        # Equal floats can still differ, as 0.0 and -0.0 do; only a nonzero constant is safe.
        is_nonzero = value.op is Op.CONST and value.payload != 0 and not math.isnan(value.payload)
        if outcome and (not variable.sort.is_float or is_nonzero):
            yield variable, value
        elif variable.sort is Sort.BOOL:
            yield variable, ~value


def _forced_constants(terms: list[Term], facts: Facts) -> Iterator[tuple[Term, Term]]:
    """Yield each integer variable of the terms that the facts leave one value, with that value."""
    constrained = free_variables(*facts.terms)
    candidates = [
        v for name, v in free_variables(*terms).items() if name in constrained and v.sort.is_int
    ]
    example = facts.example() if candidates else None
    for variable in candidates:
        if example is not None and variable.payload in example:
            value = const(example[variable.payload], variable.sort)
            if facts.can_prove(variable == value):
                yield variable, value
