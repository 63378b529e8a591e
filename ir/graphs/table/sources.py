"""Operators that bring values in: from the caller, from nothing, at random, or from a Func."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...funcs import Func, parse_printed_funcs
from ...terms import Sort, Term, const
from ...terms.arrays import Array
from ..errors import GraphError
from ..operators import Trait
from ..sizes import Size, known
from ..types import ScalarType, TensorType, ValueType, tensor_type
from .common import built_in, floating, free, tensor

_MOST_ITEMS = 64

Pairs = Sequence[tuple[str, Any]]


def _full_shape(*, shape: tuple[Size, ...], value: Any, dtype: str = "float32") -> TensorType:
    if not isinstance(value, int | float | Term):
        raise GraphError(f"the value must be a number or a term, not {value!r}")
    return tensor_type(shape, dtype)


def _random_shape(*, shape: tuple[Size, ...], dtype: str = "float32") -> TensorType:
    if dtype not in ("float32", "float64"):
        raise GraphError(f"it draws float32 or float64, not {dtype}")
    return tensor_type(shape, dtype)


def _dropout_shape(kind: ValueType, *, rate: Any, training: Any = True) -> list[TensorType]:
    if not isinstance(training, bool | Term) or not (isinstance(rate, Term) or 0 <= rate < 1):
        raise GraphError("'rate' must be from 0 to below 1, and 'training' a condition")
    return [floating(kind)] * 2


def _dropout(x: Array, *, rate: float, training: bool = True, rng: Any) -> tuple[Any, Array]:
    mask = np.ones(x.shape, x.dtype)
    if training:
        mask = np.asarray(
            rng.random(x.shape, np.float64 if x.itemsize > 4 else np.float32), x.dtype
        )
        np.greater_equal(mask, rate, out=mask)
        mask *= 1 / (1 - rate)
    return np.multiply(x, mask, order="C"), mask


def _item_shape(kind: ValueType) -> list[ScalarType]:
    x = tensor(kind)
    count = known(x.elements)
    if count is None or count > _MOST_ITEMS or x.dtype.startswith("complex"):
        raise GraphError(f"it reads a fixed number of real elements, at most {_MOST_ITEMS}")
    sort = Sort.BOOL if x.dtype == "bool" else Sort.INT64 if "int" in x.dtype else Sort.FLOAT64
    return [ScalarType(sort)] * count


def _item(x: Array) -> Any:
    return x.item() if x.size == 1 else x.ravel().tolist()


@lru_cache(maxsize=256)
def _pipeline(source: str) -> dict[str, Func]:
    return parse_printed_funcs(source)


def _dtype(sort: Sort) -> str:
    return sort.name.lower()


def _func_shape(
    *kinds: ValueType,
    func: str,
    source: str,
    shape: Sequence[Size],
    arrays: Sequence[str],
    parameters: Pairs,
) -> list[TensorType]:
    funcs = _pipeline(source)
    if len(shape) != len(funcs[func].variables):
        raise GraphError(f"{func} needs {len(funcs[func].variables)} extents, not {len(shape)}")
    defined = {name for each in funcs.values() if each.stages for name in each.outputs}
    tensors, scalars = dict(zip(arrays, map(tensor, kinds), strict=True)), dict(parameters)
    for each in funcs.values():
        for name, sort in each.calls.items():
            if name not in defined and (name not in tensors or tensors[name].dtype != _dtype(sort)):
                raise GraphError(f"{each.name} reads {name!r}: pass a {_dtype(sort)} tensor for it")
        for name, parameter in each.parameters.items():
            _check_argument(name, parameter.sort, scalars.get(name))
    return [tensor_type(shape, _dtype(sort)) for sort in funcs[func].outputs.values()]


def _check_argument(name: str, sort: Sort, argument: Any) -> None:
    if isinstance(argument, int | float):
        const(argument, sort)
        return
    kind = (sort is Sort.BOOL, sort.is_float)
    if not isinstance(argument, Term) or kind != (
        argument.sort is Sort.BOOL,
        argument.sort.is_float,
    ):
        raise GraphError(f"the parameter {name!r} needs a number or a term that fits {sort}")


def _realize(
    *data: Array,
    func: str,
    source: str,
    shape: Sequence[int],
    arrays: Sequence[str],
    parameters: Pairs,
) -> Any:
    funcs = _pipeline(source)
    values = dict(parameters) | dict(zip(arrays, data, strict=True))
    return funcs[func].realize(shape, values, funcs=funcs)


OPERATORS = (
    *(
        built_in(name, None, None, "", Trait(name), external=True, repeatable=False)
        for name in ("input", "constant", "persistent")
    ),
    built_in(
        "full", _full_shape, lambda shape, value, dtype="float32": np.full(shape, value, dtype)
    ),
    built_in(
        "arange",
        lambda *, count, dtype="int64": tensor_type([count], dtype),
        lambda *, count, dtype="int64": np.arange(count, dtype=dtype),
    ),
    built_in(
        "random_uniform",
        _random_shape,
        lambda *, shape, dtype="float32", rng: rng.random(shape, dtype),
        random=True,
    ),
    built_in(
        "random_normal",
        _random_shape,
        lambda *, shape, dtype="float32", rng: rng.standard_normal(shape, dtype),
        random=True,
    ),
    built_in("dropout", _dropout_shape, _dropout, random=True),
    built_in("item", _item_shape, _item, cost=free, reads_on_host=True),
    built_in("func", _func_shape, _realize, "", Trait.FUNC),
)
