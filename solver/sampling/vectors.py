"""Many sample points at once, in NumPy: near the places where terms turn, or uniform in a box."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from factfold.ir import (
    COMPARISONS,
    Array,
    BoxBounds,
    Op,
    Scalar,
    Term,
    as_vector,
    estimate,
    postorder,
)

from .values import Point

_COUNT = 256
_ROUNDS = 4
_LARGEST = 1 << 24  # Points further out would overflow the hashes of guesses.
_STRIDE = 48


@cache
def _draws(seed: int) -> Array:
    """Return the same random numbers on every machine and with every NumPy."""
    mixed = (np.arange(_COUNT, dtype=np.uint64) + np.uint64(seed * _COUNT + 1)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed ^ (mixed >> np.uint64(27))) >> np.uint64(40), np.int64)


class SampleTable:
    """Estimates of terms at some points. A call's depend on its arguments and on the point."""

    def __init__(self, variables: dict[Term, Array], salts: Array) -> None:
        self.variables = variables
        self.salts = salts
        self._values = dict(variables)

    def __getitem__(self, term: Term) -> Array:
        values = self._values
        if term not in values:
            self.compute(postorder(term))
        return values[term]

    def compute(self, nodes: Sequence[Term]) -> None:
        values = self._values
        for node in nodes:
            if node in values:
                continue
            if node.op is Op.CONST:
                values[node] = as_vector([node.payload], node.sort).repeat(len(self.salts))
            else:
                values[node] = self.operate(node, [values[arg] for arg in node.args])

    def operate(self, node: Term, operands: Sequence[Array]) -> Array:
        if node.op is not Op.CALL:
            return estimate(node, operands)
        mixed = self.salts + sum(node.payload.encode())
        for operand in operands:
            mixed = mixed * 31 + operand.astype(np.int64)
        values: Array = _draws(0)[mixed % _COUNT] % 64 - 16 * node.sort.is_signed
        return (
            values.astype(np.float64)
            if node.sort.is_float
            else values
            if node.sort.is_int
            else values % 2 == 0
        )

    def rows(self, chosen: Array) -> "SampleTable":
        return SampleTable(
            {v: column[chosen] for v, column in self.variables.items()}, self.salts[chosen]
        )

    def joined(self, other: "SampleTable") -> "SampleTable":
        columns = {v: np.concatenate([c, other.variables[v]]) for v, c in self.variables.items()}
        return SampleTable(columns, np.concatenate([self.salts, other.salts]))

    def with_point(self, point: Mapping[str, Scalar]) -> "SampleTable":
        """Return the table with one more point; what that does not name is as at the first."""
        columns = {
            v: as_vector([point[v.payload]], v.sort) if v.payload in point else column[:1]
            for v, column in self.variables.items()
        }
        return self.joined(SampleTable(columns, self.salts[:1]))


def uniform_points(
    condition: Term, box: Mapping[str, tuple[int, int]], count: int, seed: int
) -> Array:
    """Return up to ``count`` uniform points that meet the condition; all, if the box is small."""
    if math.prod(high - low + 1 for low, high in box.values()) <= count:
        every = list(itertools.product(*(range(low, high + 1) for low, high in box.values())))
        points = np.array(every, np.int64).reshape(len(every), len(box))
    else:
        lows, highs = np.array(list(box.values()), np.int64).T
        points = np.random.default_rng(seed).integers(
            lows, highs, (32 * count, len(box)), endpoint=True
        )
    kept: Array = points[BoxBounds([condition], box)(points, points)[0].low]
    return kept[:count]


def draw(
    terms: Sequence[Term], conditions: Sequence[Term], seeds: Callable[..., list[Point]]
) -> SampleTable:
    """Return points that satisfy ``conditions``, many of them where a choice or a fact turns.

    The points of ``seeds``, which is ``Facts.samples``, are moved there one variable at a time.
    """
    nodes = postorder(*conditions, *terms)
    variables = [node for node in nodes if node.op is Op.VAR]
    points = seeds(*variables, count=32)
    near = [p for p in points if all(type(v) is not int or abs(v) < _LARGEST for v in p.values())]
    points = near or points
    columns = {v: as_vector([point[v.payload] for point in points], v.sort) for v in variables}
    table = SampleTable(columns, np.arange(len(points)))
    if not points:
        return table
    table = SampleTable(table.rows(np.arange(_COUNT) % len(points)).variables, _draws(1))
    movable = [v for v in variables if v.sort.is_signed and not v.sort.wraps]
    turns = [
        node.args
        for node in nodes
        if (node.op in COMPARISONS or node.op in (Op.MIN, Op.MAX)) and node.args[0].sort.is_int
    ]
    for number in range(_ROUNDS if movable else 0):
        moved = _stepped(table, nodes, movable, turns, 2 + 4 * number)
        kept = _satisfied(moved, conditions)
        columns = {v: np.where(kept, moved.variables[v], c) for v, c in table.variables.items()}
        table = SampleTable(columns, table.salts)
    return table.rows(_satisfied(table, conditions))


def _satisfied(table: SampleTable, conditions: Sequence[Term]) -> Array:
    kept = np.ones(len(table.salts), np.bool_)
    for condition in conditions:
        kept &= table[condition]
    return kept


def _stepped(
    table: SampleTable,
    nodes: Sequence[Term],
    movable: Sequence[Term],
    turns: Sequence[tuple[Term, ...]],
    seed: int,
) -> SampleTable:
    """At each point, move one variable by Newton's step towards one turn, or else at random."""
    which = _draws(seed) % len(movable)

    def moved(steps: Array | np.int64) -> SampleTable:
        changed = {v: table.variables[v] + steps * (which == i) for i, v in enumerate(movable)}
        return SampleTable(table.variables | changed, table.salts)

    steps = (_draws(seed + 1) % 33 - 16) >> (_draws(seed + 2) % 4)
    if turns:
        chosen, rows = _draws(seed + 3) % len(turns), np.arange(_COUNT)
        gaps = []
        for there in (table, moved(np.int64(_STRIDE))):
            there.compute(nodes)
            gaps.append(np.stack([there[a] - there[b] for a, b in turns])[chosen, rows])
        rise = gaps[1] - gaps[0]
        newton = -gaps[0] * _STRIDE // np.where(rise == 0, 1, rise)
        newton += steps % 3 - 1 + (steps > 8) * steps
        steps = np.where((rise != 0) & (np.abs(newton) < _LARGEST), newton, steps)
    return moved(steps)
