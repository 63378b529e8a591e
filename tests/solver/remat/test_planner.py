import json
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from multiprocessing import get_context

import pytest

from benchmarks.check_schedule import simulate
from factfold.ir import GraphBuilder, NotFoundError, UsageError, load_graph, tensor_type
from factfold.solver import (
    BudgetError,
    NoPlacementError,
    PlanError,
    Sublinear,
    check_plan,
    frontier,
    plan,
)
from factfold.solver.remat import methods
from factfold.solver.remat.sublinear import SplitSearch
from tests.solver.remat.programs import chain

WORK = 5000


@pytest.mark.parametrize("method", ["default", "sublinear"])
def test_plans_agree_exactly_with_the_reference_checker(data, method):
    path = data / "graphs/fcn8_train.json"
    found = plan(load_graph(path), "80%", keep_order=True, method=method, work_limit=WORK)
    checked = simulate(json.loads(path.read_text()), list(found.schedule), 10787836416)
    assert (checked["valid"], checked["keeps_order"], found.budget) == (True, True, 10787836416)
    assert (found.peak, len(found.repeats)) == (checked["peak"], checked["recomputations"])
    assert 100 * found.overhead == pytest.approx(checked["overhead_pct"], rel=1e-12)
    assert found.lower_bound <= 0.001362 and found.overhead >= 0.001360


def test_a_budget_that_is_already_met_changes_nothing():
    graph = chain(4)
    found = plan(graph, "1 MiB")
    assert found.schedule == tuple(node.name for node in graph.nodes)
    assert (found.budget, found.overhead, found.optimal) == (2**20, 0, True)
    assert plan(GraphBuilder().build()).schedule == ()


def test_optimal_is_said_only_when_the_bounds_are_met():
    found = check_plan(chain(2), ["x", "a0", "a0", "a1", "loss", "g0"])
    assert (found.repeats, found.gap, found.optimal) == ((2,), found.overhead, False)
    assert "optimal" not in str(found)
    met = replace(found, lower_bound=found.overhead)
    assert met.optimal and "(optimal)" in str(met)
    assert not replace(met, peak_bound=found.peak - 1).optimal
    with pytest.raises(PlanError, match="'g0' needs 2408 bytes, which is over the budget of 2407"):
        replace(found, budget=2407)


def test_minimum_peak_mode_reports_its_bound():
    found = plan(chain(6), work_limit=WORK)
    assert found.peak_bound <= found.peak == found.budget == 2400


def test_an_impossible_budget_names_the_step_and_its_values():
    with pytest.raises(NotFoundError, match=r"this is proved: step 'g\d'") as caught:
        plan(chain(4), 2000, work_limit=WORK)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, BudgetError)
    assert (error.proved, error.smallest_peak, str(error)) == (True, 2400, str(caught.value))
    assert error.step in error.values and len(error.values) == 3


def test_a_budget_that_only_the_sublinear_method_misses_is_not_called_impossible():
    with pytest.raises(BudgetError, match="not proved impossible"):
        plan(chain(12), 2400, method="sublinear", work_limit=WORK)


def test_the_default_method_is_never_worse_than_the_sublinear_even_with_no_effort():
    graph = chain(30)
    baseline = plan(graph, method="sublinear", work_limit=0)
    assert baseline.peak < baseline.unplanned_peak / 2
    assert plan(graph, baseline.peak, keep_order=True, work_limit=0).overhead <= baseline.overhead


def test_sublinear_endpoints_are_node_names():
    found = plan(chain(12), method=Sublinear(endpoints=["a3", "a7", "a11"]), work_limit=0)
    repeated = {found.schedule[step] for step in found.repeats}
    assert repeated and repeated.isdisjoint(["a3", "a7"])


def test_the_same_seed_and_work_give_the_same_plan_and_it_pickles():
    found = plan(chain(14), "40%", work_limit=WORK, seed=4)
    assert pickle.loads(pickle.dumps(found)) == plan(chain(14), "40%", work_limit=WORK, seed=4)
    assert plan(chain(14), "40%", work_limit=0, start=found).overhead <= found.overhead


def test_ctrl_c_keeps_the_best_plan_so_far():
    def interrupt(state):
        if state.extra is not None:
            raise KeyboardInterrupt

    found = plan(chain(30), "25%", time_limit=60, progress=interrupt)
    assert found.stop_reason == "interrupted"
    assert found.peak <= found.budget


def test_ctrl_c_in_the_sublinear_search_keeps_its_best_if_that_fits(monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(SplitSearch, "_genetic", interrupt)
    assert plan(chain(30), "60%").stop_reason == "interrupted"
    with pytest.raises(KeyboardInterrupt):
        plan(chain(30), 2400)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "best"},
        {"method": Sublinear(endpoints=["nope"])},
        {"backend": "gurobi"},
        {"time_limit": -1},
        {"work_limit": "much"},
        {"seed": 0.5},
        {"start": ["x"]},
        {"parts": ["loss"]},
        {"budget": 0.8},
        {"graph": "model.json"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        plan(**{"graph": chain(4), "budget": "80%", **options})


def fragmenting():
    """At most 5 bytes are live, but aligned to 2 they need more until 'a' is dropped."""
    b, made = GraphBuilder(), {}
    for name, size, reads in [("a", 1, ""), ("b", 1, "a"), ("c", 3, "b"), ("d", 1, "a")]:
        kinds = [tensor_type([size], "uint8")]
        (made[name],) = b.opaque("f", [made[r] for r in reads], kinds, name=name, cost=1)
    return b.build()


def test_an_arena_that_does_not_fit_is_planned_tighter():
    options = {"keep_order": True, "work_limit": WORK, "arena": True}
    assert plan(fragmenting(), 5, alignment=1, **options).schedule == (*"abcd",)
    found = plan(fragmenting(), 5, alignment=2, **options)
    assert (found.schedule, found.budget, found.arena.height) == ((*"abcad",), 5, 5)
    assert (found.lower_bound, found.optimal) == (0, False)
    with pytest.raises(NoPlacementError, match=r"not proved impossible.*needs 5 bytes"):
        plan(fragmenting(), 4, alignment=2, **options)


def curve(executor=None):
    return frontier(chain(8), points=4, work_limit=WORK, executor=executor)


def test_the_frontier_is_monotone_and_bounded():
    found = curve()
    assert (found[0].peak, found[-1].peak) == (2400, found[0].unplanned_peak)
    assert found[0].overhead > found[-1].overhead == 0
    for tight, loose in pairwise(found):
        assert tight.overhead >= loose.overhead and tight.lower_bound >= loose.lower_bound
    assert all(each.peak <= each.budget and each.lower_bound <= each.overhead for each in found)
    assert len(str(found).splitlines()) == 5


def test_a_frontier_lends_a_tight_plan_to_a_budget_whose_search_did_worse(monkeypatch):
    solve = methods.SearchOptions.solve

    def unlucky(self, problem, budget, start):
        found = solve(self, problem, 2400 if budget == 5000 else budget, start)
        return replace(found, bound=0, covered=("some family",))

    monkeypatch.setattr(methods.SearchOptions, "solve", unlucky)
    tight, loose = frontier(chain(8), [5000, 4000], work_limit=WORK)
    assert (loose.budget, loose.schedule) == (5000, tight.schedule)
    assert tight.covered and not loose.covered


def test_a_frontier_lists_the_budgets_that_it_cannot_meet():
    found = frontier(chain(4), ["100%", 100], work_limit=WORK)
    assert (len(found), found.unmet) == (1, (100,))
    with pytest.raises(BudgetError, match="step 'g"):
        frontier(chain(4), [2000], work_limit=WORK)


def test_threads_and_processes_give_the_same_frontier():
    with (
        ThreadPoolExecutor(2) as threads,
        ProcessPoolExecutor(1, get_context("spawn")) as processes,
    ):
        assert curve(threads) == curve(processes) == curve()


def test_a_dask_cluster_gives_the_same_frontier():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, distributed.Client(cluster) as client:
        assert curve(client.get_executor()) == curve()
