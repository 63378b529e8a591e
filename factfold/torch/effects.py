"""What operators really write, draw and cost, where that differs from what they declare."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils.flop_counter import flop_registry

from .private.tracing import retrace_values, schema_of

aten = torch.ops.aten

# In FLOPs, where moving a byte counts as one. The fixed cost of a call also keeps the planner from
# rematerializing tiny operators idly.
CALL_COST = 20_000
RANDOM_DRAW_COST = 32


class Effects(NamedTuple):
    written: tuple[Any, ...]  # Arguments.
    random: bool


def effects_of(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Effects:
    """The arguments that a call may write, and whether it draws random numbers."""
    schema = schema_of(target, args, kwargs)
    if schema is None:
        return _effects_of_subgraphs(args)
    given, written = schema.arguments, schema.written
    # Batch and instance norm update their statistics without declaring it.
    is_training = given.get("training") or given.get("use_input_stats")
    is_training = is_training or target is aten.batch_norm_update_stats.default
    if "running_mean" in given and is_training and "functional" not in str(target):
        written += (given["running_mean"], given["running_var"])
    return Effects(written, schema.random and not _is_switched_off(given))


def _effects_of_subgraphs(args: Sequence[Any]) -> Effects:
    """An operator such as ``cond`` may write any argument if one of its graphs writes at all."""
    graphs = (argument.graph for argument in args if isinstance(argument, fx.GraphModule))
    nodes = [node for graph in graphs for node in graph.nodes if node.op == "call_function"]
    inner = [effects_of(node.target, _with_subgraphs(node), node.kwargs) for node in nodes]
    writes = any(effects.written for effects in inner)
    return Effects(tuple(args) if writes else (), any(effects.random for effects in inner))


def _with_subgraphs(node: fx.Node) -> Any:
    def resolve(source: fx.Node) -> Any:
        return getattr(node.graph.owning_module, str(source.target), source)

    return fx.map_arg(
        node.args, lambda source: resolve(source) if source.op == "get_attr" else source
    )


def _is_switched_off(arguments: Mapping[str, Any]) -> bool:
    """Attention and dropout are declared random whatever their options."""
    return arguments.get("dropout_p") == 0 or arguments.get("train") is False


def with_idle_dropout_as_alias(module: fx.GraphModule) -> fx.GraphModule:
    """Correct the traced storages: idle dropout returns its input, but is traced as a copy."""
    if not any(map(_is_idle_dropout, module.graph.nodes)):
        return module
    corrected = fx.GraphModule(module, copy.deepcopy(module.graph))
    for node in filter(_is_idle_dropout, corrected.graph.nodes):
        node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
    retrace_values(corrected)
    return corrected


def _is_idle_dropout(node: fx.Node) -> bool:
    if node.target is not aten.dropout.default:
        return False
    schema = schema_of(node.target, node.args, node.kwargs)
    return schema is not None and (schema.arguments["p"] == 0 or not schema.arguments["train"])


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """Two products, each of every query with every key."""
    return 2 * prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _attention_backward(grad: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """The scores again, and two products for each of the forward pass's."""
    return 2 * prod(grad.shape[:-1]) * key.shape[-2] * (3 * query.shape[-1] + 2 * value.shape[-1])


def _product(first: Any, second: Any, *_: Any, out_val: Any, **__: Any) -> Any:
    """As PyTorch counts what it decomposes into: a product with a vector is not counted."""
    return 2 * prod(out_val.shape) * first.shape[-1] if second.ndim > 1 else 0


def _grouped_product(left: Any, right: Any, *_: Any, **__: Any) -> Any:
    """However the rows, columns or terms are divided among the groups, each is in one."""
    groups = left.shape[0] if left.ndim == right.ndim == 3 else 1
    return 2 * groups * prod(left.shape[-2:]) * right.shape[-1]


# The experts of a mixture, by name: transformers defines its operators only when it is imported.
GROUPED_PRODUCTS: dict[str, Any] = {
    "aten._grouped_mm": _grouped_product,
    "aten._scaled_grouped_mm": _grouped_product,
    "transformers.grouped_mm_fallback": _grouped_product,
    "transformers.grouped_mm_fallback_backward": lambda *a, **k: 2 * _grouped_product(*a),
}

# PyTorch's own table lacks these.
_FORMULAS: dict[Any, Any] = {
    aten.matmul: _product,
    aten.linear: _product,
    aten.addmm_: flop_registry[aten.addmm],
    aten.baddbmm_: flop_registry[aten.baddbmm],
    aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward,
}


def count_flops(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
    """FLOPs as PyTorch counts them: matrix products, convolutions and attention only."""
    family = getattr(target, "overloadpacket", None)
    formula = (
        _FORMULAS.get(family) or flop_registry.get(family) or GROUPED_PRODUCTS.get(str(family))
    )
    return formula(*args, **kwargs, out_val=result) if formula else 0
