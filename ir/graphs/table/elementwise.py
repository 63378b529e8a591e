"""Operators that work element by element, each with its in-place twin.

A scalar operand is not a node: it is the attribute ``left`` or ``right``, a number or a term.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ...terms import Sort, Term
from ...terms.arrays import Array
from ..arrays import has_numpy_dtype
from ..errors import GraphError
from ..operators import Operator, Trait, is_neutral
from ..types import TensorType, ValueType, tensor_type
from .common import broadcast, built_in, require_fit, tensor

IN_PLACE = "(Tensor(a!), Tensor) -> Tensor(a!)"


_COMMUTATIVE = ("add", "mul", "and", "or", "eq", "ne")


def _relu(x: Array, **options: Any) -> Any:
    return np.maximum(x, x.dtype.type(0), **options)


def _sigmoid(x: Array, **options: Any) -> Any:
    # Unlike 1 / (1 + exp(-x)), this overflows nowhere and needs no second buffer.
    y = np.asarray(np.multiply(x, 0.5, **options))
    return np.multiply(np.add(np.tanh(y, out=y), 1, out=y), 0.5, out=y)


_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")},
    "neg": np.negative,
    "not": np.invert,
    "relu": _relu,
    "sigmoid": _sigmoid,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.true_divide,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


def _operands(tensors: tuple[Any, ...], left: Any, right: Any) -> list[Any]:
    return [operand for operand in (left, *tensors, right) if operand is not None]


def _example(operand: Any) -> Any:
    """Return something of the operand's type, on which NumPy shows how it promotes."""
    if isinstance(operand, Term):
        return True if operand.sort is Sort.BOOL else 1.0 if operand.sort.is_float else 1
    if isinstance(operand, int | float):
        return operand
    if not isinstance(operand, TensorType):
        raise GraphError(f"an operand must be a tensor, a number or a term, not {operand!r}")
    return np.ones(1, operand.dtype if has_numpy_dtype(operand.dtype) else "float16")


def _result(
    function: Callable[..., Any], arity: int, *kinds: ValueType, **scalars: Any
) -> TensorType:
    operands = _operands(kinds, scalars.pop("left", None), scalars.pop("right", None))
    if scalars or len(operands) != arity or not kinds:
        raise GraphError(f"it takes {arity} operands; a scalar one is 'left' or 'right'")
    with np.errstate(all="ignore"):
        dtype = function(*map(_example, operands)).dtype.name
    if dtype == "float16":
        dtype = next((k.dtype for k in map(tensor, kinds) if not has_numpy_dtype(k.dtype)), dtype)
    return tensor_type(broadcast(*(tensor(kind).shape for kind in kinds)), dtype)


def _written(target: ValueType, source: TensorType) -> TensorType:
    kind = tensor(target)
    require_fit(source.shape, kind.shape)
    if not np.can_cast(_example(source).dtype, _example(kind).dtype, "same_kind"):
        raise GraphError(f"cannot store {source.dtype} in {kind.dtype}; convert with astype")
    return kind


def _family(name: str, function: Callable[..., Any], arity: int) -> Iterator[Operator]:
    def shape(*kinds: ValueType, **scalars: Any) -> TensorType:
        return _result(function, arity, *kinds, **scalars)

    def compute(*arrays: Array, left: Any = None, right: Any = None) -> Any:
        return function(*_operands(arrays, left, right), order="C")

    def shape_in_place(*kinds: ValueType, **scalars: Any) -> TensorType:
        return _written(kinds[0], shape(*kinds, **scalars))

    def compute_in_place(*arrays: Array, left: Any = None, right: Any = None) -> Any:
        return function(*_operands(arrays, left, right), out=arrays[0])

    def copies(dtype: str, scalars: Mapping[str, Any]) -> bool:
        scalar = scalars.get("right", scalars.get("left") if name in _COMMUTATIVE else None)
        return is_neutral(name, scalar, dtype)

    twin = None if name in _COMPARISONS else f"{name}_"
    traits = [Trait.POINTWISE, *[Trait.COMMUTATIVE] * (name in _COMMUTATIVE)]
    yield built_in(name, shape, compute, "", *traits, in_place=twin, copies_when=copies)
    if twin is not None:
        yield built_in(
            twin, shape_in_place, compute_in_place, IN_PLACE, Trait.POINTWISE, functional=name
        )


def _assign_shape(target: ValueType, *source: ValueType, right: Any = None) -> TensorType:
    (operand,) = _operands(source, None, right)
    if isinstance(operand, TensorType):
        return _written(target, operand)
    np.copyto(_example(tensor(target)), _example(operand))
    return tensor(target)


def _assign(target: Array, *source: Array, right: Any = None) -> Array:
    np.copyto(target, *_operands(source, None, right))
    return target


def _where_shape(condition: ValueType, *choices: ValueType) -> TensorType:
    chosen = _result(np.maximum, 2, *choices)
    return tensor_type(broadcast(tensor(condition).shape, chosen.shape), chosen.dtype)


OPERATORS = (
    *(op for name, function in _UNARY.items() for op in _family(name, function, 1)),
    *(op for name, f in (_BINARY | _COMPARISONS).items() for op in _family(name, f, 2)),
    built_in("where", _where_shape, np.where, "", Trait.POINTWISE),
    built_in("copy", tensor, lambda x: x.copy(), "", Trait.POINTWISE, Trait.COPY),
    built_in(
        "cast",
        lambda x, *, dtype: tensor_type(tensor(x).shape, dtype),
        lambda x, *, dtype: x.astype(dtype, order="C"),
        "",
        Trait.POINTWISE,
        Trait.COPY,
    ),
    built_in("copy_", _assign_shape, _assign, IN_PLACE, Trait.POINTWISE, Trait.ASSIGN),
    built_in(
        "update", lambda old, new: _written(old, tensor(new)), _assign, IN_PLACE, Trait.UPDATE
    ),
)
