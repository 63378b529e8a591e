"""Passes reach PyTorch graphs: imported ones, exported again, and training steps."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import copy

import numpy as np
import torch
from torch import nn
from torch.export import Dim, export

import factfold as ff
import factfold.torch as fft
from tests.torch_bridge.support import Formula, Loss, batch, stack


def chain(x):
    unused = x.tanh()  # noqa: F841
    t = x.exp()
    t.add_(1)
    return (t.relu() + t.relu() * 1).tanh()


def outline(graph):
    """Each operator, by the name that both libraries give it, and the places of its inputs."""
    places = {node.outputs[0].name: place for place, node in enumerate(graph.nodes)}
    names = (node.operator.name.removeprefix("aten.").split(".")[0] for node in graph.nodes)
    return list(zip(names, ([places[v.name] for v in n.inputs] for n in graph.nodes), strict=True))


@pytest.mark.parametrize("passes", [None, [*ff.default_passes(), ff.reuse_in_place]])
def test_an_imported_graph_is_optimized_like_its_native_twin(passes):
    b, x = ff.GraphBuilder(), batch(4)
    native = b.build(chain(b.input("x", [4, 16])))
    imported = fft.import_graph(Formula(lambda self, x: chain(x)), x)
    ours, theirs = (ff.optimize(graph, passes=passes).graph for graph in (native, imported))
    assert outline(theirs) == outline(ours)
    assert len(ours.nodes) == 6 < len(native.nodes)
    assert torch.equal(fft.to_fx(theirs)(x)[0], chain(x))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear, self.scale = nn.BatchNorm1d(16), nn.Linear(16, 16), torch.rand(16)

    def forward(self, x):
        left, right = self.linear(self.norm(x) * self.scale).chunk(2, dim=1)
        values, indices = torch.cat([right, left], 1).reshape(x.shape[0] * 2, 8).max(1)
        return values.to(torch.float64), x[indices % 2]


@pytest.mark.parametrize("decompose", [False, True])
def test_import_save_rewrite_and_export_is_a_round_trip(decompose, tmp_path):
    module = Mixed().eval()
    program = export(module, (batch(4),), dynamic_shapes=({0: Dim("n", max=64)},))
    graph = fft.import_graph(program.run_decompositions() if decompose else program)
    rewritten = ff.optimize(graph, passes=[*ff.default_passes(), ff.reuse_in_place]).graph
    rewritten.save(tmp_path / "graph.json")
    x = batch(7)
    for got in (
        fft.to_fx(rewritten, module)(x),
        fft.to_fx(ff.load_graph(tmp_path / "graph.json"), module)(module.scale, x),
    ):
        assert all(map(torch.equal, got, module(x)))


def test_built_in_operators_run_in_pytorch_as_in_numpy():
    b = ff.GraphBuilder()
    x, w = b.input("x", ["n", 4]), b.constant(np.arange(8, dtype="float32").reshape(4, 2))
    y = b.concat([(x @ w).tanh() * 2, 1 - x[:, 1:3]], 1)
    y[:, 0].add_(x.sum(axis=1))
    graph = b.build(y.T.copy().reshape([-1]), y.astype("float64") / b.full(y, 3))
    data = np.random.default_rng(0).random((3, 4), "float32")
    for got, expected in zip(
        fft.to_fx(graph)(torch.tensor(data)), ff.run(graph, {"x": data}), strict=True
    ):
        torch.testing.assert_close(got, torch.tensor(expected))


def shifted_onto_itself(b, x, n):
    y = x + 1
    y[:, 1:].copy_(y[:, :-1])
    return y


def written_through_a_reshape(b, x, n):
    y = x.T + 1
    y.reshape([-1]).add_(1)
    return y


@pytest.mark.parametrize(
    "body",
    [
        shifted_onto_itself,
        written_through_a_reshape,
        lambda b, x, n: n + n.sum(),
        lambda b, x, n: n > 2**30 + 0.5,
        lambda b, x, n: (x > 1) * 0.1,
        lambda b, x, n: b.concat([n, x], 0),
        lambda b, x, n: x @ n,
        lambda b, x, n: n.mean(),
        lambda b, x, n: x.sum(axis=()),
        lambda b, x, n: b.apply("maximum", x, right=2),
        lambda b, x, n: b.apply("take", x, x.astype("uint8") % 3),
        lambda b, x, n: b.apply("where", x.astype("float64") * 1e-60, x, -x),
    ],
)
def test_built_in_operators_keep_numpys_promotion_and_layouts(body):
    b = ff.GraphBuilder()
    graph = b.build(body(b, b.input("x", [3, 3]), b.input("n", [3, 3], "int32")))
    steps = np.arange(9).reshape(3, 3)
    data = {"x": steps.astype("float32"), "n": steps.astype("int32") + 2**30}
    (got,), (expected,) = fft.to_fx(graph)(*map(torch.tensor, data.values())), ff.run(graph, data)
    torch.testing.assert_close(got, torch.tensor(expected), rtol=1e-14, atol=0)


def transposed_in_place(x):
    t = x.exp()
    a, b = t.view(16, 16), t.view(16, 16)
    return a.t_() - b


def copied_because_of_its_layout(x):
    t = (x.t() + x.exp()).sin()
    return t.contiguous().mul_(2) + t


def scaled_from_both_sides(x):
    h, scale = x.half(), x.sum() / 7
    return h * scale - scale * h


def convolved_channels_last(x):
    image = x.exp().view(1, 1, 16, 16).clone(memory_format=torch.channels_last)
    return nn.functional.conv2d(image, torch.ones(3, 1, 1, 1)).permute(0, 2, 3, 1).view(-1)


@pytest.mark.parametrize(
    "body",
    [
        transposed_in_place,
        copied_because_of_its_layout,
        scaled_from_both_sides,
        convolved_channels_last,
        lambda x: torch.ops.aten.sub.Tensor(1, x.exp()),
        lambda x: torch.view_as_real(torch.complex(x, x).conj().clone()) + 1,
        lambda x: torch.view_as_real(torch.complex(x, x).conj() + 1),
    ],
)
def test_the_passes_keep_what_pytorch_computes(body):
    x = torch.linspace(-1, 2, 256).view(16, 16)
    graph = fft.import_graph(Formula(lambda self, x: body(x)), x)
    for passes in (None, [ff.reuse_in_place]):
        assert torch.equal(fft.to_fx(ff.optimize(graph, passes=passes).graph)(x)[0], body(x))


def test_a_float_made_from_sizes_is_exported():
    module = Formula(lambda self, x: x.exp() / x.shape[0] ** 0.5)
    graph = fft.import_graph(export(module, (batch(4),), dynamic_shapes=(({0: Dim.AUTO},),)))
    x = batch(7)
    assert torch.equal(fft.to_fx(ff.reuse_in_place(graph).graph)(x)[0], module(x))


def test_a_functionalized_program_still_writes_its_buffers_and_inputs():
    module = Formula(lambda self, x: self.norm(x.mul_(2)), norm=nn.BatchNorm1d(16))
    twin, x = copy.deepcopy(module), batch(4)
    graph = fft.import_graph(export(module, (x.clone(),)).run_decompositions())
    ours, theirs = x.clone(), x.clone()
    got = fft.to_fx(ff.optimize(graph).graph, module)(ours)
    torch.testing.assert_close(
        (got, ours, module.state_dict()), ((twin(theirs),), theirs, twin.state_dict())
    )


def squares_by_multiplying(operator):
    def rewrite(graph):
        editor = ff.GraphEditor(graph)
        for node in graph.nodes:
            if node.operator.name == "aten.pow.Tensor_Scalar" and node.attributes["exponent"] == 2:
                editor.replace_node(node, editor.make(operator, node.inputs * 2, like=node))
        return editor.finish()

    return rewrite


def gradients(module, x):
    module(x).backward()
    return [parameter.grad for parameter in module.parameters()]


@pytest.mark.parametrize("ranged", [False, True])
@pytest.mark.parametrize("operator", ["aten.mul.Tensor", "mul"])
def test_a_users_pass_changes_a_training_step(operator, ranged):
    module, x = Formula(lambda self, x: (self.net(x) ** 2).sum(), net=nn.Linear(16, 16)), batch()
    options = {"dynamic_shapes": ({0: Dim("n", min=2, max=512)},)} if ranged else {}
    passes = [squares_by_multiplying(operator)]
    step = fft.compile(copy.deepcopy(module), "100%", passes=passes, **options)
    torch.testing.assert_close(gradients(step, x), gradients(module, x))
    nodes = step.plan.plan.graph.nodes
    assert [n.attributes["exponent"] for n in nodes if "exponent" in n.attributes] == [1]


def test_the_shipped_passes_keep_a_steps_gradients():
    module, x = Loss(*stack(nn.GELU, lambda: nn.LayerNorm(16), nn.Tanh, depth=3)), batch(1024)
    passes = [*ff.default_passes(), ff.reuse_in_place]
    step = fft.compile(copy.deepcopy(module), "70%", passes=passes)
    torch.testing.assert_close(gradients(step, x), gradients(module, x))
    assert any(node.written for node in step.plan.plan.graph.nodes)


def test_a_function_becomes_nodes():
    graph = fft.import_graph(nn.SiLU(), x := batch(4))
    editor, silu = ff.GraphEditor(graph), graph.nodes[-1]
    nodes, _ = fft.trace_nodes(editor, lambda x: x * x.sigmoid(), *silu.inputs, like=silu)
    editor.replace_node(silu, *nodes)
    assert [name for name, _ in outline(editor.finish())] == ["input", "sigmoid", "mul"]
    torch.testing.assert_close(fft.to_fx(editor.finish())(x)[0], nn.SiLU()(x))


@pytest.mark.parametrize("written", [None, 0, 1])
def test_a_new_layout_may_turn_a_view_into_a_copy_unless_a_write_would_be_lost(written):
    def body(_, x):
        both = (y := x.exp()), y.view(-1)
        if written is not None:
            both[written].mul_(2)
        return both

    graph = fft.import_graph(Formula(body), x := batch(4))
    editor, exp = ff.GraphEditor(graph), graph.node("exp")
    by_columns, _ = fft.trace_nodes(editor, lambda x: x.t().contiguous().exp().t(), *exp.inputs)
    editor.replace_node(exp, *by_columns)
    if written is None:
        torch.testing.assert_close(fft.to_fx(editor.finish())(x), body(None, x))
    else:
        with pytest.raises(ff.GraphError, match="is written later"):
            editor.finish()


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("aten.mm.default", {}, r"aten.mm.default\(.*\[4, 16\]"),
        ("aten.add.Tensor", {"axis": 1}, "no argument 'axis'"),
        ("aten.exp.default", {}, "takes fewer than 2 tensors"),
        ("aten.nothing.default", {}, "unknown operator"),
    ],
)
def test_a_node_that_pytorch_would_refuse_is_refused(operator, attributes, message):
    graph = fft.import_graph(nn.SiLU(), batch(4))
    with pytest.raises(ff.GraphError, match=message):
        ff.GraphEditor(graph).make(operator, graph.inputs * 2, attributes)


def test_an_operator_without_a_counterpart_is_named():
    b = ff.GraphBuilder()
    with pytest.raises(ff.GraphError, match="one_hot has no counterpart"):
        fft.to_fx(b.build(b.apply("one_hot", b.input("x", [2], "int64"), classes=3)))
