"""The axes of the built-in operators that are not pointwise."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..axes import (
    BY_POSITION,
    AxesRule,
    Reduction,
    TileAxis,
    Window,
    aligned,
    axes_except,
    labelled_axes,
    permutation_axes,
    pointwise_axes,
    reduction_axes,
    stating_shape,
)
from ..sizes import ONE, Size, known, same_size, size
from ..types import TensorType


def _matmul(a: TensorType, b: TensorType) -> str:
    rows, columns = "i" * (len(a.shape) > 1), "j" * (len(b.shape) > 1)
    return f"...{rows}k,...k{columns}->...{rows}{columns}"


def _reduction(
    reduction: Reduction | None, x: TensorType, *, axis: Any = None, keepdims: bool = False
) -> list[TileAxis]:
    every = range(len(x.shape))
    listed = every if axis is None else axis if type(axis) is tuple else [axis]
    dims = [dim % len(every) for dim in listed]
    result = [ONE if d in dims else x.shape[d] for d in every if keepdims or d not in dims]
    return reduction_axes(x.shape, [result], dims, reduction)


def _except_axis(*kinds: TensorType, axis: int, count: int = 1) -> list[TileAxis]:
    return axes_except([axis], [kind.shape for kind in kinds], [kinds[0].shape] * count)


def _take(rows: TensorType, indices: TensorType) -> list[TileAxis]:
    picked, rest = range(len(indices.shape)), aligned(rows.shape[1:])[1]
    inputs = [(rows.shape, [None, *rest]), (indices.shape, picked)]
    return labelled_axes(inputs, [((*indices.shape, *rows.shape[1:]), [*picked, *rest])])


def _filling(*kinds: TensorType, shape: Sequence[Size], **_: Any) -> list[TileAxis]:
    extents = [size(extent) for extent in shape]
    return stating_shape("shape", extents, pointwise_axes([k.shape for k in kinds], [extents]))


def _slice(x: TensorType, *, index: tuple[Any, ...]) -> list[TileAxis]:
    def resize(position: int, piece: Window) -> dict[str, Any]:
        span = (piece.offset, piece.extent, 1)
        return {"index": (*index[:position], span, *index[position + 1 :])}

    axes, dim, place = [], 0, 0
    for position, entry in enumerate(index):
        if isinstance(entry, tuple):
            start, length, step = map(size, entry)
            is_full = known(start) == 0 and same_size(length, x.shape[dim])
            if step is ONE and length is not ONE and known(start) is not None:
                offset = None if is_full else known(start)
                axes.append(TileAxis((dim,), (place,), None, partial(resize, position), offset))
        dim += entry is not None
        place += entry is None or isinstance(entry, tuple)
    return axes


def _batch_norm(*_: TensorType, training: Any, **__: Any) -> str | list[TileAxis]:
    return "nc...,c,c->nc..." if training is False else []


AXES: dict[str, AxesRule] = {
    "matmul": _matmul,
    "sum": partial(_reduction, "sum"),
    "mean": partial(_reduction, "mean"),
    "max": partial(_reduction, None),
    "softmax": _except_axis,
    "concat": _except_axis,
    "split": _except_axis,
    "take": _take,
    "one_hot": "...->..._",
    "batch_norm": _batch_norm,
    "slice": _slice,
    "transpose": lambda x, *, axes: permutation_axes(x.shape, axes),
    "reshape": lambda x, *, shape: [BY_POSITION],
    "broadcast_to": _filling,
    "full": _filling,
}
