"""Each relaxation, with any choice of what it looks at, against exhaustive search."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.solver import Problem, Task, lower_bound, minimize_peak, search, simulate
from factfold.solver.limits import Limits
from factfold.solver.remat.search import backends
from factfold.solver.remat.search.backends import solve
from factfold.solver.remat.search.dependences import DependenceIndex
from factfold.solver.remat.search.relaxation import Relaxation, stage_ranges
from factfold.solver.remat.search.reordering import ReorderingRelaxation, Step
from tests.solver.remat.search.problems import (
    cheapest,
    random_problem,
    training_chain,
    with_wishes,
)

RADII = (math.inf, math.inf, 0, 3)


def tight_case(rng, keep_order):
    """A problem, a budget at which it must recompute if there is such a one, and its optimum."""
    for _ in range(20):
        problem = random_problem(rng, rng.randint(6, 8), rng.choice((0, 0, 0.15)))
        budget = simulate(problem).peak - rng.choice((1, 2, 4, 6))
        problem = with_wishes(problem, rng) if rng.random() < 0.2 else problem
        dependences = DependenceIndex(problem, keep_order)
        if max(map(dependences.footprint, range(len(problem.tasks)))) <= budget:
            break
    return dependences, budget, cheapest(problem, budget, keep_order)


def stage_bound(dependences, budget, rng):
    tasks, points = range(len(dependences.tasks)), []
    for task in rng.sample(tasks, rng.randint(1, len(tasks))):
        earliest, latest = stage_ranges(dependences, points)
        points = sorted([*points, task]) if earliest[task] == latest[task] else points
    relaxation = Relaxation(dependences, points, rng.choice(RADII))
    for stage in range(len(points)):
        relaxation.model.require_at_most(relaxation.memory(stage), budget)
        for task in rng.sample(tasks, rng.randrange(len(tasks))):
            others = set(rng.sample(tasks, rng.choice((2, len(tasks)))))
            relaxation.limit_memory_within(task, stage, others, budget)
    for task in tasks:
        relaxation.limit_runs(task, dependences.tasks[task].max_runs or 99)
    first_runs = relaxation.minimize_cost([task.cost for task in dependences.tasks])
    return solve(relaxation.model, "cpsat", Limits(), 10**8).bound - first_runs


def order_bound(dependences, budget, rng):
    steps = [Step(task, kind) for task in range(len(dependences.tasks)) for kind in (True, False)]
    chosen = rng.sample(steps, rng.choice((4, len(steps))))
    relaxation = ReorderingRelaxation(dependences, chosen, budget, rng.choice(RADII))
    relaxation.minimize_cost([task.cost for task in dependences.tasks])
    return solve(relaxation.model, "cpsat", Limits(), 10**8).bound


@pytest.mark.parametrize("bound", [stage_bound, order_bound])
@settings(max_examples=settings.default.max_examples // 2)
@given(seed=st.integers(0, 10**9), keep_order=st.booleans())
def test_no_relaxation_is_above_the_optimum(bound, seed, keep_order):
    rng = random.Random(seed)
    dependences, budget, optimum = tight_case(rng, keep_order)
    assert bound(dependences, budget, rng) <= optimum


@pytest.mark.slow
@pytest.mark.parametrize("keep_order", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_no_bound_is_above_what_annealing_finds_in_a_wider_graph(seed, keep_order):
    rng = random.Random(seed)
    reads = (rng.sample(range(max(i - 14, 0), i), min(i, rng.randint(1, 3))) for i in range(28))
    tasks = [Task(rng.randint(1, 30), inputs, [i]) for i, inputs in enumerate(reads)]
    problem = Problem(tasks, [rng.randint(5, 40) for _ in tasks])
    options = {"keep_order": keep_order, "work_limit": 500_000, "backend": "none"}
    lowest = minimize_peak(problem, **options)
    budget = lowest.peak * 21 // 20
    found = search(problem, budget, start=lowest.schedule, **options)
    bound = lower_bound(problem, budget, keep_order=keep_order, work_limit=3_000_000)
    assert bound.extra <= found.extra


def two_branches():
    """Either branch can run first, but then its result is held across the other's peak."""
    branch = [Task(5, [], [0]), Task(5, [0], [1])]
    other = [Task(5, [], [2]), Task(5, [2], [3])]
    shrink = [Task(1, [1], [4]), Task(1, [3], [5])]
    ends = [Task(1, [4, 5], [6]), Task(1, [1, 6], [7]), Task(1, [3, 7], [8])]
    return Problem([*branch, *other, *shrink, *ends], [6, 4, 6, 4, 0, 0, 0, 0, 0])


def test_the_bound_learns_that_no_order_relieves_every_step():
    problem = two_branches()
    alone = Relaxation(DependenceIndex(problem, False), [1])
    alone.model.require_at_most(alone.memory(0), 10)
    first_runs = alone.minimize_cost([task.cost for task in problem.tasks])
    assert solve(alone.model, "cpsat", Limits(), 10**8).bound == first_runs
    assert lower_bound(problem, 10).extra == cheapest(problem, 10, False) > 0


@pytest.mark.parametrize("method", ["default", "solver"])
@pytest.mark.parametrize(("backend", "other"), [("z3", "_CpSat"), ("cpsat", "_Z3")])
def test_the_backend_solves_every_model(monkeypatch, method, backend, other):
    monkeypatch.setattr(backends, other, None)
    solution = search(training_chain(6), 4, method=method, backend=backend)
    assert solution.optimal and solution.bound > 0


def test_equal_sizes_are_counted_without_changing_the_optimum():
    count = 30
    tasks = [Task(1 + index % 7, [], [index]) for index in range(count)]
    tasks += [Task(0, after=range(count), workspace=25)]
    tasks += [Task(0, [index], after=[count]) for index in range(count)]
    cheapest_three = 3
    assert lower_bound(Problem(tasks, [10] * count), 10 * count).extra == cheapest_three
