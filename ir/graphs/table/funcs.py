"""The operator that realizes a Func over a box that starts at the origin."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ...funcs import Func, parse_printed_funcs
from ...terms import Sort, Term, const
from ..arrays import Array
from ..errors import GraphError
from ..sizes import Size
from ..types import TensorType, ValueType, tensor_type
from .common import built_in, tensor

Pairs = Sequence[tuple[str, Any]]


@lru_cache(maxsize=256)
def _pipeline(source: str) -> dict[str, Func]:
    return parse_printed_funcs(source)


def _dtype(sort: Sort) -> str:
    return sort.name.lower()


def _shape(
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


OPERATORS = (built_in("func", _shape, _realize),)
