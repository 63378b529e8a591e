"""Operators that look at their argument's storage in another way, and never leave its bytes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...terms import Term
from ...terms.arrays import Array
from ..errors import GraphError
from ..operators import Trait
from ..sizes import (
    ONE,
    ZERO,
    Size,
    differ,
    exact_quotient,
    known,
    plus,
    product,
    quotient,
    same_size,
    size,
    times,
    total,
)
from ..types import TensorType, ValueType, dense_strides, item_size
from .common import axis_of, built_in, free, require_fit, tensor


def _view(
    base: TensorType,
    shape: Sequence[Size],
    place: Callable[[tuple[Term, ...]], tuple[Sequence[Size], Size]],
) -> TensorType:
    """Return a view's type; ``place`` maps the base's strides to new ones and a displacement."""
    if base.strides is None or base.offset is None:
        return TensorType(base.dtype, shape)
    strides, shift = place(base.strides)
    return TensorType(base.dtype, shape, strides, plus(base.offset, shift), base.storage_bytes)


def _check_range(start: int, length: int, step: int, extent: int) -> None:
    last = start + (length - 1) * step
    if length < 0 or step == 0 or (length and not (0 <= start < extent and 0 <= last < extent)):
        raise GraphError(
            f"{length} elements from {start} in steps of {step} are not within an extent of "
            f"{extent}; symbolic indices are neither clamped nor counted from the end"
        )


def _slice_shape(kind: ValueType, *, index: tuple[Any, ...]) -> TensorType:
    base = tensor(kind)
    spans = [e if isinstance(e, tuple) else (e, 1, 1) for e in index if e is not None]
    for span, extent in zip(spans, base.shape, strict=True):
        numbers = [n for n in (known(size(term)) for term in (*span, extent)) if n is not None]
        if len(numbers) == 4:
            _check_range(*numbers)

    def place(strides: tuple[Term, ...]) -> tuple[list[Term], Term]:
        remaining = iter(strides)
        pairs = [(entry, ZERO if entry is None else next(remaining)) for entry in index]
        kept = [
            stride if entry is None else times(stride, entry[2])
            for entry, stride in pairs
            if entry is None or isinstance(entry, tuple)
        ]
        return kept, total(map(times, (span[0] for span in spans), strides))

    shape = [ONE if e is None else e[1] for e in index if e is None or isinstance(e, tuple)]
    return _view(base, shape, place)


def _slice(x: Array, *, index: tuple[Any, ...]) -> Array:
    extents = iter(x.shape)
    key: list[Any] = []
    for entry in index:
        if isinstance(entry, tuple):
            start, length, step = entry
            _check_range(start, length, step, next(extents))
            stop = start + length * step
            key.append(slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0))
        else:
            if entry is not None:
                _check_range(entry, 1, 1, next(extents))
            key.append(entry)
    return x[(*key, ...)]  # The ellipsis keeps a single element a view.


def _transpose_shape(kind: ValueType, *, axes: tuple[int, ...]) -> TensorType:
    base = tensor(kind)
    order = [axis_of(base, axis) for axis in axes]
    if sorted(order) != list(range(len(base.shape))):
        raise GraphError(f"{list(axes)} must list each axis once")
    return _view(base, [base.shape[a] for a in order], lambda old: ([old[a] for a in order], 0))


def _contiguous(kind: ValueType) -> TensorType:
    if not tensor(kind).is_contiguous:
        raise GraphError("it needs a tensor that is known to be contiguous; copy it first")
    return tensor(kind)


def _reshape_shape(kind: ValueType, *, shape: tuple[Size, ...]) -> TensorType:
    base, extents = _contiguous(kind), [size(extent) for extent in shape]
    stated = [extent for extent in extents if known(extent) != -1]
    if len(stated) == len(extents) - 1:
        rest = quotient(base.elements, product(stated))
        extents = [rest if known(extent) == -1 else extent for extent in extents]
    if differ(product(extents), base.elements):
        raise GraphError(f"the shape {list(shape)} holds another number of elements")
    return _view(base, extents, lambda _: (dense_strides(tuple(extents)), 0))


def _broadcast_shape(kind: ValueType, *, shape: tuple[Size, ...]) -> TensorType:
    base, extents = tensor(kind), [size(extent) for extent in shape]
    require_fit(base.shape, extents)
    added = len(extents) - len(base.shape)
    # An extent that may turn out to be 1 may turn out to be stretched, with a stride of 0.
    pairs = zip(base.shape, extents[added:], strict=True)
    if any(known(old) is None and not same_size(old, new) for old, new in pairs):
        return TensorType(base.dtype, extents)

    def place(old: tuple[Term, ...]) -> tuple[list[Term], int]:
        kept = (ZERO if n is ONE else stride for n, stride in zip(base.shape, old, strict=True))
        return [*[ZERO] * added, *kept], 0

    return _view(base, extents, place)


def _dtype_view_shape(kind: ValueType, *, dtype: str) -> TensorType:
    base = tensor(kind)
    old, new = base.item_size, item_size(dtype)
    if old == new:
        return TensorType(dtype, base.shape, base.strides, base.offset, base.storage_bytes)
    is_strided = base.strides and base.strides[-1] is not ONE and base.shape[-1] is not ONE
    if not base.shape or is_strided or (known(base.shape[-1]) or 0) * old % new:
        raise GraphError(f"its last axis must be contiguous and hold whole {dtype} elements")
    shape = (*base.shape[:-1], quotient(times(base.shape[-1], old), new))
    if base.strides is not None and base.offset is not None:
        scaled = [
            exact_quotient(times(t, old), size(new)) for t in (base.offset, *base.strides[:-1])
        ]
        whole = [term for term in scaled if term is not None]
        if len(whole) == len(scaled):
            return TensorType(dtype, shape, (*whole[1:], ONE), whole[0], base.storage_bytes)
    return TensorType(dtype, shape)


def _strided_shape(
    kind: ValueType, *, shape: tuple[Size, ...], strides: tuple[Size, ...], offset: Size
) -> TensorType:
    return _view(_contiguous(kind), shape, lambda _: (strides, offset))


def _strided(x: Array, *, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Array:
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    low, high = (offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    if all(shape) and not 0 <= low <= high < x.size:
        raise GraphError(f"elements {low} to {high} are not within the {x.size} of its argument")
    steps = [stride * x.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(x.reshape(-1)[offset:], shape, steps)


def _split_shape(kind: ValueType, *, count: int, axis: int) -> list[TensorType]:
    base = tensor(kind)
    axis = axis_of(base, axis)
    if not 0 < count <= 1 << 20 or (known(base.shape[axis]) or 0) % count:
        raise GraphError(f"axis {axis} does not divide into {count} equal pieces")
    length = quotient(base.shape[axis], count)
    whole = [(0, extent, 1) for extent in base.shape]
    spans = ((times(length, piece), length, 1) for piece in range(count))
    return [_slice_shape(base, index=(*whole[:axis], s, *whole[axis + 1 :])) for s in spans]


def _split(x: Array, *, count: int, axis: int) -> Any:
    pieces = np.split(x, count, axis)
    return pieces[0] if count == 1 else pieces


_VIEWS: tuple[tuple[Any, ...], ...] = (
    ("slice", _slice_shape, _slice, Trait.SLICE),
    ("transpose", _transpose_shape, lambda x, *, axes: x.transpose(axes)),
    ("reshape", _reshape_shape, lambda x, *, shape: x.reshape(shape)),
    ("broadcast_to", _broadcast_shape, np.broadcast_to, Trait.BROADCAST),
    ("view", _dtype_view_shape, lambda x, *, dtype: x.view(dtype)),
    ("as_strided", _strided_shape, _strided),
    ("split", _split_shape, _split),
)
OPERATORS = tuple(
    built_in(name, shape, function, "(Tensor(a)) -> Tensor(a)...", Trait.VIEW, *traits, cost=free)
    for name, shape, function, *traits in _VIEWS
)
