"""Writing the nodes of a tiled graph in PyTorch's operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from factfold.ir import (
    Annotation,
    Attributes,
    Declaration,
    Graph,
    Node,
    Op,
    Size,
    TensorType,
    Term,
    Trait,
    Value,
    as_attributes,
    as_size,
    known,
    minus,
    opaque_operator,
    plus,
    postorder,
    product,
    same_size,
    same_strides,
    times,
    with_extent,
)
from factfold.rewrite import TileWriter

from ..arguments import NOTES, find_target, with_call_text
from ..aten import shares_storage
from ..tensors import axis_order, packed, placement, tensor_type_of
from .decompositions import decompose

_VIEW = Annotation.parse("(Tensor(a0)) -> Tensor(a0)")
_PRODUCTS = {"mm": "addmm_", "addmm": "addmm_", "bmm": "baddbmm_", "baddbmm": "baddbmm_"}
# For each byte: a product packs a whole operand anew for every tile, which slows thin ones down.
_PACKING_COST = 3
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
        written = self.written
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
            is_fresh = not (node.written or shares_storage(node))
            node = replace(node, outputs=tuple(map(_plain, node.outputs))) if is_fresh else node
            written.described[loose if is_fresh else exact] = node
        if _family(written.like) in _PRODUCTS and _family(node).removesuffix("_") in _PRODUCTS:
            for whole in set(inputs[-2:]).intersection(written.like.inputs):
                packing = times(tensor_type_of(whole).nbytes, _PACKING_COST)
                node = replace(node, cost=plus(node.cost, packing))
        return self._on_behalf(node, inputs)

    def place(self, node: Node, suffix: str = "") -> tuple[Value, ...]:
        return super().place(node, _family(node) if suffix == node.operator.name else suffix)

    def tile(
        self, node: Node, inputs: Sequence[Value], changes: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        if node.operator.name == "aten.slice.Tensor" and changes:
            dim, start = node.attributes.get("dim", 0) % len(inputs[0].shape), changes["start"]
            return (self.narrow(inputs[0], dim, as_size(start), minus(changes["end"], start)),)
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
        strides, shape = placement(tensor_type_of(x))[0], with_extent(x.shape, dim, length)
        span = {"dim": dim, "start": start, "end": plus(start, length)}
        return self._view("aten.slice.Tensor", x, span, shape, strides, times(start, strides[dim]))

    def reshape(self, x: Value, shape: Sequence[Term]) -> Value:
        if (strides := _strides_as(tensor_type_of(x), shape)) is None:
            x, strides = self.contiguous(x), [product(shape[n + 1 :]) for n in range(len(shape))]
        return self._view("aten.view.default", x, {"size": tuple(shape)}, shape, strides)

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        shape, strides = (
            [of[dim] for dim in order] for of in (x.shape, placement(tensor_type_of(x))[0])
        )
        return self._view("aten.permute.default", x, {"dims": tuple(order)}, shape, strides)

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

    def _view(
        self,
        operator: str,
        x: Value,
        arguments: Mapping[str, Any],
        shape: Sequence[Term],
        strides: Sequence[Term],
        skipped: Size = 0,
    ) -> Value:
        """PyTorch would work the layout out slowly, and takes symbolic strides on trust."""
        _, offset, storage = placement(whole := tensor_type_of(x))
        kind = TensorType(x.dtype, shape, strides, plus(offset, skipped), storage, whole.device)
        is_broadcast = any(known(stride) == 0 for stride in strides)
        traits = frozenset([Trait.LIBRARY, Trait.VIEW, *[Trait.BROADCAST] * is_broadcast])
        declared = Declaration(operator, _VIEW, False, False, True, traits)
        attributes = with_call_text(find_target(operator), 1, as_attributes(arguments))
        node = Node("?", opaque_operator(declared), (x,), (Value("?", kind),), attributes)
        return self.place(self._on_behalf(node, [x]), operator)[0]

    def _on_behalf(self, node: Node, inputs: Sequence[Value]) -> Node:
        like = self.written.like
        return replace(
            node,
            inputs=tuple(inputs),
            attributes=Attributes({**node.attributes, "module": like.attributes.get("module", "")}),
            links=like.links,
            priority=like.priority,
            device=like.device,
        )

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


def _plain(result: Value) -> Value:
    """No tile is empty, so a stride needs no ``max(1, extent)``, which hides a dense layout."""
    kind = tensor_type_of(result)
    is_guarded = any(term.op is Op.MAX for term in postorder(*placement(kind)[0]))
    return replace(result, type=packed(kind)) if is_guarded else result


def _strides_as(kind: TensorType, shape: Sequence[Term]) -> list[Term] | None:
    """The strides of a view in another shape; None if a dimension would span uneven steps."""
    runs: list[tuple[Term, Term]] = []  # Of evenly spaced elements, innermost first: count, stride.
    for extent, stride in reversed(list(zip(kind.shape, placement(kind)[0], strict=True))):
        if runs and same_size(stride, times(*runs[-1])):
            runs[-1] = times(runs[-1][0], extent), runs[-1][1]
        elif known(extent) != 1:
            runs.append((extent, stride))
    strides, count = [], as_size(1)
    for extent in reversed(shape):
        if len(runs) > 1 and known(extent) != 1 and same_size(count, runs[0][0]):
            runs, count = runs[1:], as_size(1)
        strides.append(times(count, runs[0][1] if runs else 1))
        count = times(count, extent)
    return strides[::-1] if len(runs) < 2 else None


def _family(node: Node) -> str:
    """Such as ``mm``; nothing for an operator outside ATen."""
    library, _, rest = node.operator.name.partition(".")
    return rest.partition(".")[0] if library == "aten" else ""


TileWriter.library = AtenWriter
