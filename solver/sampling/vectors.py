"""Many sample points at once, in NumPy: near the places where terms turn, or uniform in a box."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from factfold.ir import (
    COMPARISONS,
    INDEX_SORTS,
    Array,
    BoxBounds,
    Op,
    Scalar,
    Sort,
    Term,
    as_vector,
    estimate,
    postorder,
    unseen,
)

from .values import COUNT, Point, usual_column

_COUNT = 256
_ROUNDS = 2
_LARGEST = 1 << 24  # Points further out would overflow the hashes of guesses.
_STRIDE = 48
_BOTH = np.arange(2 * _COUNT)
_TURNING = COMPARISONS | {Op.MIN, Op.MAX}
_CONST, _CALL = Op.CONST, Op.CALL  # Enum look-ups are slow.


@cache
def _draws(seed: int) -> Array:
    """Return the same random numbers on every machine and with every NumPy."""
    mixed = (np.arange(_COUNT, dtype=np.uint64) + np.uint64(seed * _COUNT + 1)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed ^ (mixed >> np.uint64(27))) >> np.uint64(40), np.int64)


@lru_cache(maxsize=512)
def _repeated(constant: Term, count: int) -> Array:
    return np.broadcast_to(as_vector([constant.payload], constant.sort), count)


class SampleTable:
    """Estimates of terms at some points. A call's depend on its arguments and on the point.

    int32 wraps only if ``wrapping``.
    """

    def __init__(self, variables: dict[Term, Array], salts: Array, wrapping: bool = False) -> None:
        self._wrapping = wrapping
        self.variables = variables
        self.salts = salts
        self._values = dict(variables)

    def __getitem__(self, term: Term) -> Array:
        values = self._values
        if term not in values:
            self.compute(unseen(term, values))
        return values[term]

    def compute(self, nodes: Sequence[Term]) -> Mapping[Term, Array]:
        """Estimate nodes that come after their operands, and return all that is known so far."""
        values = self._values
        for node in nodes:
            if node in values:
                continue
            args = node.args
            if len(args) == 2 and node.op is not _CALL:
                values[node] = estimate(node, (values[args[0]], values[args[1]]))
            elif node.op is _CONST:
                values[node] = _repeated(node, len(self.salts))
            else:
                values[node] = self.operate(node, [values[arg] for arg in args])
            if self._wrapping and node.sort is Sort.INT32:
                values[node] = values[node].astype(np.int32).astype(np.int64)
        return values

    def satisfied(self, conditions: Sequence[Term]) -> Array:
        """Tell at which points all the conditions hold."""
        kept = np.ones(len(self.salts), np.bool_)
        for condition in conditions:
            kept &= self[condition]
        return kept

    def operate(self, node: Term, operands: Sequence[Array]) -> Array:
        if node.op is not _CALL:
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


@cache
def usual_vector(sort: Sort, position: int) -> Array:
    """Values for the variable at that position: most are small, and few beyond a thousand."""
    if sort not in INDEX_SORTS:
        chosen = _draws(2 * position + 64) % COUNT
        return np.asarray(as_vector(usual_column(sort, position), sort)[chosen])
    reach = 2 << _draws(2 * position + 64) % 23 // 2 % 11
    return np.asarray(_draws(2 * position + 65) % (2 * reach + 1) - reach)


def table_of(columns: dict[Term, Array]) -> SampleTable:
    """Return a table of the usual length, in which shorter columns repeat."""
    repeated = {v: c if len(c) == _COUNT else np.resize(c, _COUNT) for v, c in columns.items()}
    return SampleTable(repeated, _draws(1))


def table_at(variables: Sequence[Term], points: Sequence[Point]) -> SampleTable:
    """Return a table in which the points repeat, or an empty one if there is none."""
    near = [p for p in points if all(type(v) is not int or abs(v) < _LARGEST for v in p.values())]
    columns = {v: as_vector([p[v.payload] for p in near or points], v.sort) for v in variables}
    return table_of(columns) if points else SampleTable(columns, np.arange(0))


def near_turns(
    table: SampleTable, nodes: Sequence[Term], conditions: Sequence[Term]
) -> SampleTable:
    """Move many of the points to where a choice or a comparison among ``nodes`` turns.

    The ``conditions`` hold at the points, before and after.
    """
    movable = [v for v in table.variables if v.sort in INDEX_SORTS]
    turns = [node.args for node in nodes if node.op in _TURNING and node.args[0].sort.is_int]
    if not movable or not turns or len(table.salts) != _COUNT:
        return table
    sides = [side for turn in turns for side in turn]
    needed, checked = postorder(*sides), postorder(*conditions)
    points, salts = np.array([table.variables[v] for v in movable]), np.tile(table.salts, 2)
    others = {v: np.tile(c, 2) for v, c in table.variables.items() if v.sort not in INDEX_SORTS}
    for number in range(_ROUNDS):
        # At each point one variable takes Newton's step towards one turn, or else a random one.
        which, turn, steps, slack = _round(number, len(movable), len(turns))
        both = np.concatenate([points, points + which * _STRIDE], axis=1)
        values = SampleTable(others | dict(zip(movable, both, strict=True)), salts).compute(needed)
        matrix = np.array([values[side] for side in sides])
        gaps = matrix[turn, _BOTH] - matrix[turn + 1, _BOTH]
        rise = gaps[_COUNT:] - gaps[:_COUNT]
        newton = gaps[:_COUNT] * -_STRIDE // (rise + (rise == 0)) + slack
        moved = points + which * np.where((rise != 0) & (abs(newton) < _LARGEST), newton, steps)
        if conditions:
            there = SampleTable(table.variables | dict(zip(movable, moved, strict=True)), _draws(1))
            there.compute(checked)
            moved = np.where(there.satisfied(conditions), moved, points)
        points = moved
    return SampleTable(table.variables | dict(zip(movable, points, strict=True)), table.salts)


@lru_cache(maxsize=256)
def _round(number: int, variables: int, turns: int) -> tuple[Array, Array, Array, Array]:
    seed = 2 + 4 * number
    which = np.arange(variables)[:, None] == _draws(seed) % variables
    steps = (_draws(seed + 1) % 33 - 16) >> (_draws(seed + 2) % 4)
    turn = np.tile(_draws(seed + 3) % turns * 2, 2)
    return which, turn, steps, steps % 3 - 1 + (steps > 8) * steps
