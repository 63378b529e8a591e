"""Points that satisfy the facts, at which guesses are tried before any proof is.

Values here only filter guesses, so they may be rough: they wrap at 64 bits, and an undefined one
is 0.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from factfold.ir import COMPARISONS, EvaluationError, Op, Scalar, Sort, Term, apply_op, postorder
from factfold.solver import Facts

Vector: TypeAlias = NDArray[Any]

_COUNT = 256
_ROUNDS = 4
_LARGEST = 1 << 24  # Points further out would overflow the hashes of guesses.
_STRIDE = 48


def _divisor(b: Vector) -> Vector:
    return np.where(b == 0, 1, b)


_ON_VECTORS: dict[Op, Callable[..., Vector]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.SELECT: np.where,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.GT: np.greater,
    Op.GE: np.greater_equal,
    Op.AND: np.logical_and,
    Op.OR: np.logical_or,
    Op.NOT: np.logical_not,
}
_BY_POSITIVE_CONSTANT: dict[Op, Callable[..., Vector]] = {
    Op.DIV: np.floor_divide,
    Op.FLOOR_DIV: np.floor_divide,
    Op.MOD: np.remainder,
    Op.FLOOR_MOD: np.remainder,
}


def _vector(values: Sequence[Scalar], sort: Sort) -> Vector:
    dtype = np.float64 if sort.is_float else np.int64 if sort.is_int else np.bool_
    return (
        np.array(values, np.uint64).view(dtype) if sort is Sort.UINT64 else np.array(values, dtype)
    )


def operate(term: Term, operands: Sequence[Vector]) -> Vector:
    """Return the values of ``term``'s operator on vectors of operands."""
    last = term.args[-1]
    if term.op in _BY_POSITIVE_CONSTANT and last.op is Op.CONST and last.sort.is_signed:
        if last.payload > 0:
            return _BY_POSITIVE_CONSTANT[term.op](operands[0], last.payload)
    if term.op in _ON_VECTORS and not term.sort.is_float and last.sort is not Sort.UINT64:
        values = _ON_VECTORS[term.op](*operands)
        sort = term.sort
        return (values - sort.min) % (1 << sort.bits) + sort.min if sort.wraps else values
    columns = [
        (vector.view(np.uint64) if arg.sort is Sort.UINT64 else vector).tolist()
        for arg, vector in zip(term.args, operands, strict=True)
    ]
    return _vector([_value(term, row) for row in zip(*columns, strict=True)], term.sort)


def _value(term: Term, operands: Sequence[Scalar]) -> Scalar:
    try:
        if term.sort.is_signed and not term.sort.wraps:
            # The vector may hold an int32 that has left its range; that point tells nothing.
            return Sort.INT64.wrap(int(apply_op(term, operands, "exact")))
        return apply_op(term, operands)
    except EvaluationError:
        return 0


@cache
def _draws(seed: int) -> Vector:
    """Return the same random numbers on every machine and with every NumPy."""
    mixed = (np.arange(_COUNT, dtype=np.uint64) + np.uint64(seed * _COUNT + 1)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed ^ (mixed >> np.uint64(27))) >> np.uint64(40), np.int64)


class Table:
    """The values of terms at some points. A call's depend on its arguments and on the point."""

    def __init__(self, variables: dict[Term, Vector], salts: Vector) -> None:
        self.variables = variables
        self.salts = salts
        self._values = dict(variables)

    def __getitem__(self, term: Term) -> Vector:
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
                values[node] = _vector([node.payload], node.sort).repeat(len(self.salts))
            else:
                values[node] = self.operate(node, [values[arg] for arg in node.args])

    def operate(self, node: Term, operands: Sequence[Vector]) -> Vector:
        if node.op is not Op.CALL:
            return operate(node, operands)
        mixed = self.salts + sum(node.payload.encode())
        for operand in operands:
            mixed = mixed * 31 + operand.astype(np.int64)
        values: Vector = _draws(0)[mixed % _COUNT] % 64 - 16 * node.sort.is_signed
        return (
            values.astype(np.float64)
            if node.sort.is_float
            else values
            if node.sort.is_int
            else values % 2 == 0
        )

    def rows(self, chosen: Vector) -> "Table":
        return Table(
            {v: column[chosen] for v, column in self.variables.items()}, self.salts[chosen]
        )

    def joined(self, other: "Table") -> "Table":
        columns = {v: np.concatenate([c, other.variables[v]]) for v, c in self.variables.items()}
        return Table(columns, np.concatenate([self.salts, other.salts]))

    def with_point(self, point: Mapping[str, Scalar]) -> "Table":
        """Return the table with one more point; what that does not name is as at the first."""
        columns = {
            v: _vector([point[v.payload]], v.sort) if v.payload in point else column[:1]
            for v, column in self.variables.items()
        }
        return self.joined(Table(columns, self.salts[:1]))


def draw(terms: Sequence[Term], facts: Facts, conditions: Sequence[Term]) -> Table:
    """Return points that satisfy ``conditions``, many of them where a choice or a fact turns.

    The prover's points are walked towards those places, one variable at a time.
    """
    nodes = postorder(*conditions, *terms)
    variables = [node for node in nodes if node.op is Op.VAR]
    points = facts.samples(*variables, count=32)
    near = [p for p in points if all(type(v) is not int or abs(v) < _LARGEST for v in p.values())]
    points = near or points
    columns = {v: _vector([point[v.payload] for point in points], v.sort) for v in variables}
    table = Table(columns, np.arange(len(points)))
    if not points:
        return table
    table = Table(table.rows(np.arange(_COUNT) % len(points)).variables, _draws(1))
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
        table = Table(columns, table.salts)
    return table.rows(_satisfied(table, conditions))


def _satisfied(table: Table, conditions: Sequence[Term]) -> Vector:
    kept = np.ones(len(table.salts), np.bool_)
    for condition in conditions:
        kept &= table[condition]
    return kept


def _stepped(
    table: Table,
    nodes: Sequence[Term],
    movable: Sequence[Term],
    turns: Sequence[tuple[Term, ...]],
    seed: int,
) -> Table:
    """At each point, move one variable by Newton's step towards one turn, or else at random."""
    which = _draws(seed) % len(movable)

    def moved(steps: Vector | np.int64) -> Table:
        changed = {v: table.variables[v] + steps * (which == i) for i, v in enumerate(movable)}
        return Table(table.variables | changed, table.salts)

    steps = (_draws(seed + 1) % 33 - 16) >> (_draws(seed + 2) % 4)
    if turns:
        chosen, rows = _draws(seed + 3) % len(turns), np.arange(_COUNT)
        gaps = []
        for there in (table, moved(np.int64(_STRIDE))):
            there.compute(nodes)
            gaps.append(np.stack([there[a] - there[b] for a, b in turns])[chosen, rows])
        rise = gaps[1] - gaps[0]
        newton = -gaps[0] * _STRIDE // _divisor(rise) + steps % 3 - 1 + (steps > 8) * steps
        steps = np.where((rise != 0) & (np.abs(newton) < _LARGEST), newton, steps)
    return moved(steps)
