"""The one definition of an output element of each built-in operator, from which rules are proved.

A definition takes the ``Site`` that it is asked for, the operands and the node's attributes. The
tests compare each with the operator's NumPy function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from ..terms import Op, Term, apply, select
from .elements import (
    Apply,
    Choice,
    Formula,
    Index,
    Lookup,
    Number,
    Site,
    SymbolicTensor,
    converted,
    index_variable,
    reduce_over,
)
from .nodes import Node
from .operators import Trait
from .sizes import ONE, ZERO, Size, known, minus, plus, product, size, times, total
from .types import TensorType, dense_strides

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def define(node: Node, operands: Sequence[SymbolicTensor]) -> list[SymbolicTensor] | None:
    """Return a node's results in terms of its operands, or None if it has no definition."""
    if _definition_of(node) is None:
        return None

    def element(position: int, index: Index) -> Formula:
        return _ask(node, operands, position, index)[0]

    kinds = [cast("TensorType", value.type) for value in node.outputs]
    return [SymbolicTensor(kind, partial(element, n)) for n, kind in enumerate(kinds)]


def has_definition(node: Node) -> bool:
    return _definition_of(node) is not None


def size_conditions(node: Node) -> list[Term]:
    """Return what the sizes must satisfy for a node's definition to hold and for it to run."""
    if _definition_of(node) is None:
        return []
    operands = [SymbolicTensor.named(v.name, cast("TensorType", v.type)) for v in node.inputs]
    shape = node.outputs[0].shape
    conditions = _ask(node, operands, 0, tuple(index_variable() for _ in shape))[1]
    return [*conditions, *(extent >= 0 for extent in shape if known(extent) is None)]


def reduced_axes(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Return the axes that a reduction's attribute names, from 0 up."""
    listed = range(rank) if axis is None else [axis] if isinstance(axis, int) else axis
    return tuple(sorted({each % rank for each in listed}))


def _ask(
    node: Node, operands: Sequence[SymbolicTensor], position: int, index: Index
) -> tuple[Formula, list[Term]]:
    definition = _definition_of(node)
    assert definition is not None
    site = Site(cast("TensorType", node.outputs[position].type), index, position)
    return definition(site, *operands, **node.attributes), site.conditions


def _definition_of(node: Node) -> Callable[..., Formula] | None:
    operator = node.operator
    if operator.built_in and operator.name in _DEFINITIONS:
        return _DEFINITIONS[operator.name]
    if operator.built_in and node.has(Trait.POINTWISE) and not node.written:
        return partial(_arithmetic, operator.name)
    return None


def stretched(site: Site, x: SymbolicTensor) -> Formula:
    """Return the element of an operand that broadcasting puts at the site."""
    return x.at(_broadcast_index(site, x.shape, site.type.shape, site.index))


def _broadcast_index(site: Site, shape: Index, target: Index, index: Index) -> Index:
    added = len(target) - len(shape)
    for extent, wanted in zip(shape, target[added:], strict=True):
        if extent is not ONE:
            site.require_equal(extent, wanted)
    return tuple(ZERO if n is ONE else i for n, i in zip(shape, index[added:], strict=True))


def _arithmetic(
    function: str, site: Site, *tensors: SymbolicTensor, left: Any = None, right: Any = None
) -> Formula:
    dtype = scalar_type = site.type.dtype
    operands = [stretched(site, x) for x in tensors]
    if function not in _COMPARISONS:
        operands = [converted(operand, dtype) for operand in operands]
        if "int" in dtype:
            _require_integers(site, function, left, right)
    else:
        scalar_type = operands[0].dtype if "float" in operands[0].dtype else "any"
    before, after = ([] if s is None else [Number(scalar_type, s)] for s in (left, right))
    return Apply(dtype, function, (*before, *operands, *after))


def _require_integers(site: Site, function: str, left: Any, right: Any) -> None:
    """NumPy refuses a scalar that the element type cannot hold, and a negative power."""
    import numpy as np

    held = np.iinfo(site.type.dtype)
    for scalar in (s for s in (left, right) if isinstance(s, Term) and s.sort.is_int):
        least = 0 if function == "pow" and scalar is right else held.min
        if scalar.sort.min < least:
            site.require(scalar >= least)
        if scalar.sort.max > held.max:
            site.require(scalar <= held.max)


def _where(site: Site, condition: SymbolicTensor, *choices: SymbolicTensor) -> Formula:
    dtype = site.type.dtype
    chosen = (converted(stretched(site, x), dtype) for x in choices)
    return Apply(dtype, "where", (converted(stretched(site, condition), "bool"), *chosen))


def _copy(site: Site, x: SymbolicTensor, **_: Any) -> Formula:
    return converted(x.at(site.index), site.type.dtype)


def _matmul(site: Site, a: SymbolicTensor, b: SymbolicTensor) -> Formula:
    dtype, index = site.type.dtype, site.index
    rows, columns = (int(len(x.shape) > 1) for x in (a, b))
    batch = len(index) - rows - columns
    first, second = (
        _broadcast_index(site, x.shape[:-2], site.type.shape[:batch], index[:batch]) for x in (a, b)
    )
    site.require_equal(a.shape[-1], b.shape[-2:][0])

    def term(k: Index) -> Formula:
        left = a.at((*first, *index[batch : batch + rows], *k))
        right = b.at((*second, *k, *index[batch + rows :]))
        return Apply(dtype, "mul", (converted(left, dtype), converted(right, dtype)))

    return reduce_over("sum", a.shape[-1:], term)


def _along(
    function: str, shape: Index, axes: Sequence[int], index: Index, body: Callable[[Index], Formula]
) -> Formula:
    """Reduce ``body`` over some axes, the others being fixed as in ``index``."""

    def term(variables: Index) -> Formula:
        moving = dict(zip(axes, variables, strict=True))
        return body(tuple(moving.get(axis, i) for axis, i in enumerate(index)))

    return reduce_over(function, [shape[axis] for axis in axes], term)


def _mean(
    shape: Index, axes: Sequence[int], index: Index, body: Callable[[Index], Formula]
) -> Formula:
    summed = _along("sum", shape, axes, index, body)
    count = Number(summed.dtype, product(shape[axis] for axis in axes))
    return Apply(summed.dtype, "div", (summed, count))


def _reduction(
    function: str, site: Site, x: SymbolicTensor, axis: Any = None, keepdims: bool = False
) -> Formula:
    axes, kept = reduced_axes(axis, len(x.shape)), iter(site.index)
    index = tuple(next(kept) if keepdims or a not in axes else ZERO for a in range(len(x.shape)))
    if function == "max":
        site.require(*(x.shape[a] > 0 for a in axes))
    combine = _mean if function == "mean" else partial(_along, function)
    return combine(x.shape, axes, index, lambda at: converted(x.at(at), site.type.dtype))


def _softmax(site: Site, x: SymbolicTensor, axis: int) -> Formula:
    def weight(index: Index) -> Formula:
        return Apply(site.type.dtype, "exp", (x.at(index),))

    summed = _along("sum", x.shape, [axis % len(x.shape)], site.index, weight)
    return Apply(site.type.dtype, "div", (weight(site.index), summed))


def _batch_norm(
    site: Site,
    x: SymbolicTensor,
    mean: SymbolicTensor,
    variance: SymbolicTensor,
    training: bool | Term,
    epsilon: float = 1e-5,
    **_: Any,
) -> Formula:
    def do(function: str, *operands: Formula) -> Formula:
        return Apply(site.type.dtype, function, operands)

    def normalized(center: Formula, spread: Formula) -> Formula:
        deviation = do("sqrt", do("add", spread, Number(site.type.dtype, epsilon)))
        return do("div", do("sub", x.at(site.index), center), deviation)

    def square(index: Index) -> Formula:
        return do("mul", *[do("sub", x.at(index), average(x.at))] * 2)

    for statistic in (mean, variance):
        site.require_equal(statistic.shape[0], x.shape[1])
    average = partial(_mean, x.shape, [0, *range(2, len(x.shape))], site.index)
    learning = normalized(average(x.at), average(square))
    inferring = normalized(mean.at(site.index[1:2]), variance.at(site.index[1:2]))
    if isinstance(training, Term):
        return Choice(site.type.dtype, training, learning, inferring)
    return learning if training else inferring


def _concat(site: Site, *tensors: SymbolicTensor, axis: int) -> Formula:
    dtype, index, axis = site.type.dtype, site.index, axis % len(site.index)
    end, formula = site.type.shape[axis], None
    for x in reversed(tensors):
        for other, (extent, wanted) in enumerate(zip(x.shape, site.type.shape, strict=True)):
            if other != axis:
                site.require_equal(extent, wanted)
        start = minus(end, x.shape[axis])
        own = converted(x.at((*index[:axis], minus(index[axis], start), *index[axis + 1 :])), dtype)
        formula = own if formula is None else Choice(dtype, index[axis] < end, own, formula)
        end = start
    assert formula is not None
    return formula


def _take(site: Site, rows: SymbolicTensor, indices: SymbolicTensor) -> Formula:
    rank, row = len(indices.shape), index_variable()
    body = rows.at((row % rows.shape[0], *site.index[rank:]))
    return Lookup(site.type.dtype, row, indices.at(site.index[:rank]), body)


def _one_hot(site: Site, indices: SymbolicTensor, classes: Size, **_: Any) -> Formula:
    dtype, hot = site.type.dtype, index_variable()
    body = Choice(dtype, hot % size(classes) == site.index[-1], Number(dtype, 1), Number(dtype, 0))
    return Lookup(dtype, hot, indices.at(site.index[:-1]), body)


def _slice(site: Site, x: SymbolicTensor, index: Sequence[Any]) -> Formula:
    extents, positions, source = iter(x.shape), iter(site.index), []
    for entry in index:
        if entry is None:
            next(positions)
            continue
        is_range, extent = isinstance(entry, tuple), next(extents)
        start, length, step = map(size, entry if is_range else (entry, 1, 1))
        source.append(plus(start, times(next(positions), step)) if is_range else start)
        if start is ZERO and step is ONE and length is extent:
            continue
        last = plus(start, times(minus(length, 1), step))
        is_inside = (start >= 0) & (start < extent) & (last >= 0) & (last < extent)
        site.require((length == 0) | is_inside, *([] if known(step) else [step != 0]))
    return x.at(tuple(source))


def _split(site: Site, x: SymbolicTensor, count: int, axis: int) -> Formula:
    index, length = list(site.index), site.type.shape[axis]
    site.require_equal(times(length, count), x.shape[axis])
    index[axis] = plus(index[axis], times(length, site.position))
    return x.at(tuple(index))


def _transpose(site: Site, x: SymbolicTensor, axes: Sequence[int]) -> Formula:
    source = {axis % len(axes): i for axis, i in zip(axes, site.index, strict=True)}
    return x.at(tuple(source[axis] for axis in range(len(axes))))


def _row_major(x: SymbolicTensor, position: Term) -> Formula:
    """Return the element at a position. Its digits use no remainder, so that they telescope."""
    steps = dense_strides(x.shape)
    wholes = [position if step is ONE else apply(Op.FLOOR_DIV, position, step) for step in steps]
    rows = zip(wholes, [ZERO, *wholes], x.shape, strict=False)
    return x.at(tuple(minus(whole, times(above, extent)) for whole, above, extent in rows))


def _reshape(site: Site, x: SymbolicTensor, shape: Any) -> Formula:
    site.require_equal(site.type.elements, x.type.elements)
    if any(known(size(extent)) == -1 for extent in shape):
        site.require(product(n for n in shape if known(size(n)) != -1) > 0)
    return _row_major(x, total(map(times, site.index, dense_strides(site.type.shape))))


def _as_strided(
    site: Site, x: SymbolicTensor, shape: Any, strides: Sequence[Size], offset: Size
) -> Formula:
    reaches = [times(minus(n, 1), stride) for n, stride in zip(shape, strides, strict=True)]
    low, high = (total([offset, *(apply(op, r, 0) for r in reaches)]) for op in (Op.MIN, Op.MAX))
    site.require((site.type.elements == 0) | ((low >= 0) & (high < x.type.elements)))
    return _row_major(x, plus(offset, total(map(times, site.index, strides))))


def _broadcast_to(site: Site, x: SymbolicTensor, shape: Any) -> Formula:
    added, source = len(shape) - len(x.shape), []
    for extent, wanted, i in zip(x.shape, site.type.shape[added:], site.index[added:], strict=True):
        if extent is wanted or extent is ONE:
            source.append(ZERO if extent is ONE else i)
        else:
            site.require((extent == 1) | (extent == wanted))
            source.append(select(extent == 1, ZERO, i))
    return x.at(tuple(source))


_DEFINITIONS: dict[str, Callable[..., Formula]] = {
    "full": lambda site, value, **_: Number(site.type.dtype, value),
    "arange": lambda site, **_: Number(site.type.dtype, site.index[0]),
    "copy": _copy,
    "cast": _copy,
    "where": _where,
    "matmul": _matmul,
    **{name: partial(_reduction, name) for name in ("sum", "mean", "max")},
    "softmax": _softmax,
    "batch_norm": _batch_norm,
    "concat": _concat,
    "take": _take,
    "one_hot": _one_hot,
    "slice": _slice,
    "split": _split,
    "transpose": _transpose,
    "reshape": _reshape,
    "as_strided": _as_strided,
    "broadcast_to": _broadcast_to,
}
