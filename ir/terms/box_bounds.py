"""Bounds of terms over many boxes of shapes at once.

The bounds hold at every point of a box, and are exact where the box is one point. For a size
that is monotone in its symbols they are its values at the box's two corners.
"""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..errors import EvaluationError
from .arrays import Array
from .ops import Op
from .semantics import apply_op
from .sorts import Sort
from .term import Term
from .walk import postorder

# While every bound is below this, 64-bit arithmetic on the bounds is exact.
_SAFE = 1 << 62


class SpanArray(NamedTuple):
    """Bounds, one pair for each box. Of a condition: whether it must hold, and whether it may."""

    low: Array
    high: Array


class BoxBounds:
    """Bounds some terms over boxes that lie within ``outer``, which names the columns."""

    def __init__(self, terms: Sequence[Term], outer: Mapping[str, tuple[int, int]]) -> None:
        self._terms, self._order = terms, postorder(*terms)
        self._columns = {name: column for column, name in enumerate(outer)}
        edges = np.array(list(outer.values()), object).reshape(-1, 2).T
        spans = self._spans(edges[:1], edges[1:])
        self.overall = [spans[term] for term in terms]
        small = all(
            abs(end[0]) < _SAFE for span in (*spans.values(), *edges.T[:, :, None]) for end in span
        )
        self.dtype = np.int64 if small and not any(t.sort.is_float for t in spans) else object

    def __call__(self, lows: Array, highs: Array) -> list[SpanArray]:
        """Return the bounds of each term; a row of ``lows`` and of ``highs`` is one box."""
        spans = self._spans(lows.astype(self.dtype), highs.astype(self.dtype))
        return [
            SpanArray(*(np.broadcast_to(end, len(lows)) for end in spans[t])) for t in self._terms
        ]

    def _spans(self, lows: Array, highs: Array) -> dict[Term, SpanArray]:
        spans: dict[Term, SpanArray] = {}
        for term in self._order:
            dtype = bool if term.sort is Sort.BOOL else lows.dtype
            if term.op is Op.CONST:
                value = np.array([term.payload], dtype)
                spans[term] = SpanArray(value, value)
            elif term.op is Op.VAR and term.payload in self._columns:
                column = self._columns[term.payload]
                spans[term] = SpanArray(
                    lows[:, column].astype(dtype), highs[:, column].astype(dtype)
                )
            else:
                operands = [spans[arg] for arg in term.args]
                spans[term] = _by_rule(term, operands) or _at_points(term, operands, dtype)
        return spans


def _by_rule(term: Term, operands: list[SpanArray]) -> SpanArray | None:
    if any(arg.sort.is_float for arg in term.args) or term.sort.is_float:
        return None
    if term.op in _DIVISIONS:
        a, b = operands
        truncates = term.op in (Op.TRUNC_DIV, Op.TRUNC_MOD)
        if (b.low <= 0).any() or (truncates and (a.low < 0).any()):
            return None
    rule = _RULES.get(term.op)
    if rule is None or (term.op is Op.CAST and Sort.BOOL in (term.sort, term.args[0].sort)):
        return None
    span = rule(*operands)
    if term.op is Op.CAST or (term.sort.wraps and term.sort is not Sort.BOOL):
        return span if term.sort.min <= span.low.min() <= span.high.max() <= term.sort.max else None
    return span


def _at_points(term: Term, operands: list[SpanArray], dtype: Any) -> SpanArray:
    """Any value of the type, except where the operands are known exactly."""
    ends = np.broadcast_arrays(np.zeros(1), *(end for span in operands for end in span))
    sort = term.sort
    least, most = (-math.inf, math.inf) if sort.is_float else (sort.min, sort.max)
    low, high = np.full(len(ends[0]), least, dtype), np.full(len(ends[0]), most, dtype)
    if term.args:
        exact = reduce(
            np.logical_and, (a == b for a, b in zip(ends[1::2], ends[2::2], strict=True))
        )
        for row in np.flatnonzero(exact):
            with contextlib.suppress(EvaluationError):
                low[row] = high[row] = apply_op(term, [end.item(row) for end in ends[1::2]])
    return SpanArray(low, high)


def _at_corners(
    operation: Callable[[Array, Array], Array], a: SpanArray, b: SpanArray
) -> SpanArray:
    if b.low is b.high:
        corners = [operation(x, b.low) for x in a]
    else:
        corners = [operation(x, y) for x in a for y in b]
    return SpanArray(reduce(np.minimum, corners), reduce(np.maximum, corners))


def _remainder(a: SpanArray, b: SpanArray) -> SpanArray:
    one_period = (b.low == b.high) & (a.low // b.low == a.high // b.low)
    return SpanArray(
        np.where(one_period, a.low % b.low, 0), np.where(one_period, a.high % b.low, b.high - 1)
    )


def _equal(a: SpanArray, b: SpanArray) -> SpanArray:
    return SpanArray((a.low >= b.high) & (a.high <= b.low), (a.low <= b.high) & (a.high >= b.low))


def _not(a: SpanArray) -> SpanArray:
    return SpanArray(~a.high, ~a.low)


def _select(condition: SpanArray, a: SpanArray, b: SpanArray) -> SpanArray:
    def end(mine: Array, other: Array, either: Array) -> Array:
        return np.where(condition.low, mine, np.where(condition.high, either, other))

    return SpanArray(
        end(a.low, b.low, np.minimum(a.low, b.low)), end(a.high, b.high, np.maximum(a.high, b.high))
    )


def _increasing(
    operation: Callable[[Array, Array], Array],
) -> Callable[[SpanArray, SpanArray], SpanArray]:
    return lambda a, b: SpanArray(operation(a.low, b.low), operation(a.high, b.high))


# With a positive divisor (and, for truncation, a dividend from 0 up) all three kinds agree.
_DIVISIONS: dict[Op, Callable[..., SpanArray]] = {
    **dict.fromkeys(
        (Op.DIV, Op.FLOOR_DIV, Op.TRUNC_DIV), lambda a, b: _at_corners(np.floor_divide, a, b)
    ),
    **dict.fromkeys((Op.MOD, Op.FLOOR_MOD, Op.TRUNC_MOD), _remainder),
}
_RULES: dict[Op, Callable[..., SpanArray]] = _DIVISIONS | {
    Op.ADD: _increasing(np.add),
    Op.MIN: _increasing(np.minimum),
    Op.MAX: _increasing(np.maximum),
    Op.AND: _increasing(np.logical_and),
    Op.OR: _increasing(np.logical_or),
    Op.SUB: lambda a, b: SpanArray(a.low - b.high, a.high - b.low),
    Op.MUL: lambda a, b: _at_corners(np.multiply, a, b),
    Op.LT: lambda a, b: SpanArray(a.high < b.low, a.low < b.high),
    Op.LE: lambda a, b: SpanArray(a.high <= b.low, a.low <= b.high),
    Op.GT: lambda a, b: SpanArray(a.low > b.high, a.high > b.low),
    Op.GE: lambda a, b: SpanArray(a.low >= b.high, a.high >= b.low),
    Op.EQ: _equal,
    Op.NE: lambda a, b: _not(_equal(a, b)),
    Op.NOT: _not,
    Op.SELECT: _select,
    Op.CAST: lambda a: a,
}
