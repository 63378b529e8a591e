import contextlib
import copy
import itertools
import json
import math
import pickle
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import z3

from factfold.ir import (
    FileError,
    Func,
    GraphBuilder,
    SpecializationFailure,
    UsageError,
    as_size,
    evaluate,
    run,
    tensor_type,
)
from factfold.rewrite import simplify_graph
from factfold.runtime import RangeError, largest_fit, load_plan_tree, plan_tree
from factfold.runtime.plan_trees import searches
from factfold.runtime.plan_trees.branches import compile_dispatch
from factfold.solver import AliasDb, MemoryModel, ShapeRange, check_plan

GIVEN = ["1 <= b", "b <= 6", "2 <= n", "n <= 24", "b*n <= 96"]
SHAPES = [{"b": b, "n": n} for b in range(1, 7) for n in range(2, 25) if b * n <= 96]
QUICK = {"work_limit": 20_000}
SAMPLE = Path(__file__).with_name("version1.json")


def layers(count=5):
    """A forward pass whose values, of b*n and b*n*n elements, a backward pass reads again."""
    builder = GraphBuilder("layers")
    saved = [builder.input("x", ["b", "n", 4])]
    for _ in range(count):
        scores = saved[-1] @ builder.apply("transpose", saved[-1], axes=(0, 2, 1))
        saved += [scores.tanh()]
        saved += [(saved[-1] @ saved[-2]).tanh()]
    gradient = saved.pop()
    while saved:
        gradient = (saved.pop() @ gradient) * saved.pop()
    return builder.build(gradient.sum())


def two_ways():
    """Either of two values must be dropped around the middle step: the larger of them."""
    builder = GraphBuilder()

    def node(name, size, *inputs):
        return builder.opaque("op", inputs, [tensor_type([size], "uint8")], name=name, cost=1)[0]

    p, q = node("p", "a"), node("q", "b")
    middle = node("end", 0, node("middle", 10, node("start", 0, p, q)))
    return builder.build(node("last", 0, middle, p, q))


@pytest.fixture(scope="module")
def tree():
    return plan_tree(layers(), "55%", GIVEN, max_branches=4, **QUICK)


def test_each_shape_takes_the_first_plan_that_fits(tree):
    assert 2 < len(tree.branches) <= 4 and tree.proof and tree.check()
    unplanned = [check_plan(tree.model, shape=shape).peak for shape in SHAPES]
    assert tree.budget == max(unplanned) * 55 // 100
    generic = tree.specialization
    for shape, needed in zip(SHAPES, unplanned, strict=True):
        plans = (check_plan(tree.model, b.plan.schedule, shape=shape) for b in tree.branches)
        first = next(n for n, plan in enumerate(plans) if plan.peak <= tree.budget)
        assert tree.select(shape) is tree.branches[first]
        assert generic.dispatch(shape) is tree.branches[first].plan
        assert needed > tree.budget or tree.plan_at(shape).overhead == 0


def test_a_tree_saves_work_over_one_plan(tree):
    def extra(each):
        traces = [each.plan_at(shape).trace for shape in SHAPES[::3]]
        return sum(trace.extra_cost for trace in traces)

    single = plan_tree(tree.model, tree.budget, GIVEN, max_branches=1, **QUICK)
    assert len(single.branches) == 1 and extra(tree) < extra(single) / 2


def test_runs_equal_the_unplanned_run_within_the_budget(tree):
    for shape in {tree.select(shape): shape for shape in SHAPES}.values():
        inputs = {"x": np.random.default_rng(0).normal(size=(*shape.values(), 4)).astype("float32")}
        result = tree.run(inputs)
        assert result.outputs == run(tree.graph, inputs) and 0 < result.peak <= tree.budget


def test_shapes_outside_name_the_fact_that_they_break(tree):
    with pytest.raises(SpecializationFailure, match=r"b = 6, n = 17 .* b\*n <= 96"):
        tree.select({"b": 6, "n": 17})
    with pytest.raises(SpecializationFailure, match="breaks n <= 24"):
        tree.run({"x": np.ones((1, 25, 4), "float32")})
    with pytest.raises(SpecializationFailure, match="outside the range"):
        tree.specialization.dispatch({"b": 0, "n": 2})
    for shape in ({"b": 1}, {"b": 1, "n": 2.5}, None):
        with pytest.raises(UsageError, match="whole number"):
            tree.select(shape)


def test_z3_confirms_the_exported_obligations(tree):
    def answers(each):
        context = z3.Context()
        return z3.Z3_eval_smtlib2_string(context.ref(), each.to_smtlib()).split()

    assert answers(tree) == ["unsat"] * (len(tree.branches) + 1)
    tighter = replace(tree, budget=max(tree.plan_at(shape).peak for shape in SHAPES) - 1)
    proof = tighter.check()
    expected = [{"proved": "unsat", "refuted": "sat"}[each.status] for each in proof.obligations]
    assert not proof and answers(proof) == expected


def test_regions_are_a_grid_of_branches(tree):
    regions = tree.regions()
    assert (regions.x, regions.y, regions.xs) == ("n", "b", tuple(range(2, 25)))
    for (j, b), (i, n) in itertools.product(enumerate(regions.ys), enumerate(regions.xs)):
        inside = b * n <= 96
        assert regions.grid[j][i] == (
            tree.branches.index(tree.select({"b": b, "n": n})) if inside else -1
        )
    with pytest.raises(UsageError, match="'m' is not among"):
        tree.regions("m")


def test_saving_pickling_and_planning_again_give_the_same_tree(tree, tmp_path):
    tree.save(tmp_path / "tree.json")
    tree.select(SHAPES[0])
    copies = [
        load_plan_tree(tmp_path / "tree.json", layers()),
        pickle.loads(pickle.dumps(tree)),
        plan_tree(layers(), "55%", GIVEN, max_branches=4, **QUICK),
    ]
    assert [str(each) for each in copies] == [str(tree)] * 3


def test_a_version_1_file_still_opens():
    tree = load_plan_tree(SAMPLE, two_ways())
    assert tree.plan_at({"a": 1, "b": 1}).overhead == 0 < tree.plan_at({"a": 9, "b": 2}).overhead


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["branches"].pop(), "cover the range: refuted at"),
        (lambda d: d["branches"][0].update(condition="true"), "branch 0 fits: refuted at"),
        (lambda d: d["branches"][0].update(condition="f(a) > 0"), "may use only"),
        (lambda d: d["branches"][0]["schedules"][0].reverse(), "step 0"),
        (lambda d: d.update(fingerprint="0"), "another graph"),
        (lambda d: d.update(version=3), "upgrade"),
    ],
)
def test_edited_files_fail_their_check(tmp_path, edit, message):
    document = json.loads(SAMPLE.read_text())
    edit(document)
    (tmp_path / "tree.json").write_text(json.dumps(document))
    with pytest.raises(FileError, match=message):
        load_plan_tree(tmp_path / "tree.json", two_ways())


def test_damaged_files_raise_only_file_errors(tmp_path):
    original, graph, draw, refused = json.loads(SAMPLE.read_text()), two_ways(), random.Random(0), 0
    del original["obligations"]
    for _ in range(150):
        holder = document = copy.deepcopy(original)
        while True:
            key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not isinstance(holder[key], list | dict) or draw.random() < 0.3:
                break
            holder = holder[key]
        holder[key] = draw.choice(
            [None, -1, 10**30, 0.5, "", "a <", "f(a)", [], [[]], [1], {}, True]
        )
        (tmp_path / "tree.json").write_text(json.dumps(document))
        refused += 1
        with contextlib.suppress(FileError):
            refused -= bool(load_plan_tree(tmp_path / "tree.json", graph).proof)
    assert refused > 100


def test_one_branch_covers_corners_whose_own_plans_differ():
    given = ["1 <= a", "1 <= b", "a + b <= 11"]
    tree = plan_tree(two_ways(), 12, given, max_branches=1, **QUICK)
    assert [len(branch.plan.repeats) for branch in tree.branches] == [2]
    assert len(plan_tree(two_ways(), 12, given, **QUICK).plan_at({"a": 1, "b": 10}).repeats) == 1


def test_a_range_that_cannot_fit_reports_a_shape():
    with pytest.raises(RangeError, match="the range includes the shape") as caught:
        plan_tree(two_ways(), 12, ["1 <= a", "1 <= b", "a + b <= 13"], **QUICK)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.proved and sum(error.shape.values()) == 13


def test_ctrl_c_keeps_the_cover(monkeypatch):
    plan = searches.plan_tiled
    monkeypatch.setattr(
        searches, "plan_tiled", lambda *a, **k: replace(plan(*a, **k), stop_reason="interrupted")
    )
    given = ["b == 2", "2 <= n", "n <= 24"]
    tree = plan_tree(layers(), "55%", given, **QUICK)
    assert len(tree.branches) == 2 and tree.proof


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": ["b >= 1", "n >= 1", "n <= 9"]}, "nothing bounds 'b'"),
        ({"max_branches": 0}, "max_branches"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        plan_tree(layers(1), "90%", **{"given": GIVEN, **options})


def test_a_graph_without_symbols_has_one_branch():
    builder = GraphBuilder()
    tree = plan_tree(builder.build(builder.input("x", [3]).exp()), 12)
    assert tree.select({}) is tree.branches[0] and tree.run({"x": [0, 0, 0]}).peak == 12


def test_dispatch_agrees_with_the_evaluator():
    texts = [
        "a % -3 == 1 && b < 0",
        "(a - 1)/2 > b*b",
        "uint8(a)*100 < 50 || a/b == 2",
        "min(a, b) != 0",
    ]
    shapes = ShapeRange.of(["-5 <= a", "a <= 9", "-3 <= b", "b <= 3"])
    conditions = [ShapeRange.read(f"!!({text})")[0] for text in texts]
    select = compile_dispatch(shapes, conditions)
    for shape in shapes.sample(1000):
        assert select(shape) == next(
            (n for n, c in enumerate(conditions) if evaluate(c, shape)), -1
        )


def test_a_branch_simplifies_shapes_funcs_and_aliasing():
    f = Func("f", ["i"], "select(p < 200, i, 0 - i)")
    f.specialize("p > 300")
    builder = GraphBuilder()
    n = builder.symbol("n", min=1, max=400)
    y = builder.func(f, [n], {"p": n}, name="y")
    table = builder.full([1000], 1).named("table")
    head, tail = table[:n].named("head"), table[200:].named("tail")
    short = builder.full(["min(n, 200)"], 1).named("short")
    total = (y * ((y * 2) * 3).sum()).sum()
    graph = builder.build(total, head.sum(), tail.sum(), short.sum())
    simplified = simplify_graph(graph, "n < 200")
    assert {change.node for change in simplified.changes} == {"y", "short"}
    tree = plan_tree(graph, check_plan(graph, shape={"n": 400}).peak, ["n < 200"], **QUICK)
    inside = tree.select({"n": 5}).graph
    assert inside.value("short").type.shape == (as_size("n"),)
    assert "select" not in inside.node("y").attributes["source"]
    assert AliasDb(graph).overlap(head, tail).status == "overlap"
    assert (
        AliasDb(inside).overlap(inside.value(head.name), inside.value(tail.name)).status
        == "disjoint"
    )
    assert tree.run({"n": 7}).outputs == run(graph, {"n": 7})
    with pytest.raises(SpecializationFailure):
        tree.run({"n": 401})


@pytest.mark.parametrize(
    ("options", "value", "proved"),
    [
        ({}, 7, True),
        ({"overhead": math.inf}, 17, True),
        ({"overhead": 0.2, "given": "a % 4 == 0"}, 16, True),
        ({"given": "a <= 5"}, 5, True),
    ],
)
def test_the_largest_value_that_fits(options, value, proved):
    found = largest_fit(two_ways(), "a", 20, shape={"b": 3}, **options, **QUICK)
    assert (found.value, found.proved, found.plan.shape) == (value, proved, {"a": value, "b": 3})


def test_the_end_of_the_values_tried_is_no_proof():
    b = GraphBuilder()
    found = largest_fit(b.build(b.input("x", ["n"], "int8") + 1), "n", "8TiB", **QUICK)
    assert (found.value, found.proved) == (2**40 - 1, False)


def test_the_inverse_question_explains_failure():
    with pytest.raises(RangeError, match="at a = 1, b = 3 the smallest peak found is 10"):
        largest_fit(two_ways(), "a", 9, shape={"b": 3}, **QUICK)
    with pytest.raises(UsageError, match="also depend on 'b'"):
        largest_fit(two_ways(), "a", 20, given="b >= 0")


def test_one_plan_can_serve_several_shapes():
    b = GraphBuilder()
    y = b.input("x", ["n"]).exp()
    model = MemoryModel(b.build((y * y.exp().exp().sum()).sum()))
    found = searches.Searches(model, None, 10_000, 0).at_all([{"n": 90}, {"n": 100}], 808, 1)
    assert found.repeats and check_plan(model, found.schedule, 808, shape={"n": 100}).peak <= 808
