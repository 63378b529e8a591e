"""NumPy arrays, and holding them to the types that a graph declares."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from ..errors import EvaluationError
from ..terms import Term
from ..terms.arrays import Array
from .errors import GraphError
from .types import ListType, TensorType, TupleType, ValueType, item_size

Evaluate: TypeAlias = Callable[[Term], Any]


@cache
def has_numpy_dtype(dtype: str) -> bool:
    return hasattr(np, dtype)


def frozen_array(data: Any, dtype: str | None) -> Array:
    """Return a read-only copy. Python floats become float32, as inputs are by default."""
    try:
        array = np.array(data, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise GraphError(f"cannot make a tensor of this data: {error}") from error
    if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
        array = array.astype(np.float32)
    item_size(array.dtype.name)
    return read_only(array.astype(array.dtype.name, copy=False))  # In this machine's byte order.


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def as_array(data: Any, dtype: str) -> Array:
    """Return the caller's own array, or a new one for Python numbers and lists."""
    if not has_numpy_dtype(dtype):
        raise EvaluationError(f"NumPy has no {dtype}, so this graph cannot run here")
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    array = np.array(data, dtype, order="C")
    if array.dtype.kind in "biu" and not np.array_equal(array, data):
        raise EvaluationError(f"the data does not fit {dtype}")
    return array


def check_type(kind: ValueType, data: Any, evaluate: Evaluate) -> None:
    """Raise unless the data has a type's shape and element type."""
    if isinstance(kind, ListType | TupleType):
        if not isinstance(data, list if isinstance(kind, ListType) else tuple):
            raise EvaluationError(f"expected a {kind}, not a {type(data).__name__}")
    elif isinstance(kind, TensorType):
        shape = tuple(map(evaluate, kind.shape))
        if data.shape != shape or not has_numpy_dtype(kind.dtype) or data.dtype != kind.dtype:
            wanted, found = f"{kind.dtype}{list(shape)}", f"{data.dtype}{list(data.shape)}"
            declared = "" if wanted == str(kind) else f"{kind}, here "
            raise EvaluationError(f"expected {declared}{wanted}, not {found}")


def has_strides(array: Array, kind: TensorType, evaluate: Evaluate) -> bool:
    """Whether it has the strides that the type states, as far as they place any element."""
    stated = zip(array.shape, array.strides, kind.strides or (), strict=False)
    return not array.size or all(
        extent == 1 or real == evaluate(stride) * array.itemsize for extent, real, stride in stated
    )


def copy_as(array: Array, kind: TensorType, evaluate: Evaluate) -> Array:
    """Return a copy in a new storage, laid out as the type states."""
    if kind.strides is None or kind.offset is None or kind.storage_bytes is None or not array.size:
        return array.copy()
    if kind.is_contiguous and evaluate(kind.storage_bytes) == array.nbytes:
        return array.copy()
    storage = np.zeros(evaluate(kind.storage_bytes), np.uint8)
    start, *steps = (evaluate(term) * array.itemsize for term in (kind.offset, *kind.strides))
    placed: Array = np.ndarray(array.shape, array.dtype, storage, start, steps)
    placed[...] = array
    return placed


def storage_address(array: Array, kind: TensorType, evaluate: Evaluate) -> int | None:
    """Return where the type says that the array's storage starts, if it says."""
    if kind.offset is None or not array.size:
        return None
    return int(array.ctypes.data - evaluate(kind.offset) * array.itemsize)


def arrays_in(data: Any) -> Iterator[Array]:
    if isinstance(data, list | tuple):
        for item in data:
            yield from arrays_in(item)
    elif isinstance(data, np.ndarray):
        yield data


def check_apart(state: Mapping[str, Any]) -> None:
    """Raise if two persistent tensors share memory, since every analysis takes them not to."""
    arrays = [(name, data) for name, data in state.items() if isinstance(data, np.ndarray)]
    spans = sorted(
        (*np.lib.array_utils.byte_bounds(data), name) for name, data in arrays if data.size
    )
    for (_, end, first), (start, _, second) in pairwise(spans):
        if start < end:
            raise EvaluationError(f"the state's {first!r} and {second!r} share memory; copy one")
