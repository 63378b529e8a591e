"""The comparisons from which guards are built."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, permutations, product

import numpy as np

from factfold.ir import (
    COMPARISONS,
    DIVISIONS,
    Array,
    Op,
    Sort,
    SortError,
    Term,
    apply,
    const,
    postorder,
    tree_size,
)

from ..rules.rule import retype
from .examples import Arithmetic, Rows, length

_TESTS = (Op.EQ, Op.NE, Op.GT, Op.LT, Op.GE, Op.LE)
_BITWISE = {Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR, Op.BIT_NOT}
_SCALING = {Op.MUL, Op.SHL, Op.SHR, Op.CAST, *DIVISIONS, *_BITWISE}
_MOST_PAIRS = 5_000
_LARGEST_SUBTERM = 5
_CHUNK = 256

_Pair = tuple[Term, Term | int]


class Conditions:
    """Each of six comparisons of many pairs of small terms over ``names``, numbered.

    They are written for int32, and make sense with each of ``sorts`` in its place.
    """

    def __init__(
        self, pattern: Term, result: Term, names: Sequence[Term], sorts: Sequence[Sort]
    ) -> None:
        pairs = _typed(_pairs(pattern, result, names, sorts), sorts)
        if not _has_any(_SCALING, pattern, result):  # A division would fit only by chance.
            pairs = (pair for pair in pairs if not _has_any(DIVISIONS, *pair))
        self._pairs = list(islice(pairs, _MOST_PAIRS))
        place = {side: None for pair in self._pairs for side in pair}
        self._sides = list(place)
        number = {side: index for index, side in enumerate(self._sides)}
        self._places = np.array([[number[side] for side in pair] for pair in self._pairs]).T
        sizes = np.array([_price(side) for side in self._sides])
        prices = 1 + sizes[self._places].sum(axis=0)
        self.prices: Array = (prices[:, None] + np.arange(len(_TESTS)) / 100).ravel()

    def term(self, index: int) -> Term:
        (left, right), test = self._pairs[index // len(_TESTS)], _TESTS[index % len(_TESTS)]
        if left.sort is not Sort.BOOL:
            return apply(test, left, right)
        is_true = test in (Op.NE, Op.GT)
        return left if is_true else const(test is Op.GE) if test in (Op.GE, Op.LT) else ~left

    def variants(self, index: int) -> slice:
        """Return the conditions that compare the same two terms."""
        first = index - index % len(_TESTS)
        return slice(first, first + len(_TESTS))

    def truths(self, rows: Rows, sort: Sort, arithmetic: Arithmetic) -> Array:
        """Return a bit for each row and condition: a column of 64-bit words for each condition."""
        table, count = arithmetic.table(rows), length(rows)
        sides = [retype(side, sort) for side in self._sides]
        # Flipping the top bit puts uint64 in the order of int64.
        columns = [
            table[s] ^ np.int64(-(1 << 63)) if s.sort is Sort.UINT64 else table[s] for s in sides
        ]
        matrix = np.array(columns)
        packed = np.zeros((len(self._pairs), len(_TESTS), -(-count // 64) * 8), np.uint8)
        every = np.packbits(np.ones(count, np.bool_))
        for start in range(0, len(self._pairs), _CHUNK):
            left, right = matrix[self._places[:, start : start + _CHUNK]]
            eq, gt, lt = (
                np.packbits(b, axis=1) for b in (left == right, left > right, left < right)
            )
            tests = np.stack([eq, eq ^ every, gt, lt, gt | eq, lt | eq], axis=1)
            packed[start : start + _CHUNK, :, : len(every)] = tests
        return np.ascontiguousarray(packed.view(np.uint64).reshape(len(self.prices), -1).T)


def _has_any(operators: Container[Op], *terms: Term) -> bool:
    return any(node.op in operators for node in postorder(*terms))


def _price(side: Term) -> float:
    """Nodes, and a little for what is harder to read or to prove."""
    nodes = postorder(side)
    literals = sum(min(abs(n.payload), 3) for n in nodes if n.op is Op.CONST)
    return tree_size(side) + literals / 10 + sum(n.op in (Op.MUL, *DIVISIONS) for n in nodes) / 2


def _typed(pairs: Iterator[_Pair], sorts: Sequence[Sort]) -> Iterator[tuple[Term, Term]]:
    seen = set()
    for left, right in pairs:
        with suppress(SortError):
            other = right if isinstance(right, Term) else const(right, left.sort)
            if (key := (id(left), id(other))) not in seen and left.sort is other.sort:
                for sort in sorts:
                    retype(left, sort), retype(other, sort)
                seen.add(key)
                yield left, other


def _pairs(
    pattern: Term, result: Term, names: Sequence[Term], sorts: Sequence[Sort]
) -> Iterator[_Pair]:
    """Yield the likeliest first, since there may be room for only some."""
    nodes, allowed = postorder(pattern, result), set(names)
    parts = [
        node
        for node in nodes
        if node.args
        and (node is not pattern or node.sort is Sort.BOOL)
        and tree_size(node) <= _LARGEST_SUBTERM + 2 * (node.sort is Sort.BOOL)
        and all(n in allowed or n.op is not Op.VAR for n in postorder(node))
    ]
    yield from ((term, 0) for term in (*names, *parts) if term.sort is Sort.BOOL)
    numbers = [name for name in names if name.sort is not Sort.BOOL]
    literals = list(dict.fromkeys(n.payload for n in nodes if n.op is Op.CONST and n.sort.is_int))
    for name in numbers:
        ends = [
            end
            for own in (sorts if name.sort is Sort.INT32 else [name.sort])
            for end in [own.min, own.max] * own.wraps
            + [own.bits] * any(n.op in (Op.SHL, Op.SHR) for n in nodes)
        ]
        yield from ((name, value) for value in (0, 1, -1, 2, *literals, *ends))
        if name.sort.is_int:
            for value in (*literals, *ends):
                with suppress(SortError):
                    yield from (
                        (apply(Op.MOD, *args), 0) for args in ((name, value), (value, name))
                    )
            yield apply(Op.MOD, name, 2), 0
            for end, other in product(ends, numbers):
                if other is not name and name.sort.min <= end <= name.sort.max:
                    yield from ((other, end / name), (other, end - name))
        yield name, name  # Only NaN differs from itself.
        yield name * name, 1
    usable = {*names, *parts}
    for node in nodes:
        if (node.op in COMPARISONS or node.op in (Op.MIN, Op.MAX)) and usable >= set(node.args):
            yield from _offsets(*node.args)
    for part in (part for part in parts if part.sort is not Sort.BOOL):
        yield from ((part, other) for other in (const(0, part.sort), *numbers))
    for sort in dict.fromkeys(name.sort for name in numbers):
        alike = [name for name in numbers if name.sort is sort]
        if sort.is_int and any(node.op in _BITWISE for node in nodes):
            yield from _on_bits(alike)
        for left, right in _relations(alike):
            yield from _offsets(left, right)


def _offsets(left: Term, right: Term | int) -> Iterator[_Pair]:
    if not isinstance(right, Term):
        yield from ((left, value) for value in (0, 1, -1))
    elif left.sort is not Sort.BOOL:
        yield from ((left, right), (left + 1, right), (left, right + 1))
        if not left.args and not right.args:
            yield from ((left + 2, right), (left, right + 2))


def _on_bits(names: list[Term]) -> Iterator[_Pair]:
    yield from ((a & (a - 1), 0) for a in names)
    yield from ((a & (a + 1), 0) for a in names)
    for a, b in permutations(names, 2):
        yield from ((a & b, 0), (a & b, a), (a, ~b), (a | b, -1))


def _relations(names: list[Term]) -> Iterator[_Pair]:
    """Yield sums, products and divisions of distinct names, with at most four names in a pair."""
    twos = list(combinations(names, 2))
    for a, b in twos:
        yield from ((a, b), (a + b, 0), (a * b, 0))
    for a, b in permutations(names, 2):
        yield from ((apply(Op.MOD, a, b), 0), (a * 2, b), (a / b, 0))
        yield from ((apply(Op.MOD, each, b), 0) for each in (a + 1, a - 1))
    for (a, b), c in product(twos, names):
        yield a * b, c
        if c is not a and c is not b:
            yield from ((a + b, c), (a * b + c, 0), (a + b + c, 0), (apply(Op.MOD, c, a * b), 0))
            yield from ((apply(Op.MOD, each, c), 0) for each in (a + b, a - b))
    for (a, b), (c, d) in combinations(twos, 2):
        if len({a, b, c, d}) == 4:
            yield a + b, c + d
    for a, b, c in permutations(names, 3):
        yield from ((a / b, c), (apply(Op.MOD, a, b), c))
    for three in combinations(names, 3):
        yield from ((three[0] + three[1] + three[2], d) for d in names if d not in set(three))
    for (a, b), (c, d) in product(twos, twos):
        yield from ((a * b, c + d), (a * b + c, d), (a * b + d, c))
