"""The sampling tier: a search for a counterexample among points that satisfy the facts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count, cycle, islice

from factfold.ir import EvaluationError, Op, Overflow, Scalar, Term, evaluate_each

from ..sampling.values import COUNT, Columns, NearConstants, Point, call_entry, usual_column, zero
from .forms import (
    UNIT,
    Form,
    content,
)
from .knowledge import Knowledge
from .results import Query
from .walk import Walk

_Chooser = Callable[[Term], Sequence[Scalar]]

_MAX_VALUES = 400_000  # Huge terms get fewer points.
_SMALL_TERM = 200  # No unnoticed overflow can make the numbers in such a term costly.
_POSITIONS = 61
_VAR = Op.VAR
_MAX_CONFIRMATIONS = 6
_WALK_TO_FACTS = 12


class Sampler:
    """Draws points under fixed facts. The same question always gets the same points."""

    def __init__(
        self,
        facts: tuple[Term, ...],
        nodes: list[Term],
        known: Knowledge,
        wrapping: bool,
        forms: Sequence[Form] = (),
    ) -> None:
        """The ``forms`` are all non-negative where the facts hold."""
        self._forms = forms
        self._facts = facts
        self._nodes = nodes
        self._known = known
        self._overflow: Overflow = "wrap" if wrapping else "error"

    @cached_property
    def first(self) -> Point | None:
        """A point that satisfies the facts, as near to the origin as was easily found."""
        point = self._nearest(Point())
        if self._satisfies(point):
            return point
        if self._forms and Walk.is_possible(self._known):
            steps = min(_WALK_TO_FACTS + 4 * len(self._forms), _MAX_VALUES // len(self._nodes))
            found = Walk(self._known, self._forms, point).advance(steps)
            if found is not None and self._satisfies(point := Point(point | found)):
                return point
        return self.pool[0] if self.pool else None

    @cached_property
    def pool(self) -> list[Point]:
        size = _affordable(self._nodes)
        return self._draw(_usual(0), size) or self._draw(NearConstants(self._nodes), size)

    def extend(self, start: Point) -> Point | None:
        """Return ``start`` with values for the names that it lacks, if the facts then hold."""
        point = self._nearest(start)
        return point if self._satisfies(point) else None

    @cached_property
    def variables(self) -> list[Term]:
        """The facts' variables, each after those that bound it."""
        numbers = self._known.numbers
        found = [node for node in self._nodes if node.op is _VAR]
        return sorted(found, key=lambda node: numbers.get(node, 0))

    def _nearest(self, start: Point) -> Point:
        """Give each variable that ``start`` lacks the allowed value that is nearest to 0."""
        point, assigned = Point(start), dict[int, int]()
        for variable in self.variables:
            name, sort = variable.payload, variable.sort
            atom = None if sort.is_float else self._known.numbers.get(variable)
            if atom and name not in point:
                value = self._fitted(atom, 0, assigned)
                point[name] = sort.wrap(value) if sort.is_int else bool(value)
            point.setdefault(name, zero(sort))
            if atom:
                assigned[atom] = int(point[name])
        return point

    def _satisfies(self, point: Point) -> bool:
        """Tell whether the facts hold. Calls that the point lacks are added to it as 0."""

        def call(node: Term, arguments: list[Scalar]) -> Scalar:
            return point.setdefault(call_entry(node.payload, arguments), zero(node.sort))

        try:
            values = evaluate_each(self._nodes, point, call, self._overflow)
        except EvaluationError:
            return False
        return all(map(values.__getitem__, self._facts))

    def glance(self, query: Query) -> Point | None:
        """Try one point: most false claims are false almost everywhere."""
        if (first := self.first) is None:
            return None
        point = Point(first)
        for node in query.claim_nodes:
            if node.op is _VAR and node.payload not in point:
                point[node.payload] = 0 if node.sort.is_int else zero(node.sort)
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

    def _draw(self, choose: _Chooser, size: int) -> list[Point]:
        """Give the facts' variables values one by one, and keep the points that satisfy them."""
        if not self._facts:
            return [Point()] * size
        known = self._known
        points: list[dict[str, Scalar]] = [{} for _ in range(size)]
        assigned: list[dict[int, int]] = [{} for _ in range(size)]
        for variable in self.variables:
            atom = known.numbers.get(variable) if not variable.sort.is_float else None
            for point, atoms, value in zip(points, assigned, choose(variable), strict=False):
                if atom:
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
        total, factors = 0, self._known.factors
        for atom, value in form.items():
            for factor in factors(atom):
                if factor not in assigned:
                    return None
                value *= assigned[factor]
            total += value
        return total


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
