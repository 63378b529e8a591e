import pickle

import numpy as np
import pytest

from factfold.ir import GraphBuilder, ListType, UsageError, tensor_type
from factfold.solver import BudgetError, MemoryModel, PlanError, check_plan, plan, simulate
from tests.solver.remat.programs import chain


def bytes_(count):
    return tensor_type([count], "uint8")


def start(count=100):
    b = GraphBuilder()
    return b, b.input("x", [count], "int8")


def test_each_output_has_its_own_size_and_a_workspace_lasts_one_step():
    b = GraphBuilder()
    _, small = b.opaque("pair", [], [bytes_(100), bytes_(10)], workspace=7)
    found = check_plan(b.build(b.opaque("next", [small], [bytes_(1)])))
    assert found.memory == (117, 11)
    assert found.alive_at_peak == {"pair.0": 100, "pair.1": 10}


def test_a_view_is_free_and_keeps_its_whole_storage_alive():
    b, x = start()
    corner = (x + 1)[:2]
    graph = b.build((x * 2)[:2] + corner)
    assert check_plan(graph).memory == (0, 100, 100, 200, 200, 202)
    assert MemoryModel(graph).task_names == ("add", "mul", "add_1", "end of part 0")


def test_a_view_is_made_again_after_its_storage():
    b, x = start()
    view = (x + 1).named("t")[::-1].named("v")[:50].named("w")
    first = view.max().named("first")
    graph = b.build((view + (x * first).named("big").max().named("m")).named("out"))
    assert plan(graph, 160).schedule == (*"xtvw", "first", "big", "m", *"tvw", "out")
    with pytest.raises(PlanError, match="step 8: 'out' needs 'w', whose storage has been recomp"):
        check_plan(graph, [*"xtvw", "first", "big", "m", "t", "out"])


def test_results_are_held_to_the_end():
    b, x = start()
    result = x + 1
    x * 2
    assert check_plan(b.build(result)).peak == 200
    assert check_plan(b.build()).peak == 100


def test_a_shape_need_does_not_hold_the_buffer():
    b, x = start()
    graph = b.build(b.full((x + 1)[:10], 0))
    assert check_plan(graph).memory == (0, 100, 100, 10)
    model = MemoryModel(graph)
    assert simulate(model.problem()).peak == 100


def test_nothing_is_replayed_across_a_write_to_its_inputs():
    b, x = start()
    y = (x + 1).named("y")
    b.apply("add_", x[:5].named("v"), right=1, name="write")
    graph = b.build((y * x).named("z"))
    check_plan(graph, ["x", "y", "y", "v", "write", "z"])
    for schedule in (["x", "y", "v", "write", "y", "z"], ["x", "y", "z", "v", "write"]):
        with pytest.raises(PlanError, match="must see"):
            check_plan(graph, schedule)


def test_two_inputs_may_be_one_array():
    b, x = start()
    y = (b.input("other", [100], "int8") + 1).named("y")
    b.apply("add_", x, right=1, name="write")
    with pytest.raises(PlanError):
        check_plan(b.build(y), ["x", "other", "write", "y"])


def test_a_write_that_finishes_a_value_is_replayed_with_it():
    b, x = start()
    t = b.apply("copy", x, name="t")
    b.apply("add_", t, right=3, name="w")
    graph = b.build((t * t).named("z"))
    check_plan(graph, [*"xtwtwz"])
    with pytest.raises(PlanError, match="'z' must see 't' after 1 writes"):
        check_plan(graph, [*"xtwtz"])
    with pytest.raises(PlanError, match="'t' must be followed by its writes"):
        check_plan(graph, [*"xttwz"])


def test_draws_keep_their_order_and_effects_happen_once():
    b = GraphBuilder()
    for name in "pq":
        b.apply("random_normal", shape=[3], name=name)
    b.opaque("print", [], [], side_effects=True, name="e")
    graph = b.build()
    check_plan(graph, [*"pqpe"])
    for schedule, fault in ("qpe", "'q' must wait for 'p'"), ("pqee", "'e' may run only once"):
        with pytest.raises(PlanError, match=fault):
            check_plan(graph, [*schedule])


@pytest.mark.parametrize(
    ("schedule", "fault"),
    [
        (["x", "nope"], "step 1: the graph has no top-level node named 'nope'"),
        (["x", "a1"], "step 1: 'a1' needs 'a0', which has not been computed"),
        (["x", "a0", "a1", "g0"], "the end of part 0 needs 'loss'"),
        ([["x"], ["a0"]], "has 1 parts"),
        ("x", "list of node names"),
    ],
)
def test_a_bad_schedule_is_named_at_its_fault(schedule, fault):
    with pytest.raises(PlanError, match=fault):
        check_plan(chain(2), schedule)


def test_forward_values_are_recomputed_in_the_backward_part():
    graph = chain(6)
    found = plan(graph, 3300, parts=[["loss"], ["g0"]], work_limit=20_000)
    forward, backward = found.part_schedules
    assert forward[-1] == "loss"
    assert not any(name.startswith("g") for name in forward)
    assert "a0" in backward
    with pytest.raises(PlanError, match="must wait for 'end of part 0'"):
        check_plan(found.model, [[*forward, "g4"], backward])


def test_a_delivered_result_stays_the_one_copy_if_the_graph_returns_it():
    b, x = start()
    early = (x + 1).named("early")
    late = (x * 2).named("big").max().named("late")
    parts = [["early"], ["late"]]
    assert check_plan(b.build(late), parts=parts).peak == 101
    with pytest.raises(BudgetError):
        plan(b.build(early, late), 150, parts=parts, work_limit=1000)


def test_a_node_that_no_part_needs_runs_with_its_neighbours():
    b, x = start()
    label = b.input("label", [100], "int8")
    y = (x + 1).named("y")
    b.opaque("log", [y], [], side_effects=True)
    model = MemoryModel(b.build((y * label).named("z")), [["y"], ["z"]])
    assert model.reference == (("x", "y", "log"), ("label", "z"))


def test_a_branch_needs_room_for_its_larger_side():
    b, x = start()
    chosen = b.if_(x[0] > 0, lambda: x + 1 + 1 + 1, lambda: x * 2)
    assert check_plan(b.build(chosen + 1)).memory[-2:] == (301, 200)


def test_a_list_that_grows_in_a_loop_counts_every_item():
    b, x = start()
    items = b.apply("list", x)
    b.loop(5, [], lambda i: items.append(x[: 10 * i] + 1))
    assert check_plan(b.build(items)).peak == 5 * 40


def test_what_an_unknown_call_may_keep_is_held_to_the_end():
    b, x = start()
    b.call("keep", x + 1)
    assert check_plan(b.build(x * 2)).peak == 200


def test_sizes_that_cannot_be_known_are_refused():
    b, x = start()
    count = x[0].item()
    made = b.full([count], 0, "int8")
    with pytest.raises(PlanError, match="decided at run time"):
        plan(b.build(made), 1000)
    b.assume(count >= 0, count <= 30)
    assert plan(b.build(made), 1000).peak == 30
    with pytest.raises(PlanError, match="list of unknown length"):
        plan(b.build(b.call("f", returns=ListType(bytes_(1)))), 1000)


@pytest.mark.parametrize(
    ("shape", "fault"),
    [
        (None, "depend on"),
        ({"m": 1}, "size symbols"),
        ({"n": 2.5}, "whole number"),
        ({"n": 99}, "breaks the graph's fact"),
        ([4], "mapping"),
    ],
)
def test_symbolic_sizes_need_a_valid_shape(shape, fault):
    b = GraphBuilder()
    model = MemoryModel(b.build(b.input("x", [b.symbol("n", max=64), 3]) + 1))
    assert model.problem({"n": np.int64(5)}).sizes == (60,)
    with pytest.raises(UsageError, match=fault):
        model.problem(shape)


def test_a_long_chain_of_views_meets_no_recursion_limit():
    b, x = start()
    view = x + 1
    for _ in range(1500):
        view = view[::-1]
    model = MemoryModel(b.build(view * 2))
    assert len(model.node_schedule([0, 0, 1, 1, 0, 1, 2])[0]) == 3007


def test_a_model_pickles():
    model = MemoryModel(chain(3), [["loss"], ["g0"]])
    assert pickle.loads(pickle.dumps(model)).problem() == model.problem()
