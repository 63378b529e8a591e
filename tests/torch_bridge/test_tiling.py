"""Tiled training steps, beside eager mode and the allocator's own count."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import copy

import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import factfold as ff
import factfold.torch
from factfold.torch.tiling.decompositions import decompose
from tests.torch_bridge import tiling_cases
from tests.torch_bridge.support import (
    Formula,
    Loss,
    assert_identical,
    batch,
    mlp,
    peak_of,
    state_after_step,
)

WORDS, WIDTH = 1000, 16
slow = pytest.mark.slow


def tiled(module, budget, **options):
    return factfold.torch.compile(module, budget, **{"work_limit": 0} | options)


def language_model(after=lambda logits: logits, tied=True, **loss):
    """It predicts each next token, and shifts the logits to do so."""

    def forward(m, tokens):
        logits = after(m.head(m.body(m.embed(tokens))))[:, :-1]
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), **loss)

    embed, head = nn.Embedding(WORDS, WIDTH, padding_idx=0), nn.Linear(WIDTH, WORDS)
    head.weight = embed.weight if tied else head.weight
    body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))
    return Formula(forward, embed=embed, body=body, head=head)


def tokens(length=101):
    return torch.randint(WORDS, (3, length))


def assert_trains_alike(step, *inputs, tolerance=1e-4):
    """Within the budget, and with eager's loss, gradients and generator, on a scaled loss."""
    twin, states = copy.deepcopy(step.original), []
    step.prepare(*inputs)
    for module in (step, twin):
        module.zero_grad()
        torch.manual_seed(1)
        losses = []

        def train(module=module, losses=losses):
            losses.append(module(*inputs))
            (losses[0] / 3).backward()

        peak = peak_of(train)
        assert module is twin or peak <= step.plan.peak <= step.plan.budget
        gradients = [p.grad for p in module.parameters() if p.requires_grad]
        states.append([losses[0].detach(), *gradients, *module.buffers(), torch.get_rng_state()])
    for ours, eager in zip(*states, strict=True):
        largest = float(eager.abs().max()) if eager.is_floating_point() else 0
        torch.testing.assert_close(ours, eager, rtol=0, atol=tolerance * largest)


def operators_in(step, part):
    plan = step.plan.plan
    return {plan.graph.node(name).operator.name for name in plan.part_schedules[part]}


def test_a_loss_is_tiled_below_the_floor_with_no_flops_repeated(tmp_path):
    model, x = language_model(ignore_index=7), tokens()
    with pytest.raises(ff.BudgetError, match="this is proved"):
        tiled(model, "20%", tile=False).prepare(x)
    step = tiled(model, "20%", cache=tmp_path)
    assert_trains_alike(step, x)
    assert step.plan.extra_flops == 0 and "tiles along axis" in str(step.plan)
    assert {"aten._log_softmax_backward_data.default", "aten.addmm_.default"} <= operators_in(
        step, 0
    )
    assert "aten.index_add_.default" in operators_in(step, 1)  # The tied gradient is held once.
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.glob("plan-*")}
    assert tiled(model, "20%", cache=tmp_path).prepare(x).plan.tiling == step.plan.plan.tiling
    assert saved and saved == {path: path.stat().st_mtime_ns for path in tmp_path.glob("plan-*")}


def test_by_default_a_step_that_fits_untiled_stays_bit_equal():
    model, x = mlp(), batch(4096)
    plain, cheapest = tiled(model, "70%"), tiled(model, "70%", tile=True)
    assert_identical(state_after_step(plain, x), state_after_step(copy.deepcopy(model), x))
    assert_trains_alike(cheapest, x)
    assert plain.plan.plan.tiling is None and cheapest.plan.plan.tiled_regions
    assert cheapest.plan.overhead < plain.plan.overhead
    with pytest.raises(ff.UsageError, match="tile must be"):
        tiled(model, "70%", tile="yes")


class ClipGradient(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * 1

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-1e-5, 1e-5)


@slow
def test_a_backward_pass_that_is_not_linear_waits_for_the_real_tangent():
    assert_trains_alike(tiled(language_model(ClipGradient.apply), "25%"), tokens())


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"after": lambda logits: F.dropout(logits, 0.25)},
        {"after": lambda logits: 30 * torch.tanh(logits / 30), "tied": False, "reduction": "sum"},
        {"label_smoothing": 0.1, "weight": torch.linspace(0.5, 2, WORDS), "ignore_index": 3},
    ],
)
def test_other_losses_and_dropout(options):
    step = tiled(language_model(**options), "35%")
    assert_trains_alike(step, tokens())
    assert step.plan.plan.tiled_regions


@slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bit_sums_are_kept_in_float32(dtype):
    step = tiled(language_model(tied=False).to(dtype), "30%")
    assert_trains_alike(step, tokens(), tolerance=0.05)
    sums = [
        node for node in step.plan.plan.graph.nodes if node.operator.name.startswith("aten.add_")
    ]
    assert sums and {node.outputs[0].dtype for node in sums} == {"float32"}
    is_early = "aten._log_softmax_backward_data.default" in operators_in(step, 0)
    assert is_early == (dtype is torch.bfloat16)  # Float16 needs the scale of the loss.


@slow
@pytest.mark.parametrize(
    "norm",
    [lambda: nn.GroupNorm(2, 8), lambda: nn.BatchNorm2d(8).eval(), lambda: nn.InstanceNorm2d(8)],
)
def test_a_batch_is_split_unless_batch_norm_needs_it(norm):
    def network(norm):
        layers = (nn.Conv2d(8, 8, 3, padding=1, bias=False), norm(), nn.SiLU(), nn.MaxPool2d(2))
        return Loss(*layers, nn.Upsample(scale_factor=2), norm(), nn.ReLU(), nn.Conv2d(8, 8, 1))

    x = torch.randn(8, 8, 32, 32)
    step = tiled(network(norm), "25%")
    assert_trains_alike(step, x)
    assert step.plan.extra_flops == 0
    step = tiled(network(lambda: nn.BatchNorm2d(8)), "min")
    assert_trains_alike(step, x)
    norms = [node for node in step.plan.plan.graph.nodes if "batch_norm" in node.operator.name]
    assert len(norms) == 4 and all(node.outputs[0].shape[0].payload == 8 for node in norms)


@slow
@pytest.mark.parametrize("budget", ["100%", "40%"])
def test_a_view_of_what_a_kernel_lays_out_otherwise_than_traced(budget):
    def forward(m, x):
        return m.head(m.norm(x.transpose(1, 2)).transpose(1, 2) + x).logsumexp(-1).mean()

    model = Formula(forward, norm=nn.BatchNorm1d(8), head=nn.Linear(8, 256))
    step = tiled(model, budget)
    assert_trains_alike(step, torch.randn(5, 17, 8))
    assert any(node.name.endswith(".operand") for node in step.plan.plan.graph.nodes)


@slow
def test_a_tied_gradient_is_held_once_even_with_nothing_to_tile():
    step = tiled(language_model(), 2 * WORDS * WIDTH * 4)
    assert_trains_alike(step, tokens(2))
    assert "sums are made in place" in str(step.plan)


@slow
def test_messages_are_passed_a_tile_of_edges_at_a_time():
    def forward(m, x, source, target):
        h = m.lift(x)
        messages = m.message(torch.cat([h[source], h.index_select(0, target)], 1))
        return h.new_zeros(h.shape).index_add(0, target, messages).square().mean()

    message = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 16))
    step = tiled(Formula(forward, lift=nn.Linear(4, 16), message=message), "15%")
    assert_trains_alike(step, torch.randn(50, 4), *torch.randint(50, (2, 5000)))


@slow
def test_an_operator_of_your_own_is_whole_until_it_states_its_axes():
    @torch.library.custom_op("tiling_test::spread", mutates_args=())
    def spread(x: torch.Tensor) -> torch.Tensor:
        return x - x.mean(-1, keepdim=True)

    spread.register_fake(torch.empty_like)
    spread.register_autograd(lambda _, gradient: spread(gradient))
    model, x = language_model(spread), tokens()
    with pytest.raises(ff.BudgetError):
        tiled(model, "20%").prepare(x)
    factfold.torch.register_axes(spread, "..._->..._")
    assert_trains_alike(tiled(model, "20%"), x)
    factfold.torch.register_axes(torch.ops.tiling_test.spread, lambda x: "i_->i_")
    with pytest.raises(ff.GraphError, match="is not 3 dimensions"):
        tiled(model, "20%").prepare(x)


@slow
def test_a_tiled_plan_serves_other_lengths():
    step, graphs = tiled(language_model(), "1MiB"), []
    for length in (101, 120, 117, 90, 3):
        assert_trains_alike(step, tokens(length))
        graphs.append(step.plan.plan.graph if step.plan.plan.tiled_regions else None)
    assert graphs[1] is graphs[2] is graphs[3] is not None and graphs[4] is None


@slow
def test_a_range_of_lengths_is_tiled_where_it_must_be():
    def forward(m, x, labels):
        return F.cross_entropy(m.head(x.tanh()).flatten(0, 1), labels.flatten())

    length = {1: torch.export.Dim("length", min=2, max=200)}
    model = Formula(forward, head=nn.Linear(WIDTH, WORDS))
    step = tiled(model, "1MiB", dynamic_shapes=(length, length), max_branches=3)
    for count in (200, 2, 33, 199):
        assert_trains_alike(step, torch.randn(3, count, WIDTH), tokens(count))
        assert bool(step.plan.plan.tiled_regions) == (count > 2)


@slow
@pytest.mark.parametrize("case", [tiling_cases.losses, tiling_cases.spelled_out])
def test_spelling_out_keeps_each_value_and_gradient_and_gives_axes(case):
    tensors = []
    makers = [lambda *a, f=f: tensors.append(f(*a)) or tensors[-1] for f in tiling_cases.makers(0)]
    list(case(*makers, 3, 4, 2))

    def function(*given):
        given, leaves = iter(given), [x for x in given if x.requires_grad]
        results = list(case(*[lambda *_: next(given)] * 2, 3, 4, 2))
        total = sum(result.sin().sum() for result in results)
        gradients = torch.autograd.grad(total, leaves, allow_unused=True)
        return [*results, *(gradient for gradient in gradients if gradient is not None)]

    traced = make_fx(function)(*tensors)
    spelled = decompose(factfold.torch.import_graph(traced))
    large = (n for n in spelled.nodes if any(len(v.shape) > 1 for v in (*n.inputs, *n.outputs)))
    whole = {n.operator.name for n in large if n.inputs and not (n.written or ff.axes_of(n))}
    assert whole <= {"aten.triu.default"}  # That of a transpose is left as it is.
    with torch.no_grad():
        torch.testing.assert_close(list(factfold.torch.to_fx(spelled)(*tensors)), traced(*tensors))


@slow
@pytest.mark.parametrize("case", tiling_cases.CASES, ids=lambda case: case.__name__)
@settings(max_examples=max(settings().max_examples // 25, 1))
@given(data=st.data())
def test_the_pass_keeps_the_results_of_a_pytorch_graph(case, data):
    extents, made = data.draw(st.tuples(*[st.integers(2, 5)] * 3)), []
    makers = [lambda *a, f=f: made.append(f(*a)) or made[-1] for f in tiling_cases.makers(0)]
    count = sum(1 for _ in case(*makers, *extents))
    chosen = data.draw(st.randoms(use_true_random=True)).randrange(count)

    def function(*tensors):
        given = iter(tensors)
        result = list(case(*[lambda *_: next(given)] * 2, *extents))[chosen]
        leaves = [x for x in tensors if x.requires_grad and result.requires_grad]
        gradients = leaves and torch.autograd.grad(result.sin().sum(), leaves, allow_unused=True)
        return [result, *(gradient for gradient in gradients if gradient is not None)]

    traced = make_fx(function)(*made)
    graph = ff.remove_dead_code(factfold.torch.import_graph(traced)).graph
    seed = (
        graph.outputs[0] if graph.outputs[0].shape else graph.producer(graph.outputs[0]).inputs[0]
    )
    for axis in range(len(seed.shape)):
        try:
            pieces = ff.tile(graph, seed, axis, 2, nodes=graph.nodes).graph
        except ff.UsageError:
            continue
        with torch.no_grad():
            torch.testing.assert_close(list(factfold.torch.to_fx(pieces)(*made)), traced(*made))
