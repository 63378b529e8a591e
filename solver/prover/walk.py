"""Local search for a point at which some forms are all non-negative.

Each step takes a form that is negative, follows one path from it down to a variable, working out on
the way what each atom would have to be, and sets that variable. This finds the narrow windows that
random points miss. It is only a heuristic: the evaluator confirms what it finds.
"""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from math import prod
from random import Random

from factfold.ir import Op

from ..sampling.values import Point
from .forms import (
    IS_ZERO,
    LEAF,
    MINIMUM,
    NONNEGATIVE,
    PRODUCT,
    QUOTIENT,
    SELECT,
    UNIT,
    Atoms,
    Form,
    Model,
)

_VAR = Op.VAR
_MAX_VALUE = 1 << 70
_MANY_PATHS = 1 << 30
_CHANGES_A_STEP = 64
_MISSES_KEPT = 8
_random = Random(0)
_DICE = [_random.getrandbits(16) for _ in range(251)]  # Rolling a real generator is slower.


class Walk:
    """Only terms whose leaves are all variables can be walked; check ``is_possible`` first.

    ``near_misses`` are the latest points at which only the last of the wanted forms was negative.
    """

    def __init__(self, table: Atoms, wanted: Sequence[Form], start: Point) -> None:
        self._table = table
        self._wanted = wanted
        self._values = [1] * len(table.atoms)
        self._rolls = self._steps = 0
        self._violation: tuple[Form, int] | None = None
        self.near_misses: deque[Model] = deque(maxlen=_MISSES_KEPT)
        self._program = [(at, *atom) for at, atom in enumerate(table.atoms) if atom[0] is not LEAF]
        self.jump(start)

    def jump(self, point: Point) -> None:
        self._violation = None
        for atom, variable in self._table.leaves.items():
            self._values[atom] = int(point.get(variable.payload, 0))

    @staticmethod
    def is_possible(table: Atoms) -> bool:
        return all(leaf.op is _VAR and not leaf.sort.is_float for leaf in table.leaves.values())

    def advance(self, steps: int) -> Point | None:
        """Take up to that many steps, and return the point if it is reached."""
        for _ in range(steps):
            if self._violation:
                self._move(*self._violation)
            self._evaluate()
            for form in self._wanted:
                if (value := self._value(form)) < 0:
                    self._violation = form, -value
                    if form is self._wanted[-1]:
                        self.near_misses.appendleft(self._values.copy())
                    break
            else:
                point, values = Point(), self._values
                for atom, leaf in self._table.leaves.items():
                    point[leaf.payload] = values[atom] if leaf.sort.is_int else bool(values[atom])
                return point
        return None

    def _value(self, form: Form) -> int:
        values, total = self._values, 0
        for atom in form:
            total += form[atom] * values[atom]
        return total

    def _evaluate(self) -> None:
        values = self._values
        for atom, kind, operands in self._program:
            if kind is PRODUCT:
                value = prod([values[factor] for factor in self._table.products[atom]])
                values[atom] = value if -_MAX_VALUE < value < _MAX_VALUE else 0
                continue
            value, form = 0, operands[0]
            for part in form:
                value += form[part] * values[part]
            if kind is MINIMUM or kind is QUOTIENT:
                other, form = 0, operands[1]
                for part in form:
                    other += form[part] * values[part]
                if kind is QUOTIENT:
                    value = value // other if other > 0 else other and -(value // -other)
                elif other < value:
                    value = other
            elif kind is NONNEGATIVE:
                value = value >= 0
            elif kind is IS_ZERO:
                value = value == 0
            elif kind is SELECT:
                value = self._value(operands[1 if value else 2])
            values[atom] = value if -_MAX_VALUE < value < _MAX_VALUE else 0

    @cached_property
    def _side_effects(self) -> list[int]:
        """For each atom, the fewest paths by which a variable in it reaches the wanted forms.

        Moving a variable that has few is least likely to undo what earlier steps did.
        """
        products, paths = self._table.products, [0] * len(self._values)
        below = [
            (atom, products.get(atom) or [part for form in operands for part in form])
            for atom, _, operands in self._program
        ]
        for form in self._wanted:
            for atom in form:
                paths[atom] += 1
        for atom, parts in reversed(below):
            count = min(paths[atom], _MANY_PATHS)
            for part in parts:
                paths[part] += count
        paths[UNIT] = _MANY_PATHS**2
        for atom, parts in below:
            paths[atom] = min(map(paths.__getitem__, parts))
        return paths

    def _roll(self, sides: int) -> int:
        self._rolls = rolls = self._rolls + 1
        return (_DICE[rolls % 251] + rolls // 251) % sides

    def _move(self, form: Form, change: int) -> None:
        """Try to change the value of a form by that much."""
        values, spans, atoms = self._values, self._table.spans, self._table.atoms
        pending, moved = [(form, change)], {UNIT}
        self._steps += 1
        for _ in range(_CHANGES_A_STEP + len(values)):
            if not pending:
                break
            form, change = pending.pop()
            free: list[int] = []
            size = abs(change)
            for atom, coefficient in form.items():
                if atom not in moved and values[atom] != spans[atom][coefficient * change > 0]:
                    # Favour atoms that need not overshoot.
                    free += (atom, atom, atom) if -size <= coefficient <= size else (atom,)
            if not free or not change:
                continue
            atom = free[0]
            if atom != free[-1]:
                roll = self._roll(4 * len(free))
                atom = free[start := roll >> 2]
                if roll & 3 and len(self._program) > 2:
                    atom = min(free[start:] + free[:start], key=self._side_effects.__getitem__)
            size = -(size // -abs(form[atom]))
            kind = atoms[atom][0]
            if kind is MINIMUM and self._steps > 1 and not self._roll(3):
                size += size + self._roll(4) * self._steps  # Room for the steps that follow.
            goal = values[atom] + (size if form[atom] * change > 0 else -size)
            low, high = spans[atom]
            goal = int(low if goal < low else high if goal > high else goal)
            if kind is LEAF:
                moved.add(atom)
                values[atom] = goal
            else:
                pending += self._changes(atom, goal)

    def _changes(self, atom: int, goal: int) -> list[tuple[Form, int]]:
        """Return changes to an atom's operands that would give it the value."""
        kind, operands = self._table.atoms[atom]
        if kind is MINIMUM:
            if goal < self._values[atom]:
                arm = operands[self._roll(2)]
                return [(arm, goal - self._value(arm))]
            return [(arm, short) for arm in operands if (short := goal - self._value(arm)) > 0]
        if kind is PRODUCT:
            factors = list(self._table.products[atom])
            chosen = factors.pop(self._roll(len(factors)))
            if not (others := prod(self._values[factor] for factor in factors)):
                return [({factor: 1}, 1) for factor in factors if not self._values[factor]]
            return [({chosen: others}, goal - self._values[atom])]
        first = operands[0]
        now = self._value(first)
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
