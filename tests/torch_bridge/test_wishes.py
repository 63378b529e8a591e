"""keep, discard and max_runs, by module name and by operator."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

from collections import Counter

import torch
from torch import nn

from factfold import BudgetError, UsageError
from tests.torch_bridge.support import (
    Loss,
    assert_budget_holds,
    assert_identical,
    batch,
    mlp,
    planned,
    recomputed,
    stack,
    state_after_step,
    with_twin,
)


def recomputed_modules(plan):
    nodes = (plan.graph.node(plan.schedule[step]) for step in plan.repeats)
    return {node.attributes["module"] for node in nodes if node.cost.payload != 0}


def test_a_discarded_module_is_recomputed_even_with_room_to_spare():
    model = Loss(*stack(nn.GELU, nn.Dropout, lambda: nn.BatchNorm1d(16), depth=2))
    (step, twin), x = with_twin(model, "100MB", discard=["layers.[123]"]), batch()
    assert_identical(state_after_step(step, x), state_after_step(twin, x))
    assert {"layers.2"} <= recomputed_modules(step.plan.plan) <= {f"layers.{n}" for n in "123"}
    assert step.plan.plan.wishes == ("discard 'layers.[123]'",)


@pytest.mark.parametrize("operator", [torch.ops.aten.addmm, "addmm", "aten.addmm.default"])
def test_a_kept_operator_is_not_recomputed(operator):
    model = Loss(*stack(nn.GELU, depth=5))
    step, x = planned(model, "70%", keep=[operator], discard=["aten.gelu"]), batch()
    step(x).backward()
    assert recomputed(step) == {"aten.gelu.default"}


def test_runs_are_capped_and_the_budget_holds():
    free, capped = (planned(mlp(14), "min", max_runs=cap, tile=False) for cap in (None, {"*": 2}))
    x = batch()
    free(x).backward()
    capped(x).backward()
    capped.zero_grad()
    assert_budget_holds(capped, lambda: capped(x).backward())

    def most_runs(step):
        return max(n for name, n in Counter(step.plan.plan.schedule).items() if "tanh" in name)

    assert most_runs(free) > most_runs(capped) == 2


def test_a_conflict_is_named_as_it_was_written():
    step = planned(mlp(), "60%", keep=["layers.0", "aten.tanh"], tile=False)
    with pytest.raises(BudgetError, match=r"with keep 'aten\.tanh',") as caught:
        step(batch())
    assert caught.value.conflict == ("keep 'aten.tanh'",)


def test_every_branch_over_a_range_grants_the_wishes():
    shapes = {"x": {0: torch.export.Dim("rows", min=8, max=256)}}
    wishes = {"keep": ["layers.3"], "discard": ["layers.5"]}
    step = planned(mlp(4), "90%", dynamic_shapes=shapes, max_branches=2, **wishes)
    for rows in (8, 256):
        step(batch(rows)).backward()
        modules = recomputed_modules(step.plan.plan)
        assert "layers.5" in modules and "layers.3" not in modules


def test_a_cached_plan_serves_only_its_own_wishes(tmp_path):
    for discard in ([], ["layers.1"]):
        step = planned(mlp(2), "100MB", discard=discard, cache=tmp_path)
        step(batch()).backward()
        assert ("layers.1" in recomputed_modules(step.plan.plan)) == bool(discard)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "layers.0"}, "takes a list"),
        ({"discard": [nn.Tanh]}, "module names and operators"),
        ({"max_runs": {"layers": 0}}, "from 1 up"),
        ({"keep": ["layer.0"]}, r"no module or operator of that name.*'layers\.0'"),
    ],
)
def test_bad_wishes_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        planned(mlp(1), "100MB", **options)(batch())
