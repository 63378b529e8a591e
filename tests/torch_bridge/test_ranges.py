"""One capture and one tree of plans for a range of input shapes."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import contextvars
import copy
import pickle

import torch
from torch import nn
from torch.export import Dim

import factfold as ff
from factfold.torch.ranges import entry, workspaces
from tests.torch_bridge.support import (
    Formula,
    Loss,
    assert_identical,
    mlp,
    peak_of,
    planned,
    stack,
    state_after_step,
)

BATCH, SEQ = Dim("batch", min=2, max=6), Dim("seq", min=8, max=200)
ROWS = ({0: Dim("rows", min=2, max=900)},)


def ranged(module, budget, dynamic_shapes=ROWS, **options):
    return planned(module, budget, dynamic_shapes=dynamic_shapes, max_branches=3, **options)


def assert_within_budget(step, *inputs):
    step.zero_grad()
    assert peak_of(lambda: step(*inputs).backward()) <= step.plan.peak <= step.range_plan.budget


@pytest.fixture
def trees_made(monkeypatch):
    made, make = [], entry.plan_tree
    monkeypatch.setattr(entry, "plan_tree", lambda *a, **k: made.append(1) or make(*a, **k))
    return made


def test_every_shape_runs_within_the_budget_without_replanning(trees_made):
    module = Loss(*stack(nn.Tanh, nn.Dropout))
    plain = copy.deepcopy(module)
    step = ranged(module, "60%", ({0: BATCH, 1: SEQ},), given=["batch*seq <= 800"])
    step.prepare(torch.randn(3, 20, 16))
    (tree,) = step.range_plan.trees
    assert step.range_plan.uncovered is None and tree.check() and len(tree.branches) > 1
    assert step.plan.overhead == 0
    for shape in [{"batch": 4, "seq": 200}, *tree.shapes.sample(8)]:
        x = torch.randn(shape["batch"], shape["seq"], 16)
        assert_within_budget(step, x)
        assert step.range_plan.tree_for(shape) is tree and step.plan.plan.shape == shape
        torch.testing.assert_close(state_after_step(step, x), state_after_step(plain, x))
        assert not vars(x)
    assert len(trees_made) == 1
    assert "measured at sample shapes, not proved" in str(step.range_plan)
    assert "Plan tree" in step.range_plan._repr_mimebundle_()["text/html"]
    with pytest.raises(ff.SpecializationFailure, match=r"batch = 5, seq = 200 .* <= 800"):
        step(torch.randn(5, 200, 16))


def test_size_one_gets_a_trace_and_a_tree_of_its_own(trees_made):
    step = ranged(mlp(3), "80%", ({0: Dim("rows", max=900)},))
    step.prepare(torch.randn(1, 16))
    report = step.range_plan
    assert report.uncovered is None and len(trees_made) == 2
    assert report.tree_for({"rows": 1}) is not report.tree_for({"rows": 2})
    for rows in (900, 1, 2):
        assert_within_budget(step, torch.randn(rows, 16))
    assert len(trees_made) == 2


@pytest.mark.slow
def test_convolution_workspaces_are_bounded_on_both_sides_of_a_guard(trees_made):
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.ReLU()
    side = Dim("side", min=24, max=40)
    step = ranged(Loss(*layers), "100%", ({0: Dim("batch", min=14, max=17), 2: side, 3: side},))
    step.prepare(torch.randn(14, 3, 30, 30))
    for batch, length in [(14, 24), (15, 39), (16, 33), (17, 40), (17, 25)]:
        assert_within_budget(step, torch.randn(batch, 3, length, length))
    assert step.range_plan.uncovered is None
    assert len(trees_made) == len(step.range_plan.trees) == 2


@pytest.mark.slow
def test_what_the_traces_leave_out_is_reported_and_planned_when_it_comes(monkeypatch, trees_made):
    monkeypatch.setattr(entry, "MOST_TRACES", 2)
    module = Formula(lambda m, x: sum(m.layer(row).sum() for row in x), layer=nn.Linear(4, 4))
    step = ranged(module, "1MiB", ({0: Dim("rows", min=2, max=5)},))
    with pytest.warns(UserWarning, match="not covered: about 50.0%.*more than 2 traces"):
        step.prepare(torch.randn(2, 4))
    left = [n for n in range(2, 6) if ff.evaluate(step.range_plan.uncovered, {"rows": n})]
    assert left == [3, 4] and step.range_plan.tree_for({"rows": 3}) is None
    with pytest.warns(UserWarning, match="not covered"):
        step.prepare(torch.randn(3, 4))
    assert_within_budget(step, torch.randn(3, 4))
    assert len(trees_made) == 3


def test_named_nested_and_derived_dimensions_and_slices():
    def loss(module, x, extra, scale=1.0):
        return (module.layer(x).tanh().sum() + extra["y"][0].exp().sum()) * scale

    n = Dim("n", min=2, max=50)
    dynamic = {"x": (n, None), "extra": {"y": [{-1: 2 * n + 1}]}}
    step = ranged(Formula(loss, layer=nn.Linear(4, 4)), "1MiB", dynamic)
    data = torch.randn(60, 9)
    for rows in (3, 50):
        x, extra = data[5 : 5 + rows, :4], {"y": [torch.randn(2 * rows + 1)]}
        assert_identical(step(x=x, extra=extra), step.original(x, extra))
    assert step.plan.plan.shape == {"n": 50} and step.range_plan.uncovered is None
    with pytest.raises(ff.UsageError, match=r"must be 2\*n \+ 1, with n = 3"):
        step(x=data[:3, :4], extra={"y": [torch.randn(9)]})


def test_repeated_calls_leave_no_context_variables_behind():
    step, x = ranged(mlp(1), "100%"), torch.randn(4, 16)
    counts = set()
    for _ in range(3):
        step(x).backward()
        counts.add(len(contextvars.copy_context()))
    assert len(counts) == 1


def test_a_range_that_cannot_fit_names_a_shape():
    with pytest.raises(ff.RangeError, match="rows = 900") as caught:
        ranged(mlp(2), "20kB", tile=False).prepare(torch.randn(4, 16))
    assert caught.value.shape == {"rows": 900}


def test_trees_are_cached_and_steps_pickle(tmp_path, trees_made):
    step = ranged(mlp(2), "90%", cache=tmp_path)
    step.prepare(torch.randn(4, 16))
    twin = pickle.loads(pickle.dumps(step))
    assert_within_budget(twin, torch.randn(900, 16))
    assert len(trees_made) == 1 and str(twin.range_plan) == str(step.range_plan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_shapes": ({0: Dim("n")},)}, "nothing bounds 'n'"),
        ({"dynamic_shapes": ({0: Dim.AUTO},)}, "nothing bounds 'dim0'"),
        ({"dynamic_shapes": (None,)}, "holds no Dim"),
        ({"dynamic_shapes": ({0: "n"},)}, "holds 'n'"),
        ({"dynamic_shapes": SEQ}, "must be a tuple"),
        ({"dynamic_shapes": ({0: SEQ}, None)}, "does not match args, a tuple of 1"),
        ({"dynamic_shapes": ({2: SEQ},)}, "a tensor with 2 axes"),
        ({"dynamic_shapes": {"y": {0: SEQ}}}, "names 'y'"),
        ({"dynamic_shapes": ROWS, "given": ["seq < 9"]}, "mention 'seq'"),
        ({"dynamic_shapes": ROWS, "given": ["rows > 900"]}, "contradict"),
        ({"dynamic_shapes": ROWS, "costs": "measured"}, "one shape only"),
        ({"given": ["rows < 9"]}, "name those in dynamic_shapes"),
    ],
)
def test_bad_declarations(options, message):
    with pytest.raises(ff.UsageError, match=message):
        planned(mlp(1), "90%", **options).prepare(torch.randn(10, 16))


def test_a_workspace_bound_is_exact_where_it_can_be_and_has_a_margin_elsewhere():
    rows = tuple((n, 1) for n in (2, 10, 30, 100))
    assert workspaces._least_weights(rows, tuple(64 * n + 8 for n, _ in rows)) == [64, 8]
    needed = (128, 700, 1900, 6400)
    slope, constant = workspaces._least_weights(rows, needed)
    assert all(slope * n + constant >= 1.25 * w for (n, _), w in zip(rows, needed, strict=True))
