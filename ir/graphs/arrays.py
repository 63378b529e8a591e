"""NumPy arrays as the data of constants and inputs."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import EvaluationError
from .errors import GraphError
from .types import TensorType, item_size

Array: TypeAlias = NDArray[Any]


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
    array = array.astype(array.dtype.name, copy=False)  # In this machine's byte order.
    array.flags.writeable = False
    return array


def input_array(data: Any, kind: TensorType) -> Array:
    """Return the caller's own array where its layout allows, else a copy."""
    if not has_numpy_dtype(kind.dtype):
        raise EvaluationError(f"NumPy has no {kind.dtype}, so this graph cannot run here")
    if not isinstance(data, np.ndarray):
        return np.array(data, kind.dtype, order="C")
    if data.dtype != kind.dtype:
        raise EvaluationError(f"expected {kind.dtype}, not {data.dtype}; convert it with astype")
    if kind.is_contiguous and not data.flags.c_contiguous:
        # Read-only, because a write would not reach the caller's array.
        return frozen_array(data, kind.dtype)
    return np.asarray(data)
