"""The bounds tier: show that a form is non-negative by eliminating its atoms, newest first.

An atom is replaced by a bound on it (a fact, an inequality that defines a division, an arm of a
minimum), or by its value in each case of its definition. Unlike plain intervals, this keeps
cancellations. It is sound and incomplete: False only means "not shown".
"""

from collections import Counter
from collections.abc import Generator, Sequence
from math import gcd
from typing import TypeAlias

from factfold.ir import add, scale

from .forms import (
    MINIMUM,
    QUOTIENT,
    UNIT,
    Case,
    Form,
    Model,
    constant,
    is_constant,
    primitive,
    shift,
    violated,
)
from .knowledge import Bound, Knowledge

_Goal: TypeAlias = tuple[Knowledge, Form]
_Attempt: TypeAlias = Generator[_Goal, bool, bool]
"""Yields subgoals and is sent their answers, so that depth costs no Python stack."""

_LOOK_AHEAD = 3
_MAX_LOOKED_AT = 32


def shows(
    known: Knowledge, form: Form, *, patient: bool = True, models: Sequence[Model] = ()
) -> bool:
    """Search with steps in proportion to the size of the question.

    The ``models`` satisfy the facts, so a goal that is negative in one of them is not pursued.
    """
    size = len(known.atoms)
    eliminator = Eliminator(8 * size + 200 if patient else 3 * size)
    eliminator.models[known] = models
    return eliminator.nonnegative(known, form)


class Eliminator:
    """Answers goals until its steps are spent."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.models: dict[Knowledge, Sequence[Model]] = {}
        self._answers: dict[tuple[Knowledge, frozenset[tuple[int, int]]], bool] = {}

    def nonnegative(self, known: Knowledge, form: Form) -> bool:
        try:
            return self._search(known, form)
        except OverflowError:
            return False

    def _search(self, known: Knowledge, form: Form) -> bool:
        answers = self._answers
        stack = []
        while True:
            low, high = known.span(form)
            answer: bool | None = low >= 0
            if low < 0 <= high and not _fails_in(self.models.get(known, ()), form):
                form = primitive(form)
                key = (known, frozenset(form.items()))
                answer = answers.get(key)
                if answer is None:
                    self.steps -= 1 + len(form) // 16
                    if self.steps < 0:
                        return False
                    answers[key] = False  # A goal may not rest on itself.
                    stack.append((self._eliminate(known, form), key))
            while stack:
                attempt, key = stack[-1]
                try:
                    known, form = attempt.send(answer)  # type: ignore[arg-type]  # None starts it.
                    break
                except StopIteration as finished:
                    answer = answers[key] = finished.value
                    stack.pop()
            else:
                return bool(answer)

    def _eliminate(self, known: Knowledge, goal: Form) -> _Attempt:
        atom, slope = known.leading(goal)
        is_linear = known.is_linear(goal)
        if not is_linear and (stride := _stride(known, goal)) not in (UNIT, atom):
            # Address arithmetic: what a stride multiplies and what is left are linear questions.
            rate, least = known.slope(goal, stride), constant(int(known.spans[stride][0]))
            if (yield known, known.replace(goal, stride, rate, least)) and (yield known, rate):
                return True
        if is_constant(slope):
            if slope[UNIT] < 0 and is_linear and known.atoms[atom][0] is MINIMUM:
                atom = _before_choosing(known, goal)
                slope = {UNIT: goal[atom]}
            sign = 1 if slope[UNIT] > 0 else -1
        elif (yield known, slope):
            sign = 1
        else:
            sign = -1 if (yield known, scale(slope, -1)) else 0

        # A minimum that is added is non-negative exactly where both arms are.
        both_arms = sign > 0 and known.atoms[atom][0] is MINIMUM
        if both_arms:
            left, right = known.atoms[atom][1]
            if (yield known, known.replace(goal, atom, slope, right)) and (
                yield known, known.replace(goal, atom, slope, left)
            ):
                return True
        if sign:
            for bound in known.bounds_on(atom, sign):
                if not is_constant(bound[1]):
                    if (yield from _by_polynomial_bound(known, goal, slope, bound, sign)):
                        return True
                elif (yield known, _cancel(known, goal, slope, bound, sign)):
                    return True
        if both_arms or not (cases := known.cases(atom)):
            return False
        for case in cases:
            if not (yield from self._in_case(known, goal, atom, slope, case)):
                return False
        return True

    def _in_case(
        self, known: Knowledge, goal: Form, atom: int, slope: Form, case: Case
    ) -> _Attempt:
        value, conditions = case
        goal = known.replace(goal, atom, slope, value)
        if (yield known, goal):
            return True
        for condition in conditions:
            if (yield known, violated(condition)):
                return True
        if len(conditions) <= is_constant(goal):  # Assuming them would only repeat the above.
            return False
        self.steps -= 8 + len(known.atoms) // 32
        there = known.assuming(*conditions)
        self.models[there] = [
            model
            for model in self.models.get(known, ())
            if all(max(c) < len(model) and not _fails_in([model], c) for c in conditions if c)
        ]
        return there.contradictory or (yield there, goal)


def _fails_in(models: Sequence[Model], form: Form) -> bool:
    if models and max(form) < len(models[0]):
        for model in models:
            total = 0
            for atom in form:
                total += form[atom] * model[atom]
            if total < 0:
                return True
    return False


def _stride(known: Knowledge, goal: Form) -> int:
    """The non-negative atom that is a factor of most of the goal's products, if of several."""
    counts = Counter(f for atom in goal for f in known.products.get(atom, ()))
    usable = (f for f, count in counts.most_common() if count > 1 and known.spans[f][0] >= 0)
    return next(usable, UNIT)


def _before_choosing(known: Knowledge, goal: Form) -> int:
    """The atom to eliminate where the newest is a minimum that is subtracted.

    Either of its arms would do, and which one does may depend on the arms of a minimum that is
    added. So such a minimum goes first, or else the atom that has one nearest beneath it.
    """
    atoms = known.atoms
    level = [(atom, atom, goal[atom] > 0) for atom in sorted(goal, reverse=True)]
    for _ in range(_LOOK_AHEAD):
        beneath = []
        for top, atom, is_added in level[:_MAX_LOOKED_AT]:
            kind, operands = atoms[atom]
            if kind is MINIMUM and is_added:
                return top
            if kind is MINIMUM or (kind is QUOTIENT and is_constant(operands[1])):
                for operand in operands:
                    beneath += [(top, a, is_added == (k > 0)) for a, k in operand.items() if a]
        level = beneath
    return max(goal)


def _cancel(known: Knowledge, goal: Form, slope: Form, bound: Bound, sign: int) -> Form:
    """Cancel the atom between the goal and a bound on it.

    The goal is an integer, so it is enough that ``size*goal > -size``.
    """
    fact, coefficient = bound
    if is_constant(slope) and is_constant(coefficient):
        size = sign * coefficient[UNIT]
        return shift(add(scale(goal, size), fact, -sign * slope[UNIT]), size - 1)
    scaled = known.multiply(shift(goal, 1), scale(coefficient, sign))
    return shift(add(scaled, known.multiply(fact, slope), -sign), -1)


def _by_polynomial_bound(
    known: Knowledge, goal: Form, slope: Form, bound: Bound, sign: int
) -> _Attempt:
    """Use a bound such as ``n*q <= i``, where a polynomial multiplies the atom ``q``."""
    fact, coefficient = bound
    lead = coefficient[known.greatest(coefficient)]
    factor = abs(lead) // gcd(lead, *slope.values())
    times, rest = known.divide(scale(slope, factor), coefficient)
    if times and (yield known, times):
        if (yield known, add(scale(goal, factor), known.multiply(times, fact), -1)):
            return True
    return bool(rest) and (yield known, _cancel(known, goal, slope, bound, sign))
