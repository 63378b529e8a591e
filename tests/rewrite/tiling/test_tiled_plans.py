"""The planner's choice of tilings, and tiled plans in files, frontiers and trees."""

import json
import math
import pickle
import re

import numpy as np
import pytest

import factfold as ff
from factfold.cli import main

QUICK = {"tile": True, "work_limit": 0}


def attention(rows=256):
    """The scores take ``rows * rows * 4`` bytes, and all else is small."""
    b = ff.GraphBuilder("attention")
    q, k, v = (b.input(name, [rows, 8]) for name in "qkv")
    weights = b.apply("softmax", (q @ k.T).named("scores"), axis=1, name="weights")
    return b.build((weights @ v).named("out"))


def inputs(rows=256):
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal((rows, 8), np.float32) for name in "qkv"}


def assert_runs(ran, budget, rows=256):
    assert ran.peak <= budget
    np.testing.assert_allclose(ran.outputs[0], ff.run(attention(rows), inputs(rows))[0], atol=1e-5)


def test_tiling_goes_below_a_floor_that_is_proved_without_it():
    with pytest.raises(ff.BudgetError, match="this is proved"):
        ff.plan(attention(), "20%")
    plan = ff.plan(attention(), "20%", **QUICK)
    (region,) = plan.tiling.regions
    assert (region.axis, region.nbytes) == (0, 256 * 256 * 4)
    assert {"scores", "weights", "out"} <= set(region.nodes)
    assert plan.budget == ff.check_plan(attention()).peak // 5 == plan.unplanned_peak // 5
    assert ff.check_plan(plan.graph, plan.schedule, plan.budget).peak == plan.peak
    assert_runs(ff.run_plan(plan, inputs()), plan.budget)


def test_each_call_is_counted_so_tiles_are_no_finer_than_needed():
    loose, tight = (ff.plan(attention(), share, **QUICK) for share in ("60%", "10%"))
    assert 2 == loose.tiled_regions[0].count < tight.tiled_regions[0].count
    assert 0 < loose.overhead < tight.overhead
    assert not ff.plan(attention(), "100%", **QUICK).tiled_regions


def test_a_wish_applies_to_every_tile_of_its_node():
    b = ff.GraphBuilder()
    wide = (b.input("q", [256, 8]) @ b.input("k", [8, 256])).named("wide")
    deep = wide.tanh().exp().named("deep")
    graph = b.build((deep.sum(1, keepdims=True) * wide).sum(1))
    for wish, runs in (({"keep": ["wide"]}, {1}), ({"discard": ["wide"]}, {2})):
        plan = ff.plan(graph, "20%", tile=True, work_limit=20_000, **wish)
        tiles = [name for name in plan.schedule if re.fullmatch(r"wide\[\d+\]", name)]
        assert {tiles.count(name) for name in tiles} == runs


def test_the_report_says_what_and_why_and_what_its_bound_covers():
    plan = ff.plan(attention(), "20%", **QUICK)
    assert not plan.optimal
    for words in ("scores", "tiles along axis 0", "alone needs more", "not cover other tilings"):
        assert words in str(plan)
        assert words in plan._repr_mimebundle_()["text/html"]
    assert "tiled" in [text.get_text() for text in ff.plot(plan).get_legend().get_texts()]


def test_a_last_resort_tiles_only_where_nothing_else_fits():
    b = ff.GraphBuilder()
    y = b.input("x", [4096, 16]).exp()
    graph = b.build((y * y.exp().exp().sum()).sum())
    assert ff.plan(graph, "70%", tile=None, work_limit=0).graph is graph
    assert ff.plan(graph, "70%", **QUICK).tiled_regions
    assert ff.plan(graph, "50%", tile=None, work_limit=0).tiled_regions


def test_a_failure_is_proved_only_if_it_holds_for_every_tiling():
    with pytest.raises(ff.BudgetError) as results_alone:
        ff.plan(attention(32), 32 * 8 * 4 - 1, **QUICK)
    with pytest.raises(ff.BudgetError) as this_tiling:
        ff.plan(attention(32), 32 * 8 * 4 + 1, **QUICK)
    assert results_alone.value.proved and not this_tiling.value.proved
    assert ff.plan(attention(32), this_tiling.value.smallest_peak, **QUICK).tiled_regions


def test_a_failure_is_not_proved_by_tilings_too_long_to_try():
    b = ff.GraphBuilder()
    y = b.input("x", [1024, 16]).tanh().named("y")
    for _ in range(100):
        y = y.tanh()
    with pytest.raises(ff.BudgetError) as caught:  # 48 tiles take 2820 bytes.
        ff.plan(b.build(y.sum()), 3000, **QUICK)
    assert not caught.value.proved and caught.value.peak_bound <= 2820


def test_a_conflict_under_one_tiling_is_not_proved():
    b = ff.GraphBuilder()
    y = b.input("x", [2]).exp().named("y")
    graph = b.build((y * y.exp().exp().sum()).sum())
    with pytest.raises(ff.BudgetError, match="another tiling") as caught:
        ff.plan(graph, 15, keep=["y"], tile=True, work_limit=10**6)
    assert caught.value.conflict == ("keep 'y'",) and not caught.value.proved


def test_a_discard_that_only_tiles_forbid_is_not_impossible():
    b = ff.GraphBuilder()
    total = b.input("x", [8, 8]).exp().exp().sum().named("total")
    graph = b.build(total * total.exp().exp())  # A sum over tiles is in place, so it runs once.
    with pytest.raises(ff.BudgetError) as caught:
        ff.plan(graph, "40%", discard=["total"], **QUICK)
    assert not caught.value.proved and "any budget" not in str(caught.value)
    assert ff.plan(graph, caught.value.smallest_peak, discard=["total"], **QUICK)


def test_wishes_may_be_any_iterable():
    for keep in (iter(["weights"]), {"weights": 0}.keys(), {"weights": iter(["weights"])}):
        plans = ff.frontier(attention(), ["20%", "60%"], keep=keep, max_runs={"out": 1}, **QUICK)
        assert [plan.wishes[0] for plan in plans] == ["keep 'weights'"] * 2
    assert ff.plan(attention(), "60%", keep=iter(["out"]), **QUICK).wishes == ("keep 'out'",)


def test_an_endpoint_may_be_tiled():
    method = ff.Sublinear(endpoints=["weights"])
    assert ff.plan(attention(), "20%", method=method, **QUICK).tiled_regions


def test_wishes_and_arenas_apply_to_the_tiles():
    plan = ff.plan(
        attention(), "20%", keep=["weights"], max_runs={"scores": 1}, arena=True, **QUICK
    )
    assert "keep 'weights'" in plan.wishes and plan.arena.height <= plan.budget
    assert_runs(ff.run_plan(plan, inputs()), plan.budget)
    with pytest.raises(ff.UsageError, match="wieghts"):
        ff.plan(attention(), "20%", keep=["wieghts"], **QUICK)


def test_a_tiled_plan_is_saved_and_checked_again(tmp_path):
    plan, path = ff.plan(attention(), "20%", **QUICK), tmp_path / "plan.json"
    plan.save(path)
    for graph in (attention(), plan.graph):
        loaded = ff.load_plan(path, graph)
        assert (loaded.tiling, loaded.memory) == (plan.tiling, plan.memory)
        assert (loaded.overhead, loaded.lower_bound) == (plan.overhead, plan.lower_bound)
    assert pickle.loads(pickle.dumps(plan)).tiling == plan.tiling
    assert ff.plan(attention(), "20%", start=plan, **QUICK).overhead <= plan.overhead

    for key, entry in (("count", 2), ("count", 10**9), ("axis", 5), ("value", "x"), ("joins", [])):
        document = json.loads(path.read_text())
        document["tiling"]["regions"][0][key] = entry
        (edited := tmp_path / "edited.json").write_text(json.dumps(document))
        with pytest.raises(ff.FileError, match=r"edited\.json"):
            ff.load_plan(edited, attention())


def test_parts_are_tiled_together():
    graph = attention()
    parts = ff.compile_multi_part(graph, [["out"]], budget="20%", **QUICK)
    np.testing.assert_allclose(parts.run(inputs())[0][0], ff.run(graph, inputs())[0], atol=1e-5)
    assert parts.plan.tiled_regions


def test_the_command_line_tiles_when_asked(tmp_path, capsys):
    attention().save(path := tmp_path / "graph.json")
    command = ["plan", str(path), "--budget", "20%", "--work-limit", "0", "--json"]
    assert main([*command, "--tile"]) == 0
    assert json.loads(capsys.readouterr().out)["tiling"]["regions"][0]["value"] == "scores"
    assert main(command) == 1


def test_a_frontier_tiles_each_budget_as_it_needs():
    frontier = ff.frontier(attention(), ["10%", "40%", "100%"], **QUICK)
    counts = [[region.count for region in plan.tiled_regions] for plan in frontier]
    assert not frontier.unmet and counts[0] > counts[1] > counts[2] == []


def test_tiling_lets_a_larger_shape_fit():
    options = {"overhead": math.inf, "given": ["n % 64 == 0", "n <= 512"], "work_limit": 0}
    whole, tiled = (
        ff.largest_fit(attention("n"), "n", "256KiB", tile=tile, **options)
        for tile in (False, True)
    )
    assert (whole.value, tiled.value) == (128, 512)
    assert_runs(ff.run_plan(tiled.plan, inputs(512)), 256 << 10, 512)


def test_a_tree_of_tiled_plans_is_proved_over_the_range(tmp_path):
    graph, given = attention("n"), ["1 <= n", "n <= 300"]
    with pytest.raises(ff.RangeError):
        ff.plan_tree(graph, "160KiB", given, work_limit=0)
    ff.plan_tree(graph, "160KiB", given, max_branches=3, **QUICK).save(tmp_path / "tree.json")
    tree = ff.load_plan_tree(tmp_path / "tree.json", graph)
    assert tree.check()
    assert not tree.plan_at({"n": 100}).tiled_regions and tree.plan_at({"n": 299}).tiled_regions
    for rows in (1, 143, 144, 211, 299, 300):
        assert_runs(tree.run(inputs(rows)), tree.plan_at({"n": rows}).peak, rows)
