"""CEGIS for guards: learn a clause from examples, prove it, and learn from what refutes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import TypeAlias

import numpy as np

from factfold.ir import (
    DIVISIONS,
    Array,
    Op,
    Scalar,
    Sort,
    Term,
    all_of,
    any_of,
    const,
    free_variables,
    postorder,
    substitute,
    tree_size,
)
from factfold.solver import Facts, Limits, Proof, minimize

from ..rules.matching import claimed_sorts
from ..rules.rule import Rule, retype
from ..rules.verification import equality
from .conditions import Conditions
from .examples import Arithmetic, Equation, Rows, joined, length, row_at, taken
from .learning import Clause, Learner

Conjunction: TypeAlias = tuple[Term, ...]

WORK = 150_000
"""Z3's work limit for a question. The first conjunction of a guard is worth ten times that."""

_ROWS_A_NAME = 2_500
_POSITIVES_A_KIND, _NEGATIVES = 256, 768
_MAX_FAILURES, _MAX_UNKNOWN = 40, 4
_MAX_CLAUSES, _MAX_NODES, _LONGEST_EXTRA = 4, 48, 5
_WITNESS_ROUNDS, _WITNESSES_DRAWN, _MAX_WITNESSES = 4, 200, 8


class GuardSearch:
    """Seeks conjunctions over ``names`` under which a rule holds at all of its types."""

    def __init__(
        self, rule: Rule, names: Sequence[Term], arithmetic: Arithmetic, limits: Limits
    ) -> None:
        self._arithmetic, self._limits = arithmetic, limits
        self._equations = {
            sort: Equation(*rule.parts_for(sort)[:2], [retype(n, sort) for n in names], arithmetic)
            for sort in claimed_sorts(rule)
        }
        divisors = {n.args[1] for n in postorder(rule.pattern, rule.result) if n.op in DIVISIONS}
        self._divisors = [name for name in names if name in divisors]
        self._conditions = Conditions(rule.pattern, rule.result, names, claimed_sorts(rule))
        self._learner = Learner(self._conditions.prices)
        self._failures = 0
        self._work = 10 * WORK
        self._positives: list[tuple[Sort, Rows]] = []
        self._negatives: dict[Sort, Rows] = {}
        for sort, equation in self._equations.items():
            self._add_examples(sort, equation)

    def clauses(
        self, known: Sequence[Conjunction], least_gain: float, at: Mapping[str, Scalar] | None
    ) -> list[Conjunction]:
        """Return ``known`` and further proved conjunctions; or one, that holds ``at`` a point.

        Each further one must cover ``least_gain`` of the examples for each of its nodes.
        """
        found = list(known)
        # Beside a guard that serves the typical case, a long alternative is only clutter.
        longest = _LONGEST_EXTRA if known and self._serves_typical_constants(known) else _MAX_NODES
        if at is not None:
            sort, equation = next(iter(self._equations.items()))
            self._failures = _MAX_FAILURES // 2  # The caller has other readings to try.
            self._learner.banned |= self._truths(row_at(equation.names, at), sort)[0] == 0
        while len(found) < (_MAX_CLAUSES + bool(known) if at is None else 1):
            self._work = WORK if found else (10 if at is None else 3) * WORK
            sought = self._where([()]) & ~self._where(found)
            is_welcome = partial(self._is_worth_adding, found, sought, least_gain, longest)
            if (conjunction := self._proved(sought, is_welcome)) is None:
                break
            found.append(conjunction)
        for place in range(len(known), len(found)) if found[1:] else ():
            # What only this conjunction covers may have a shorter description.
            old, others = found[place], found[:place] + found[place + 1 :]
            own = self._where([old]) & ~self._where(others)
            found[place] = self._proved(own, partial(_is_shorter, old), whole=True) or old
        return found

    def _serves_typical_constants(self, clauses: Sequence[Conjunction]) -> bool:
        """Tell whether a guard on constants admits more than zeros and ones."""
        guard = any_of(map(all_of, clauses))
        sizes = [name * name > 1 for name in free_variables(guard).values() if name.sort.is_int]
        return Facts([guard, *sizes]).example() is not None

    def _is_worth_adding(
        self,
        found: list[Conjunction],
        sought: Array,
        least_gain: float,
        longest: int,
        new: Conjunction,
    ) -> bool:
        gain = self._learner.share(self._where([new]) & sought)
        is_last = gain >= self._learner.share(sought)
        fits = _size(new) <= min(longest, _MAX_NODES - sum(map(_size, found)))
        return not found or (fits and gain >= least_gain * _size(new) / (8 if is_last else 1))

    def _proved(
        self, sought: Array, is_welcome: Callable[[Conjunction], bool], *, whole: bool = False
    ) -> Conjunction | None:
        """Return the best conjunction that is proved, unless the best is not welcome."""
        while self._failures < _MAX_FAILURES and sought.any() and not self._limits.stopped():
            if (clause := self._learner.best_clause(sought, whole=whole)) is None:
                return None
            if not is_welcome(conjunction := self._terms(clause)):
                return None
            status = "refuted" if self._fails_at_a_sample(conjunction) else self._check(conjunction)
            if status == "unknown":
                self._failures += _MAX_FAILURES // _MAX_UNKNOWN
                self._learner.banned[self._conditions.variants(self._ordered(clause)[-1])] = True
                # The prover is at its best with positive divisors.
                signs = [d > 0 for d in self._divisors]
                implied = {test for d in self._divisors for test in (d > 0, d >= 0, d != 0)}
                signed = (*signs, *(part for part in conjunction if part not in implied))
                if (
                    set(signed) != set(conjunction)
                    and not whole
                    and (self._where([signed]) & sought).any()
                ):
                    conjunction, status = signed, self._check(signed)
            if status == "proved":
                return conjunction
            self._failures += 1
        return None

    def is_necessary(self, guard: Term) -> bool:
        """Tell whether it is proved that the rule fails wherever the guard does, at each type."""
        self._work = WORK
        for sort, rows in self._positives:
            holds = self._arithmetic.table(rows)[retype(guard, sort)]
            # A few examples may be positive only because no probe found where they fail.
            if length(self._equations[sort].split(taken(rows, ~holds))[0]) > 2:
                return False
        return all(self._is_necessary_at(sort, retype(guard, sort)) for sort in self._equations)

    def _add_examples(self, sort: Sort, equation: Equation) -> None:
        values = equation.values
        holding, failing = equation.split(
            values.rows(equation.names, _ROWS_A_NAME * len(equation.names))
        )
        if length(holding):
            kinds = [
                taken(rows, slice(_POSITIVES_A_KIND)) for rows, _ in self._by_kind(holding, sort)
            ]
            more, near = equation.split(values.neighbours(joined(*kinds), 2 * _NEGATIVES))
            holding = values.distinct(joined(holding, more))
            failing = values.distinct(joined(taken(near, slice(_NEGATIVES // 2)), failing, near))
        for rows, weight in self._by_kind(holding, sort):
            self._positives.append((sort, rows := taken(rows, slice(_POSITIVES_A_KIND))))
            self._learner.add_positives(self._truths(rows, sort), weight / len(self._equations))
        self._negatives[sort] = failing
        self._add_negatives(taken(failing, slice(_NEGATIVES)), sort)

    def _by_kind(self, rows: Rows, sort: Sort) -> list[tuple[Rows, float]]:
        """Split examples, so that those that rest on a 0 or a 1 cannot crowd out the others."""
        numbers = [column for name, column in rows.items() if name.sort is not Sort.BOOL]
        every = np.ones(length(rows), np.bool_)
        nonzero = np.all([every, *(column != 0 for column in numbers)], axis=0)
        typical = np.all([nonzero, *(abs(column) != 1 for column in numbers)], axis=0)
        usual = np.all([nonzero, *(rows[retype(d, sort)] > 0 for d in self._divisors)], axis=0)
        kinds = [(typical & usual, 8), (usual & ~typical, 4), (nonzero & ~usual, 5), (~nonzero, 1)]
        total = sum(weight for chosen, weight in kinds if chosen.any())
        return [(taken(rows, chosen), weight / total) for chosen, weight in kinds if chosen.any()]

    def _truths(self, rows: Rows, sort: Sort) -> Array:
        return self._conditions.truths(rows, sort, self._arithmetic)

    def _add_negatives(self, rows: Rows, sort: Sort) -> None:
        if length(rows):
            self._learner.add_negatives(self._truths(rows, sort))

    def _where(self, clauses: Sequence[Conjunction]) -> Array:
        """Return the bits of the positive examples at which one of the conjunctions holds."""
        condition = any_of(map(all_of, clauses))
        words = [np.zeros(0, np.uint64)]
        for sort, rows in self._positives:
            holds = self._arithmetic.table(rows)[retype(condition, sort)]
            words.append(np.packbits(np.pad(holds, (0, -len(holds) % 64))).view(np.uint64))
        return np.concatenate(words)

    def _ordered(self, clause: Clause) -> list[int]:
        return sorted(clause, key=lambda index: (int(self._conditions.prices[index]), index))

    def _terms(self, clause: Clause) -> Conjunction:
        return tuple(map(self._conditions.term, self._ordered(clause)))

    def _fails_at_a_sample(self, conjunction: Conjunction) -> bool:
        for sort, rows in self._negatives.items():
            admitted = self._arithmetic.table(rows)[retype(all_of(conjunction), sort)]
            if admitted.any():
                self._add_negatives(taken(rows, admitted.nonzero()[0][:64]), sort)
                return True
        return False

    def _prove(self, claim: Term, given: Sequence[Term]) -> tuple[Proof, Facts]:
        facts = Facts(given, **self._arithmetic._asdict())
        return facts.prove(claim, work_limit=self._work, time_limit=self._limits.time_limit), facts

    def _check(self, conjunction: Conjunction) -> str:
        for sort, equation in self._equations.items():
            claim = equality(equation.left, equation.right, self._arithmetic.real_algebra)
            proof, facts = self._prove(claim, [retype(part, sort) for part in conjunction])
            if (
                point := minimize(proof, facts).counterexample
                if proof.status == "refuted"
                else None
            ):
                row = row_at(equation.names, point)
                near = equation.split(equation.values.neighbours(row, 63))[1]
                self._add_negatives(joined(row, near), sort)
            if not proof:
                return proof.status
        return "proved"

    def _is_necessary_at(self, sort: Sort, guard: Term) -> bool:
        """Show that where the rule holds at a few witnesses, terms in the names, the guard does."""
        equation = self._equations[sort]
        claim = equality(equation.left, equation.right, self._arithmetic.real_algebra)
        if not equation.others:
            return bool(self._prove(guard, [claim])[0])
        witnesses = list(_witnesses(equation))
        rows = taken(self._negatives[sort], slice(_NEGATIVES // 3))
        for _ in range(_WITNESS_ROUNDS):
            if (chosen := _refuting(equation, witnesses, rows)) is None:
                return False
            proof, facts = self._prove(guard, [substitute(claim, each) for each in chosen])
            if proof.counterexample is None:
                return bool(proof)
            rows = joined(rows, row_at(equation.names, minimize(proof, facts).counterexample or {}))
        return False


def _size(conjunction: Conjunction) -> int:
    return tree_size(all_of(conjunction))


def _is_shorter(old: Conjunction, new: Conjunction) -> bool:
    return _size(new) < _size(old)


def _witnesses(equation: Equation) -> Iterator[dict[Term, Term]]:
    """Yield values for the other variables, as small terms in the names."""
    choices = {name: _small_terms(name.sort, equation) for name in equation.others}
    random = equation.values.random
    for _ in range(_WITNESSES_DRAWN):
        # Squaring favours the first choices, which are the simplest.
        yield {
            name: terms[int(random.random() ** 2 * len(terms))] for name, terms in choices.items()
        }


def _small_terms(sort: Sort, equation: Equation) -> list[Term]:
    if sort is Sort.BOOL:
        return [const(False), const(True)]
    names = [name for name in equation.names if name.sort is sort]
    names += [n for n in postorder(equation.left) if n.op is Op.CONST and n.sort is sort]
    numbers = [0, 1, -1, 2, *[sort.min, sort.max] * equation.arithmetic.wraps(sort)]
    terms = [const(n if sort.is_float else sort.wrap(n), sort) for n in numbers]
    bases = [*names, *(0 - name for name in names)]
    for a, b in permutations(names, 2):
        bases += [a - b, a + b, a * b, a / b]
    return [*terms, *(term for base in bases for term in (base, base - 1, base + 1))]


def _refuting(
    equation: Equation, witnesses: list[dict[Term, Term]], rows: Rows
) -> list[dict[Term, Term]] | None:
    """Return a few witnesses such that the rule fails, at each row, at one of them."""
    table = equation.arithmetic.table(rows)
    full = {name: np.tile(column, len(witnesses)) for name, column in rows.items()}
    full |= {n: np.concatenate([table[each[n]] for each in witnesses]) for n in equation.others}
    fails = ~equation.holds_at(full).reshape(len(witnesses), -1)
    sizes = np.array([sum(map(tree_size, each.values())) for each in witnesses])
    chosen: list[dict[Term, Term]] = []
    while fails.size:
        best = int(np.argmax(fails.sum(axis=1) - sizes / (sizes.max() + 1)))
        if not fails[best].any() or len(chosen) == _MAX_WITNESSES:
            return None
        chosen.append(witnesses[best])
        fails = fails[:, ~fails[best]]
    return chosen


def disjunction(clauses: Sequence[Conjunction]) -> Term:
    """Return the guard that some conjunctions make, with what they all share written once."""
    shared = (
        [part for part in clauses[0] if all(part in set(c) for c in clauses)] if clauses else []
    )
    rests = [[part for part in clause if part not in set(shared)] for clause in clauses]
    return all_of([*shared, *[any_of(map(all_of, rests))] * all(rests)])
