"""Interval arithmetic on exact integers. ``box_bounds`` does the same for many boxes at once."""

from collections.abc import Sequence
from math import inf
from typing import TypeAlias

from .ops import DIVISIONS, Op
from .sorts import Sort
from .term import Term

Span: TypeAlias = tuple[float, float]
"""The least and the greatest value. Both are exact integers, or infinite."""

HUGE = 1 << 256
"""Larger numbers are not worked with, so that repeated squaring stays cheap."""
MAX_MAGNITUDE = 1 << 1024


def multiply_spans(left: Span, right: Span) -> Span:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return capped(min(corners), max(corners))


def capped(low: float, high: float) -> Span:
    return min(low, HUGE) if low > -HUGE else -inf, max(high, -HUGE) if high < HUGE else inf


def divide_end(end: float, divisor: int) -> float:
    """Floor division of one end of a span by a positive number."""
    return end if isinstance(end, float) else end // divisor


def magnitudes(nodes: Sequence[Term], wrapping: bool) -> dict[Term, int]:
    """Bound the absolute value of each integer node, overflow included, up to a cap."""
    sizes: dict[Term, int] = {}
    for node in nodes:
        op, sort = node.op, node.sort
        args = [sizes[arg] for arg in node.args]
        if not sort.is_int:
            size = 1
        elif op is Op.CONST:
            size = abs(node.payload)
        elif op is Op.CAST and node.args[0].sort is Sort.INT32 and sort is Sort.INT64:
            size = args[0]
        elif sort.wraps or wrapping or op in (Op.VAR, Op.CALL, Op.CAST, Op.REINTERPRET):
            size = max(sort.max, -sort.min)
        elif op is Op.ADD or op is Op.SUB:
            size = args[0] + args[1]
        elif op is Op.MUL:
            size = args[0] * args[1]
        elif op is Op.SHL or op is Op.SHR:
            size = max(args[0] << min(args[1], sort.bits), 1 << sort.bits)
        elif op in DIVISIONS or op in (Op.MIN, Op.MAX, Op.SELECT):
            size = max(args)
        else:  # A bit operation needs no more bits than its operands.
            size = 1 << max(args).bit_length()
        sizes[node] = min(size, MAX_MAGNITUDE)
    return sizes
