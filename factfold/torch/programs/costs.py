"""The deterministic cost model: FLOPs, plus the bytes that an operator moves."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from .program import Call, Program, Size

aten = torch.ops.aten

# In FLOPs. The fixed cost of a call also keeps the planner from repeating tiny operators idly.
_CALL_COST = 20_000
_RANDOM_DRAW_COST = 32


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """Two products, each of every query with every key."""
    return 2 * prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _attention_backward(grad: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """The scores again, and two products for each of the forward pass's."""
    return 2 * prod(grad.shape[:-1]) * key.shape[-2] * (3 * query.shape[-1] + 2 * value.shape[-1])


# PyTorch's own table lacks these.
_FORMULAS: dict[Any, Any] = {
    aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward,
}


def count_flops(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
    """FLOPs as PyTorch counts them: matrix products, convolutions and attention only."""
    family = getattr(target, "overloadpacket", None)
    formula = _FORMULAS.get(family) or flop_registry.get(family)
    return formula(*args, **kwargs, out_val=result) if formula else 0


def modelled_cost(program: Program, call: Call) -> Size:
    """The cost of one run of ``call``, in FLOPs; moving a byte counts as one."""
    if program.is_view(call):
        return 0
    moved = sum(program.layouts[name].element_bytes for name in call.inputs + call.results)
    draws = prod(program.layouts[call.results[0]].shape) if call.random and call.results else 0
    return call.flops + moved + _RANDOM_DRAW_COST * draws + _CALL_COST
