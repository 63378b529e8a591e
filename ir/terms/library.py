"""Functions that the evaluators compute, and of which the prover knows only that they are pure."""

import math
from collections.abc import Callable
from typing import Any

from .names import IS_DENSE, POWER, ROUND_DECIMAL

UNARY_MATH = ["sqrt", "exp", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
UNARY_MATH += ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


def _power(base: int, exponent: int) -> int:
    if exponent < 0 or (abs(base) > 1 and exponent > 63):
        raise ValueError("the exponent is out of range")
    return int(base**exponent)


def _is_dense(*sizes_and_strides: int) -> int:
    """Tell whether a tensor's elements fill a range of memory, each place once."""
    rank, expected = len(sizes_and_strides) // 2, 1
    sizes, strides = sizes_and_strides[:rank], sizes_and_strides[rank:]
    if rank == 1:
        return int(strides[0] == 1 or sizes[0] < 2)
    for stride, size in sorted(zip(strides, sizes, strict=True), key=lambda pair: pair[0]):
        if size != 1 and stride != expected:
            return 0
        expected *= size
    return 1


LIBRARY: dict[str, Callable[..., Any]] = {
    f"{name}_f{bits}": getattr(math, name)
    for name in (*UNARY_MATH, "pow", "atan2")
    for bits in (32, 64)
} | {POWER: _power, ROUND_DECIMAL: round, IS_DENSE: _is_dense}
