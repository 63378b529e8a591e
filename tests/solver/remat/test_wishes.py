"""keep, discard and max_runs under every method, against exhaustive search."""

import math
import pickle
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import GraphBuilder, UsageError, run
from factfold.runtime import run_plan
from factfold.solver import BudgetError, MemoryModel, check_plan, frontier, load_plan, plan
from factfold.solver.remat.conflicts import shrink
from factfold.solver.remat.search.restrictions import granting
from factfold.solver.remat.wishes import read_wishes
from tests.solver.remat.programs import chain, tiny
from tests.solver.remat.search.problems import cheapest

WORK = 20_000
VECTOR = 800
methods = pytest.mark.parametrize("method", ["default", "solver", "sublinear"])


def random_case(seed):
    """A tiny model, a budget near what it needs, and some wishes."""
    (graph, names), rng = tiny(seed), Random(seed)
    model = MemoryModel(graph)
    wishes = {
        "keep": rng.sample(names, rng.choice((0, 0, 1, 2))),
        "discard": rng.sample(names, rng.choice((0, 0, 1))),
        "max_runs": rng.choice((None, None, 2, {rng.choice(names): 2})),
    }
    return model, max(check_plan(model).peak - rng.choice((0, 1, 1, 2, 4)), 0), wishes


def optimum(model, budget, keep_order, wishes, only=None):
    chosen = [w for w in read_wishes(model, **wishes) if only is None or w.label in only]
    return cheapest(granting(model.problem(), chosen), budget, keep_order)


def assert_granted(found, keep=(), discard=(), max_runs=None):
    runs, model = Counter(found.schedule), found.model
    maker = {value.name: node.name for node in found.graph.nodes for value in node.outputs}
    assert all(runs[maker[name]] == 1 for name in keep)
    caps = max_runs if isinstance(max_runs, dict) else dict.fromkeys(model.buffer_names, max_runs)
    assert all(runs[maker[name]] <= (most or math.inf) for name, most in caps.items())
    for name in discard:
        buffer = model.buffer_names.index(name)
        is_read = any(buffer in task.inputs for task in model.tasks)
        assert runs[maker[name]] > 1 or not is_read


def check_against_exhaustive_search(seed, keep_order, backend):
    model, budget, wishes = random_case(seed)
    least = optimum(model, budget, keep_order, wishes)
    options = {"keep_order": keep_order, "method": "solver", "backend": backend}
    try:
        found = plan(model, budget, work_limit=10**8, **options, **wishes)
    except BudgetError as error:
        assert least == math.inf
        conflict = set(error.conflict)
        assert optimum(model, budget, keep_order, wishes, conflict) == math.inf
        room = budget if "any budget" not in str(error) else 10**6
        assert all(optimum(model, room, keep_order, wishes, conflict - {w}) < 1e9 for w in conflict)
        return
    assert found.trace.extra_cost == least
    assert found.lower_bound <= found.overhead and (found.optimal or found.covered)
    assert_granted(found, **wishes)


@settings(max_examples=settings.default.max_examples // 2)
@given(st.integers(0, 10**9), st.booleans(), st.sampled_from(["z3", "cpsat"]))
def test_the_solver_finds_the_optimum_or_a_minimal_conflict(seed, keep_order, backend):
    check_against_exhaustive_search(seed, keep_order, backend)


@pytest.mark.slow
@settings(max_examples=4 * settings.default.max_examples)
@given(st.integers(10**9, 10**12), st.booleans(), st.sampled_from(["z3", "cpsat"]))
def test_the_solver_finds_the_optimum_of_many_more(seed, keep_order, backend):
    check_against_exhaustive_search(seed, keep_order, backend)


@settings(max_examples=settings.default.max_examples // 2)
@given(st.integers(0, 10**9), st.booleans(), st.sampled_from(["default", "sublinear"]))
def test_the_heuristics_grant_the_wishes_and_prove_nothing_false(seed, keep_order, method):
    model, budget, wishes = random_case(seed)
    least = optimum(model, budget, keep_order, wishes)
    try:
        found = plan(model, budget, keep_order=keep_order, method=method, work_limit=WORK, **wishes)
    except BudgetError as error:
        assert least == math.inf or not error.proved
        return
    assert found.lower_bound * found.trace.base_cost - 1e-9 <= least <= found.trace.extra_cost
    assert_granted(found, **wishes)


@methods
def test_what_is_kept_is_not_recomputed(method):
    free = plan(chain(12), "75%", method=method, work_limit=WORK)
    keep = sorted({free.schedule[step] for step in free.repeats})[:1]
    found = plan(chain(12), "75%", method=method, keep=keep, work_limit=WORK)
    assert found.schedule.count(keep[0]) == 1 and found.wishes == (f"keep {keep[0]!r}",)


@methods
def test_a_discard_holds_under_any_budget_and_changes_no_result(method):
    graph, x = chain(6), {"x": np.linspace(0, 1, 100)}
    found = plan(graph, "1MB", method=method, discard=["a1"], work_limit=WORK)
    assert "a1" not in found.alive_at(found.schedule.index("loss"))
    assert np.array_equal(run_plan(found, x)[0][1], run(graph, x)[1])


def test_with_parts_a_discard_is_not_held_between_them():
    found = plan(chain(6), "1MB", parts=[["loss"], ["g0"]], discard=["a3"], work_limit=WORK)
    assert "a3" in found.part_schedules[1]


@pytest.mark.parametrize("method", ["default", "solver"])
def test_a_cap_on_runs_costs_memory(method):
    graph = chain(7)
    assert max(Counter(plan(graph, 3 * VECTOR + 8, work_limit=WORK).schedule).values()) > 2
    capped = plan(graph, method=method, max_runs=2, work_limit=10 * WORK)
    assert max(Counter(capped.schedule).values()) == 2 and capped.peak > 3 * VECTOR + 8


@methods
def test_the_error_names_only_the_wishes_that_conflict(method):
    b = GraphBuilder()
    x = b.input("x", [100], "float64")
    small, wide, other = x.sum().named("small"), x.exp().named("wide"), x.tanh().named("other")
    late = (x * (wide + other).sum()).exp().exp().sum()
    graph = b.build(((wide * late).sum() + small) * (other * late).sum())
    options = {"method": method, "keep_order": True, "work_limit": 10**6}
    with pytest.raises(BudgetError, match="this is proved") as caught:
        plan(graph, 3 * VECTOR + 100, keep=["small", "wide", "other"], **options)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.conflict == ("keep 'wide'", "keep 'other'")
    assert "keep 'wide' and keep 'other'" in str(error) and "small" not in str(error)


def test_wishes_that_contradict_each_other_fit_no_budget():
    with pytest.raises(BudgetError, match="any budget with keep 'a1' and discard 'a1'"):
        plan(chain(6), "1MB", keep=["a0", "a1"], discard=["a1", "a3"], work_limit=WORK)


def test_no_wish_is_blamed_for_a_budget_that_is_too_small_anyway():
    with pytest.raises(BudgetError, match="without them either") as caught:
        plan(chain(6), VECTOR, keep=["a1"], work_limit=WORK)
    assert caught.value.proved and caught.value.conflict == ()


def test_a_view_stands_for_its_storage():
    b = GraphBuilder()
    y = b.input("x", [100]).exp().named("y")
    view = y[::-1].named("view")
    graph = b.build(view * y.exp().exp().sum())
    assert plan(graph, "1MB", discard=[view], work_limit=WORK).schedule.count("y") == 2


def test_a_frontier_grants_the_wishes_at_every_budget():
    for found in frontier(chain(8), points=3, keep=["a2"], discard=["a4"], work_limit=WORK):
        assert_granted(found, keep=["a2"], discard=["a4"])


def test_a_file_keeps_the_wishes_and_the_record_of_the_search(tmp_path):
    found, path = plan(chain(8), "60%", keep=["a0"], work_limit=WORK), tmp_path / "plan.json"
    found.save(path)
    loaded = load_plan(path, found.graph)
    assert loaded == found and loaded.improvements == found.improvements != ()
    path.write_text(path.read_text().replace("keep 'a0'", "keep 'a1'"))
    assert load_plan(path, found.graph).lower_bound == 0 < found.lower_bound


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "a1"}, "takes a list of names"),
        ({"keep": ["a99"]}, "keep: .*a99"),
        ({"discard": [3]}, "3 is neither"),
        ({"discard": ["x"]}, "belong to the caller"),
        ({"max_runs": 0}, "from 1 up"),
        ({"max_runs": {"a1": 1.5}}, "from 1 up"),
        ({"method": "solver", "backend": "none"}, "needs a backend"),
        ({"discard": ["a1"], "start": check_plan(chain(4))}, "start breaks a wish"),
    ],
)
def test_bad_wishes_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        plan(chain(4), "90%", **options)


@given(st.lists(st.frozensets(st.integers(0, 9)), min_size=1))
def test_shrinking_leaves_a_minimal_conflict(conflicts):
    found = frozenset(shrink(range(10), lambda chosen: any(c <= set(chosen) for c in conflicts)))
    assert found in conflicts and not any(other < found for other in conflicts)
