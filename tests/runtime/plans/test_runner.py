import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import EvaluationError, GraphBuilder, UsageError, check_graph, run
from factfold.rewrite import apply_plan
from factfold.runtime import PlanRunner, run_plan
from factfold.solver import (
    BudgetError,
    MemoryModel,
    ScheduleError,
    check_plan,
    pack,
    plan,
    simulate,
)
from factfold.solver.remat.plan import arena_buffers
from tests.solver.remat.programs import RECIPES, chain, functions, grow, inputs

WORK = 5000


def observe(execute, same_input=False):
    """Return all that a run shows: its outputs, inputs, state and side effects."""
    given, state, log = inputs(), {}, []
    if same_input:
        given["y"] = given["x"]
    outputs = execute(given, state=state, seed=3, functions=functions(log))
    arrays = [*outputs, *given.values(), *(state[name] for name in sorted(state))]
    return [array.tobytes() for array in arrays], repr(log)


def assert_faithful(found, same_input=False):
    def planned(*arguments, **options):
        outputs, peak = run_plan(found, *arguments, **options)
        assert peak <= found.peak <= found.budget
        return outputs

    expected = observe(lambda *a, **k: run(found.graph, *a, **k), same_input)
    assert observe(planned, same_input) == expected
    return expected


def scrambled(problem, draw):
    """Return any valid schedule, however wasteful: searches alone would try too few kinds."""
    schedule = list(range(len(problem.tasks)))
    for _ in range(60):
        trial = schedule.copy()
        at = draw.randrange(len(trial) - 1)  # The last task is the graph's end.
        task = trial[at] if draw.random() < 0.6 else trial.pop(at)
        trial.insert(draw.randint(max(at - 4, 0), len(trial) - 1), task)
        try:
            simulate(problem, trial)
        except ScheduleError:
            continue
        schedule = trial
    return schedule


@settings(max_examples=100)
@given(RECIPES, st.booleans(), st.booleans(), st.integers(0, 2**32))
def test_every_schedule_that_the_model_allows_runs_like_the_graph(recipe, split, alias, seed):
    graph, parts = grow(*recipe)
    model = MemoryModel(graph, parts if split else None)
    problem = model.problem()
    assert model.node_schedule(range(len(problem.tasks))) == model.reference
    tasks = scrambled(problem, random.Random(seed))
    found = check_plan(model, model.node_schedule(tasks))
    usage = simulate(problem, tasks)
    assert (found.peak, found.trace.extra_cost) == (usage.peak, usage.cost - problem.base_cost)
    assert list(model.task_schedule(found.part_schedules)) == tasks
    expected = assert_faithful(found, alias)
    placed = pack(arena_buffers(found), alignment=8, work_limit=0)
    assert_faithful(replace(found, budget=placed.capacity, arena=placed), alias)

    explicit = apply_plan(found)
    check_graph(explicit)
    assert observe(lambda *a, **k: run(explicit, *a, **k), alias) == expected
    if not split and not any(node.blocks for node in graph.nodes):  # Those are only bounded.
        assert check_plan(explicit).peak == found.peak


@settings(max_examples=20)
@given(RECIPES, st.booleans(), st.booleans())
def test_a_planned_run_equals_the_unplanned_one_within_its_budget(recipe, split, arena):
    graph, parts = grow(*recipe)
    options = {"parts": parts if split else None, "arena": arena, "work_limit": WORK}
    assert_faithful(plan(graph, None, **options))


def traced_run(found, given):
    """Return the runner's own peak, and the peak of all that Python allocated meanwhile."""
    run_plan(found, given)
    tracemalloc.start()
    try:
        return run_plan(found, given).peak, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_measured_peak_is_the_planned_one_and_the_process_agrees():
    graph, x = chain(16, width=20_000), {"x": np.ones(20_000)}
    found = plan(graph, "40%", work_limit=WORK)
    measured, traced = traced_run(found, x)
    assert measured == found.peak <= traced < found.peak + 80_000


def test_the_room_for_nested_blocks_covers_what_they_really_allocate():
    b = GraphBuilder()
    x = b.input("x", [20_000], "float64")
    items = b.apply("list", x)

    def outer(i, p, q):
        b.loop(i + 1, [], lambda j: items.append(x[: 5000 * (j + 1)] + 1))
        return [q, b.if_(i > 0, lambda: (p + q) * 2, lambda: p + 1)]

    found = plan(b.build(b.loop(3, [x, x], outer), items), "100%")
    measured, traced = traced_run(found, {"x": np.ones(20_000)})
    assert measured < traced <= found.peak < 2 * traced


def test_the_meter_sees_memory_that_the_plan_believes_freed():
    b, hoard = GraphBuilder(), []
    x = b.input("x", [100])
    for _ in range(3):
        b.opaque("peek", [x + 1], [])
    found = plan(b.build(), 400)
    assert run_plan(found, {"x": [0] * 100}, functions={"peek": len}).peak == 400
    assert run_plan(found, {"x": [0] * 100}, functions={"peek": hoard.append}).peak == 1200


def test_an_arena_run_keeps_every_value_in_the_one_buffer():
    b, seen = GraphBuilder(), []
    values = [b.input("x", [64], "float64") + 1]
    for _ in range(5):
        values += b.opaque("spy", values[-1:], [values[0].type], cost=1)
    total = values.pop()
    for value in reversed(values):
        (total,) = b.opaque("spy", [total, value], [total.type], cost=1)
    found = plan(b.build(total), 2048, arena=True, alignment=64, work_limit=WORK)

    def spy(*arrays):
        seen.extend(np.shares_memory(a, runner.arena) and a.ctypes.data % 64 == 0 for a in arrays)
        return sum(arrays) + 1

    runner = PlanRunner(found, functions={"spy": spy})
    (result,) = runner.run({"x": np.zeros(64)})
    assert found.repeats
    assert (runner.arena.nbytes, len(seen) > 15, all(seen)) == (2048, True, True)
    assert result.tolist() == [26] * 64
    assert not np.shares_memory(result, runner.arena)


def three_parts():
    b = GraphBuilder()
    a = b.input("a", [], "int64")
    second = (a + 1).named("b")
    third = (b.input("late", [], "int64") * a).named("c")
    graph = b.build((second + third).named("d"), third)
    return PlanRunner(plan(graph, "100%", parts=[["b"], ["d"], ["c"]]))


def test_parts_take_their_inputs_when_they_run_and_release_what_is_done():
    runner = three_parts()
    assert (runner.run_part(0, {"a": 5}), runner.held) == ([6], ("a", "b"))
    assert (runner.run_part(1, {"late": 2}), runner.held) == ([16], ("c", "d"))
    assert (runner.run_part(2), runner.held) == ([10], ())


@pytest.mark.parametrize("calls", [[1], [0, 2], [0, 1, 1], [0, 1, 2, 1], [0, 1, 0, 1, 2, 3]])
def test_parts_run_in_order(calls):
    runner = three_parts()
    for part in calls[:-1]:
        runner.run_part(part, {"a": 5, "late": 2})
    held = runner.held
    with pytest.raises(UsageError, match=f"not part {calls[-1]}: the plan has 3 parts"):
        runner.run_part(calls[-1])
    assert runner.held == held


def test_a_failed_part_ends_its_pass():
    runner = three_parts()
    runner.run_part(0, {"a": 5})
    with pytest.raises(EvaluationError, match="was not given"):
        runner.run_part(1)
    assert runner.held == ()
    assert runner.run({"a": 1, "late": 1}) == [3, 1]


def test_a_plan_refuses_to_run_at_another_shape():
    b = GraphBuilder()
    found = plan(b.build(b.input("x", ["n"]) + 1), 16, shape={"n": 4})
    assert run_plan(found, {"x": [0] * 4}).peak == 16
    with pytest.raises(EvaluationError):
        run_plan(found, {"x": [0] * 5})
    with pytest.raises(UsageError, match="the plan is for n = 4"):
        run_plan(found, {"x": [0] * 5, "n": 5})


def squeezed(b, kept, *outputs):
    """Return the smallest plan in which ``kept`` is read again after a large step."""
    pressure = (kept.sum() + b.full([50], 0, kept.dtype)).max()
    graph = b.build(*outputs, kept + pressure * 0)
    return plan(graph, keep_order=True, work_limit=WORK)


def test_batch_norm_updates_its_statistics_once():
    b = GraphBuilder()
    mean, variance = b.persistent("mean", [0.0]), b.persistent("variance", [1.0])
    x = b.input("x", [2, 1])
    found = squeezed(b, b.apply("batch_norm", x, mean, variance, training=True, momentum=0.5))
    state = {}
    run_plan(found, {"x": [[6], [10]]}, state=state)
    assert state["mean"].tolist() == [4]


def test_a_discarded_dropout_mask_is_drawn_the_same_again():
    b = GraphBuilder()
    y, mask = b.input("x", [16]).dropout(0.5)
    loss = y.sum()
    found = squeezed(b, mask, loss, b.apply("random_uniform", shape=[]))
    loss, later_draw, gradient = run_plan(found, {"x": [1] * 16}).outputs
    assert found.schedule.count("dropout") == 2
    assert (set(gradient), gradient.sum()) == ({0, 2}, loss)
    assert later_draw == run(found.graph, {"x": [1] * 16})[1]


def test_a_buffer_is_recomputed_with_the_write_that_followed_it():
    b = GraphBuilder()
    t = b.apply("copy", b.input("x", [4]), name="t")
    b.apply("add_", t, right=3)
    found = squeezed(b, t, (t * t).max())
    loss, again = run_plan(found, {"x": [4] * 4}).outputs
    assert found.schedule.count("t") == 2
    assert (loss, 2 * again[0]) == (49, 14)


def test_only_what_fits_the_budget_is_saved():
    b = GraphBuilder()
    kind = b.input("x", [2], "uint8").type
    items = []
    for cost in (5, 4, 3):
        items += b.opaque("item", [], [kind], cost=cost, name=f"benefit{cost}")
    b.opaque("squeeze", [], [], workspace=10)
    for item in items:
        b.opaque("use", [item], [])
    found = plan(b.build(), 10 + 3, keep_order=True, work_limit=WORK)
    assert {found.schedule[step] for step in found.repeats} == {"benefit4", "benefit3"}


def test_a_tighter_budget_is_met_or_reported():
    graph, met = chain(6), []
    for budget in range(800, 6400, 800):
        try:
            found = plan(graph, budget, work_limit=WORK)
        except BudgetError as error:
            assert error.smallest_peak > budget
        else:
            met.append(budget)
            assert run_plan(found, {"x": np.ones(100)}).peak <= budget
    assert met == [2400, 3200, 4000, 4800, 5600]
