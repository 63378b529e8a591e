"""Spelling out the operators that hide an axis, such as a loss that takes a mean."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from factfold.ir import Graph, GraphEditor, Node, Trait, Value, known, same_shape
from factfold.rewrite import remove_dead_code, summing_dtype

from ..arguments import arguments_of, target_of
from ..axes import ELEMENTWISE_LOSSES, MEAN, NONE
from ..exporter import trace_nodes
from ..private.tracing import schema_of
from ..tensors import tensor_type_of, torch_dtype

aten = torch.ops.aten

Arguments = dict[str, Any]
# A function of the named arguments, to which its chooser may add, that gives the node's results.
Spelling = Callable[[Arguments], Any] | None


def decompose(graph: Graph) -> Graph:
    """Return an equal graph in which more nodes have axes, and fewer wait for a whole tensor."""
    editor, is_changed = GraphEditor(graph), False
    for node in graph.nodes:
        if node.has(Trait.LIBRARY) and (choose := _SPELLINGS.get(node.operator.name)):
            arguments = with_defaults(node)
            if (spelling := choose(graph, node, arguments)) is None:
                continue
            function = partial(_by_name, spelling, list(arguments))
            nodes, results = trace_nodes(editor, function, *arguments.values(), like=node)
            editor.remove(node)
            editor.insert_before(node, *nodes)
            for old, new in zip(node.outputs, results, strict=True):
                editor.replace_value(old, new)
            is_changed = True
    return remove_dead_code(editor.finish()).graph if is_changed else graph


def _by_name(spelling: Callable[[Arguments], Any], names: list[str], *arguments: Any) -> Any:
    return spelling(dict(zip(names, arguments, strict=True)))


def with_defaults(node: Node) -> Arguments:
    """All the arguments of a call of an operator, by their names in the schema."""
    schema = schema_of(target_of(node), *arguments_of(node))
    assert schema is not None
    return dict(schema.arguments)


def _total(x: torch.Tensor) -> torch.Tensor:
    return x.sum(dtype=torch_dtype(summing_dtype(str(x.dtype).removeprefix("torch."))))


def _likelihood(_: Graph, node: Node, arguments: Arguments) -> Spelling:
    """The total weight depends on the labels alone, so the backward pass need not wait for it."""

    def by_row(a: Arguments) -> tuple[torch.Tensor, torch.Tensor]:
        scores, target = a["self"], a["target"]
        losses = target_of(node)(scores, target, a["weight"], NONE, a["ignore_index"])[0]
        counts = target != a["ignore_index"]
        if a["weight"] is None:
            weight = counts.sum()
        else:
            weight = _total(a["weight"][target.long() * counts] * counts)
        loss = _total(losses) / weight if a["reduction"] == MEAN else _total(losses)
        return loss.to(scores.dtype), weight.to(scores.dtype)

    def unreduced(a: Arguments) -> tuple[torch.Tensor, torch.Tensor]:
        unused = torch.zeros((), dtype=a["self"].dtype, device=a["self"].device)
        return target_of(node)(**a)[0], unused

    if len(arguments["self"].shape) < 2:
        return None
    return unreduced if arguments["reduction"] == NONE else by_row


def _elementwise_loss(_: Graph, node: Node, arguments: Arguments) -> Spelling:
    def call(a: Arguments) -> torch.Tensor:
        result: torch.Tensor = target_of(node)(**a | {"reduction": NONE})
        return result

    def forward(a: Arguments) -> torch.Tensor:
        losses = call(a)
        total = _total(losses)
        return (total / losses.numel() if a["reduction"] == MEAN else total).to(losses.dtype)

    def backward(a: Arguments) -> torch.Tensor:
        scale = a["grad_output"] / a["self"].numel() if a["reduction"] == MEAN else a["grad_output"]
        return call(a | {"grad_output": scale.expand(a["self"].shape)})

    if arguments["reduction"] == NONE:
        return None
    if "grad_output" not in arguments:
        return forward
    # In float16 one element's share of a mean may be too small to hold.
    return None if arguments["self"].dtype == "float16" else backward


def _is_in_order(*values: Value) -> bool:
    return all(tensor_type_of(value).is_contiguous for value in values)


def _new_tensor(fill: int | None, _: Graph, node: Node, arguments: Arguments) -> Spelling:
    """``x.new_zeros(...)`` needs nothing of ``x``, which could otherwise not be tiled."""
    kind = tensor_type_of(node.outputs[0])
    options: dict[str, Any] = {"dtype": torch_dtype(kind.dtype), "device": kind.device}
    arguments.setdefault("size", list(kind.shape))
    if not kind.is_contiguous:
        return None
    return lambda a: torch.full(a["size"], a["fill_value"] if fill is None else fill, **options)


def _positions(rows: int, columns: int, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """A matrix's row and column numbers. Unlike its diagonal, they can be sliced."""
    return torch.arange(rows, device=device).unsqueeze(1), torch.arange(columns, device=device)


def _identity(_: Graph, node: Node, arguments: Arguments) -> Spelling:
    kind = tensor_type_of(node.outputs[0])

    def spelled(a: Arguments) -> torch.Tensor:
        rows: int = a["n"]
        row, column = _positions(rows, a.get("m", rows), kind.device)
        return (row == column).to(torch_dtype(kind.dtype))

    return spelled


def _triangle(is_upper: bool, _: Graph, node: Node, arguments: Arguments) -> Spelling:
    def spelled(a: Arguments) -> torch.Tensor:
        x: torch.Tensor = a["self"]
        row, column = _positions(x.shape[-2], x.shape[-1], x.device)
        edge = row + a["diagonal"]
        return x.masked_fill(column < edge if is_upper else column > edge, 0)

    return spelled if _is_in_order(*node.inputs, *node.outputs) else None


def _masked_write(_: Graph, node: Node, arguments: Arguments) -> Spelling:
    """``x[mask] = number`` treats each element alone, unlike other writes by index."""

    def spelled(a: Arguments) -> Any:
        x, (mask,) = a["self"], a["indices"]
        return torch.where(mask[(..., *[None] * (x.ndim - mask.ndim))], a["values"], x)

    mask, *others = arguments["indices"]
    if others or mask is None or mask.dtype != "bool" or arguments["accumulate"]:
        return None
    is_number = not arguments["values"].shape
    return spelled if is_number and _is_in_order(*node.inputs, *node.outputs) else None


def _frozen_batch_norm(_: Graph, node: Node, arguments: Arguments) -> Spelling:
    """The backward pass reads its two empty results."""

    def spelled(a: Arguments) -> tuple[torch.Tensor, ...]:
        normalized, *empty = target_of(node)(**a)
        return normalized, *(torch.zeros(0, dtype=x.dtype, device=x.device) for x in empty)

    return spelled if all(known(value.shape[0]) == 0 for value in node.outputs[1:]) else None


def _dropout(_: Graph, node: Node, arguments: Arguments) -> Spelling:
    """Only the mask must be drawn whole. The CPU's kernel draws it just so; others are fused."""

    def masked(a: Arguments) -> tuple[torch.Tensor, torch.Tensor]:
        like = torch.zeros((), dtype=torch.bool).expand(a["input"].shape)
        mask = aten.bernoulli.p(like, 1 - a["p"])
        return aten.native_dropout_backward(a["input"], mask, 1 / (1 - a["p"])), mask

    is_plain = node.operator.random and "backward" not in node.attributes and node.device == "cpu"
    has_share = isinstance(arguments["p"], float) and 0 < arguments["p"] < 1
    return masked if is_plain and has_share and _is_in_order(*node.outputs) else None


def _embedding_gradient(_: Graph, node: Node, arguments: Arguments) -> Spelling:
    """As an ``index_add``, each tile adds its rows to the one table."""

    def spelled(a: Arguments) -> Any:
        rows = a["grad_output"]
        shape = (a["num_weights"], rows.shape[-1])
        return _add_rows(torch.zeros(shape, dtype=rows.dtype, device=rows.device), a)

    return spelled if _adds_rows(node) else None


def _tied_embedding(graph: Graph, node: Node, arguments: Arguments) -> Spelling:
    """Add an embedding's gradient to another row by row, with no table of its own."""
    if len(node.inputs) != 2 or arguments["alpha"] != 1:
        return None
    for total, part in (node.inputs, node.inputs[::-1]):
        is_alike = same_shape(tensor_type_of(part), tensor_type_of(total))
        if is_alike and len(graph.users(part)) == 1 and _adds_rows(graph.producer(part)):
            arguments.update(with_defaults(graph.producer(part)), total=total)
            return lambda a: _add_rows(a["total"], a)
    return None


def _adds_rows(node: Node) -> bool:
    if node.operator.name != _EMBEDDING_GRADIENT or node.attributes["scale_grad_by_freq"]:
        return False
    return summing_dtype(node.outputs[0].dtype) == node.outputs[0].dtype


def _add_rows(total: torch.Tensor, a: Arguments) -> torch.Tensor:
    indices = a["indices"].reshape(a["indices"].numel())
    rows = a["grad_output"].reshape(indices.shape[0], total.shape[1])
    if a["padding_idx"] >= 0:
        rows = rows.masked_fill((indices == a["padding_idx"]).unsqueeze(1), 0)
    return total.index_add(0, indices, rows)


_EMBEDDING_GRADIENT = "aten.embedding_dense_backward.default"
_BLANK = "new_zeros new_empty new_empty_strided empty_like"
_LOSSES = [
    *(f"{name}{side}" for name in ELEMENTWISE_LOSSES.split() for side in ("", "_backward")),
    "binary_cross_entropy_with_logits",
]
_SPELLINGS: dict[str, Callable[[Graph, Node, Arguments], Spelling]] = {
    "aten.nll_loss_forward.default": _likelihood,
    "aten.nll_loss2d_forward.default": _likelihood,
    **{f"aten.{name}.default": _elementwise_loss for name in _LOSSES},
    **{f"aten.{name}.default": partial(_new_tensor, 0) for name in _BLANK.split()},
    "aten.empty.memory_format": partial(_new_tensor, 0),
    "aten.new_ones.default": partial(_new_tensor, 1),
    "aten.new_full.default": partial(_new_tensor, None),
    "aten.eye.default": _identity,
    "aten.eye.m": _identity,
    "aten.tril.default": partial(_triangle, False),
    "aten.triu.default": partial(_triangle, True),
    "aten.index_put.default": _masked_write,
    "aten._native_batch_norm_legit_no_training.default": _frozen_batch_norm,
    "aten.native_dropout.default": _dropout,
    _EMBEDDING_GRADIENT: _embedding_gradient,
    "aten.add.Tensor": _tied_embedding,
}
