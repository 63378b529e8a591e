"""The search and its bounds against exhaustive search."""

import math

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from factfold.solver import BudgetError, lower_bound, minimize_peak, search, simulate
from tests.solver.remat.search.problems import cheapest, problems, training_chain

examples = settings.default.max_examples


def own_need(problem):
    return max(
        task.workspace + sum(problem.sizes[b] for b in (*task.inputs, *task.outputs))
        for task in problem.tasks
    )


def tight_budget(problem, share):
    """Below the reference order's peak, but not so low that a single step rules it out."""
    low, high = own_need(problem), simulate(problem).peak - 1
    assume(low <= high)
    return low + round(share * (high - low))


@given(problems(4, 8), st.floats(0, 1), st.booleans(), st.sampled_from(("z3", "cpsat")))
def test_bound_is_below_the_optimum_and_plan_above(problem, share, keep_order, backend):
    budget = tight_budget(problem, share)
    optimum = cheapest(problem, budget, keep_order)
    assert lower_bound(problem, budget, keep_order=keep_order).extra <= optimum
    try:
        solution = search(problem, budget, keep_order=keep_order, backend=backend)
    except BudgetError as error:
        assert optimum == math.inf or not error.proved
        assert simulate(problem, error.schedule).peak == error.smallest_peak > budget
        return
    usage = simulate(problem, solution.schedule)
    assert (usage.peak, usage.cost) == (solution.peak, solution.cost)
    assert solution.peak <= budget
    assert solution.bound <= optimum <= solution.extra == usage.cost - problem.base_cost
    assert solution.optimal == (solution.stop_reason == "optimal")
    if keep_order:
        assert list(dict.fromkeys(solution.schedule)) == list(range(len(problem.tasks)))


@settings(max_examples=examples // 4)
@given(problems(4, 7), st.booleans())
def test_no_schedule_is_below_the_peak_bound(problem, keep_order):
    assume(own_need(problem) < simulate(problem).peak)
    solution = minimize_peak(problem, keep_order=keep_order)
    assert solution.peak_bound <= solution.peak == simulate(problem, solution.schedule).peak
    assert cheapest(problem, solution.peak_bound - 1, keep_order) == math.inf
    assert solution.bound <= cheapest(problem, solution.peak, keep_order) <= solution.extra


@pytest.mark.parametrize("budget", [3, 4, 5])
def test_a_chain_is_solved_and_proved_even_where_tasks_run_many_times(budget):
    problem = training_chain(6)
    solution = search(problem, budget)
    assert solution.optimal
    assert solution.extra == cheapest(problem, budget, keep_order=False)
