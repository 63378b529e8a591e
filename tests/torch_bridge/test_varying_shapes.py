"""Shapes that vary, with no set-up; the lowest budget; and what a warm cache skips."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import gc
import json
import random
import weakref

import torch
from torch import nn

import factfold as ff
from factfold.torch import capture, frontend, measuring, planning, reuse
from tests.torch_bridge.support import (
    Formula,
    Loss,
    assert_budget_holds,
    assert_identical,
    batch,
    mlp,
    peak_of,
    planned,
    state_after_step,
    with_twin,
)


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or function(*a, **k))
    return calls


def test_random_lengths_share_a_few_schedules_that_stay_cheap(monkeypatch):
    whole, brief = (
        counted(monkeypatch, planning, "plan_tiled"),
        counted(monkeypatch, reuse, "search"),
    )
    step, plain = with_twin(mlp(), 150_000)
    for rows in [300, 400, *random.Random(0).sample(range(2, 450), 40)]:
        x = batch(rows)
        step.zero_grad()
        assert_budget_holds(step, lambda x=x: step(x).backward())
        assert_identical(state_after_step(step, x), state_after_step(plain, x))
        assert step.plan.overhead == 0 or step.plan.unplanned_peak > 150_000
    assert len(whole) == 2 and len(brief) < 12
    for rows in (330, 390):
        report = step.prepare(batch(rows))
        best = ff.plan(report.plan.model, 150_000, shape=report.plan.shape, work_limit=100_000)
        assert report.overhead <= best.overhead + 3 * reuse.TOLERANCE


@pytest.mark.slow
def test_workspaces_that_change_with_the_shape_are_measured_at_each():
    step = planned(Loss(nn.Conv1d(8, 8, 5), nn.ReLU(), nn.Conv1d(8, 8, 5)), "4MiB")
    for length in (50, 2000, 20, 700, 1999, 333):
        x = torch.randn(4, 8, length)
        step.zero_grad()
        assert_budget_holds(step, lambda x=x: step(x).backward())


@pytest.mark.slow
def test_a_tiling_serves_other_lengths_too(monkeypatch):
    whole = counted(monkeypatch, planning, "plan_tiled")
    step, plain = with_twin(Loss(nn.Linear(16, 1024), nn.Tanh()), "1MiB")
    for rows in (900, 1000, 700, 3, 512, 999, 20):
        x = batch(rows)
        step.zero_grad()
        assert peak_of(lambda x=x: step(x).backward()) <= step.plan.peak <= 2**20
        assert bool(step.plan.plan.tiled_regions) == (rows > 20)
        torch.testing.assert_close(state_after_step(step, x), state_after_step(plain, x))
    assert len(whole) == 2


@pytest.mark.slow
def test_a_shape_that_cannot_fit_is_an_error_and_no_batch_is_kept():
    step, batches = planned(mlp(2), 100_000, tile=False), [batch(8), batch(400), batch(9)]
    for x in batches:
        step(x).backward() if len(x) < 400 else step.prepare(x)
    with pytest.raises(ff.BudgetError, match=r"layers\.\d"):
        step(batch(4000))
    kept = list(map(weakref.ref, batches))
    del batches, x
    gc.collect()
    assert not any(each() is not None for each in kept)


def test_a_warm_cache_neither_measures_nor_searches(tmp_path, monkeypatch):
    def run():
        monkeypatch.setattr(measuring, "_measured", {})
        calls.clear()
        step = planned(module, 100_000, cache=tmp_path)
        return [step.prepare(batch(rows)).plan.schedule for rows in (300, 280, 320)]

    module, calls = mlp(4), counted(monkeypatch, measuring, "call_on")
    first = run()
    searches = counted(monkeypatch, planning, "plan_tiled"), counted(monkeypatch, reuse, "search")
    assert run() == first and not calls and not any(searches)

    path = tmp_path / "operator-memory.json"
    document = json.loads(path.read_text())
    next(iter(document["kernels"].values()))[1] = 0
    path.write_text(json.dumps(document))
    assert run() == first and len(calls) == 1


def test_a_warm_cache_skips_the_joint_trace_only_for_the_very_same_step(tmp_path, monkeypatch):
    def forward(self, x):
        h = self.body(x) + torch.tensor([[-0.5], [float("inf")]]).clamp(max=self.most).sum()
        return h.square().mean()

    def is_traced():
        traces.clear()
        step, plain = with_twin(module, "90%", cache=tmp_path)
        torch.testing.assert_close(state_after_step(step, x), state_after_step(plain, x))
        return bool(traces)

    body = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Tanh())
    module, x = Formula(forward, body=body, most=1.0), batch(1024)
    traces = counted(monkeypatch, capture, "read_fx")
    assert [is_traced(), is_traced()] == [True, False]
    (path,) = tmp_path.glob("trace-*.graph.json")
    path.write_text(path.read_text().replace("aten.tanh.", "aten.sin."))
    assert [is_traced(), is_traced()] == [True, False]
    module.most = 2.0
    assert is_traced()
    body[0].bias.requires_grad_(False)
    assert is_traced()


def test_a_backward_pass_of_your_own_is_never_cached(tmp_path):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: -gradient)

    planned(Formula(lambda _, x: Reversed.apply(x)), "100%", cache=tmp_path).prepare(
        batch().requires_grad_()
    )
    assert list(tmp_path.glob("plan-*")) and not list(tmp_path.glob("trace-*"))


def test_the_lowest_budget_the_frontier_and_the_error_agree(monkeypatch):
    traces = counted(monkeypatch, frontend, "trace_joint")
    module, x = mlp(4), batch()
    step = planned(module, "min", tile=False)
    curve = step.frontier(x, points=3)
    assert_budget_holds(step, lambda: step(x).backward())
    assert len(traces) == 1 and curve[0].peak == step.plan.peak < curve[2].peak
    assert step.frontier(x, budgets=["100%"])[0].overhead == 0 < step.plan.overhead
    with pytest.raises(ff.BudgetError, match=r"none below|None lower") as caught:
        planned(module, "20kB", tile=False)(x)
    assert 20_000 < caught.value.peak_bound <= step.plan.peak <= caught.value.smallest_peak
    assert all(" in " in value for value in caught.value.values)
