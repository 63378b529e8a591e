"""Reading an fx graph, whose nodes carry traced values, into a `Program`."""

import operator
from typing import Any

import torch
from torch import fx

from ..errors import CaptureError
from ..private.nodes import module_path, traced_in_backward
from ..private.operators import storage_key
from ..private.sizes import (
    adding_no_guards,
    depends_on_data,
    example_size,
    plain_size,
    shape_environment,
)
from .costs import count_flops
from .effects import effects_of
from .program import Call, Layout, Program, Ref, map_leaves, references

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBERS = (*_SYMBOLIC, int, float, bool)


def read_program(module: fx.GraphModule) -> Program:
    """The calls of ``module``. Arithmetic on sizes becomes expressions, and `getitem` goes."""
    reader = _Reader(module)
    traced = [node.meta.get("val") for node in module.graph.nodes]
    with adding_no_guards(shape_environment(traced)):
        for node in module.graph.nodes:
            reader.read(node)
    return Program(
        inputs=tuple(reader.meanings[node] for node in module.graph.find_nodes(op="placeholder")),
        calls=tuple(reader.calls),
        outputs=tuple(reader.results),
        layouts=reader.layouts,
        bases=reader.bases,
        constants=reader.constants,
    )


def layout_of(tensor: torch.Tensor) -> Layout:
    """The layout of a real or traced tensor."""
    if tensor.layout != torch.strided:
        raise CaptureError(
            f"the size of a {tensor.layout} tensor depends on its data: use dense tensors "
            "(for an embedding, sparse=False)"
        )
    strides = [example_size(stride) for stride in tensor.stride()]
    return Layout(
        dtype=tensor.dtype,
        device=tensor.device,
        shape=tuple(map(plain_size, tensor.shape)),
        strides=tuple(map(plain_size, tensor.stride())),
        offset=plain_size(tensor.storage_offset()),
        storage_bytes=plain_size(tensor.untyped_storage().nbytes()),
        order=tuple(sorted(range(tensor.ndim), key=lambda dimension: -strides[dimension])),
    )


class _Reader:
    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module
        self.meanings: dict[fx.Node, Any] = {}
        self.calls: list[Call] = []
        self.results: list[Any] = []
        self.layouts: dict[str, Layout] = {}
        self.bases: dict[str, str] = {}
        self.constants: dict[str, torch.Tensor] = {}
        self.storages: dict[str, int] = {}

    def read(self, node: fx.Node) -> None:
        if node.op == "output":
            map_leaves(fx.map_arg(node.args[0], self.meanings.get), self.results.append)
        elif node.op == "get_attr":
            self.meanings[node] = self._constant(node)
        elif node.op == "placeholder":
            self.meanings[node] = self._value(node.name, _traced(node), ())
        elif node.target is operator.getitem and isinstance(self._first(node), list):
            self.meanings[node] = self._first(node)[node.args[1]]
        elif isinstance(_traced(node), _NUMBERS) and not _reads_data(node):
            self.meanings[node] = plain_size(_traced(node))
        else:
            self.meanings[node] = self._call(node)

    def _first(self, node: fx.Node) -> Any:
        return fx.map_arg(node.args[0], self.meanings.get)

    def _constant(self, node: fx.Node) -> Any:
        constant = operator.attrgetter(str(node.target))(self.module)
        if not isinstance(constant, torch.Tensor):
            return constant
        self.constants[node.name] = constant
        return self._value(node.name, node.meta.setdefault("val", constant), ())

    def _value(self, name: str, traced: Any, neighbours: tuple[str, ...]) -> Any:
        """Record a value, and which of the ``neighbours`` it shares a storage with, if any."""
        if not isinstance(traced, torch.Tensor):
            return plain_size(traced)
        self.layouts[name] = layout_of(traced)
        storage = self.storages[name] = storage_key(traced)
        base = next((other for other in neighbours if self.storages[other] == storage), None)
        if base is not None:
            self.bases[name] = base
        return Ref(name)

    def _call(self, node: fx.Node) -> Any:
        traced = _traced(node)
        args, kwargs = fx.map_arg((node.args, node.kwargs), self.meanings.get)
        neighbours = references((args, kwargs))
        sequence = isinstance(traced, list | tuple)
        results = traced if sequence else [traced]
        several = sum(map(torch.is_tensor, results)) > 1
        values = []
        for index, result in enumerate(results):
            name = f"{node.name}.{index}" if several else node.name
            values.append(self._value(name, result, neighbours))
            neighbours += references(values[-1])
        written, random = effects_of(node.target, args, kwargs)
        writes = references(written)
        outputs = tuple(value.name if isinstance(value, Ref) else None for value in values)
        flops = count_flops(node.target, *fx.map_arg((node.args, node.kwargs), _traced), traced)
        assert callable(node.target)
        self.calls.append(
            Call(
                name=node.name,
                target=node.target,
                args=args,
                kwargs=kwargs,
                outputs=outputs,
                returns_sequence=sequence,
                module=module_path(node),
                flops=plain_size(flops),
                random=random,
                side_effect=not any(outputs) and not writes,
                repeatable=any(outputs) and not writes,
                writes=writes,
                traced_in_backward=traced_in_backward(node),
            )
        )
        return values if sequence else values[0]


def _traced(node: fx.Node) -> Any:
    return node.meta.get("val")


def _reads_data(node: fx.Node) -> bool:
    """Whether ``node`` takes a number out of a tensor's contents."""
    reads_tensor = any(isinstance(_traced(source), torch.Tensor) for source in node.all_input_nodes)
    return reads_tensor and depends_on_data(_traced(node))
