"""The sampling tier: points that satisfy the facts, and a search among them for a refutation."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count, cycle, islice
from math import prod

from factfold.ir import Op, Overflow, Scalar, Term

from .candidates import COUNT, NearConstants, usual_column, zero
from .columns import Columns
from .forms import UNIT, Form, content
from .knowledge import Knowledge
from .query import Query
from .results import Point

_Chooser = Callable[[Term], Sequence[Scalar]]

_MAX_VALUES = 400_000  # Huge terms get fewer points.
_SMALL_TERM = 200  # No unnoticed overflow can make the numbers in such a term costly.
_POSITIONS = 61
_VAR = Op.VAR
_MAX_CONFIRMATIONS = 6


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
