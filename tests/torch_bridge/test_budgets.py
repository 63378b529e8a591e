"""Budgets, reports, caches, and errors in place of a silent excess."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import pickle

import torch
from torch import nn

import factfold.torch
from factfold.ir import UsageError
from factfold.solver import BudgetError
from factfold.torch import CaptureError, measuring
from factfold.torch import planning as by_shape
from tests.torch_bridge.support import (
    Formula,
    Loss,
    assert_budget_holds,
    batch,
    mlp,
    peak_of,
    planned,
    stack,
)


@pytest.mark.parametrize("budget", [60_000, "100KiB", "100%"])
def test_each_budget_bounds_the_peak_from_the_first_call(budget):
    step, x = planned(mlp(), budget), batch()
    assert_budget_holds(step, lambda: step(x).backward())
    assert (step.plan.overhead == 0) == (budget == "100%")


def test_workspaces_are_measured():
    step, x = planned(Loss(nn.Conv2d(8, 8, 3)), "100%"), torch.randn(2, 8, 32, 32)
    assert any(node.workspace.payload > 50_000 for node in step.prepare(x).plan.graph.nodes)
    assert_budget_holds(step, lambda: step(x).backward())


def test_planning_runs_one_operator_at_a_time_and_changes_nothing(monkeypatch):
    measured = []
    call_on = measuring.call_on
    monkeypatch.setattr(measuring, "_measured", {})
    monkeypatch.setattr(measuring, "call_on", lambda *a: measured.append(a[0]) or call_on(*a))
    module = Loss(*stack(lambda: nn.BatchNorm1d(16), nn.Dropout))
    x, generator = batch(), torch.get_rng_state()
    planned(module, "100%").prepare(x)
    assert torch.equal(generator, torch.get_rng_state())
    assert module.layers[1].num_batches_tracked == 0
    assert [node.operator.name for node in measured].count("aten.addmm.default") == 1


def test_an_operator_larger_than_memory_is_never_tried():
    def forward(_, x):
        return (x[:, None, None] * x[:, None] * x).sin().sum()

    with pytest.raises(BudgetError, match="proved"):
        planned(Formula(forward), "1GiB").prepare(torch.ones(100_000))


@pytest.mark.parametrize(("budget", "tile"), [("5kB", False), ("1kB", None), ("3.5kB", None)])
def test_an_impossible_budget_names_the_module_and_a_budget_that_works(budget, tile):
    module, x = mlp(depth=3), batch(24)
    with pytest.raises(BudgetError, match=r"layers\.\d.*raise the budget") as caught:
        planned(module, budget, tile=tile)(x)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    step = planned(module, caught.value.smallest_peak)
    step.prepare(x)
    assert_budget_holds(step, lambda: step(x).backward())


def test_the_report():
    report = planned(mlp(), "75%").prepare(batch())
    assert report.budget == report.unplanned_peak * 3 // 4
    assert 0 < report.lower_bound <= report.overhead
    assert report.flops == (6 + 11) * 2 * 256 * 16 * 16
    assert sum(report.alive_at_peak.values()) == report.peak
    largest = [name for name in report.alive_at_peak if name.startswith("layers.")]
    assert largest and largest[0] in str(report)
    assert pickle.loads(pickle.dumps(report)).alive_at_peak == report.alive_at_peak


@pytest.mark.parametrize("costs", ["model", "measured"])
def test_plans_are_cached_on_disk(costs, tmp_path, monkeypatch):
    searches, search = [], by_shape.plan_tiled
    monkeypatch.setattr(
        by_shape, "plan_tiled", lambda *a, **k: searches.append(1) or search(*a, **k)
    )
    module, x, folder = mlp(depth=4), batch(), tmp_path / "plans"
    first = planned(module, "80%", cache=folder, costs=costs).prepare(x)
    step = planned(module, "80%", cache=folder, costs=costs)
    assert_budget_holds(step, lambda: step(x).backward())
    assert (step.plan.plan.schedule, len(searches)) == (first.plan.schedule, 1)
    for path in folder.iterdir():
        path.write_text(path.read_text()[:50])
    assert planned(module, "80%", cache=folder, costs=costs).prepare(x).peak <= first.budget
    assert len(searches) == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: torch._dynamo.graph_break() or x.sum(), "graph break"),
        (lambda _, x: x.sum() if x.sum() > 0 else x.mean(), r"(?s)Data-dependent branch.*if x.sum"),
        (lambda _, x: x[x > 0].sum(), "data-dependent shape.*torch.where"),
        (lambda _, x: x * torch.ones(x.argmax().item()).sum(), "data-dependent shape or number"),
        (lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "graph of its own"),
    ],
)
def test_what_cannot_be_planned_is_refused(function, message):
    with pytest.raises(CaptureError, match=message):
        planned(Formula(function), "1MiB")(batch().requires_grad_())


def test_a_step_never_runs_eagerly():
    step, x = planned(mlp(depth=1), "1MiB"), batch()
    with torch.compiler.set_stance("force_eager"), pytest.raises(CaptureError, match="eagerly"):
        step(x)
    assert peak_of(lambda: step(x).backward()) <= step.plan.peak
    for option in ("retain_graph", "create_graph"):
        with pytest.raises(UsageError, match="would break the budget"):
            torch.autograd.grad(step(x), list(step.parameters()), **{option: True})
    with pytest.raises(Exception, match="fullgraph=True"):
        torch.compile(mlp(depth=1), backend=factfold.torch.backend("1MiB"))(x)


@pytest.mark.parametrize(
    "arguments",
    [
        {"budget": 0.5},
        {"budget": "lots"},
        {"costs": "guessed"},
        {"cache": True},
        {"module": torch.sin},
    ],
)
def test_bad_arguments_fail_at_once(arguments):
    with pytest.raises(UsageError):
        factfold.torch.compile(**{"module": nn.Tanh(), "budget": 100} | arguments)
