"""Imported graphs say what real tensors do."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import io
import itertools

import numpy as np
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from factfold.ir import UsageError, evaluate, load_graph
from factfold.rewrite import optimize, reuse_in_place, tensor_rules
from factfold.solver import AliasDb, can_prove, plan
from factfold.torch import CaptureError, import_graph, to_fx
from tests.torch_bridge.support import Formula, batch, mlp


def views_and_copies(_, source):
    x = source + 1
    return (
        x[:2],
        x[2:],
        x[:, ::2],
        x[:, 1::2],
        *x.chunk(2, dim=1),
        torch.ops.aten._unsafe_view(x, [-1]),
        nn.functional.dropout(x[2:], training=False)[1],
        torch.einsum("ij->ji", x),
        x.type_as(x),
        torch.atleast_2d(x[0]),
        torch.broadcast_tensors(x[1], x)[0],
        x.reshape(-1),
        x.t().reshape(-1),
        x.clone(),
        x.to(torch.float64),
    )


def reloaded(module, x):
    torch.export.save(torch.export.export(module, (x,)), file := io.BytesIO())
    return torch.export.load(file)


@pytest.mark.parametrize(
    "trace",
    [
        lambda module, x: torch.export.export(module, (x,)),
        lambda module, x: make_fx(lambda x: module(x))(x),
        reloaded,
    ],
)
def test_aliasing_agrees_with_real_addresses(trace):
    module, x = Formula(views_and_copies), torch.ones(4, 4)
    graph = import_graph(trace(module, x))
    aliases = AliasDb(graph)
    pairs = itertools.combinations(zip(graph.outputs, module(x), strict=True), 2)
    for (a, real_a), (b, real_b) in pairs:
        assert aliases.may_alias(a, b) == np.shares_memory(real_a.numpy(), real_b.numpy()), (a, b)


def test_idle_dropout_inside_a_region_is_an_alias():
    def forward(_, x):
        t = x.exp()
        with torch.no_grad():
            return t, nn.functional.dropout(t, training=False)

    graph = import_graph(Formula(forward), batch())
    assert AliasDb(graph).may_alias(*graph.outputs)


def test_writes_are_seen_even_where_the_schema_hides_them():
    def forward(self, x):
        with torch.no_grad():
            self.count.add_(1)
        return self.norm(x).relu_()

    module = Formula(forward, norm=nn.BatchNorm1d(16), count=torch.zeros(()))
    written = {value.name for node in import_graph(module, batch()).nodes for value in node.written}
    assert {"b_count", "b_norm_running_mean", "b_norm_running_var", "batch_norm"} <= written
    written = [node.written for node in import_graph(module.norm.eval(), batch()).nodes]
    assert not any(written)
    update = Formula(lambda _, x, *kept: torch.batch_norm_update_stats(x, *kept, 0.1))
    graph = import_graph(update, batch(), torch.zeros(16), torch.ones(16))
    assert [value for node in graph.nodes for value in node.written] == list(graph.inputs[1:])


# Each is given the first four elements of a storage, and returns the next four.
READS_BEYOND = [
    lambda head: torch.as_strided_copy(head, [4], [1], 4),
    lambda head: torch.ops.aten._reshape_alias_copy(head, [8], [1])[4:],
    lambda head: torch.as_strided_scatter(head, head[:1], [1], [1], 0).as_strided([4], [1], 4),
    lambda head: torch.slice_scatter(head, head[:1], end=1).as_strided([4], [1], 4),
]


@pytest.mark.parametrize("read", READS_BEYOND)
def test_a_read_beyond_an_argument_conflicts_with_a_write_there(read):
    def program(x):
        t = x * 2
        before = read(t[:4])
        t[4:].add_(1)
        return before, read(t[:4])

    x = torch.arange(8.0)
    assert not torch.equal(*program(x))
    graph = import_graph(make_fx(program, tracing_mode="fake")(x))
    (write,) = (node for node in graph.nodes if node.written)
    reader = next(node for node in graph.nodes if node.name.endswith(("_copy", "_scatter")))
    assert AliasDb(graph).conflict(reader, write)


@pytest.mark.parametrize("read", READS_BEYOND)
def test_tensor_rules_keep_what_lies_beyond_an_argument(read):
    def program(x):
        return (read((x * 2)[:4]),)

    x = torch.arange(8.0)
    graph = import_graph(make_fx(program, tracing_mode="fake")(x))
    rewritten = to_fx(optimize(graph, rules=tensor_rules()).graph)
    torch.testing.assert_close(tuple(rewritten(x)), program(x))


def test_a_storage_that_is_read_beyond_a_view_is_not_reused():
    def program(x):
        t = x * 2
        nothing = t[:0]
        return t.sin().sum(), torch.as_strided_copy(nothing, [4], [1], 4)

    x = torch.arange(8.0)
    graph = import_graph(make_fx(program, tracing_mode="fake")(x))
    torch.testing.assert_close(tuple(to_fx(reuse_in_place(graph).graph)(x)), program(x))


@pytest.mark.parametrize("mode", ["real", "fake"])
@pytest.mark.parametrize("x", [torch.eye(3), torch.eye(3).to_sparse()])
def test_a_sparse_tensor_is_refused_where_it_appears(mode, x):
    traced = make_fx(lambda x: x.to_sparse().to_dense(), tracing_mode=mode)(x)
    with pytest.raises(CaptureError, match=r"^(x_1|_to_sparse) .*dense tensors[^\n]*$"):
        import_graph(traced)


def test_symbolic_shapes_and_their_ranges():
    rows = torch.export.Dim("rows", min=4, max=64)
    exported = torch.export.export(nn.Linear(16, 3), (batch(8),), dynamic_shapes=({0: rows},))
    graph = import_graph(exported)
    (symbol,), (output,) = graph.symbols, graph.outputs
    assert evaluate(output.type.storage_bytes, {symbol: 10}) == 10 * 3 * 4
    assert can_prove(output.type.storage_bytes <= 64 * 3 * 4, graph.facts)


def test_a_traced_backward_pass_can_be_saved_and_planned(tmp_path):
    module = mlp()

    def gradients(parameters, x):
        loss = torch.func.functional_call(module, parameters, x)
        return torch.autograd.grad(loss, list(parameters.values()))

    traced = make_fx(gradients, tracing_mode="fake")(dict(module.named_parameters()), batch())
    graph = import_graph(traced)
    graph.save(tmp_path / "graph.json")
    assert load_graph(tmp_path / "graph.json").fingerprint == graph.fingerprint
    assert plan(graph, "70%", work_limit=50_000).overhead > 0


@pytest.mark.parametrize("source", [nn.Tanh(), torch.fx.symbolic_trace(mlp()), "model.pt"])
def test_a_source_without_shapes_is_refused(source):
    with pytest.raises(UsageError, match="example inputs"):
        import_graph(source)
