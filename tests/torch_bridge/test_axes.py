"""Each stated axis of a PyTorch operator, against the real kernel on real tiles."""

from types import SimpleNamespace

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")


import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

import factfold as ff
from factfold.ir import BY_POSITION, Node, Window, as_size
from factfold.torch import axes
from factfold.torch.arguments import Arguments, decode, encode
from factfold.torch.aten import describe_call
from factfold.torch.private.tracing import observing_operators
from factfold.torch.tensors import type_of
from factfold.torch.tiling.gradients import _is_linear
from tests.torch_bridge import tiling_cases

EXTENTS = st.tuples(*[st.integers(2, 5)] * 3)


def calls_in(case, extents, seed):
    """The calls of a case's forward and backward passes."""
    calls, (t, i) = [], tiling_cases.makers(seed)
    if case is tiling_cases.composite_calls:
        return [(op, args, {}) for op, args in case(t, i, *extents)]
    with observing_operators(lambda *call: calls.append(call[:3])):
        for result in case(t, i, *extents):
            if result.requires_grad:
                result.backward(t(*result.shape).detach(), retain_graph=True)
    return [call for call in calls if not call[0]._schema.is_mutable and "rand" not in str(call[0])]


def node_of(op, args, kwargs):
    arguments, returned = Arguments(args, kwargs), op(*args, **kwargs)
    operator, attributes, (types, _, _) = describe_call(op, arguments, returned, int, "")
    tensors = encode(op, arguments)[0]
    inputs = tuple(ff.Value(f"x{n}", type_of(x)) for n, x in enumerate(tensors))
    outputs = tuple(ff.Value(f"y{n}", kind) for n, kind in enumerate(types))
    return Node("y", operator, inputs, outputs, attributes), tensors, tensors_in(returned)


def tensors_in(returned):
    return [leaf for leaf in tree_leaves(returned) if torch.is_tensor(leaf)]


def run_in_two_tiles(op, node, tensors, results, axis, share):
    """Read the axis as its documentation says, with nothing of the tile pass."""
    pairs = [*zip(tensors, axis.inputs, strict=True), *zip(results, axis.outputs, strict=True)]
    extents = [x.shape[dim] for x, dim in pairs if isinstance(dim, int)]
    read, made, offset = extents[0], extents[-1], axis.offset or 0
    low, high = max(1, 1 - offset), min(made, read - offset) - 1
    if high < low:
        return None
    cut, pieces = low + share % (high - low + 1), []
    for first, spans in ((True, (0, 0)), (False, (cut, cut + offset))):
        length, taken = (cut, cut + offset) if first else (made - cut, read - cut - offset)
        tiles = [
            x if dim is None else x.narrow(dim, spans[1], taken).contiguous()
            for x, dim in zip(tensors, axis.inputs, strict=True)
        ]
        if axis.addend is not None and not first:
            tiles[axis.addend] = torch.zeros_like(tiles[axis.addend])
        window = Window(as_size(length), as_size(taken), offset if first else 0)
        changed = ff.ir.as_attributes(
            {**node.attributes, **(axis.resize or (lambda _: {}))(window)}
        )
        args, kwargs = decode(op, tiles, changed)
        pieces.append(tensors_in(op(*args, **kwargs)))
    return [
        a + b
        if how == "sum"
        else a.lerp(b, 1 - cut / made)
        if how == "mean"
        else torch.cat([a, b], how)
        for a, b, how in zip(*pieces, axis.outputs, strict=True)
    ]


def check(case, extents, seed):
    """Return the operators for which some axis was checked."""
    checked = set()
    with torch.no_grad() if case is tiling_cases.composite_calls else torch.enable_grad():
        calls = calls_in(case, extents, seed)
    with torch.no_grad():
        for op, args, kwargs in calls:
            node, tensors, results = node_of(op, args, kwargs)
            for axis in ff.axes_of(node) if results else ():
                if axis is not BY_POSITION:
                    if joined := run_in_two_tiles(op, node, tensors, results, axis, seed):
                        torch.testing.assert_close(joined, results, msg=f"{node}: {axis}")
                        checked.add(str(op))
    return checked


@settings(max_examples=max(settings().max_examples // 50, 1))
@given(EXTENTS, st.integers(0, 1000))
def test_every_stated_axis_holds_for_the_real_kernel(extents, seed):
    cases = (*tiling_cases.CASES, tiling_cases.composite_calls)
    checked = set().union(*(check(case, extents, seed) for case in cases))
    stated = {name for name, rule in axes._rules.items() if rule is not axes._reshape}
    assert {name for name in stated if name.startswith("aten.")} - checked == set()


def test_what_is_taken_as_linear_scales_with_its_operands():
    source = node_of(torch.ops.aten.exp.default, (torch.ones(1),), {})[0]
    graph, seen = SimpleNamespace(producer=lambda _: source), set()
    for op, args, kwargs in (
        c for case in tiling_cases.CASES for c in calls_in(case, (2, 3, 4), 0)
    ):
        with torch.no_grad():
            node, tensors, results = node_of(op, args, kwargs)
            floats = [value.name for value in node.inputs if "float" in value.dtype]
            for scaled in (*([name] for name in floats), floats):
                if scaled and _is_linear(graph, node, scaled):
                    pairs = zip(node.inputs, tensors, strict=True)
                    operands = [x * -2 if value.name in scaled else x for value, x in pairs]
                    args, kwargs = decode(op, operands, node.attributes)
                    found, expected = tensors_in(op(*args, **kwargs)), [y * -2 for y in results]
                    torch.testing.assert_close(found, expected, msg=f"{node}: {scaled}")
                    seen.add(op.overloadpacket.__name__)
    assert {"mm", "mul", "add", "native_layer_norm_backward", "nll_loss_backward"} <= seen


def test_batch_norm_in_training_and_causal_queries_are_needed_whole():
    aten, x, q = torch.ops.aten, torch.randn(4, 3, 2), torch.randn(2, 3, 5, 8)
    in_training = node_of(
        aten.native_batch_norm.default, (x, None, None, None, None, True, 0, 1), {}
    )
    assert not ff.axes_of(in_training[0])
    attend = aten._scaled_dot_product_flash_attention_for_cpu.default
    for is_causal, dims in ((False, [0, 1, 2]), (True, [0, 1])):
        node = node_of(attend, (q, q.clone(), q.clone(), 0.0, is_causal), {})[0]
        assert [axis.outputs[0] for axis in ff.axes_of(node)] == dims
