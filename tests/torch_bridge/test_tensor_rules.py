"""Tensor rules on PyTorch's graphs: imported, and as a pass in training."""

import copy
from functools import partial

import pytest

import factfold as ff
from benchmarks.tensor_rules import cost

torch = pytest.importorskip("torch")
fft = pytest.importorskip("factfold.torch")
nn = torch.nn

CALLS = {
    "products": lambda x, y, v: [
        y @ y.T,
        x @ y.T,
        y.mv(v),
        v.dot(v),
        x.bmm(x.mT),
        y.t().mm(y),
        torch.addmm(v, y.T, y),
        torch.addmv(v, y.T, v[:3]),
        torch.baddbmm(v[1:], x, x.transpose(1, -1)),
        nn.functional.linear(x, y, v[:3]),
    ],
    "views": lambda x, y, v: [
        x.permute(2, 0, 1).contiguous().view(4, -1),
        x.flatten(1).unflatten(1, (2, 6)).unsqueeze(0).squeeze(),
        x.mT.reshape(-1),
        v.expand(2, -1),
        x[:, -2:, 1::2],
        x[-9:, 7:],
        x[-1],
        *x.split(3, -1),
        *x.chunk(2),
        *y.split([1, 2]),
        torch.cat([y, y * 2], -1),
    ],
    "reductions": lambda x, y, v: [
        x.sum(),
        x.sum([0, -1], True),
        x.mean(),
        x.mean(1),
        x.amax(-1),
        x.softmax(1),
    ],
    "pointwise": lambda x, y, v: [
        (x - y + v * 2) / 3,
        (-x).abs().log().relu().maximum(y).minimum(v).sqrt(),
        x.exp().tanh().sigmoid().sin().cos() / y,
    ],
}


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.a, self.b = (
            nn.Parameter(torch.randn(shape, dtype=torch.float64))
            for shape in ((256, 256), (256, 4), (4, 256))
        )

    def forward(self, x):
        return (x @ (self.w + self.a @ self.b)).tanh().sum()


def with_rules(graph, **options):
    return ff.optimize(graph, rules=ff.tensor_rules(), **options)


@pytest.mark.parametrize("name", CALLS)
def test_each_definition_agrees_with_pytorch(name):
    from factfold.torch.definitions import define

    tensors = [torch.rand(shape, dtype=torch.float64) + 0.1 for shape in ((2, 3, 4), (3, 4), 4)]
    graph = fft.import_graph(Calling(CALLS[name]), *tensors)
    values = [value for node in graph.nodes for value in node.outputs]
    every = ff.Graph("every", graph.nodes, tuple(values))
    data = dict(zip(values, fft.to_fx(every)(*tensors), strict=True))
    for node in graph.nodes[len(tensors) :]:
        definition = define(node)
        assert definition is not None, node
        pairs = zip(definition.inputs, node.inputs, strict=True)
        results = ff.run(definition, {own.name: data[x].contiguous().numpy() for own, x in pairs})
        for result, value in zip(results, node.outputs, strict=True):
            torch.testing.assert_close(torch.tensor(result.copy()), data[value])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.add(x, x, alpha=2),
        lambda x: torch.addmm(x, x, x, beta=0),
        lambda x: x.half() * 0.1,
        lambda x: x * x.int(),
        lambda x: x.div(2, rounding_mode="floor"),
        lambda x: x.detach(),
    ],
)
def test_a_call_that_means_something_else_has_no_definition(function):
    from factfold.torch.definitions import define

    assert define(fft.import_graph(Calling(function), torch.rand(2, 2)).nodes[-1]) is None


def test_exact_rules_keep_every_bit():
    module, x = Calling(lambda x: x.T.T.relu().relu()[:2].tanh()), torch.randn(64, 64)
    graph = with_rules(fft.import_graph(module, x)).graph
    names = [node.operator.name.split(".")[1] for node in graph.nodes[1:]]
    assert names == ["slice", "relu", "tanh"]
    assert torch.equal(fft.to_fx(graph)(x)[0], module(x))


def test_the_maximum_of_two_zeros_keeps_its_sign():
    module, zeros = Calling(lambda a, b: a.maximum(b)[:3] * 2), (torch.zeros(64), -torch.zeros(64))
    graph = with_rules(fft.import_graph(module, *zeros)).graph
    assert torch.equal(fft.to_fx(graph)(*zeros)[0].signbit(), module(*zeros).signbit())


def test_two_linear_layers_merge_only_over_the_reals():
    module = nn.Sequential(nn.Linear(64, 512), nn.Linear(512, 8)).double()
    x = torch.randn(4, 256, 64, dtype=torch.float64)
    graph = fft.import_graph(module, x)
    assert not with_rules(graph).changes
    merged = with_rules(graph, real_algebra=True).graph
    assert cost(merged) < cost(graph) / 10
    torch.testing.assert_close(fft.to_fx(merged, module)(x)[0], module(x))


def test_symbolic_lengths_specialize():
    module, tensors = Calling(lambda q, k, v: q @ k.T @ v), [torch.rand(8, 64) for _ in "qkv"]
    shapes = ([{0: torch.export.Dim("seq", min=2)}] * 3,)
    program = torch.export.export(module, tuple(tensors), dynamic_shapes=tuple(map(tuple, shapes)))
    graph = fft.import_graph(program)
    tree = with_rules(graph, real_algebra=True, specialize=True).specializations
    (name,) = graph.symbols
    long, tensors = tree.dispatch({name: 999}), [torch.rand(999, 64) for _ in "qkv"]
    assert cost(long, **{name: 999}) < cost(tree.dispatch({name: 8}), **{name: 999}) / 5
    torch.testing.assert_close(fft.to_fx(long)(*tensors)[0], module(*tensors))


def test_as_a_pass_in_training_it_keeps_the_gradients():
    module, x = Adapted(), torch.randn(2, 256, dtype=torch.float64) / 64
    reference, costs = copy.deepcopy(module), []

    def measure(graph):
        costs.append(cost(graph))
        return graph

    passes = [measure, partial(with_rules, real_algebra=True), measure]
    fft.compile(module, "100%", passes=passes)(x).backward()
    reference(x).backward()
    assert costs[1] < costs[0] / 2
    for new, old in zip(module.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(new.grad, old.grad)
