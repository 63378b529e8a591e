"""Sample values for variables, and the exact values of terms at the points that they make."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from random import Random
from typing import Any

from factfold.ir import (
    Op,
    Overflow,
    Scalar,
    Sort,
    Term,
    apply_to_columns,
)

COUNT = 64

_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 0.1, -2.5, 3.0, 1e-45, 1e30, math.inf, -math.inf, math.nan)
_GROWING = 24
_MAX_CONSTANTS = 64
# Evenly spread in magnitude, most of them below a few thousand.
_MAGNITUDES = [0] * 60 + [int(1.02**step) for step in (*range(420), *range(420, 720, 6))]
_MIXED = _MAGNITUDES + [-magnitude for magnitude in _MAGNITUDES]

_CONST, _VAR, _CALL = Op.CONST, Op.VAR, Op.CALL  # Enum look-ups are slow.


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


def near_value(chance: Random, sort: Sort, constants: Sequence[int] = ()) -> Scalar:
    """Draw one value near 0, near one of some constants, or far out."""
    if sort is Sort.BOOL:
        return chance.random() < 0.5
    if sort.is_float:
        return sort.round(chance.choice(_FLOATS))
    wide = [sort.min, sort.max] if sort.wraps else [-1000, 1000]
    centre = chance.choice(chance.choice([[0], [0], constants or [0], constants or [0], wide]))
    return sort.wrap(centre + chance.randint(-2, 2) * chance.randint(1, 2))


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


class Point(dict[str, Scalar]):
    """Values by name. An opaque call is listed with its arguments' values, as in ``"f(3)"``."""

    @property
    def functions(self) -> dict[str, Callable[..., Scalar]]:
        """The opaque functions, as ``evaluate`` takes them. Each is 0 where nothing is listed."""
        names = (key.rpartition("(")[0] for key in self if key[-1] == ")")
        return {name: partial(self._call, name) for name in names}

    def _call(self, name: str, *arguments: Scalar) -> Scalar:
        return self.get(call_entry(name, arguments), 0)


def call_entry(name: str, arguments: Sequence[Scalar]) -> str:
    """The key under which a point lists the value of a call."""
    return f"{name}({', '.join(map(repr, arguments))})"


class Columns:
    """Extends ``points`` with what ``choose`` offers for the variables and calls that they lack."""

    def __init__(
        self,
        points: Sequence[dict[str, Scalar]],
        choose: Callable[[Term], Sequence[Scalar]],
        overflow: Overflow,
    ) -> None:
        self.values: dict[Term, Sequence[Any]] = {}
        self.spoiled: set[int] = set()  # Points at which some term has no value.
        self._points = points
        self._choose = choose
        self._overflow = overflow
        self._chosen: list[Term] = []
        self._calls: list[dict[str, Scalar]] = []

    def point(self, index: int) -> Point:
        point = Point(self._points[index])
        for variable in self._chosen:
            point[variable.payload] = self.values[variable][index]
        if self._calls:
            point.update(self._calls[index])
        return point

    def compute(self, nodes: Iterable[Term], *, careful: bool) -> None:
        """Evaluate nodes in order. Unless ``careful``, an int32 or int64 overflow may be missed."""
        values, points = self.values, self._points
        careful = careful or self._overflow == "wrap"
        for node in nodes:
            op = node.op
            if op is _CONST:
                values[node] = [node.payload] * len(points)
            elif op is _VAR:
                values[node] = self._variable(node)
            elif op is _CALL:
                values[node] = self._call(node)
            else:
                operands = [values[arg] for arg in node.args]
                values[node] = apply_to_columns(
                    node, operands, self._overflow, self.spoiled, careful=careful
                )

    def _variable(self, node: Term) -> Sequence[Scalar]:
        name = node.payload
        if name in self._points[0]:
            return [point[name] for point in self._points]
        self._chosen.append(node)
        return self._choose(node)[: len(self._points)]

    def _call(self, node: Term) -> list[Scalar]:
        self._calls = self._calls or [{} for _ in self._points]
        offered = self._choose(node)
        column = []
        for index, (point, calls) in enumerate(zip(self._points, self._calls, strict=True)):
            entry = call_entry(node.payload, [self.values[arg][index] for arg in node.args])
            column.append(
                point[entry] if entry in point else calls.setdefault(entry, offered[index])
            )
        return column
