"""Candidate rules from all small terms, grouped by their values at sample points, as in Ruler."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from factfold.ir import (
    Array,
    Op,
    Sort,
    SortError,
    Term,
    apply,
    conjuncts,
    const,
    estimate,
    free_variables,
    parse,
    postorder,
    var,
)
from factfold.solver import Limits

from ..rules.rule import retype
from .examples import Arithmetic, Values, length, taken
from .generalization import Example, renamed

_POINTS = 768
_AGREEING_TIMES = 3
_GUARDS = (
    *(
        "true",
        "c0 != 0",
        "c0 > 0",
        "c0 < 0",
        "c1 > 0",
        "c0 <= c1",
        "c1 <= c0",
        "c0 < c1",
        "c1 < c0",
    ),
    *("c0 > 0 && c1 > 0", "c1 > 0 && c0 % c1 == 0", "c0 > 0 && c1 % c0 == 0"),
    *("y != 0", "y > 0", "x >= 0", "x <= y", "0 <= x && x < y", "0 <= x && x < c0"),
)
_NAMES = ("x", "y", "z", "c0", "c1", "p", "q")
_FAMILIES = (0b111, 0b11000, 0b1100000)  # The bits of the names that can stand for each other.
_VARIABLES = 0b1100111
_INT, _BOOL = Sort.INT32, Sort.BOOL


class _Entry(NamedTuple):
    """A term, its values, and a bit for each name in it.

    ``is_pattern`` is false if it has arithmetic on constants, which only a result may have.
    """

    term: Term
    values: Array
    names: int
    is_pattern: bool


class Enumeration:
    """Terms of each size in turn, built only from those that have no smaller or earlier equal."""

    def __init__(self, operators: Sequence[Op], sort: Sort, limits: Limits) -> None:
        self._operators, self._sort, self._limits = operators, sort, limits
        self._names = [var(name, _BOOL if name in "pq" else _INT) for name in _NAMES]
        rows = Values(Arithmetic()).rows([retype(name, sort) for name in self._names], 2 * _POINTS)
        self._table = Arithmetic().table(rows := taken(rows, slice(_POINTS)))
        self._guards = [parse(text) for text in _GUARDS]
        masks = np.array([self._table[retype(guard, sort)] for guard in self._guards])
        weights = np.random.default_rng(0).integers(1, 1 << 20, length(rows))
        self._weights = (masks * weights).astype(np.float64)
        self._guard_names = [self._bits(guard) for guard in self._guards]
        self._smallest: dict[tuple[int, Sort, float], tuple[int, _Entry]] = {}
        self._entries: dict[tuple[int, Sort], list[_Entry]] = {}
        self._prototypes: dict[tuple[Op, Sort], Term] = {}

    def candidates(self, size: int) -> Iterator[Example]:
        """Yield what seem to be rules that shrink a term: the smallest, then the most general."""
        for term, is_pattern in self._leaves():
            with suppress(SortError):
                self._place(
                    1,
                    _Entry(
                        term, self._table[retype(term, self._sort)], self._bits(term), is_pattern
                    ),
                    True,
                )
        for nodes in range(2, size + 1):
            found = []
            for entry in self._built(nodes, size):
                if self._limits.stopped():
                    return
                if match := self._place(nodes, entry, nodes < size):
                    found.append((match[0] > 0, -entry.names.bit_count(), entry, *match))
            found.sort(key=lambda each: each[:2])
            for _, _, entry, guard, smaller in found:
                example = Example(entry.term, smaller.term, conjuncts([self._guards[guard]]))
                yield renamed(example, keep_constants=True)

    def _bits(self, term: Term) -> int:
        return sum(1 << _NAMES.index(name) for name in free_variables(term))

    def _leaves(self) -> Iterator[tuple[Term, bool]]:
        yield from ((term, True) for term in (*map(const, (0, 1, False, True)), *self._names))
        yield from ((const(value), False) for value in (-1, 2, 3))
        for a, b in permutations(self._names[3:5]):
            computed = [
                apply(op, a, b)
                for op in (Op.ADD, Op.SUB, Op.MUL, *self._operators)
                if _signatures(op) == _BINARY
            ]
            yield from ((term, False) for term in (*computed, 0 - a, a + 1, a - 1))

    def _built(self, nodes: int, size: int) -> Iterator[_Entry]:
        for op in self._operators:
            for sorts in _signatures(op):
                for sizes in product(range(1, nodes), repeat=len(sorts)):
                    if sum(sizes) == nodes - 1:
                        pools = [
                            self._entries.get(key, []) for key in zip(sizes, sorts, strict=True)
                        ]
                        # A result is smaller than some pattern, usually by two nodes or more.
                        for odd in range(-1, len(pools) if nodes <= size - 2 else 0):
                            chosen = (
                                [e for e in pool if e.is_pattern != (place == odd)]
                                for place, pool in enumerate(pools)
                            )
                            yield from self._applied(op, product(*chosen), odd < 0, nodes == size)

    def _applied(
        self, op: Op, operands: Iterator[tuple[_Entry, ...]], is_pattern: bool, is_last: bool
    ) -> Iterator[_Entry]:
        for entries in operands:
            names = 0
            for entry in entries:
                names |= entry.names
            if names & _VARIABLES and (not is_last or _are_first_names(names)):
                term = apply(op, *[entry.term for entry in entries])
                key = (op, entries[-1].term.sort)
                if key not in self._prototypes:
                    operands_like = (var(f"v{place}", a.sort) for place, a in enumerate(term.args))
                    self._prototypes[key] = retype(apply(op, *operands_like), self._sort)
                values = estimate(self._prototypes[key], [entry.values for entry in entries])
                yield _Entry(term, values, names, is_pattern)

    def _place(self, nodes: int, entry: _Entry, is_kept: bool) -> tuple[int, _Entry] | None:
        """Record a term, and return the first guard under which a smaller one seems equal to it."""
        sort, match = entry.term.sort, None
        bits = entry.values.astype(np.int64) if sort is _BOOL else entry.values.view(np.int64)
        # Sums of products of 20-bit numbers are exact in floats, which multiply much faster.
        mixed = (bits * 0x2545F4914F6CDD1D >> 44).astype(np.float64)
        for guard, fingerprint in enumerate((self._weights @ mixed).tolist()):
            size, first = self._smallest.get(key := (guard, sort, fingerprint), (nodes, entry))
            needed = first.names | self._guard_names[guard]
            if size < nodes and entry.is_pattern and not needed & ~entry.names:
                if not guard or (not match and self._explains(guard, entry, first)):
                    match = guard, first
            if not guard and first is not entry and (first.is_pattern or size < nodes):
                return match
            if is_kept:
                self._smallest.setdefault(key, (nodes, entry))
        if is_kept and sort in (_INT, _BOOL):
            self._entries.setdefault((nodes, sort), []).append(entry)
        return match

    def _explains(self, guard: int, pattern: _Entry, result: _Entry) -> bool:
        """A guard is a fluke if the sides agree mostly elsewhere, or if a literal is needed too."""
        agreeing = np.count_nonzero(pattern.values == result.values)
        is_tight = _AGREEING_TIMES * np.count_nonzero(self._weights[guard]) >= agreeing
        return bool(is_tight) and all(node.op is not Op.CONST for node in postorder(pattern.term))


_BINARY: list[tuple[Sort, ...]] = [(_INT, _INT)]


def _signatures(op: Op) -> list[tuple[Sort, ...]]:
    if op is Op.SELECT:
        return [(_BOOL, _INT, _INT)]
    if op in (Op.AND, Op.OR):
        return [(_BOOL, _BOOL)]
    return [(_BOOL,)] if op is Op.NOT else [(_INT,)] if op is Op.BIT_NOT else _BINARY


def _are_first_names(names: int) -> bool:
    """A pattern with ``y`` and no ``x`` is another's twin."""
    own = ((names & family) // (family & -family) for family in _FAMILIES)
    return all(not bits & (bits + 1) for bits in own)
