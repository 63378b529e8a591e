"""Rewriting a stage's arguments and values with what is known on the path to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from factfold.ir import (
    Op,
    Sort,
    Stage,
    Term,
    const,
    free_variables,
    inline_lets,
    postorder,
    substitute,
)
from factfold.solver import Facts

from ..simplifier.entry_points import simplify_safely
from .pruning import Path, decide
from .report import Log


@dataclass(frozen=True)
class StageFolder:
    """Substitutes known variables, folds decided conditions, then simplifies."""

    log: Log

    def __call__(self, stage: Stage, path: Path) -> Stage:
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
        self, terms: list[Term], variable: Term, value: Term, path: Path
    ) -> list[Term]:
        if variable.payload not in free_variables(*terms):
            return terms
        self.log.add("substituted", path.where, variable, value, path.facts, variable == value)
        return [substitute(term, {variable: value}) for term in terms]

    def _decided_conditions(self, terms: list[Term], path: Path) -> dict[Term, Term]:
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

    def _simplified(self, term: Term, path: Path) -> Term:
        simpler = simplify_safely(term, path.facts) if term.args else term
        if simpler is not term:
            # A float may be NaN, which does not equal itself.
            same = (term == simpler) | (term != term) if term.sort.is_float else term == simpler
            self.log.add("simplified", path.where, term, simpler, path.facts, same)
        return simpler


def _stated_equalities(path: Path) -> Iterator[tuple[Term, Term]]:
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
