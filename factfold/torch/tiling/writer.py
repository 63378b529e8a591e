"""Writing the nodes of a tiled graph in PyTorch's operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from factfold.ir import (
    Attributes,
    Graph,
    Node,
    TensorType,
    Term,
    Trait,
    Value,
    as_attributes,
    known,
    plus,
    same_size,
    same_strides,
    times,
)
from factfold.rewrite import TileWriter

from ..arguments import NOTES
from ..aten import shares_storage
from ..tensors import axis_order, packed, placement, tensor_type_of
from .decompositions import decompose

_PRODUCTS = {"mm": "addmm_", "addmm": "addmm_", "bmm": "baddbmm_", "baddbmm": "baddbmm_"}
_SCATTERS = {
    "index_add": "index_add_",
    "scatter_add": "scatter_add_",
    "index_put": "index_put_",
    "_unsafe_index_put": "index_put_",
}
# Other kernels may take for granted that an operand has no gaps, as it had none when traced.
_TAKE_ANY_STRIDES = {*_PRODUCTS, *_SCATTERS, "sum", "cat", "gather", "index_select", "_to_copy"}


class AtenWriter(TileWriter):
    @staticmethod
    def decompose(graph: Graph) -> Graph:
        return decompose(graph)

    def make(self, operator: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Node:
        written, like = self.written, self.written.like
        stated = as_attributes({key: e for key, e in attributes.items() if key not in NOTES})
        call = operator, repr(stated), tuple(map(list(inputs).index, inputs))
        kinds = [tensor_type_of(value) for value in inputs]
        # Where a tile lies in its storage matters only to results that lie there too.
        exact, loose = (
            (call, *kinds),
            (call, *((k.dtype, k.shape, k.strides, k.device) for k in kinds)),
        )
        node = written.described.get(loose) or written.described.get(exact)
        if node is None:
            node = written.editor.make(operator, inputs, stated, name="?")
            written.described[exact if node.written or shares_storage(node) else loose] = node
        return replace(
            node,
            inputs=tuple(inputs),
            attributes=Attributes({**node.attributes, "module": like.attributes.get("module", "")}),
            links=like.links,
            priority=like.priority,
            device=like.device,
        )

    def tile(
        self, node: Node, inputs: Sequence[Value], changes: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        if not (
            node.has(Trait.POINTWISE) or node.has(Trait.VIEW) or _family(node) in _TAKE_ANY_STRIDES
        ):
            inputs = list(map(self._without_gaps, inputs, node.inputs))
        return super().tile(node, inputs, changes)

    def tile_sum(self, node: Node, tile: Value, dtype: str) -> Value:
        dim, keepdim = node.attributes.get("dim"), node.attributes.get("keepdim", False)
        return self.call(
            "aten.sum.dim_IntList", tile, dim=dim, keepdim=keepdim, dtype=f"torch.{dtype}"
        )

    def accumulate(self, node: Node, inputs: Sequence[Value], total: Value) -> Value | None:
        family = _family(node)
        if family in _PRODUCTS:
            alpha = node.attributes.get("alpha", 1)
            return self.call(f"aten.{_PRODUCTS[family]}.default", total, *inputs[-2:], alpha=alpha)
        if family in _SCATTERS:
            name = f"aten.{_SCATTERS[family]}.default"
            return self.call(name, total, *inputs[1:], **node.attributes)
        return None

    def memory_order(self, value: Value) -> Sequence[int]:
        kind = tensor_type_of(value)
        return range(len(kind.shape)) if kind.is_contiguous else axis_order(kind)

    def narrow(self, x: Value, dim: int, start: Term, length: Term) -> Value:
        return self.call("aten.slice.Tensor", x, dim=dim, start=start, end=plus(start, length))

    def reshape(self, x: Value, shape: Sequence[Term]) -> Value:
        # PyTorch takes it on trust that symbolic strides allow a view.
        x = x if _can_view(tensor_type_of(x), shape) else self.contiguous(x)
        return self.call("aten.view.default", x, size=tuple(shape))

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        return self.call("aten.permute.default", x, dims=tuple(order))

    def contiguous(self, x: Value) -> Value:
        if tensor_type_of(x).is_contiguous:
            return x
        return self.call("aten.clone.default", x, memory_format="torch.contiguous_format")

    def concat(self, tiles: Sequence[Value], dim: int) -> Value:
        return self.call("aten.cat.default", *tiles, dim=dim)

    def zeros(self, shape: Sequence[Term], like: Value) -> Value:
        return self.full(shape, 0, tensor_type_of(like))

    def full(self, shape: Sequence[Term], value: int, like: TensorType) -> Value:
        options = {"dtype": f"torch.{like.dtype}", "device": f"torch.device({like.device})"}
        return self.call("aten.full.default", size=tuple(shape), fill_value=value, **options)

    def assign(self, target: Value, source: Value) -> Value:
        return self.call("aten.copy_.default", target, source)

    def cast(self, x: Value, dtype: str) -> Value:
        return (
            x if x.dtype == dtype else self.call("aten._to_copy.default", x, dtype=f"torch.{dtype}")
        )

    def add_to(self, total: Value, part: Value) -> Value:
        return self.call("aten.add_.Tensor", total, part)

    def divide(self, total: Value, count: Term) -> Value:
        return self.call("aten.div_.Scalar", total, other=count)

    def _without_gaps(self, tile: Value, whole: Value) -> Value:
        """Lay a tile out as the whole was, if that had no gaps."""
        kind, order = tensor_type_of(whole), tuple(self.memory_order(whole))
        is_alike = same_strides(packed(tensor_type_of(tile), order), tensor_type_of(tile))
        if is_alike or not same_strides(packed(kind, order), kind):
            return tile
        if list(order) == sorted(order):
            return self.contiguous(tile)
        inverse = sorted(range(len(order)), key=order.__getitem__)
        return self.permute(self.contiguous(self.permute(tile, order)), inverse)


def _can_view(kind: TensorType, shape: Sequence[Term]) -> bool:
    """Whether a new dimension begins wherever the elements stop being evenly spaced."""
    starts = list(accumulate(shape, times))
    dims = [
        pair for pair in zip(kind.shape, placement(kind)[0], strict=True) if known(pair[0]) != 1
    ]
    counts = accumulate((extent for extent, _ in dims), times)
    return all(
        same_size(stride, times(*inner)) or any(same_size(count, start) for start in starts)
        for ((_, stride), inner), count in zip(pairwise(dims), counts, strict=False)
    )


def _family(node: Node) -> str:
    """Such as ``mm``; nothing for an operator outside ATen."""
    library, _, rest = node.operator.name.partition(".")
    return rest.partition(".")[0] if library == "aten" else ""


TileWriter.library = AtenWriter
