"""The axes of PyTorch's operators. The tests check each against the real kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from factfold.ir import (
    BY_POSITION,
    GraphError,
    Node,
    Reduction,
    Term,
    TileAxis,
    Trait,
    UsageError,
    Window,
    as_size,
    axes_except,
    known,
    labelled_axes,
    minus,
    parse_signature,
    permutation_axes,
    plus,
    pointwise_axes,
    reduction_axes,
    same_size,
    signature_axes,
    stating_shape,
    with_extent,
)

from .arguments import arguments_of, decode, find_target
from .private.tracing import operator_of, schema_of

Labels = Sequence[Hashable | None]
Rule = Callable[["Call"], Sequence[TileAxis]]

NONE, MEAN, SUM = range(3)
"""The values of a loss's ``reduction``."""

_rules: dict[str, Rule] = {}


def register_axes(operator: Any, axes: str | Callable[..., str | None]) -> None:
    """State the axes of an operator of your own, so that it can be tiled. They are trusted.

    ``operator`` is what ``torch.library.custom_op`` returns, or an entry of ``torch.ops``. ``axes``
    is a signature of its tensors such as ``"...k,kj->...j"``, in which ``_`` is a dimension needed
    whole. Or it is a function that returns one, or None, given the call's arguments with a
    ``TensorType`` for each tensor.
    """
    if (target := operator_of(operator)) is None:
        raise UsageError(f"expected an operator, such as torch.ops.mylib.scale, not {operator!r}")
    if isinstance(axes, str):
        parse_signature(axes)
    elif not callable(axes):
        raise UsageError(f"axes must be text such as 'ik,kj->ij', or a function, not {axes!r}")

    def rule(call: Call) -> Sequence[TileAxis]:
        args, kwargs = arguments_of(call.node).map(lambda leaf: getattr(leaf, "type", leaf))
        stated = axes if isinstance(axes, str) else axes(*args, **kwargs)
        try:
            return signature_axes(stated, call.inputs, call.outputs) if stated else ()
        except GraphError as error:
            raise GraphError(f"node {call.node.name!r} ({target}): {error}") from None

    _rules[str(target)] = rule


def axes_of_call(node: Node) -> Sequence[TileAxis]:
    """The axes of a node that neither writes nor draws."""
    rule = _rules.get(node.operator.name) or (_pointwise if node.has(Trait.POINTWISE) else None)
    return rule(Call(node)) if rule else ()


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor argument, and its position among the node's inputs."""

    position: int
    shape: tuple[Term, ...]
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)


class Call:
    """A node's ``args`` by their names in the schema, with defaults and `Operand`s."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.inputs = [value.shape for value in node.inputs]
        self.outputs = [value.shape for value in node.outputs]
        self.operands = [Operand(n, v.shape, v.dtype) for n, v in enumerate(node.inputs)]
        target = find_target(node.operator.name)
        schema = schema_of(target, *decode(target, self.operands, node.attributes))
        self.args: Any = SimpleNamespace(**(schema.arguments if schema else {}))

    def axes(
        self, inputs: Mapping[Any, Labels], results: Sequence[Labels], addend: Operand | None = None
    ) -> list[TileAxis]:
        """The axes for these labels. A tensor of lower rank takes the last of them.

        An operand that is not listed is needed whole, and a result that lacks a label is summed.
        """
        returned = zip(results, self.node.attributes.get("returns", [True]), strict=False)
        made = [labels for labels, is_tensor in returned if is_tensor]
        return labelled_axes(
            [_last(x.shape, inputs.get(x, ())) for x in self.operands],
            [_last(*pair) for pair in zip(self.outputs, made, strict=True)],
            addend=None if addend is None else addend.position,
        )


def _last(shape: Sequence[Term], labels: Labels) -> tuple[Sequence[Term], Labels]:
    return shape, [*[None] * len(shape), *labels][len(labels) :]


def _leading(shape: Sequence[Term], count: int) -> list[int | None]:
    return [dim if dim < count else None for dim in range(len(shape))]


def _all_leading(call: Call, count: int) -> list[TileAxis]:
    """The first dimensions of every tensor, whatever their ranks."""
    inputs, outputs = (
        [(shape, _leading(shape, count)) for shape in side] for side in (call.inputs, call.outputs)
    )
    return labelled_axes(inputs, outputs)


def _states(names: str) -> Callable[[Rule], Rule]:
    """Give a rule to the ATen operators named; ``mm`` is short for ``mm.default``."""

    def register(rule: Rule) -> Rule:
        for name in names.split():
            _rules[f"aten.{name}" if "." in name else f"aten.{name}.default"] = rule
        return rule

    return register


@_states(
    "_to_copy to.dtype alias detach contiguous copy fill.Scalar zeros_like ones_like full_like "
    "gelu gelu_backward elu elu_backward leaky_relu leaky_relu_backward mish mish_backward "
    "hardtanh hardtanh_backward hardswish hardswish_backward hardsigmoid hardsigmoid_backward "
    "softplus softplus_backward log_sigmoid_forward log_sigmoid_backward _prelu_kernel "
    "_prelu_kernel_backward native_dropout_backward masked_fill.Tensor floor_divide fill.Tensor"
)
def _pointwise(call: Call) -> Sequence[TileAxis]:
    return pointwise_axes(call.inputs, call.outputs)


@_states("zeros ones full expand")
def _filling(call: Call) -> Sequence[TileAxis]:
    return stating_shape("size", call.outputs[0], _pointwise(call))


@_states(
    "view _unsafe_view reshape flatten.using_ints unflatten.int unsqueeze squeeze squeeze.dim "
    "squeeze.dims"
)
def _reshape(call: Call) -> Sequence[TileAxis]:
    return [BY_POSITION]


@_states("t transpose.int permute")
def _permutation(call: Call) -> Sequence[TileAxis]:
    a = call.args
    order = list(getattr(a, "dims", range(a.self.rank)))
    if order and not hasattr(a, "dims"):
        first, second = getattr(a, "dim0", 0), getattr(a, "dim1", -1)
        order[first], order[second] = order[second], order[first]
    return permutation_axes(a.self.shape, order)


@_states(
    "_softmax _log_softmax _safe_softmax softmax.int log_softmax.int _softmax_backward_data "
    "_log_softmax_backward_data cumsum cumprod logcumsumexp sort sort.stable topk glu glu_backward "
    "cat split.Tensor split_with_sizes slice_scatter cummax cummin linalg_cross"
)
def _along_dim(call: Call) -> Sequence[TileAxis]:
    return axes_except([call.args.dim], call.inputs, call.outputs)


@_states("flip roll")
def _along_dims(call: Call) -> Sequence[TileAxis]:
    return axes_except(call.args.dims, call.inputs, call.outputs) if call.args.dims else ()


@_states("_fft_c2c _fft_r2c _fft_c2r")
def _fourier_transform(call: Call) -> Sequence[TileAxis]:
    return axes_except(call.args.dim, call.inputs, call.outputs)


@_states("view_as_real view_as_complex")
def _complex_view(call: Call) -> Sequence[TileAxis]:
    return _all_leading(call, min(len(call.inputs[0]), len(call.outputs[0])))


@_states("repeat")
def _repeat(call: Call) -> Sequence[TileAxis]:
    counts = enumerate(call.args.repeats)
    labels = [dim if known(as_size(count)) == 1 else None for dim, count in counts]
    return call.axes({call.args.self: labels}, [labels])


@_states("slice.Tensor")
def _slice(call: Call) -> Sequence[TileAxis]:
    def resize(piece: Window) -> dict[str, Any]:
        return {"start": piece.offset, "end": plus(piece.extent, piece.offset)}

    return [*_along_dim(call), *_shifted(call, call.inputs[0], 1, resize)]


@_states("slice_backward")
def _slice_backward(call: Call) -> Sequence[TileAxis]:
    shape = call.outputs[0]

    def resize(piece: Window) -> dict[str, Any]:
        sizes = with_extent(shape, call.args.dim % len(shape), piece.extent)
        end = minus(piece.source, piece.offset)
        return {"input_sizes": sizes, "start": -piece.offset, "end": end}

    others = stating_shape("input_sizes", shape, _along_dim(call))
    return [*others, *_shifted(call, shape, -1, resize)]


def _shifted(
    call: Call, whole: Sequence[Term], sign: int, resize: Callable[[Window], dict[str, Any]]
) -> list[TileAxis]:
    """The axis that a slice trims, or that its gradient pads."""
    a = call.args
    dim, start = a.dim % len(whole), known(as_size(0 if a.start is None else a.start))
    if known(as_size(a.step)) != 1 or start is None or start < 0:
        return []
    is_full = start == 0 and same_size(call.inputs[0][dim], call.outputs[0][dim])
    return [TileAxis((dim,), (dim,), None, resize, None if is_full else sign * start)]


@_states("constant_pad_nd")
def _pad(call: Call) -> Sequence[TileAxis]:
    padded = [-1 - n // 2 for n, width in enumerate(call.args.pad) if known(as_size(width)) != 0]
    return axes_except(padded, call.inputs, call.outputs)


@_states("select.int unbind.int")
def _select(call: Call) -> Sequence[TileAxis]:
    return reduction_axes(call.inputs[0], call.outputs, [call.args.dim], None)


@_states("select_scatter")
def _select_scatter(call: Call) -> Sequence[TileAxis]:
    a = call.args
    labels = _around(a.self, a.dim, None)
    return call.axes({a.self: labels, a.src: [dim for dim in labels if dim is not None]}, [labels])


@_states("stack select_backward")
def _stack(call: Call) -> Sequence[TileAxis]:
    shape, labels = call.outputs[0], list(range(len(call.inputs[0])))
    dim = call.args.dim % len(shape)
    axes = call.axes(dict.fromkeys(call.operands, labels), [[*labels[:dim], None, *labels[dim:]]])
    return stating_shape("input_sizes", shape, axes) if hasattr(call.args, "input_sizes") else axes


def _reduction(reduction: Reduction | None, call: Call) -> Sequence[TileAxis]:
    dim, shape = getattr(call.args, "dim", None), call.inputs[0]
    dims = [dim] if isinstance(dim, int) else dim or range(len(shape))
    return reduction_axes(shape, call.outputs, dims, reduction)


_states("sum sum.dim_IntList")(partial(_reduction, "sum"))
_states("mean mean.dim")(partial(_reduction, "mean"))
_states(
    "amax amin max.dim min.dim argmax argmin logsumexp var.correction std.correction "
    "var_mean.correction std_mean.correction linalg_vector_norm norm.ScalarOpt_dim prod.dim_int "
    "any.dim all.dim nansum median.dim kthvalue"
)(partial(_reduction, None))


@_states("mm bmm matmul mv dot addmm baddbmm")
def _product(call: Call) -> Sequence[TileAxis]:
    *added, left, right = call.operands
    rows, columns = "i" * (left.rank > 1), "j" * (right.rank > 1)
    batch = range(max(left.rank, right.rank, 2) - 2)
    result = [*batch, *rows, *columns]
    inputs = {left: [*batch, *rows, "k"], right: [*batch, "k", *columns]}
    return call.axes(inputs | dict.fromkeys(added, result), [result], *added)


@_states("linear")
def _linear(call: Call) -> Sequence[TileAxis]:
    a, rows = call.args, range(call.args.input.rank - 1)
    columns = "j" * (a.weight.rank > 1)
    inputs = {a.input: [*rows, "k"], a.weight: "jk", a.bias: [*rows, *columns]}
    return call.axes(inputs, [[*rows, *columns]], a.bias)


@_states("_euclidean_dist _cdist_forward _cdist_backward")
def _distances(call: Call) -> Sequence[TileAxis]:
    a, batch = call.args, range(call.args.x1.rank - 2)
    if len({x.rank for x in call.operands}) > 1:
        return ()
    pairs, left = [*batch, "i", "j"], [*batch, "i", None]
    inputs: dict[Operand, Labels] = {a.x1: left, a.x2: [*batch, "j", None]}
    if not hasattr(a, "grad"):
        return call.axes(inputs, [pairs])
    return call.axes(inputs | {a.grad: pairs, a.cdist: pairs}, [left])


@_states("native_layer_norm layer_norm rms_norm")
def _layer_norm(call: Call) -> Sequence[TileAxis]:
    a = call.args
    rows = _leading(a.input.shape, a.input.rank - len(a.normalized_shape))
    return call.axes({a.input: rows}, [rows] * 3)


@_states("native_layer_norm_backward")
def _layer_norm_backward(call: Call) -> Sequence[TileAxis]:
    a = call.args
    rows = _leading(a.input.shape, a.input.rank - len(a.normalized_shape))
    return call.axes(dict.fromkeys((a.grad_out, a.input, a.mean, a.rstd), rows), [rows, (), ()])


def _by_batch(call: Call, operands: Sequence[Operand], parallel: int) -> list[TileAxis]:
    """The first dimension of some operands and of the first results. The others are summed."""
    returns = call.node.attributes.get("returns", [True])
    shapes = iter(call.outputs)
    ranks = [len(next(shapes)) if is_tensor else 0 for is_tensor in returns]
    results = [[0, *[None] * (rank - 1)] if n < parallel else [] for n, rank in enumerate(ranks)]
    return call.axes({x: _leading(x.shape, 1) for x in operands}, results)


@_states("native_group_norm native_group_norm_backward")
def _group_norm(call: Call) -> Sequence[TileAxis]:
    a = call.args
    is_backward = hasattr(a, "grad_out")
    operands = [a.grad_out, a.input, a.mean, a.rstd] if is_backward else [a.input]
    axes = _by_batch(call, operands, 1 if is_backward else 3)
    return [axis._replace(resize=lambda piece: {"N": piece.extent}) for axis in axes]


@_states("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(call: Call) -> Sequence[TileAxis]:
    has_statistics = any(known(shape[0]) != 0 for shape in call.outputs[1:])
    return () if has_statistics else _by_batch(call, [call.args.input], 1)


@_states("_native_batch_norm_legit.no_stats native_batch_norm_backward")
def _batch_norm(call: Call) -> Sequence[TileAxis]:
    """In training it needs the whole batch. Instance norm passes its batch as channels."""
    a = call.args
    if not getattr(a, "train", True):
        return _by_batch(call, [a.grad_out, a.input], 1)
    images = [None, "channel", *[None] * (a.input.rank - 2)]
    inputs: dict[Operand, Labels] = {
        x: images if x.rank > 1 else ["channel"] for x in call.operands
    }
    return call.axes(inputs, [images, ["channel"], ["channel"]])


@_states("convolution convolution_backward conv1d conv2d conv3d")
def _convolution(call: Call) -> Sequence[TileAxis]:
    a = call.args
    operands = [a.input, getattr(a, "grad_output", a.input)]
    return _by_batch(call, operands, 1) if a.input.rank == a.weight.rank else ()


_WINDOWS = (
    "avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d "
    "max_pool2d_with_indices max_pool3d_with_indices upsample_nearest1d upsample_nearest2d "
    "upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_bicubic2d reflection_pad1d "
    "reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d "
    "adaptive_max_pool3d _upsample_bilinear2d_aa"
)


@_states("max_pool2d max_unpool2d")
@_states(" ".join(f"{name} {name}_backward" for name in _WINDOWS.split()))
def _by_image(call: Call) -> Sequence[TileAxis]:
    """Pooling, resampling and padding treat each channel of each image alone."""
    (spatial,) = re.findall(r"(\d)d", call.node.operator.name)
    axes = axes_except(range(-int(spatial), 0), call.inputs, call.outputs)
    if hasattr(call.args, "input_size"):
        return stating_shape("input_size", call.outputs[0], axes)
    return axes


@_states("pixel_shuffle pixel_unshuffle im2col col2im")
def _regrouping_channels(call: Call) -> Sequence[TileAxis]:
    return _all_leading(call, max(len(call.inputs[0]), len(call.outputs[0])) - 3)


@_states("channel_shuffle grid_sampler_2d grid_sampler_2d_backward")
def _by_sample(call: Call) -> Sequence[TileAxis]:
    return _all_leading(call, 1)


@_states(
    "_scaled_dot_product_flash_attention_for_cpu scaled_dot_product_attention "
    "_scaled_dot_product_flash_attention_for_cpu_backward"
)
def _attention(call: Call) -> Sequence[TileAxis]:
    """The causal mask counts queries from the first, so it would be wrong on a later tile."""
    a = call.args
    batch = range(a.query.rank - 2)
    rows = [*batch, None if a.is_causal else "query"]
    queries, keys = [*rows, None], [*batch, None, None]
    inputs: dict[Operand, Labels] = {
        a.query: queries,
        a.key: keys,
        a.value: keys,
        a.attn_mask: queries,
    }
    if not hasattr(a, "grad_out"):
        return call.axes(inputs, [queries, rows])
    inputs |= {a.grad_out: queries, a.out: queries, a.logsumexp: rows}
    return call.axes(inputs, [queries, keys, keys])


@_states("nll_loss_forward nll_loss2d_forward nll_loss_backward nll_loss2d_backward")
def _likelihood(call: Call) -> Sequence[TileAxis]:
    """The backward pass of a mean is given the total weight, so only the forward pass needs all."""
    a = call.args
    rows = list(range(a.target.rank))
    scores = [*rows[:1], None, *rows[1:]]
    inputs: dict[Operand, Labels] = {a.self: scores, a.target: rows}
    losses = rows if a.reduction == NONE else []
    if a.self.rank < 2:
        return ()
    if hasattr(a, "grad_output"):
        return call.axes(inputs | {a.grad_output: losses}, [scores])
    return () if a.reduction == MEAN else call.axes(inputs, [losses, ()])


ELEMENTWISE_LOSSES = "mse_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy"


@_states(
    " ".join(f"{name} {name}_backward" for name in ELEMENTWISE_LOSSES.split())
    + " binary_cross_entropy_with_logits"
)
def _elementwise_loss(call: Call) -> Sequence[TileAxis]:
    return _pointwise(call) if call.args.reduction == NONE else ()


@_states("embedding")
def _embedding(call: Call) -> Sequence[TileAxis]:
    a, rows = call.args, range(call.args.indices.rank)
    return call.axes({a.weight: [None, "feature"], a.indices: rows}, [[*rows, "feature"]])


@_states("embedding_dense_backward")
def _embedding_backward(call: Call) -> Sequence[TileAxis]:
    a = call.args
    rows = _leading(a.indices.shape, 0 if a.scale_grad_by_freq else a.indices.rank)
    return call.axes({a.grad_output: [*rows, "feature"], a.indices: rows}, [[None, "feature"]])


def _around(x: Operand, dim: int, label: Hashable | None) -> list[Hashable | None]:
    return [label if n == dim % x.rank else n for n in range(x.rank)]


@_states("index_select")
def _index_select(call: Call) -> Sequence[TileAxis]:
    a = call.args
    inputs: dict[Operand, Labels] = {a.self: _around(a.self, a.dim, None), a.index: ["picked"]}
    return call.axes(inputs, [_around(a.self, a.dim, "picked")])


@_states("index_copy index_fill.int_Scalar")
def _index_write(call: Call) -> Sequence[TileAxis]:
    a = call.args
    table = _around(a.self, a.dim, None)
    return call.axes(dict.fromkeys((a.self, getattr(a, "source", a.self)), table), [table])


@_states("index_add")
def _index_add(call: Call) -> Sequence[TileAxis]:
    a = call.args
    table, rows = _around(a.self, a.dim, None), _around(a.source, a.dim, "picked")
    return call.axes({a.self: table, a.index: ["picked"], a.source: rows}, [table], a.self)


@_states("gather scatter_add scatter.src scatter.value scatter_reduce.two")
def _by_element(call: Call) -> Sequence[TileAxis]:
    """These do not broadcast: a smaller index reaches only the first part of the others."""
    a, name = call.args, call.node.operator.name.split(".")[1]
    indexed = [a.index, getattr(a, "src", a.index)]
    if not a.self.rank or any(x.rank != a.self.rank for x in indexed):
        return ()
    adds = name == "scatter_add" or (getattr(a, "reduce", "") == "sum" and a.include_self)
    dim, table, picked = a.dim % a.self.rank, list[int | None](), list[int | None]()
    for n, extent in enumerate(a.index.shape):
        is_equal = all(same_size(extent, x.shape[n]) for x in indexed)
        is_parallel = n != dim and is_equal and same_size(extent, a.self.shape[n])
        table.append(n if is_parallel else None)
        picked.append(n if n == dim and is_equal and (adds or name == "gather") else table[-1])
    inputs = {a.self: table} | dict.fromkeys(indexed, picked)
    return call.axes(inputs, [picked]) if name == "gather" else call.axes(inputs, [table], a.self)


@_states("index.Tensor _unsafe_index.Tensor index_put _unsafe_index_put")
def _advanced_indexing(call: Call) -> Sequence[TileAxis]:
    a = call.args
    indices = {dim: index for dim, index in enumerate(a.indices) if index is not None}
    if not indices or any(index.dtype in ("bool", "uint8") for index in indices.values()):
        return ()
    # Of several writes to one element the last wins, so only additions can come apart.
    is_split = getattr(a, "accumulate", True)
    picked = [-1 - n if is_split else None for n in range(max(x.rank for x in indices.values()))]
    table = [None if dim in indices else dim for dim in range(a.self.rank)]
    rest = [dim for dim in table if dim is not None]
    at = min(indices) if max(indices) - min(indices) < len(indices) else 0
    rows = [*rest[:at], *picked, *rest[at:]]
    inputs = {a.self: table} | dict.fromkeys(indices.values(), picked)
    if hasattr(a, "values"):
        return call.axes(inputs | {a.values: rows}, [table], a.self)
    return call.axes(inputs, [rows])
