"""Operators that combine many elements: products, reductions, gathers and normalization."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...terms import Term
from ...terms.arrays import Array
from ..arrays import has_numpy_dtype
from ..errors import GraphError
from ..operators import Operator
from ..sizes import ONE, Size, product, size, total
from ..types import TensorType, ValueType, tensor_type
from .common import axis_of, broadcast, built_in, floating, matching, tensor


def _common_dtype(kinds: Sequence[TensorType]) -> str:
    dtypes = {kind.dtype for kind in kinds}
    return dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes).name


def _matmul_shape(first: ValueType, second: ValueType) -> TensorType:
    a, b = tensor(first), tensor(second)
    if not a.shape or not b.shape:
        raise GraphError("each operand needs one dimension or more")
    matching(a.shape[-1], b.shape[-2:][0])
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    return tensor_type(shape, _common_dtype([a, b]))


def _matmul(a: Any, b: Any) -> Any:
    """NumPy rounds ``x @ x.T`` otherwise if both are one buffer, so merging values would show."""
    if np.may_share_memory(a, b) and b.ndim > 1 and b.itemsize in b.strides[-2:]:
        b = b.copy(order="K") if a.strides[-2:] == b.strides[:-3:-1] else b
    return np.matmul(a, b)


def _matmul_cost(inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Term:
    return product([2, inputs[0].shape[-1], outputs[0].elements])


def _reduction(name: str, function: Callable[..., Any]) -> Operator:
    def shape(kind: ValueType, *, axis: Any = None, keepdims: bool = False) -> TensorType:
        x = tensor(kind)
        listed = range(len(x.shape)) if axis is None else axis if type(axis) is tuple else [axis]
        axes = {axis_of(x, each) for each in listed}
        kept = [ONE if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
        dtype = function(np.ones(1, x.dtype)).dtype.name if has_numpy_dtype(x.dtype) else x.dtype
        return tensor_type(kept, dtype)

    return built_in(name, shape, function)


def _softmax_shape(kind: ValueType, *, axis: int) -> TensorType:
    axis_of(floating(kind), axis)
    return tensor(kind)


def _softmax(x: Array, *, axis: int) -> Any:
    y = np.subtract(x, x.max(axis, keepdims=True, initial=-np.inf), order="C")
    np.exp(y, out=y)
    return np.divide(y, y.sum(axis, keepdims=True), out=y)


def _concat_shape(*kinds: ValueType, axis: int) -> TensorType:
    tensors = [tensor(kind) for kind in kinds]
    if len({len(each.shape) for each in tensors}) != 1:
        raise GraphError("it needs one tensor or more, all with the same number of dimensions")
    shape, axis = list(tensors[0].shape), axis_of(tensors[0], axis)
    for each in tensors[1:]:
        shape = [n if a == axis else matching(n, each.shape[a]) for a, n in enumerate(shape)]
    shape[axis] = total(each.shape[axis] for each in tensors)
    return tensor_type(shape, _common_dtype(tensors))


def _indices(kind: ValueType) -> TensorType:
    if "int" not in tensor(kind).dtype:
        raise GraphError(f"indices must be integers, not {kind}")
    return tensor(kind)


def _take_shape(rows: ValueType, indices: ValueType) -> TensorType:
    axis_of(tensor(rows), 0)
    return tensor_type((*_indices(indices).shape, *tensor(rows).shape[1:]), tensor(rows).dtype)


def _one_hot_shape(indices: ValueType, *, classes: Size, dtype: str = "float32") -> TensorType:
    return tensor_type((*_indices(indices).shape, size(classes)), dtype)


def _one_hot(indices: Array, *, classes: int, dtype: str = "float32") -> Array:
    result = np.zeros((*indices.shape, classes), dtype)
    np.put_along_axis(result, indices[..., None], 1, axis=-1)
    return result


def _batch_norm_shape(
    kind: ValueType, mean: ValueType, variance: ValueType, *, training: Any, **options: Any
) -> TensorType:
    x = floating(kind)
    if not isinstance(training, bool | Term) or not options.keys() <= {"momentum", "epsilon"}:
        raise GraphError("its attributes are 'training' (a condition), 'momentum' and 'epsilon'")
    for statistic in map(floating, (mean, variance)):
        if len(statistic.shape) != 1 or statistic.dtype != x.dtype:
            raise GraphError(f"each running statistic must be a vector of {x.dtype}")
        matching(x.shape[axis_of(x, 1)], statistic.shape[0])
    return x


def _batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    *,
    training: bool,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> Any:
    axes = (0, *range(2, x.ndim))
    center, spread = (x.mean(axes), x.var(axes)) if training else (mean, variance)
    y = np.subtract(x, np.expand_dims(center, axes), order="C")
    y /= np.expand_dims(np.sqrt(spread + epsilon), axes)
    if training:
        count = x.size // max(x.shape[1], 1)
        mean += momentum * (center - mean)
        variance += momentum * (spread * (count / max(count - 1, 1)) - variance)
    return y


OPERATORS = (
    built_in("matmul", _matmul_shape, _matmul, cost=_matmul_cost),
    _reduction("sum", np.sum),
    _reduction("mean", np.mean),
    _reduction("max", np.max),
    built_in("softmax", _softmax_shape, _softmax),
    built_in("concat", _concat_shape, lambda *arrays, axis: np.concatenate(arrays, axis)),
    built_in("take", _take_shape, lambda rows, indices: np.take(rows, indices, axis=0)),
    built_in("one_hot", _one_hot_shape, _one_hot),
    built_in(
        "batch_norm",
        _batch_norm_shape,
        _batch_norm,
        "(Tensor, Tensor(a!), Tensor(b!)) -> Tensor",
        writes_when="training",
        workspace=lambda inputs, _: inputs[0].nbytes,
    ),
)
