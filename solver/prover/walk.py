"""Guided sampling: walk from a point towards one at which some forms are all non-negative.

Each step takes a form that is negative, follows one path from it down to a variable, working out on
the way what each atom would have to be, and sets that variable. This finds the narrow windows that
random points miss. It is only a heuristic: the evaluator confirms what it finds.
"""

from collections.abc import Sequence
from math import prod
from random import Random
from typing import Any

from factfold.ir import Op, Sort

from .atoms import IS_ZERO, LEAF, MINIMUM, NONNEGATIVE, PRODUCT, QUOTIENT, SELECT, Atoms
from .forms import ZERO, Form
from .results import Point

_MAX_VALUE = 1 << 70
_random = Random(0)
_DICE = [_random.getrandbits(16) for _ in range(251)]  # Rolling a real generator is slower.


class Walk:
    """Only terms whose leaves are all variables can be walked; check ``is_possible`` first."""

    def __init__(self, table: Atoms, wanted: Sequence[Form], start: Point) -> None:
        self._table = table
        self._wanted = wanted
        self._values = [1] * len(table.atoms)
        self._rolls = 0
        self._program: list[tuple[Any, ...]] = [
            (atom, kind, *[operand.items() for operand in (*operands, ZERO, ZERO)[:2]])
            for atom, (kind, operands) in enumerate(table.atoms)
            if kind is not LEAF
        ]
        self.jump(start)

    def jump(self, point: Point) -> None:
        for atom, variable in self._table.leaves.items():
            self._values[atom] = int(point.get(variable.payload, 0))

    @staticmethod
    def is_possible(table: Atoms) -> bool:
        return all(leaf.op is Op.VAR and not leaf.sort.is_float for leaf in table.leaves.values())

    def advance(self, steps: int) -> Point | None:
        """Take up to that many steps, and return the point if it is reached."""
        for _ in range(steps):
            self._evaluate()
            for form in self._wanted:
                if (value := self._value(form)) < 0:
                    self._move(form, -value)
                    break
            else:
                return Point(
                    (leaf.payload, bool(value) if leaf.sort is Sort.BOOL else value)
                    for atom, leaf in self._table.leaves.items()
                    for value in [self._values[atom]]
                )
        return None

    def _value(self, form: Form) -> int:
        values, total = self._values, 0
        for atom, coefficient in form.items():
            total += coefficient * values[atom]
        return total

    def _evaluate(self) -> None:
        values = self._values
        for atom, kind, first, second in self._program:
            value = other = 0
            for part, coefficient in first:
                value += coefficient * values[part]
            for part, coefficient in second:
                other += coefficient * values[part]
            if kind is MINIMUM:
                value = value if value < other else other
            elif kind is QUOTIENT:
                value = value // other if other > 0 else other and -(value // -other)
            elif kind is NONNEGATIVE:
                value = value >= 0
            elif kind is IS_ZERO:
                value = value == 0
            elif kind is SELECT:
                value = other if value else self._value(self._table.atoms[atom].operands[2])
            elif kind is PRODUCT:
                value = prod(values[factor] for factor in self._table.products[atom])
            values[atom] = value if -_MAX_VALUE < value < _MAX_VALUE else 0

    def _roll(self, sides: int) -> int:
        self._rolls += 1
        return (_DICE[self._rolls % len(_DICE)] + self._rolls // len(_DICE)) % sides

    def _move(self, form: Form, change: int) -> None:
        """Try to change the value of a form by that much."""
        values, spans = self._values, self._table.spans
        pending, moved = [(form, change)], set()
        while pending:
            form, change = pending.pop()
            free = []
            for atom, coefficient in form.items():
                if values[atom] != spans[atom][coefficient * change > 0] and atom not in moved:
                    free.append(atom)
                    if abs(coefficient) <= abs(change):  # Favour atoms that need not overshoot.
                        free += (atom, atom)
            if free and change:
                moved.add(atom := free[self._roll(len(free))])
                size = -(abs(change) // -abs(form[atom]))
                goal = values[atom] + (size if form[atom] * change > 0 else -size)
                low, high = spans[atom]
                pending += self._set(atom, int(min(max(goal, low), high)))

    def _set(self, atom: int, goal: int) -> list[tuple[Form, int]]:
        """Set a variable, or return changes to an atom's operands that would give it the value."""
        kind, operands = self._table.atoms[atom]
        if kind is LEAF:
            self._values[atom] = goal
            return []
        if kind is PRODUCT:
            factors = list(self._table.products[atom])
            chosen = factors.pop(self._roll(len(factors)))
            if not (others := prod(self._values[factor] for factor in factors)):
                return [({factor: 1}, 1) for factor in factors if not self._values[factor]]
            return [({chosen: others}, goal - self._values[atom])]
        first = operands[0]
        now = self._value(first)
        if kind is MINIMUM:
            if goal < self._values[atom]:
                operands = (operands[self._roll(2)],)
                return [(arm, goal - self._value(arm)) for arm in operands]
            return [(arm, short) for arm in operands if (short := goal - self._value(arm)) > 0]
        if kind is QUOTIENT:
            divisor = self._value(operands[1])
            if not divisor or (any(operands[1]) and not self._roll(3)):
                return [(operands[1], self._step())]
            remainder = (0, abs(divisor) - 1, now % abs(divisor))[self._roll(3)]
            return [(first, goal * divisor + remainder - now)]
        if kind is NONNEGATIVE:
            margin = 0 if self._roll(2) else abs(self._step())
            return [(first, margin - now if goal else -1 - margin - now)]
        if kind is IS_ZERO:
            return [(first, -now if goal else self._step())]
        if kind is SELECT:
            arms = [(arm, goal - self._value(arm)) for arm in operands[1:]]
            taken, other = arms if now else arms[::-1]
            if any(taken[0]) and self._roll(2):
                return [taken]
            return [(first, 1 - 2 * now), other]
        return [(first, goal - now)]

    def _step(self) -> int:
        """A change whose size does not matter; larger ones get past roundings."""
        return (1, -1, 1, -1, 2, -3, 9, -17, 130, -1001)[self._roll(10)]
