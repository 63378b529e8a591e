"""The sampling tier: a search for a counterexample among points that satisfy the facts.

Each step takes a form that is negative, follows one path from it down to a variable, working out on
the way what each atom would have to be, and sets that variable. This finds the narrow windows that
random points miss. It is only a heuristic: the evaluator confirms what it finds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count, cycle, islice
from math import prod
from random import Random
from typing import Any

from factfold.ir import Op, Overflow, Scalar, Sort, Term

from ..sampling.values import COUNT, Columns, NearConstants, Point, usual_column, zero
from .forms import (
    IS_ZERO,
    LEAF,
    MINIMUM,
    NONNEGATIVE,
    PRODUCT,
    QUOTIENT,
    SELECT,
    UNIT,
    ZERO,
    Atoms,
    Form,
    content,
)
from .knowledge import Knowledge
from .results import Query

_Chooser = Callable[[Term], Sequence[Scalar]]

_MAX_VALUES = 400_000  # Huge terms get fewer points.
_SMALL_TERM = 200  # No unnoticed overflow can make the numbers in such a term costly.
_POSITIONS = 61
_VAR = Op.VAR
_MAX_CONFIRMATIONS = 6

_MAX_VALUE = 1 << 70
_random = Random(0)
_DICE = [_random.getrandbits(16) for _ in range(251)]  # Rolling a real generator is slower.


class Sampler:
    """Draws points under fixed facts. The same question always gets the same points."""

    def __init__(
        self, facts: tuple[Term, ...], nodes: list[Term], known: Knowledge, wrapping: bool
    ) -> None:
        self._facts = facts
        self._nodes = nodes
        self._known = known
        self._overflow: Overflow = "wrap" if wrapping else "error"

    @cached_property
    def first(self) -> Point | None:
        """A point that satisfies the facts, as near to the origin as was easily found."""
        found = self._draw(lambda node: [zero(node.sort)], 1) or self.pool
        return found[0] if found else None

    @cached_property
    def pool(self) -> list[Point]:
        size = _affordable(self._nodes)
        return self._draw(_usual(0), size) or self._draw(NearConstants(self._nodes), size)

    def extend(self, start: Point) -> Point | None:
        """Return ``start`` with values for the names that it lacks, if the facts then hold."""
        return next(iter(self._draw(lambda node: [zero(node.sort)], 1, start)), None)

    def glance(self, query: Query) -> Point | None:
        """Try one point: most false claims are false almost everywhere."""
        if self.first is None:
            return None
        point = Point(self.first)
        for node in query.claim_nodes:
            if node.op is _VAR and node.payload not in point:
                point[node.payload] = zero(node.sort)
        return point if query.is_refuted_by(point) else None

    def refute(self, query: Query) -> tuple[Point | None, dict[Term, int]]:
        """Try the usual values, then values near the query's constants.

        Also return the arm that won at all the usual values, for each min and max that has one.
        """
        nodes, winners = query.claim_nodes, {}
        if pool := self.pool:
            points = list(islice(cycle(pool), _affordable(nodes)))
            columns = Columns(points, _usual(len(pool[0])), self._overflow)
            if (point := _counterexample(query, columns)) is not None:
                return point, {}
            winners = _winners(columns.values)
        choose = NearConstants(every := [*nodes, *self._nodes])
        if points := self._draw(choose, _affordable(every)):
            return _counterexample(query, Columns(points, choose, self._overflow)), winners
        return None, winners

    def samples(self, nodes: list[Term], seeds: list[Point]) -> list[Point]:
        """Extend points that satisfy the facts, so that each of the nodes has a value at them."""
        points = list(islice(cycle(seeds), _affordable(nodes)))
        if not points:
            return []
        columns = Columns(points, _usual(len(points[0])), self._overflow)
        columns.compute(nodes, careful=True)
        return [
            columns.point(index) for index in range(len(points)) if index not in columns.spoiled
        ]

    def _draw(self, choose: _Chooser, size: int, start: Point | None = None) -> list[Point]:
        """Give the facts' variables values one by one, and keep the points that satisfy them."""
        if not self._facts:
            return [start or Point()] * size
        known = self._known
        variables = [node for node in self._nodes if node.op is Op.VAR]
        variables.sort(key=lambda node: known.numbers.get(node, 0))
        points: list[dict[str, Scalar]] = [dict(start or ()) for _ in range(size)]
        assigned: list[dict[int, int]] = [{} for _ in range(size)]
        for variable in variables:
            atom = known.numbers.get(variable) if not variable.sort.is_float else None
            for point, atoms, value in zip(points, assigned, choose(variable), strict=False):
                if variable.payload in point:
                    value = point[variable.payload]
                    atoms.update({atom: int(value)} if atom else {})
                elif atom:
                    atoms[atom] = variable.sort.wrap(self._fitted(atom, int(value), atoms))
                    value = type(value)(atoms[atom])
                point[variable.payload] = value
        columns = Columns(points, choose, self._overflow)
        columns.compute(self._nodes, careful=True)
        truths = zip(*[columns.values[fact] for fact in self._facts], strict=True)
        return [
            columns.point(index)
            for index, holds in enumerate(map(all, truths))
            if holds and index not in columns.spoiled
        ]

    def _fitted(self, atom: int, value: int, assigned: dict[int, int]) -> int:
        """Move a value to where the bounds by earlier variables allow it."""
        known = self._known
        low, high = map(int, known.spans[atom])
        assigned[atom] = 0
        for form, slope in (*known.bounds.get(atom, ()), *known.bounds.get(-atom, ())):
            rest, factor = self._value(form, assigned), self._value(slope, assigned)
            if rest is not None and factor:
                if factor > 0:
                    low = max(low, -(rest // factor))
                else:
                    high = min(high, rest // -factor)
        if low >= high:
            return low
        if not low <= value <= high:
            distance = abs(value) // 2 % (high - low + 1)
            value = low + distance if value < low else high - distance
        multiple = known.solved.get(atom, {})
        if (step := content(multiple)) > 1:
            value += (multiple.get(UNIT, 0) - value) % step
            return value if value <= high else value - step
        return value

    def _value(self, form: Form, assigned: dict[int, int]) -> int | None:
        try:
            return sum(
                coefficient * prod([assigned[factor] for factor in self._known.factors(atom)])
                for atom, coefficient in form.items()
            )
        except KeyError:
            return None


def _counterexample(query: Query, columns: Columns) -> Point | None:
    columns.compute(query.claim_nodes, careful=len(query.claim_nodes) > _SMALL_TERM)
    truths = enumerate(columns.values[query.claim])
    failing = (index for index, holds in truths if not holds and index not in columns.spoiled)
    candidates = map(columns.point, islice(failing, _MAX_CONFIRMATIONS))
    return next(filter(query.is_refuted_by, candidates), None)


def _winners(values: dict[Term, Sequence[Scalar]]) -> dict[Term, int]:
    return {
        node: index
        for node, column in values.items()
        if node.op is Op.MIN or node.op is Op.MAX
        for index, arm in enumerate(node.args)
        if column == list(values[arm])
    }


def _usual(position: int) -> _Chooser:
    positions = count(position)
    return lambda node: usual_column(node.sort, next(positions) % _POSITIONS)


def _affordable(nodes: list[Term]) -> int:
    return max(4, min(COUNT, _MAX_VALUES // (len(nodes) + 1)))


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
