"""Guessing cheaper terms that have the same values as a subterm at the sample points."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

import numpy as np

from factfold.ir import Array, Op, Sort, SortError, Term, add, apply, const
from factfold.solver import SampleTable

from ..egraph.costs import Costs
from .census import CHOICE, DIVISION, OTHER
from .sums import Sum, Sums, shift

_MAX_PARTS = 40
_MAX_CONSTANTS = 6
_PER_SHAPE = 3
_GLANCE = 24  # Pairs of parts are first tried at this many points.


class Guesser:
    """Builds guesses from ``terms``: the subterms of the expression, its variants and its facts."""

    def __init__(self, terms: Sequence[Term], table: SampleTable, costs: Costs) -> None:
        self._table = table
        self._costs = costs
        self._sums = {sort: Sums(sort) for sort in (Sort.INT32, Sort.INT64)}
        self._parts: dict[Sort, list[Term]] = {}
        self._matrices: dict[Sort, tuple[Array, Array]] = {}
        numbers = (abs(t.payload) for t in terms if t.op is Op.CONST and t.sort in self._sums)
        self._constants = [n for n in dict.fromkeys(numbers) if 1 < n < 1 << 20][:_MAX_CONSTANTS]
        distinct: dict[tuple[Sort, bytes], Term] = {}
        for term in sorted(terms, key=costs):
            if term.op is not Op.CONST and not term.sort.is_float:
                values = table[term]  # Parts that differ by a constant give the same guesses.
                key = values - values[0] if term.sort in self._sums else values
                distinct.setdefault((term.sort, key.tobytes()), term)
        for (sort, _), term in distinct.items():
            self._parts.setdefault(sort, []).append(term)
        for sort, parts in self._parts.items():
            del parts[_MAX_PARTS:]
            prices = np.array([costs(part) for part in parts])
            self._matrices[sort] = np.array([table[part] for part in parts]), prices

    def guesses(self, target: Term, care: Array, kinds: int) -> list[Term]:
        """Return terms that cost less than ``target`` and agree with it where ``care`` is true."""
        values = self._table[target][care]
        found: list[Term] = []
        if len(values) and not target.sort.is_float:
            with suppress(OverflowError, SortError):
                found.extend(self._all(target, values, care, kinds))
        cheaper = [term for term in found if self._costs(term) < self._costs(target)]
        return sorted(dict.fromkeys(cheaper), key=self._costs)

    def _all(self, target: Term, values: Array, care: Array, kinds: int) -> Iterator[Term]:
        sort, price = target.sort, self._costs(target)
        if (values == values[0]).all():
            yield const(sort.wrap(int(values[0])) if sort.wraps else values[0].item(), sort)
            return
        parts, matrix = self._cheaper(sort, price, care)
        if sort not in self._sums:
            yield from (parts[i] for i in _first((matrix == values).all(axis=1)))
        if sort is Sort.BOOL:
            yield from (~parts[i] for i in _first((matrix != values).all(axis=1)))
            for index_sort, sums in self._sums.items():
                parts, matrix = self._cheaper(index_sort, price - 1, care)
                if parts:
                    yield from _comparisons(sums, parts, matrix, values)
        elif sort in self._sums and parts:
            sums = self._sums[sort]
            yield from _linear(sums, parts, matrix, values, self._constants if price > 5 else [])
            if price > 3 and kinds & (DIVISION | OTHER):
                yield from _divisions(sums, parts, matrix, values, self._constants)
            if price > 3 and kinds & (CHOICE | OTHER):
                yield from _extremes(sums, parts, matrix, values)

    def _cheaper(self, sort: Sort, price: float, care: Array) -> tuple[list[Term], Array]:
        if sort not in self._matrices:
            return [], np.empty((0, care.sum()))
        matrix, prices = self._matrices[sort]
        count = int(prices.searchsorted(price))
        return self._parts[sort][:count], matrix[:count] if care.all() else matrix[:count, care]


def _first(hits: Array) -> list[int]:
    return list(hits.nonzero()[0][:_PER_SHAPE].tolist())


def _first_pairs(hits: Array) -> list[tuple[int, int]]:
    """Return the hits among the cheapest parts."""
    rows, columns = hits.nonzero()
    return sorted(zip(rows.tolist(), columns.tolist(), strict=True), key=sum)[:_PER_SHAPE]


def _combination(sums: Sums, constant: int, *parts: tuple[Term, int]) -> Sum:
    total = shift({}, int(constant))
    for part, k in parts:
        total = add(total, sums.read(part), int(k))
    return total


def _linear(
    sums: Sums, parts: list[Term], matrix: Array, values: Array, constants: list[int]
) -> Iterator[Term]:
    """Guess ``k*p + c`` and ``k*p + m*q + c`` by a hash that is linear and ignores constants."""
    weights = _hash_weights(len(values))
    hashes, wanted = matrix @ weights, values @ weights
    usable = hashes != 0
    divisors = np.where(usable, hashes, 1)
    for i in _first(usable & (wanted % divisors == 0)):
        k = wanted // hashes[i]
        if (offset := _constant(values - k * matrix[i])) is not None:
            yield sums.write(_combination(sums, offset, (parts[i], k)))
    factors = np.array([1, -1, *constants, *(-c for c in constants)])
    left = (wanted - hashes[:, None] * factors).ravel()[:, None]
    for row, j in _first_pairs(usable & (left % divisors == 0) & (left != 0)):
        i, k, m = row // len(factors), factors[row % len(factors)], left[row, 0] // hashes[j]
        if (offset := _constant(values - k * matrix[i] - m * matrix[j])) is not None:
            yield sums.write(_combination(sums, offset, (parts[i], k), (parts[j], m)))


@lru_cache(maxsize=512)
def _hash_weights(count: int) -> Array:
    weights = np.arange(count) ** 3 % 8191
    weights[0] -= weights.sum()
    return weights


def _constant(values: Array) -> int | None:
    return int(values[0]) if (values == values[0]).all() else None


def _divisions(
    sums: Sums, parts: list[Term], matrix: Array, values: Array, constants: list[int]
) -> Iterator[Term]:
    """Guess ``(p + k)/c`` and ``(p + k) % c + m``."""
    low, high = int(values.min()), int(values.max())
    for c in constants:
        remainders = matrix - c * values
        least, most = remainders.min(axis=1), remainders.max(axis=1)
        for i in _first(most - least < c):
            offset = min(max(0, -least[i]), c - 1 - most[i])
            yield sums.write(_combination(sums, offset, (parts[i], 1))) / sums.number(c)
    gaps = matrix - (values - low)
    periods = np.gcd.reduce(gaps[:, :_GLANCE] - gaps[:, :1], axis=1)
    for i in _first(periods > high - low):
        c = int(np.gcd.reduce(gaps[i] - gaps[i, 0]))
        if c > high - low:
            dividend = sums.write(_combination(sums, -gaps[i, 0] % c, (parts[i], 1)))
            yield sums.write(shift({apply(Op.MOD, dividend, sums.number(c)): 1}, low))


def _extremes(sums: Sums, parts: list[Term], matrix: Array, values: Array) -> Iterator[Term]:
    """Guess the min or max of two arms, each a constant or ``c + p`` or ``c - p``."""
    gaps = np.empty((2 * len(matrix) + 1, len(values)), np.int64)
    gaps[0], gaps[1::2], gaps[2::2] = values, values - matrix, values + matrix
    for op, offsets in ((Op.MIN, gaps.max(axis=1)), (Op.MAX, gaps.min(axis=1))):
        loose = _as_integers(gaps != offsets[:, None])
        arms = [(arm, points) for arm, points in enumerate(loose) if points]
        # One arm is tight at half of the points, and the other at all the rest.
        pairs = {
            (min(arm, other), max(arm, other))
            for arm, points in arms
            if 2 * points.bit_count() <= len(values)
            for other, others in arms
            if not points & others
        }
        for pair in sorted(sorted(pairs), key=sum)[:_PER_SHAPE]:
            chosen = (
                _combination(sums, offsets[i], *([(parts[(i - 1) // 2], i % 2 or -1)] if i else []))
                for i in reversed(pair)
            )
            yield apply(op, *map(sums.write, chosen))


def _as_integers(rows: Array) -> list[int]:
    return [int.from_bytes(row) for row in map(bytes, np.packbits(rows, axis=1))]


def _comparisons(sums: Sums, parts: list[Term], matrix: Array, truths: Array) -> Iterator[Term]:
    """Guess that ``p``, ``p - q`` or ``p + q`` is below, above, at or not at a constant."""
    padded = np.concatenate([np.zeros_like(matrix[:1]), matrix])
    sides = padded[:, truths], padded[:, ~truths]
    for sign in (-1, 1):
        glance = [side[:, None, :_GLANCE] + sign * side[None, :, :_GLANCE] for side in sides]
        (low, high), (false_low, false_high) = ((g.min(axis=2), g.max(axis=2)) for g in glance)
        hits = (high < false_low) | (false_high < low) | (low == high) ^ (false_low == false_high)
        pairs = sorted(zip(*np.tril(hits, -1).nonzero(), strict=True), key=sum)
        found = (
            _separating(
                sums,
                _combination(sums, 0, (parts[i - 1], 1), (parts[j - 1], sign * bool(j))),
                *(side[i] + sign * side[j] for side in sides),
            )
            for i, j in pairs[: 4 * _PER_SHAPE]
        )
        yield from islice((term for term in found if term is not None), _PER_SHAPE)


def _separating(sums: Sums, total: Sum, if_true: Array, if_false: Array) -> Term | None:
    """Return a comparison of ``total`` with a constant, if the samples leave no doubt of which."""
    for sign in (1, -1):
        last, first = int((sign * if_true).max()), int((sign * if_false).min())
        if last < first and (last + 1 == first or last < 1 <= first + 1):
            bound = min(max(0, last + 1), first)
            return sums.write_comparison(Op.LT, add({None: -bound}, total, sign))
    for op, same, other in ((Op.EQ, if_true, if_false), (Op.NE, if_false, if_true)):
        if (value := _constant(same)) is not None and (other != value).all():
            return sums.write_comparison(op, shift(total, -value))
    return None
