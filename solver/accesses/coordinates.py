"""Recovering an access's coordinates from its flat index.

That an index lies in a buffer is a nonlinear claim, since it multiplies strides. That each
coordinate lies within its extent implies it, whatever the strides' signs, and is linear.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from factfold.ir import (
    RING_OPS,
    Monomial,
    Op,
    Polynomial,
    Sort,
    Term,
    add,
    all_of,
    apply,
    cofactor,
    const,
    expand,
    fold,
    maximum,
    minimum,
    multiply,
    postorder,
    rebuild,
    ring_region,
    to_term,
)

from .execution import Allocation, Argument

_CARRIES = (0, -1, 1, -2, 2)
_MOST_CARRIED = 2
_MOST_PRODUCTS = 10_000


class Dimension(NamedTuple):
    extent: Term
    stride: Term


def contains(memory: Argument | Allocation, index: Term) -> Term:
    """Return the claim itself: the index lies between the buffer's first and last element."""
    if isinstance(memory, Allocation):
        size = reduce(operator.mul, memory.extents or [const(1)])
        is_inside = [index >= 0, index < (size + memory.padding if memory.padding else size)]
        return all_of([*(extent >= 1 for extent in memory.extents), *is_inside])
    return all_of(_in_span(dimensions_of(memory), index))


def dimensions_of(memory: Argument | Allocation) -> list[Dimension]:
    """Return the dimensions, innermost first. A constant extent joins its neighbour."""
    if isinstance(memory, Argument):
        fields = sorted(memory.dimensions)
        return [Dimension(memory.field("extent", d), memory.field("stride", d)) for d in fields]
    dimensions, stride, waiting = [], const(1), 1
    for extent in map(narrowed, memory.extents):
        if extent.op is Op.CONST and 0 < extent.payload * waiting <= Sort.INT32.max:
            waiting *= extent.payload
        else:
            dimensions.append(Dimension(extent * waiting if waiting > 1 else extent, stride))
            stride, waiting = stride * dimensions[-1].extent, 1
    return [*dimensions, Dimension(const(waiting), stride)] if waiting > 1 else dimensions


def narrowed(term: Term) -> Term:
    """Return int64 arithmetic on widened int32 values as int32, which the prover takes as exact."""

    def visit(node: Term, args: list[Term]) -> Term:
        if node.sort is Sort.INT64:
            if node.op is Op.CAST and node.args[0].sort is Sort.INT32:
                return node.args[0]
            if node.op is Op.CONST and Sort.INT32.min <= node.payload <= Sort.INT32.max:
                return const(node.payload)
            if node.op in (*RING_OPS, Op.MIN, Op.MAX) and {a.sort for a in args} == {Sort.INT32}:
                return apply(node.op, *args)
        return node

    return fold(term, visit) if term.sort is Sort.INT64 else term


class Delinearizer:
    """Offers sets of linear claims, each of which implies that an index is in a buffer."""

    def __init__(self, index: Term, dimensions: Sequence[Dimension], facts: Sequence[Term]) -> None:
        self.index, self.dimensions = index, dimensions
        self._places = {
            t: n for n, t in enumerate(postorder(index, *(t for d in dimensions for t in d)))
        }
        self._equals = _stated_values({dimension.stride for dimension in dimensions}, facts)

    def claims(self, padding: int, is_equal: Callable[[Term, Term], bool]) -> Iterator[list[Term]]:
        strides = [self._polynomial(dimension.stride) for dimension in self.dimensions]
        coordinates, rest = self._divide(self._polynomial(self.index), strides)
        if any(len(monomial) > 1 for monomial in rest):
            # Halide may have simplified a stride, under the facts, into another form.
            strides = [self._as_in_index(stride, is_equal) for stride in strides]
            coordinates, rest = self._divide(self._polynomial(self.index), strides)
        fixed = [
            Dimension(dimension.extent, self._term(stride))
            for place, (dimension, stride) in enumerate(zip(self.dimensions, strides, strict=True))
            if place not in coordinates
        ]
        # A stride that is free to take any value cannot make up for a coordinate that is off.
        carried = [
            p
            for p in coordinates
            if self._term(strides[p]) is not self.dimensions[p].stride
            or self.dimensions[p].stride.op is not Op.VAR
        ]
        carried = carried[-_MOST_CARRIED:]
        choices = sorted(product(_CARRIES, repeat=len(carried)), key=lambda ks: sum(map(abs, ks)))
        for carries in choices:
            moved, left = dict(coordinates), rest
            for place, carry in zip(carried, carries, strict=True):
                moved[place] = add(moved[place], {(): carry})
                left = add(left, strides[place], -carry)
            claims = _in_span(fixed, self._term(left), padding)
            for place, coordinate in moved.items():
                value = self._term(coordinate)
                claims += [value >= 0, value < self.dimensions[place].extent]
            yield claims

    def _divide(
        self, rest: Polynomial, strides: Sequence[Polynomial]
    ) -> tuple[dict[int, Polynomial], Polynomial]:
        """Return the coordinate along each stride that is not constant, and the remainder."""
        coordinates = {}
        for place in sorted(range(len(strides)), key=lambda p: (-_degree(strides[p]), -p)):
            if _degree(stride := strides[place]):
                leading = max(stride, key=lambda m: (len(m), _divides_a_product(m, rest)))
                quotient = {
                    factor: int(coefficient / stride[leading])
                    for monomial, coefficient in rest.items()
                    if (factor := cofactor(monomial, leading)) is not None
                    and abs(coefficient) >= abs(stride[leading])
                }
                coordinates[place] = quotient
                rest = add(rest, multiply(quotient, stride, self._place), -1)
        return coordinates, rest

    def _as_in_index(
        self, stride: Polynomial, is_equal: Callable[[Term, Term], bool]
    ) -> Polynomial:
        if not _degree(stride):
            return stride
        products = [t for t in ring_region(self.index) if t.op is Op.MUL]
        sides = [a for t in products if all(b.op is not Op.CONST for b in t.args) for a in t.args]
        scales = {1, math.gcd(*stride.values())}
        scales |= {
            a.payload for t in products for a in t.args if a.op is Op.CONST and a.payload > 1
        }
        for side, scale in product(dict.fromkeys(sides), sorted(scales)):
            if is_equal(side * scale, self._term(stride)):
                return self._polynomial(side * scale)
        return stride

    def _place(self, atom: Term) -> int:
        return self._places.setdefault(atom, len(self._places))

    def _polynomial(self, term: Term) -> Polynomial:
        def atom(leaf: Term) -> Polynomial:
            value = self._equals.get(leaf)
            return (
                {(leaf,): 1}
                if value is None
                else expand([value], self._place, _MOST_PRODUCTS)[value]
            )

        return expand([term], self._place, _MOST_PRODUCTS, atom)[term]

    def _term(self, polynomial: Polynomial) -> Term:
        ordered = sorted(
            polynomial.items(), key=lambda item: [-self._place(a) for a in item[0]], reverse=True
        )
        return to_term(ordered, Sort.INT32)


def _degree(polynomial: Polynomial) -> int:
    return max(map(len, polynomial), default=0)


def _divides_a_product(monomial: Monomial, polynomial: Polynomial) -> int:
    return sum(bool(cofactor(other, monomial)) for other in polynomial)


def _stated_values(strides: set[Term], facts: Sequence[Term]) -> dict[Term, Term]:
    """Return what the facts say that strides are, since Halide puts that in their place."""
    values: dict[Term, Term] = {}
    for fact in facts:
        for side, other in (fact.args, fact.args[::-1]) if fact.op is Op.EQ else ():
            if side in strides and side.op is Op.VAR:
                if side not in values or other.op is Op.CONST:
                    values[side] = other
            elif side.op is Op.MOD and side.args[0] in strides and other is const(0):
                stride, multiple = side.args
                if multiple.op is Op.CONST and multiple.payload > 0:
                    values.setdefault(stride, stride / multiple * multiple)
    return values


def _in_span(dimensions: Sequence[Dimension], offset: Term, padding: int = 0) -> list[Term]:
    """Return claims that ``offset`` is between the least and the greatest that these reach."""
    low, high = const(0), const(padding)
    for extent, stride in dimensions:
        reach = extent - 1 if stride is const(1) else (extent - 1) * stride
        if stride.op is not Op.CONST:
            low, high = low + minimum(reach, 0), high + maximum(reach, 0)
        elif stride.payload < 0:
            low += reach
        else:
            high += reach
    return [low <= offset, offset <= high, *(extent >= 1 for extent, _ in dimensions)]


def cases(index: Term) -> tuple[Term, Term, Term] | None:
    """If a select in the index's sum hides a product, return its condition and the two indices."""
    for node in ring_region(index):
        if node.op is Op.SELECT and any(map(_is_product, postorder(*node.args[1:]))):
            condition = node.args[0]

            def chosen(arm: int, condition: Term = condition) -> Term:
                def visit(term: Term, args: list[Term]) -> Term:
                    is_decided = term.op is Op.SELECT and term.args[0] is condition
                    return args[arm] if is_decided else rebuild(term, args)

                return fold(index, visit)

            return condition, chosen(1), chosen(2)
    return None


def _is_product(term: Term) -> bool:
    return term.op is Op.MUL and all(arg.op is not Op.CONST for arg in term.args)
