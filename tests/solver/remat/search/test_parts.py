"""Each stage of the search against the simulator."""

import itertools
import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from factfold.solver import ScheduleError, simulate
from factfold.solver.limits import Limits
from factfold.solver.remat.search.backends import solve
from factfold.solver.remat.search.booleans import TRUE, Model, whole_costs
from factfold.solver.remat.search.dependences import DependenceIndex
from factfold.solver.remat.search.greedy import STYLES, greedy, prune
from factfold.solver.remat.search.loading import KERNEL
from factfold.solver.remat.search.neighbourhood import OptionalStep, encode_memory, improve
from tests.solver.remat.search.problems import problems, training_chain

seeds = st.integers(0, 10**6)
backends = pytest.mark.parametrize("backend", ["z3", "cpsat"])


def with_random_repeats(problem, rng, tries):
    schedule = list(range(len(problem.tasks)))
    for _ in range(tries):
        at = rng.randrange(len(schedule))
        trial = [*schedule[: at + 1], rng.choice(schedule[: at + 1]), *schedule[at + 1 :]]
        try:
            simulate(problem, trial)
        except ScheduleError:
            continue
        schedule = trial
    return schedule


@given(problems(5, 40), st.floats(0.2, 1), st.sampled_from(STYLES), seeds)
def test_greedy_keeps_every_rule_and_never_raises_the_peak(problem, share, style, seed):
    start = with_random_repeats(problem, random.Random(seed), 5)
    peak = simulate(problem, start).peak
    schedule = greedy(DependenceIndex(problem, True), start, int(peak * share), style, Limits())
    assert simulate(problem, schedule).peak <= peak
    assert list(dict.fromkeys(schedule)) == list(range(len(problem.tasks)))


@given(problems(5, 25), seeds)
def test_after_pruning_every_repeat_is_needed(problem, seed):
    dependences = DependenceIndex(problem, True)
    start = with_random_repeats(problem, random.Random(seed), 10)
    start = greedy(dependences, start, simulate(problem).peak * 2 // 3, STYLES[0], Limits())
    budget = simulate(problem, start).peak
    schedule = prune(dependences, start, budget, lambda: False)
    assert simulate(problem, schedule).peak <= budget
    for step in dependences.repeats(schedule):
        assert simulate(problem, schedule[:step] + schedule[step + 1 :]).peak > budget


@given(problems(3, 60), st.floats(0.3, 1), st.booleans(), seeds)
def test_the_kernel_keeps_every_rule_and_its_running_totals_are_exact(
    problem, share, keep_order, seed
):
    sweeps = KERNEL.get(lambda: False)
    from factfold.solver.remat.search.kernel import Struct

    dependences, budget = DependenceIndex(problem, keep_order), int(simulate(problem).peak * share)
    state = Struct(dependences, range(len(problem.tasks)), budget, seed)
    state.temperature, state.weight = 3.0, 0.3
    for _ in range(3):
        sweeps(state, 2, 1024)
        schedule = state.arrays["order"][: state.steps].tolist()
        usage = simulate(problem, schedule)
        assert state.extra == usage.cost - problem.base_cost
        assert state.excess == sum(max(used - budget, 0) for used in usage.memory)
        assert not keep_order or list(dict.fromkeys(schedule)) == list(range(len(problem.tasks)))
    best = dependences.measure(state.best_schedule())
    assert (max(best.peak, budget), best.extra) == (
        state.best_peak,
        pytest.approx(state.best_extra),
    )


@backends
@settings(max_examples=settings.default.max_examples // 2)
@given(problem=problems(6, 12), seed=seeds)
def test_the_encoding_agrees_with_trying_every_choice(backend, problem, seed):
    dependences, rng = DependenceIndex(problem, True), random.Random(seed)
    schedule = greedy(dependences, with_random_repeats(problem, rng, 2), 0, STYLES[0], Limits())
    repeats = dependences.repeats(schedule)[:6]
    assume(repeats)
    outcomes = []
    for count in range(len(repeats) + 1):
        for dropped in itertools.combinations(repeats, count):
            usage = simulate(problem, [t for s, t in enumerate(schedule) if s not in dropped])
            outcomes.append((usage.peak, usage.cost))
    budget = rng.choice(sorted({peak for peak, _ in outcomes})) - rng.choice((0, 0, 1))
    model = Model()
    steps = [OptionalStep(t, model.new() if s in repeats else TRUE) for s, t in enumerate(schedule)]
    encode_memory(model, dependences, steps, budget)
    model.objective = {x: problem.tasks[t].cost for t, x in steps if x != TRUE}
    answer = solve(model, backend, Limits(), 10**8)
    costs = [cost for peak, cost in outcomes if peak <= budget]
    assert answer.impossible == (not costs)
    if costs:
        usage = simulate(problem, [t for t, x in steps if x in answer.true])
        assert usage.peak <= budget
        assert usage.cost == min(costs)


@backends
def test_neighbourhood_search_alone_improves_a_poor_schedule(backend):
    dependences, rng = DependenceIndex(training_chain(12), True), random.Random(0)
    schedule = poor = greedy(dependences, range(24), 6, STYLES[1], Limits())
    for _ in range(6):
        schedule, _ = improve(dependences, schedule, 6, 12, backend, rng, Limits())
    assert dependences.measure(schedule).peak <= 6
    assert dependences.extra(schedule) < dependences.extra(poor)


@given(st.lists(st.floats(0, 1e30) | st.integers(0, 2**70), max_size=5))
def test_whole_costs_never_round_up(costs):
    whole, unit = whole_costs(costs)
    assert sum(whole) < 2**47
    assert all(n * unit <= cost < (n + 1) * unit for n, cost in zip(whole, costs, strict=True))
