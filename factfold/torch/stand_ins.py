"""Arguments on which an operator can run alone, so that it can be measured."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import torch

from factfold.ir import Graph, Node, TensorType, Value, last_uses

from . import kernels
from .arguments import Arguments, arguments_of, target_of
from .aten import has_effect
from .effects import GROUPED_PRODUCTS
from .exporter import stored_tensor
from .passes import is_marker
from .private.tracing import schema_of
from .tensors import tensor_of, tensor_type_of, torch_dtype

Named = Mapping[str, Any]


def call_on(node: Node, tensors: Named) -> Callable[[], Any]:
    """The node's call on tensors with its inputs' names. It does not move the random generator."""
    target, device = target_of(node), torch.device(node.device)
    args, kwargs = with_tensors(node, lambda value: tensors[value.name])
    if "seeded" not in node.attributes:
        return partial(target, *args, **kwargs)
    state = kernels.generator_state(device)
    return partial(kernels.draw, device, state, True, target, *args, **kwargs)


def with_tensors(node: Node, make: Callable[[Value], Any]) -> Arguments:
    return arguments_of(node).map(lambda leaf: make(leaf) if isinstance(leaf, Value) else leaf)


def stand_ins(node: Node, types: Mapping[str, TensorType], integer: int) -> dict[str, torch.Tensor]:
    """Tensors of these types for a node's inputs, by name, in which integers are ``integer``.

    With 0, masks are full; with 1, they are empty.
    Where an operator's arguments are known to have to agree with each other, they do. On an
    accelerator, a kernel that finds them otherwise would end the process.
    """
    tensors = {name: _filled(kind, integer) for name, kind in types.items()}
    schema = schema_of(target_of(node), *with_tensors(node, lambda value: tensors[value.name]))
    if schema is not None:
        if adjust := _ADJUSTMENTS.get(_family(node)):
            adjust(schema.arguments)
        if torch.is_tensor(bag_sizes := schema.arguments.get("bag_size")):
            _compact(bag_sizes).fill_(1)  # Empty bags would be skipped.
    return tensors


def _filled(kind: TensorType, integer: int) -> torch.Tensor:
    dtype = torch_dtype(kind.dtype)
    # A full mask selects the most; 0.5 is a valid probability, variance and divisor.
    is_real = dtype.is_floating_point or dtype.is_complex
    fill = 0.5 if is_real else not integer if dtype is torch.bool else integer
    return tensor_of(kind, partial(torch.full, fill_value=fill))


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """A view without the repetitions of broadcasting."""
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def needs_both_extremes(node: Node) -> bool:
    """Whether a node's memory depends on its mask, and may be largest at either end."""
    return _family(node) == "aten.masked_scatter_backward"


def _family(node: Node) -> str:
    return node.operator.name.rpartition(".")[0]


def _limit_mask(mask: torch.Tensor, over: torch.Tensor, available: int) -> None:
    """Let a mask, broadcast over a tensor, select no more elements than are available."""
    own = _compact(mask)
    whole = torch.broadcast_shapes(mask.shape, over.shape)  # type: ignore[no-untyped-call]
    repetitions = prod(whole) // max(own.numel(), 1)
    count = available // max(repetitions, 1)
    own &= torch.arange(own.numel(), device=own.device).view(own.shape) < count


def _split_evenly(counts: torch.Tensor, total: int) -> None:
    """Make the counts along the last axis add up to ``total``."""
    parts, own = max(counts.shape[-1], 1), _compact(counts)
    own.fill_(total // parts)[..., : total % parts] += 1


def _adjust_segments(given: Named) -> None:
    total = given["data"].shape[given["axis"]]
    if given["lengths"] is not None:
        _split_evenly(given["lengths"], total)
    if given["offsets"] is not None:
        _compact(given["offsets"])[..., 1:] = total


def _adjust_groups(given: Named) -> None:
    """Give the first group all the rows: an empty one is skipped, and the largest needs most."""
    is_aten = "self" in given
    left, right = (given[name] for name in (("self", "mat2") if is_aten else ("input", "weight")))
    if given["offs"] is not None:
        _compact(given["offs"]).fill_(
            left.shape[0] if right.ndim == 3 else right.shape[left.ndim - 2]
        )


_ADJUSTMENTS: dict[str, Callable[[Named], None]] = {
    "aten.masked_scatter": lambda a: _limit_mask(a["mask"], a["self"], a["source"].numel()),
    "aten.masked_scatter_backward": lambda a: _limit_mask(
        a["mask"], a["grad_output"], prod(a["sizes"])
    ),
    "aten.repeat_interleave": lambda a: _split_evenly(a["repeats"], a["output_size"]),
    "aten.segment_reduce": _adjust_segments,
    "aten._segment_reduce_backward": _adjust_segments,
    **dict.fromkeys(GROUPED_PRODUCTS, _adjust_groups),
}


def real_arguments(
    graph: Graph, node: Node, inputs: Mapping[Any, Any], fixed: Callable[[Node], Node]
) -> dict[str, Any]:
    """A node's inputs in a real call, by name, computed without any effect outside.

    Tangents are ones. ``fixed`` puts numbers in the place of a node's symbols.
    """
    needed, nodes = {value.name for value in node.inputs}, list[Node]()
    for earlier in reversed(graph.nodes):
        if any(value.name in needed for value in earlier.outputs):
            needed.update(value.name for value in earlier.inputs)
            nodes.insert(0, earlier)
    accesses = [([v.name for v in each.inputs], [v.name for v in each.outputs]) for each in nodes]
    values: dict[str, Any] = {}
    for each, dead in zip(nodes, last_uses(accesses, [v.name for v in node.inputs]), strict=True):
        results = _results(fixed(each), values, inputs)
        values.update(zip((value.name for value in each.outputs), results, strict=True))
        for name in dead:
            del values[name]
    return _safe_to_write(node, values)


def _safe_to_write(node: Node, values: Named) -> dict[str, Any]:
    """A node's inputs, copied if it may write any of them."""
    may_write = has_effect(node) or "first_run_only" in node.attributes
    given = {value.name: values[value.name] for value in node.inputs}
    return {name: kernels.copy_storage(x) for name, x in given.items()} if may_write else given


def _results(node: Node, values: Mapping[str, Any], inputs: Mapping[Any, Any]) -> list[Any]:
    if node.operator.external:
        return [inputs[node.name] if node.name in inputs else stored_tensor(node)]
    if is_marker(node):
        ones = partial(torch.full, fill_value=1)
        return [tensor_of(tensor_type_of(value), ones) for value in node.outputs]
    returned = call_on(node, _safe_to_write(node, values))()
    return list(filter(torch.is_tensor, returned)) if "returns" in node.attributes else [returned]
