"""Points at which an equation between two terms holds, and points at which it fails."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from factfold.ir import Array, Op, Scalar, Sort, Term, as_vector, lower_intrinsics, postorder
from factfold.solver import SampleTable

Rows: TypeAlias = dict[Term, Array]
"""A column of values for each variable."""

_REACHES = np.array([2, 3, 5, 5, 8, 8, 12, 24])
_FLOATS = np.array([0.0, 1.0, -1.0, 2.0, -2.0, 0.5, 3.0, 4.0, -0.25, 8.0, -3.0, 6.0])
_AWKWARD_FLOATS = np.array([-0.0, np.inf, -np.inf, np.nan, 0.1, 1e-40, 3e38, -3e38, 1 / 3])
_PROBES = (3, 12, 48, 192)
_MOST_PROBED = 400_000


class Arithmetic(NamedTuple):
    """The options of the prover that change what a term means."""

    wrapping: bool = False
    real_algebra: bool = False

    def wraps(self, sort: Sort) -> bool:
        return sort.wraps or (self.wrapping and sort.is_int)

    def table(self, rows: Rows) -> SampleTable:
        return SampleTable(rows, np.zeros(length(rows), np.int64), self.wrapping)


def length(rows: Rows) -> int:
    return len(next(iter(rows.values()), [0]))


def taken(rows: Rows, chosen: Array | slice) -> Rows:
    return {name: column[chosen] for name, column in rows.items()}


def joined(*groups: Rows) -> Rows:
    return {name: np.concatenate([rows[name] for rows in groups]) for name in groups[0]}


def row_at(names: Sequence[Term], point: Mapping[str, Scalar]) -> Rows:
    return {name: as_vector([point.get(name.payload, 0)], name.sort) for name in names}


class Values:
    """Draws values, the same on every run: mostly small, and at the ends of a type that wraps."""

    def __init__(self, arithmetic: Arithmetic, literals: Sequence[int] = ()) -> None:
        self.random = np.random.default_rng(0)
        self._arithmetic = arithmetic
        self._literals = np.array([0, *(n for n in literals if abs(n) < 1 << 31)])

    def column(self, sort: Sort, reach: Array, anchors: Sequence[Array] = ()) -> Array:
        """Return values within ``reach`` of 0, or next to a literal or one of the ``anchors``."""
        count, random = len(reach), self.random
        if sort is Sort.BOOL:
            return np.asarray(random.random(count) < 0.5)
        if sort.is_float:
            pool = _FLOATS if self._arithmetic.real_algebra else np.r_[_FLOATS, _AWKWARD_FLOATS]
            return np.asarray(random.choice(pool, count).astype(sort.value), np.float64)
        values = np.rint((2 * random.random(count) - 1) * (reach + 0.49)).astype(np.int64)
        kind = random.integers(16, size=count)
        values = np.where((kind < 4) | (not sort.is_signed), abs(values), values)
        near = [*anchors, *(-each for each in anchors)][: 2 * len(anchors)]
        near += [random.choice(self._literals, count)] * (len(self._literals) > 1)
        if near:
            centres = np.array(near)[random.integers(len(near), size=count), np.arange(count)]
            values = np.where(kind > 12, centres + values % 3 - 1, values)
        if self._arithmetic.wraps(sort):
            far = random.integers(-(1 << 63), (1 << 63) - 1, count)
            power = np.left_shift(1, far % sort.bits)
            end = np.left_shift(1, sort.bits - 1) * sort.is_signed + values
            values = np.select(
                [kind == 4, kind == 5, kind == 6, kind == 7], [far, far, power, end], values
            )
        return self.fitted(values, sort)

    def fitted(self, values: Array, sort: Sort) -> Array:
        return values.astype(sort.value).astype(np.int64) if sort.is_int else values

    def rows(self, names: Sequence[Term], count: int) -> Rows:
        """Return distinct rows. In many, one value is a sum or a product of others."""
        random = self.random
        reach = random.choice(_REACHES, count)
        rows = {name: self.column(name.sort, reach) for name in names}
        integers = [name for name in names if name.sort.is_int]
        for name in (integers * 2) if integers[1:] else ():
            others = np.array([rows[other] for other in integers if other is not name])
            a, b = (
                others[random.integers(len(others), size=count), np.arange(count)] for _ in "ab"
            )
            small = random.integers(-2, 5, count)
            tied = np.choose(
                random.integers(6, size=count), [a * b, a * b, a * small, a + b, a - b, -a]
            )
            is_tied = (random.random(count) < 0.3 / len(integers)) & (abs(tied) < 100)
            rows[name] = np.where(is_tied, self.fitted(tied, name.sort), rows[name])
        return self.distinct(rows)

    def neighbours(self, rows: Rows, count: int) -> Rows:
        """Return rows that differ from some of ``rows`` in one value."""
        rows = taken(rows, self.random.integers(length(rows), size=count))
        changed, how = (
            self.random.integers(len(rows), size=count),
            self.random.integers(6, size=count),
        )
        for place, (name, old) in enumerate(rows.items()):
            new = self.column(name.sort, np.full(count, 6))
            if name.sort.is_int:
                new = self.fitted(
                    np.choose(how, [old + 1, old - 1, -old, old * 0, new, new]), name.sort
                )
            rows[name] = np.where(changed == place, new, old)
        return self.distinct(rows)

    def distinct(self, rows: Rows) -> Rows:
        keys = np.zeros(length(rows), np.int64)
        for column in rows.values():
            keys = keys * 1_000_003 + (column.view(np.int64) if column.dtype != bool else column)
        return taken(rows, np.sort(np.unique(keys, return_index=True)[1]))


class Equation:
    """``left == right``, as a property of ``names`` that must hold whatever the others are."""

    def __init__(
        self, left: Term, right: Term, names: Sequence[Term], arithmetic: Arithmetic
    ) -> None:
        left, right = map(lower_intrinsics, (left, right))  # A table makes up a call's values.
        self.left, self.right, self.names, self.arithmetic = left, right, names, arithmetic
        self._nodes = postorder(left, right)
        self.others = [n for n in self._nodes if n.op is Op.VAR and n not in set(names)]
        literals = [n.payload for n in self._nodes if n.op is Op.CONST and n.sort.is_int]
        self.values = Values(arithmetic, literals)

    def holds_at(self, rows: Rows) -> Array:
        """Tell at which rows, which have every variable, both sides have the same value."""
        values = self.arithmetic.table(rows).compute(self._nodes)
        left, right = values[self.left], values[self.right]
        same: Array = left == right
        if self.arithmetic.real_algebra:
            same = np.isclose(left, right, 1e-5) if self.left.sort.is_float else same
            for node in self._nodes:
                same = same & np.isfinite(values[node]) if node.sort.is_float else same
        elif self.left.sort.is_float:
            same = same & (np.signbit(left) == np.signbit(right)) | np.isnan(left) & np.isnan(right)
        for node in self._nodes:
            if node.op in (Op.SHL, Op.SHR):
                same = same & (abs(values[node.args[1]]) < node.sort.bits)
        return same

    def split(self, rows: Rows) -> tuple[Rows, Rows]:
        """Return the rows at which it seems to hold, and those at which it fails, nearest first.

        Where the first are very many, only some are tried to the end and returned.
        """
        failed = []
        for probes in _PROBES if self.others else (1,):
            rows = taken(rows, slice(_MOST_PROBED // probes))
            holds = self._holds_throughout(rows, probes)
            failed.append(taken(rows, ~holds))
            rows = taken(rows, holds)
        return rows, joined(*failed[::-1])

    def _holds_throughout(self, rows: Rows, probes: int) -> Array:
        full = {name: column.repeat(probes) for name, column in rows.items()}
        anchors = [column for name, column in full.items() if name.sort.is_int]
        count = length(rows) * probes
        size = sum((np.minimum(abs(column), 100) for column in anchors), np.full(count, 2))
        reach = np.choose(self.values.random.integers(4, size=count), [3, size, size, 6 * size])
        for name in self.others:
            full[name] = self.values.column(name.sort, abs(reach), anchors)
        return np.asarray(self.holds_at(full).reshape(-1, probes).all(axis=1))
