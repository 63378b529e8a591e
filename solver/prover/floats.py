"""Integers computed through floats, as PyTorch computes some sizes, made integers again.

A float is read as a ratio of integers. Sums and products are exact while their numerators fit the
significand. A quotient is rounded, but by less than its distance to the next integer, so its floor,
ceiling and truncation are those of the ratio.
"""

from collections.abc import Callable
from math import isfinite, lcm
from typing import NamedTuple

from factfold.ir import COMPARISONS, Op, Sort, SortError, Term, apply, cast, const, fold, rebuild

_PRECISION = {Sort.FLOAT32: 24, Sort.FLOAT64: 53}
_MAX_SCALE = 1 << 30
_MAX_DEPTH = 24
_DIVISIONS = {Op.FLOOR: Op.FLOOR_DIV, Op.CEIL: Op.FLOOR_DIV, Op.TRUNC: Op.TRUNC_DIV}


class _Inexact(Exception):
    pass


class _Dyadic(NamedTuple):
    """A float that is exactly ``top / scale``, where the scale is a power of two."""

    top: Term
    scale: int


def without_floats(term: Term, shows: Callable[[Term], bool]) -> Term:
    """Return an equal term, in integers wherever ``shows`` proves that floats lose nothing.

    int32 and int64 must not wrap.
    """

    def visit(node: Term, args: list[Term]) -> Term:
        node = rebuild(node, args)
        if node.args and node.args[0].sort.is_float:
            return as_integer(node, shows)
        return node

    return fold(term, visit)


def as_integer(node: Term, shows: Callable[[Term], bool]) -> Term:
    """Return a cast or a comparison of floats in integers, or else ``node``."""
    if node.op in COMPARISONS or (node.op is Op.CAST and node.sort.is_int):
        for sort in (Sort.INT32, Sort.INT64):
            try:
                return _Reader(sort, shows).result(node)
            except (_Inexact, SortError):  # A SortError is a constant that does not fit.
                continue
    return node


class _Reader:
    def __init__(self, sort: Sort, shows: Callable[[Term], bool]) -> None:
        self._sort = sort
        self._shows = shows
        self._read: dict[Term, _Dyadic] = {}

    def result(self, node: Term) -> Term:
        if node.op in COMPARISONS:
            left, right, _ = self._aligned(*(self._exact(arg, 0) for arg in node.args))
            return apply(node.op, left, right)
        whole = self._rounded(Op.TRUNC, node.args[0], 0)
        return cast(node.sort, self._within(whole, node.sort.min, node.sort.max))

    def _rounded(self, op: Op, node: Term, depth: int) -> Term:
        if node.op is Op.DIV:
            above, below = (self._exact(arg, depth + 1) for arg in node.args)
            top, bottom, _ = self._aligned(above, below)
            self._fitting(top, node.sort)
            self._require(apply(Op.NE, bottom, 0))
        else:
            top, scale = self._exact(node, depth + 1)
            bottom = const(scale, self._sort)
        if bottom.op is Op.CONST and bottom.payload == 1:
            return top
        if op is not Op.CEIL:
            return self._checked(apply(_DIVISIONS[op], top, bottom))
        if bottom.op is Op.CONST and bottom.payload > 0:
            return self._checked(top + (bottom.payload - 1)) // bottom
        return self._checked(-self._checked(self._checked(-top) // bottom))

    def _exact(self, node: Term, depth: int) -> _Dyadic:
        if depth > _MAX_DEPTH:
            raise _Inexact
        if node not in self._read:
            top, scale = self._ratio(node, depth + 1)
            if scale > _MAX_SCALE:
                raise _Inexact
            self._read[node] = _Dyadic(self._fitting(top, node.sort), scale)
        return self._read[node]

    def _ratio(self, node: Term, depth: int) -> tuple[Term, int]:
        op, args = node.op, node.args
        if op is Op.CONST and isfinite(node.payload):
            top, scale = node.payload.as_integer_ratio()
            return const(top, self._sort), scale
        if op is Op.CAST and not args[0].sort.is_float:
            source = args[0]
            if source.op is Op.CONST:
                return const(int(source.payload), self._sort), 1
            if source.sort.min < self._sort.min or source.sort.max > self._sort.max:
                raise _Inexact
            return cast(self._sort, source), 1
        if op in _DIVISIONS:
            return self._rounded(op, args[0], depth), 1
        if op is Op.CAST:
            return self._exact(args[0], depth)
        if op not in (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX, Op.SELECT):
            raise _Inexact
        left, right = (self._exact(arg, depth) for arg in args[-2:])
        if op is Op.MUL:
            return left.top * right.top, left.scale * right.scale
        if op is Op.DIV:
            size = right.top.payload if right.top.op is Op.CONST else 0
            if size <= 0 or size.bit_count() != 1:
                raise _Inexact
            return self._times(left.top, right.scale), left.scale * size
        first, second, scale = self._aligned(left, right)
        return apply(op, *args[:-2], first, second), scale

    def _aligned(self, left: _Dyadic, right: _Dyadic) -> tuple[Term, Term, int]:
        scale = lcm(left.scale, right.scale)
        first, second = (self._times(top, scale // own) for top, own in (left, right))
        return first, second, scale

    def _times(self, top: Term, factor: int) -> Term:
        if top.op is Op.CONST:
            return const(top.payload * factor, self._sort)
        return top if factor == 1 else self._checked(top * factor)

    def _fitting(self, top: Term, sort: Sort) -> Term:
        limit = 1 << _PRECISION[sort]
        return self._within(top, -limit, limit)

    def _checked(self, term: Term) -> Term:
        return self._within(term, self._sort.min, self._sort.max)

    def _within(self, term: Term, low: int, high: int) -> Term:
        low, high = max(low, self._sort.min), min(high, self._sort.max)
        self._require((term >= low) & (term <= high))
        return term

    def _require(self, condition: Term) -> None:
        if not self._shows(condition):
            raise _Inexact
