"""Values worth trying for a variable: small, large, at a boundary, or near a term's constants."""

import math
from collections.abc import Iterable
from functools import lru_cache
from random import Random

from factfold.ir import Op, Scalar, Sort, Term

COUNT = 64

_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 0.1, -2.5, 3.0, 1e-45, 1e30, math.inf, -math.inf, math.nan)
_MAX_CONSTANTS = 64


def zero(sort: Sort) -> Scalar:
    return 0 if sort.is_int else 0.0 if sort.is_float else False


@lru_cache(maxsize=1024)
def usual_column(sort: Sort, position: int) -> tuple[Scalar, ...]:
    """Values for the variable at that position. They grow, so that small points come first."""
    random = Random(position)
    return tuple(_usual(sort, random, row) for row in range(COUNT))


def _usual(sort: Sort, random: Random, row: int) -> Scalar:
    if sort is Sort.BOOL:
        return random.random() < 0.5
    if sort.is_float:
        return sort.round(random.choice(_FLOATS) * (1 if row % 2 else random.uniform(0, 9)))
    if row >= COUNT - 6 and random.random() < 0.7:
        return random.choice((sort.min, sort.min + 1, sort.max - 1, sort.max))
    bits = 1 + row // 2 if row < 24 else random.randint(0, 20 if row % 4 == 0 else 12)
    return sort.wrap(random.randint(-(1 << bits), 1 << bits))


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
