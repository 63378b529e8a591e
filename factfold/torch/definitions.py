"""What the common ATen operators compute, in built-in operators, so that tensor rules match them.

A definition takes the shapes of the call's results, and then the call's arguments. It returns None
for a call that it does not cover.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from factfold.ir import (
    FactfoldError,
    Graph,
    GraphBuilder,
    Node,
    Size,
    Term,
    Value,
    as_size,
    known,
    plus,
    same_shape,
)
from factfold.rewrite import Dialect, register_dialect

from .arguments import decode, target_of
from .exporter import lower_to_aten
from .tensors import tensor_type_of

Shapes = Sequence[tuple[Term, ...]]

_UNARY = "abs neg relu exp log sqrt tanh sigmoid sin cos"
_RESHAPES = """view.default _unsafe_view.default reshape.default flatten.using_ints unflatten.int
    squeeze.default squeeze.dim squeeze.dims unsqueeze.default"""


def define(node: Node) -> Graph | None:
    """Return a graph that computes a node's results from its inputs, if one is known."""
    definition = _DEFINITIONS.get(node.operator.name.removeprefix("aten."))
    dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
    # Between types, NumPy and PyTorch promote differently.
    if definition is None or len(dtypes) > 1 or "args" in node.attributes:
        return None
    builder = GraphBuilder("definition")
    try:
        inputs = [builder.input(f"input {n}", x.shape, x.dtype) for n, x in enumerate(node.inputs)]
        args, kwargs = decode(target_of(node), inputs, node.attributes)
        results = definition([value.shape for value in node.outputs], *args, **kwargs)
        graph = builder.build(results)
    except FactfoldError:
        return None
    types = [[tensor_type_of(value) for value in side] for side in (graph.outputs, node.outputs)]
    return graph if len(types[0]) == len(types[1]) and all(map(same_shape, *types)) else None


def _apply(name: str, _: Shapes, x: Value, *others: Value) -> Any:
    assert x.builder is not None
    return x.builder.apply(name, x, *others)


def _arithmetic(
    function: Callable[[Any, Any], Value], _: Shapes, x: Any, other: Any, alpha: Any = 1
) -> Value | None:
    if type(alpha) not in (int, float) or alpha != 1 or not isinstance(x, Value):
        return None
    # With a scalar, PyTorch computes the narrow floats in float32.
    is_exact = type(other) in (int, float) and x.dtype in ("float32", "float64", "int32", "int64")
    is_known = x.dtype != "bool" and (isinstance(other, Value) or is_exact)
    return function(x, other) if is_known else None


def _product_plus(
    _: Shapes, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1
) -> Value | None:
    is_plain = all(type(factor) in (int, float) and factor == 1 for factor in (alpha, beta))
    return a @ b + bias if is_plain else None


def _linear(_: Shapes, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return x @ weight.T if bias is None else x @ weight.T + bias


def _swapped(_: Shapes, x: Value, first: int, second: int) -> Value:
    axes = list(range(len(x.shape)))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return x.transpose(axes)


def _reduction(
    name: str, _: Shapes, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    return getattr(x, name)(dim or None, keepdims=keepdim)


def _along(x: Value, dim: int, entry: Any) -> Any:
    assert x.builder is not None
    index: list[Any] = [(0, extent, 1) for extent in x.shape]
    index[dim] = entry
    return x.builder.apply("slice", x, index=index)


def _slice(
    shapes: Shapes, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    start, extent, length = start or 0, known(x.shape[dim]), shapes[0][dim]
    if not isinstance(start, int) or not isinstance(step, int):
        return None
    if start < 0 and extent is None and (known(length), step) != (-start, 1):
        return None  # Whether it is clamped depends on the size.
    if start < 0:
        start = plus(x.shape[dim], start) if extent is None else max(extent + start, 0)
    return _along(x, dim, (start, length, step))


def _select(_: Shapes, x: Value, dim: int, index: Any) -> Any:
    if not isinstance(index, int):
        return None
    return _along(x, dim, plus(x.shape[dim], index) if index < 0 else index)


def _pieces(shapes: Shapes, x: Value, _sizes: Any, dim: int = 0) -> list[Value]:
    start: Size = as_size(0)
    pieces = []
    for shape in shapes:
        pieces.append(_along(x, dim, (start, shape[dim], 1)))
        start = plus(start, shape[dim])
    return pieces


def _concat(_: Shapes, tensors: Sequence[Value], dim: int = 0) -> Value:
    assert tensors[0].builder is not None
    return tensors[0].builder.concat(tensors, dim)


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    **{
        f"{name}.default": partial(_apply, name) for name in (*_UNARY.split(), "maximum", "minimum")
    },
    **{
        f"{name}.{overload}": partial(_arithmetic, getattr(operator, function))
        for name, function in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}.items()
        for overload in ("Tensor", "Scalar")
    },
    **{
        f"{name}.default": partial(_apply, "matmul")
        for name in ["mm", "bmm", "mv", "dot", "matmul"]
    },
    **{f"{name}.default": _product_plus for name in ("addmm", "addmv", "baddbmm")},
    "linear.default": _linear,
    "t.default": lambda _, x: x.T,
    "mT.default": lambda _, x: x.T,
    "numpy_T.default": lambda _, x: x.transpose(),
    "transpose.int": _swapped,
    "permute.default": lambda _, x, dims: x.transpose(dims),
    **dict.fromkeys(_RESHAPES.split(), lambda shapes, x, *_, **__: x.reshape(shapes[0])),
    "contiguous.default": lambda _, x, **__: x,
    "expand.default": lambda shapes, x, *_, **__: x.broadcast_to(shapes[0]),
    "slice.Tensor": _slice,
    "select.int": _select,
    **dict.fromkeys(["split.Tensor", "split_with_sizes.default", "chunk.default"], _pieces),
    "cat.default": _concat,
    **dict.fromkeys(["sum.default", "sum.dim_IntList"], partial(_reduction, "sum")),
    **dict.fromkeys(["mean.default", "mean.dim"], partial(_reduction, "mean")),
    "amax.default": partial(_reduction, "max"),
    **dict.fromkeys(["softmax.int", "_softmax.default"], lambda _, x, dim, *a, **k: x.softmax(dim)),
}

register_dialect("aten", Dialect(define, lower_to_aten))
