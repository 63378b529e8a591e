"""Values worth trying for a variable: small, large, at a boundary, or near a term's constants."""

import math
from collections.abc import Iterable
from functools import lru_cache
from random import Random

from factfold.ir import Op, Scalar, Sort, Term

COUNT = 64

_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 0.1, -2.5, 3.0, 1e-45, 1e30, math.inf, -math.inf, math.nan)
_GROWING = 24
_MAX_CONSTANTS = 64
# Evenly spread in magnitude, most of them below a few thousand.
_MAGNITUDES = [0] * 60 + [int(1.02**step) for step in (*range(420), *range(420, 720, 6))]
_MIXED = _MAGNITUDES + [-magnitude for magnitude in _MAGNITUDES]


def zero(sort: Sort) -> Scalar:
    return 0 if sort.is_int else 0.0 if sort.is_float else False


@lru_cache(maxsize=1024)
def usual_column(sort: Sort, position: int) -> tuple[Scalar, ...]:
    """Values for the variable at that position. They grow at first, so small points come first."""
    random = Random(position)
    if sort is Sort.BOOL:
        return tuple(random.choices((False, True), k=COUNT))
    if sort.is_float:
        values = random.choices(_FLOATS, k=COUNT)
        return tuple(sort.round(v * random.choice((1, random.uniform(0, 9)))) for v in values)
    growing = [random.randint(-(2 << row // 2), 2 << row // 2) for row in range(_GROWING)]
    mixed = random.choices(_MIXED, k=COUNT - _GROWING)
    mixed[-8:] = random.choices((sort.min, sort.min + 1, sort.max - 1, sort.max, 0, 1), k=8)
    return tuple(map(sort.wrap, growing + mixed))


class NearConstants:
    """Offers values close to the constants of some terms and to their sums."""

    def __init__(self, nodes: Iterable[Term]) -> None:
        constants = [node.payload for node in nodes if node.op is Op.CONST][:_MAX_CONSTANTS]
        self._floats = [0.0, *(value for value in constants if type(value) is float)]
        whole = [value for value in constants if type(value) is int]
        self._integers = [0, *whole, *(-value for value in whole)]
        self._random = Random(0)

    def __call__(self, node: Term) -> list[Scalar]:
        sort, choices = node.sort, self._random.choices
        if sort is Sort.BOOL:
            return choices((False, True), k=COUNT)
        if sort.is_float:
            factors = choices((1.0, 1.0, -1.0, 0.5, 1.5, 1 - 2**-23, 1 + 2**-23), k=COUNT)
            values = choices(self._floats, k=COUNT)
            return [sort.round(value * by) for value, by in zip(values, factors, strict=True)]
        near = choices(self._integers, k=COUNT)
        steps = choices([-1, 0, 0, 1] * len(self._integers) + self._integers * 2, k=COUNT)
        return [sort.wrap(value + step) for value, step in zip(near, steps, strict=True)]
