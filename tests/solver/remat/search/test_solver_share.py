"""The solver's jobs do real work, in the default method and alone."""

import math
from dataclasses import replace

import pytest

from factfold.solver import Problem, Task, lower_bound, search, simulate
from factfold.solver.limits import Limits
from factfold.solver.remat.search.dependences import DependenceIndex
from factfold.solver.remat.search.driver import Search
from factfold.solver.remat.search.results import Bound
from tests.solver.remat.search.problems import cheapest, training_chain, uneven_chain


def test_the_default_method_is_better_with_its_solver():
    problems = [uneven_chain(100, seed) for seed in (0, 1, 2)]
    whole, bare = (
        [search(p, simulate(p).peak * 2 // 5, work_limit=10**6, backend=backend) for p in problems]
        for backend in ("cpsat", "none")
    )
    stages = {each.stage for found in whole for each in found.improvements}
    assert {"neighbourhood", "relaxation"} <= stages
    assert sum(found.extra for found in whole) < sum(found.extra for found in bare)
    assert all(found.bound > 0.9 * found.extra for found in whole)
    assert {each.stage for found in bare for each in found.improvements} == {"greedy", "annealing"}


def test_each_improvement_is_better_than_the_last_and_ends_at_the_answer():
    problem = uneven_chain(30, 0)
    budget = simulate(problem).peak * 2 // 5
    found = search(problem, budget, work_limit=100_000)
    ranks = [(max(each.peak, budget), each.overhead) for each in found.improvements]
    assert ranks == sorted(set(ranks), reverse=True)
    assert ranks[-1] == (budget, found.extra / problem.base_cost)


@pytest.mark.parametrize("backend", ["z3", "cpsat"])
def test_the_encoding_alone_improves_on_its_warm_start(backend):
    problem = uneven_chain(11, 6)
    budget = simulate(problem).peak * 6 // 10
    found = search(problem, budget, method="solver", backend=backend, work_limit=10**8)
    assert found.optimal and found.extra == search(problem, budget).extra
    assert {each.stage for each in found.improvements} == {"greedy", "encoding"}


@pytest.mark.parametrize("backend", ["z3", "cpsat"])
def test_large_weights_are_exact_to_the_byte(backend):
    big = 2**40
    tasks = [Task(big + 1, [], [0]), Task(big, [], [1]), Task(0, after=[0, 1], workspace=big)]
    tasks += [Task(0, [0], after=[2]), Task(0, [1], after=[2])]
    problem = Problem(tasks, [big, big - 1])
    for budget, extra in ((2 * big, big), (2 * big - 1, big + 1), (2 * big - 2, 2 * big + 1)):
        found = search(problem, budget, keep_order=True, method="solver", backend=backend)
        assert found.peak <= budget and found.bound <= extra <= found.extra
        assert found.optimal


def test_gigabytes_do_not_raise_the_bound_above_the_optimum():
    g = 10**9
    reads = [(), (0,), (1, 0), (2, 1), (3,), (4, 3), (5, 0), (5, 0, 4), (6, 4, 3)]
    makes = [(0,), (1,), (2,), (3,), (4,), (5,), (), (6,), (7,)]
    costs, rooms = [1, 2, 2, 1, 0, 7, 1, 3, 3], [0, 0, 4 * g, 4 * g, 15 * g + 2, 0, 15 * g, 0, 0]
    tasks = list(map(Task, costs, reads, makes, rooms))
    sizes = [3 * g + 2, g + 1, 5 * g + 1, 9 * g + 2, 3 * g + 2, 2 * g + 2, 8 * g + 1, g]
    problem, budget = Problem(tasks, sizes), 27_357_333_290
    assert lower_bound(problem, budget, keep_order=True).extra == cheapest(problem, budget, True)


def test_the_bound_of_an_impossible_budget_is_not_used_for_larger_ones():
    chain = training_chain(4)
    problem = Problem([replace(task, max_runs=2) for task in chain.tasks], chain.sizes)
    index = DependenceIndex(problem, keep_order=True)
    state = Search(index, index.measure(range(8)), 0, "solver", "cpsat", repeatable=True)
    state.bound = Bound(100)  # True of its budget of 0, as any bound is.
    state.run(Limits(10**7), 0, lambda: None)
    assert cheapest(problem, state.peak_bound - 1, True) == math.inf
    assert "encoding" in {each.stage for each in state.improvements}
