"""From a graph back to PyTorch: built-in operators as ATen's, and the graph as an fx module."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import sympy
import torch
from torch import fx, nn

from factfold.ir import (
    Graph,
    GraphEditor,
    GraphError,
    Node,
    Op,
    Term,
    Trait,
    UsageError,
    Value,
    as_size,
    inline_lets,
    require_graph,
)
from factfold.solver import AliasDb

from .arguments import Arguments, Held, arguments_of, encode, target_of, tensors_in
from .aten import faking
from .private.tracing import evaluate_size, observing_operators
from .tensors import tensor_type_of, torch_dtype

_SAME_NAME = "abs exp log sqrt tanh sin cos neg relu sigmoid matmul"
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_PYTHON = ("add", "sub", "mul", "mod", "pow", *_COMPARISONS)
_PROMOTING = ("where", "matmul", "concat", "mean")
_SIZE_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.FLOOR_DIV: operator.floordiv,
    Op.FLOOR_MOD: operator.mod,
    Op.MIN: torch.sym_min,
    Op.MAX: torch.sym_max,
}


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *tensors, left=None, right=None: function(
        *(operand for operand in (left, *tensors, right) if operand is not None)
    )


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: torch.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        if axis == ():  # To PyTorch, no axes means all of them.
            return x.clone()
        return function(x, tuple(range(x.ndim)) if axis is None else axis, keepdims)

    return reduce


def _extremum(function: Callable[..., Any]) -> Callable[..., Any]:
    def choose(x: torch.Tensor, *other: Any, left: Any = None, right: Any = None) -> Any:
        return function(x, *(other or [x.new_full((), right if left is None else left)]))

    return choose


def _take(rows: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    # PyTorch reads bytes as a mask, and a lone index on the host.
    return rows[indices.long()] if indices.ndim else rows[indices.long()[None]][0]


def _slice(x: torch.Tensor, index: Sequence[Any]) -> torch.Tensor:
    if any(isinstance(e, tuple) and isinstance(e[2], int) and e[2] < 0 for e in index):
        raise GraphError("PyTorch has no view with a negative step: gather with 'take' instead")
    spans = (slice(e[0], e[0] + e[1] * e[2], e[2]) if isinstance(e, tuple) else e for e in index)
    return x[tuple(spans)]


_IN_PYTORCH: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(getattr(torch, name)) for name in _SAME_NAME.split()},
    **{name: _elementwise(getattr(operator, name)) for name in _PYTHON},
    "maximum": _extremum(torch.maximum),
    "minimum": _extremum(torch.minimum),
    "div": _elementwise(operator.truediv),
    "floor_div": _elementwise(operator.floordiv),
    "and": _elementwise(operator.and_),
    "or": _elementwise(operator.or_),
    "not": operator.invert,
    "where": lambda condition, *choices: torch.where(condition.bool(), *choices),
    "copy": partial(torch.clone, memory_format=torch.contiguous_format),
    "cast": lambda x, dtype: x.to(torch_dtype(dtype), copy=True),
    "copy_": lambda x, source=None, right=None: (
        x.fill_(right) if source is None else x.copy_(source)
    ),
    "full": lambda shape, value, dtype="float32": torch.full(
        shape, value, dtype=torch_dtype(dtype)
    ),
    "arange": lambda count, dtype="int64": torch.arange(count, dtype=torch_dtype(dtype)),
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "take": _take,
    "slice": _slice,
    "transpose": lambda x, axes: x.permute(axes),
    "reshape": lambda x, shape: x.reshape(shape),
    "broadcast_to": lambda x, shape: x.expand(shape),
    "split": lambda x, count, axis: x.split(x.shape[axis] // count, axis),
}


def trace_nodes(
    editor: GraphEditor, function: Callable[..., Any], *arguments: Any, like: Node | None = None
) -> tuple[list[Node], list[Value]]:
    """Return unplaced nodes for what a PyTorch function does to values, and its results.

    Terms among the arguments arrive as symbolic sizes. ``like`` is as in ``GraphEditor.make``.
    """
    calls: list[tuple[str, list[Any], dict[str, Any], Any]] = []
    with faking() as fakes:
        stated = Arguments(arguments, {})
        tensors = stated.map(fakes.of)

        def record(target: Any, args: Any, kwargs: Any, returned: Any) -> None:
            calls.append(
                (str(target), *encode(target, Arguments(args, kwargs), fakes.resolve), returned)
            )

        with observing_operators(record):
            results = function(*tensors.args)
    values = dict(zip(map(id, tensors_in(tensors)), tensors_in(stated), strict=True))
    nodes = []
    for name, inputs, attributes, returned in calls:
        if any(id(tensor) not in values for tensor in inputs):
            raise GraphError(f"{name} reads a tensor from outside the function: pass it as a value")
        nodes.append(editor.make(name, [values[id(x)] for x in inputs], attributes, like=like))
        values.update(zip(map(id, tensors_in(returned)), nodes[-1].outputs, strict=False))
    return nodes, [values[id(result)] for result in tensors_in(results)]


def lower_to_aten(graph: Graph) -> Graph:
    """Replace the built-in operators, which a pass may have added, by PyTorch's."""
    foreign = [n for n in graph.nodes if not (n.has(Trait.LIBRARY) or n.operator.external)]
    if not foreign:
        return graph
    editor, aliases = GraphEditor(graph), AliasDb(graph)
    for node in foreign:
        function = _function_for(node)
        function = partial(_run_built_in, node, function, _operand_dtypes(node, editor), aliases)
        nodes, results = trace_nodes(
            editor, function, node.inputs, dict(node.attributes), like=node
        )
        editor.remove(node)
        editor.insert_before(node, *nodes)
        for old, new in zip(node.outputs, results, strict=True):
            editor.replace_value(old, new)
    return editor.finish()


def stored_tensor(node: Node) -> torch.Tensor | None:
    """The contents of a constant, whether it was traced or is built in."""
    if node.has(Trait.CONSTANT):
        return torch.tensor(node.attributes["value"], device=node.device)
    data = node.attributes.get("data") if node.has(Trait.INPUT) else None
    return data.value if isinstance(data, Held) else None


def to_fx(graph: Graph, module: nn.Module | None = None) -> fx.GraphModule:
    """Return a module that runs a graph in PyTorch, and returns a tuple of its outputs.

    It takes the graph's inputs in order, constants aside. Given the ``module`` that the graph was
    imported from, it shares that one's parameters and buffers, and takes only the other inputs.

    >>> from factfold.torch import import_graph
    >>> layer, x = nn.Linear(4, 2), torch.ones(3, 4)
    >>> (y,) = to_fx(import_graph(layer, x), layer)(x)
    >>> torch.equal(y, layer(x))
    True
    """
    require_graph(graph)
    writer = _FxWriter(module)
    lowered = lower_to_aten(graph)
    for node in sorted(lowered.nodes, key=lambda node: not node.operator.external):
        writer.add(node)
    writer.graph.output(tuple(writer.values[value.name] for value in lowered.outputs))
    return fx.GraphModule(writer.stored, writer.graph)


def _function_for(node: Node) -> Callable[..., Any]:
    name = node.operator.functional or node.operator.name
    if not node.operator.built_in or name not in _IN_PYTORCH:
        raise GraphError(
            f"node {node.name!r}: {node.operator.name} has no counterpart in PyTorch; use an "
            "operator of torch.ops, such as 'aten.mm.default'"
        )
    return _IN_PYTORCH[name]


def _operand_dtypes(node: Node, editor: GraphEditor) -> list[str]:
    """The types in which NumPy computes a node. PyTorch promotes differently, or not at all."""
    name = node.operator.functional or node.operator.name
    own, common = [value.dtype for value in node.inputs], node.outputs[0].dtype
    if name in _COMPARISONS:
        if len(own) == 1 and not _has_float_scalar(node):
            return own
        common = editor.make("add", node.inputs, node.attributes).outputs[0].dtype
    elif node.operator.functional:
        common = editor.make(name, node.inputs, node.attributes).outputs[0].dtype
    elif name not in _PROMOTING and not node.operator.in_place:
        return own
    if name == "abs":  # Its result is real, whatever it reads.
        return own
    first = 1 if name == "where" else 0
    # A mask beside another tensor needs no copy.
    keeps_masks = node.has(Trait.POINTWISE) and set(own[first:]) != {"bool"}
    return own[:first] + [d if keeps_masks and d == "bool" else common for d in own[first:]]


def _has_float_scalar(node: Node) -> bool:
    scalars = node.attributes.values()
    return any(x.sort.is_float if isinstance(x, Term) else isinstance(x, float) for x in scalars)


def _run_built_in(
    node: Node,
    function: Callable[..., Any],
    dtypes: Sequence[str],
    aliases: AliasDb,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
) -> Any:
    operands = [x.to(torch_dtype(dtype)) for x, dtype in zip(inputs, dtypes, strict=True)]
    if node.has(Trait.ASSIGN) and len(inputs) == 2 and aliases.may_alias(*node.inputs):
        operands[1] = operands[1].clone()  # PyTorch would read what it has just overwritten.
    with torch.device(node.device):
        result = function(*operands, **attributes)
    if node.operator.functional:
        return inputs[0].copy_(result)
    if not torch.is_tensor(result):
        return result
    result = result.to(torch_dtype(node.outputs[0].dtype))
    # A reshape of any other layout would copy, and lose the writes through it.
    is_written = node.annotation.is_fresh(0) and aliases.has_writers(node.outputs[0])
    return result.contiguous() if is_written else result


class _FxWriter:
    def __init__(self, module: nn.Module | None) -> None:
        self.module, self.graph = module, fx.Graph()
        self.stored: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        self.extents: dict[Term, tuple[fx.Node, int]] = {}
        self.sizes: dict[Term, Any] = {}

    def add(self, node: Node) -> None:
        if node.operator.external:
            source = self.values[node.name] = self._external(node)
            for axis, extent in enumerate(tensor_type_of(node.outputs[0]).shape):
                self.extents.setdefault(extent, (source, axis))
            return
        args, kwargs = arguments_of(node).map(self._argument)
        made = self.graph.call_function(target_of(node), args, kwargs)
        results = [made]
        if "returns" in node.attributes:
            positions = (n for n, is_tensor in enumerate(node.attributes["returns"]) if is_tensor)
            results = [self.graph.call_function(operator.getitem, (made, n)) for n in positions]
        self.values.update(zip((value.name for value in node.outputs), results, strict=False))

    def _external(self, node: Node) -> fx.Node:
        if node.has(Trait.PERSISTENT):
            raise GraphError(f"node {node.name!r}: make the persistent tensor an input")
        path = node.attributes.get("state")
        if path is not None and self.module is not None:
            try:
                self.stored[path] = operator.attrgetter(path)(self.module)
            except AttributeError:
                raise UsageError(f"the module has no {path!r}, which the graph reads") from None
            return self.graph.get_attr(path)
        if (tensor := stored_tensor(node)) is not None:
            return self._store(tensor)
        return self.graph.placeholder(re.sub(r"\W|^(?=\d)", "_", node.name))

    def _store(self, constant: object) -> fx.Node:
        self.stored[name := f"_constant{len(self.stored)}"] = constant
        return self.graph.get_attr(name)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            return self.values[argument.name]
        if isinstance(argument, fx.GraphModule):
            return self._store(argument)
        if isinstance(argument, sympy.Basic):
            sizes = {str(s): self._size(as_size(s)) for s in sorted(argument.free_symbols, key=str)}
            return self.graph.call_function(evaluate_size, (self._store(argument), sizes))
        return self._size(inline_lets(argument)) if isinstance(argument, Term) else argument

    def _size(self, size: Term) -> Any:
        if size.op is Op.CONST:
            return size.payload
        if size not in self.sizes:
            function: Callable[..., Any]
            if size in self.extents:
                function, args = torch.ops.aten.sym_size.int, self.extents[size]
            elif size.op in _SIZE_FUNCTIONS:
                function, args = _SIZE_FUNCTIONS[size.op], tuple(map(self._size, size.args))
            else:
                raise GraphError(f"cannot work out {size} from the extents of the graph's inputs")
            self.sizes[size] = self.graph.call_function(function, args)
        return self.sizes[size]
