"""Hypothesis strategies for terms and for points at which to evaluate them."""

import math
from collections.abc import Collection, Sequence
from functools import cache

from hypothesis import strategies as st

from factfold.ir import (
    COMPARISONS,
    DIVISIONS,
    ROUNDINGS,
    Op,
    Scalar,
    Sort,
    Term,
    apply,
    as_sort,
    cast,
    const,
    free_variables,
    let,
    reinterpret,
    var,
)

_ARITHMETIC = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX}
_BITS = {Op.SHL, Op.SHR, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR, Op.BIT_NOT}
_ANY_SORT = {Op.SELECT, Op.CAST, Op.REINTERPRET, Op.LET}
_LOGIC = {Op.AND, Op.OR, Op.NOT, *COMPARISONS}
_UNARY = {Op.NOT, Op.BIT_NOT, Op.ABS, *ROUNDINGS}
_ALL = frozenset(Op)


@cache
def values(sort: Sort | str) -> st.SearchStrategy[Scalar]:
    """Values of a type: mostly small ones, and often its extremes."""
    sort = as_sort(sort)
    if sort is Sort.BOOL:
        return st.booleans()
    if sort.is_float:
        special = st.sampled_from([0.0, -0.0, 1.0, -1.5, 2.5, math.inf, -math.inf, math.nan])
        return special | st.floats(width=32 if sort.bits == 32 else 64)
    small = list(range(17)) + list(range(-1, max(sort.min, -17) - 1, -1))
    extremes = [sort.min, sort.min + 1, sort.max - 1, sort.max]
    return st.one_of(
        st.sampled_from(small + small + extremes),
        st.integers(-4 * sort.is_signed, 4),
        st.integers(sort.min, sort.max),
    )


def points(*terms: Term) -> st.SearchStrategy[dict[str, Scalar]]:
    """Values for every variable of the terms."""
    variables = free_variables(*terms)
    return st.fixed_dictionaries({name: values(term.sort) for name, term in variables.items()})


def terms(
    sort: Sort | str | None = None,
    *,
    variables: Sequence[Term] | None = None,
    ops: Collection[Op] = _ALL,
    max_depth: int = 3,
) -> st.SearchStrategy[Term]:
    """Terms of a type (by default any of the variables', or bool) that use only ``ops``.

    By default there are two variables of every type; pass your own to keep to some types.
    """
    if variables is None:
        variables = [var(f"{name}_{each}", each) for each in Sort for name in "ab"]
    sorts = list(dict.fromkeys([*(variable.sort for variable in variables), Sort.BOOL]))
    results = sorts if sort is None else [as_sort(sort)]

    @st.composite
    def strategy(draw: st.DrawFn) -> Term:
        grower = _Grower(draw, variables, sorts, ops)
        return grower.grow(draw(st.sampled_from(results)), max_depth)

    return strategy()


class _Grower:
    def __init__(
        self, draw: st.DrawFn, variables: Sequence[Term], sorts: list[Sort], ops: Collection[Op]
    ) -> None:
        self.draw, self.variables, self.sorts, self.ops = draw, variables, sorts, ops
        self.grown: list[Term] = []

    def grow(self, sort: Sort, depth: int) -> Term:
        ops = [op for op in Op if op in self.ops and op in _producing(sort)]
        if depth == 0 or not ops or self.draw(st.integers(0, 7)) == 0:
            return self._leaf(sort)
        self.grown.append(self._node(self.draw(st.sampled_from(ops)), sort, depth - 1))
        return self.grown[-1]

    def _leaf(self, sort: Sort) -> Term:
        # Reusing subterms makes the cancellations and sharing that passes get wrong.
        known = [term for term in (*self.variables, *self.grown) if term.sort is sort]
        if known and self.draw(st.integers(0, 2)) > 0:
            return self.draw(st.sampled_from(known))
        return const(self.draw(values(sort)), sort)

    def _node(self, op: Op, sort: Sort, depth: int) -> Term:
        if op is Op.SELECT:
            return apply(op, *(self.grow(each, depth) for each in (Sort.BOOL, sort, sort)))
        if op is Op.CAST:
            return cast(sort, self.grow(self._sort(self.sorts), depth))
        if op is Op.REINTERPRET:
            alike = [each for each in (*self.sorts, sort) if each.bits == sort.bits]
            return reinterpret(sort, self.grow(self._sort(alike), depth))
        if op is Op.LET:
            bound = self.draw(st.sampled_from([*self.variables, var("t")]))
            return let(bound.payload, self.grow(bound.sort, depth), self.grow(sort, depth))
        if op in (Op.SHL, Op.SHR):
            small = st.integers(-7, 7).map(const)
            amount = self.draw(small) if self.draw(st.integers(0, 3)) else self.grow(sort, depth)
            return apply(op, self.grow(sort, depth), amount)
        operand = sort
        if op in COMPARISONS:
            numbers = [each for each in self.sorts if each is not Sort.BOOL] or [Sort.INT32]
            operand = self._sort(self.sorts if op in (Op.EQ, Op.NE) else numbers)
        operands = [self.grow(operand, depth) for _ in range(1 if op in _UNARY else 2)]
        return cast(sort, apply(op, *operands))  # abs and absd give an unsigned type.

    def _sort(self, choices: Sequence[Sort]) -> Sort:
        return self.draw(st.sampled_from(choices))


@cache
def _producing(sort: Sort) -> set[Op]:
    if sort is Sort.BOOL:
        return _ANY_SORT | _LOGIC
    special = ROUNDINGS if sort.is_float else DIVISIONS | _BITS
    return _ANY_SORT | _ARITHMETIC | {Op.ABS, Op.ABSD} | special
