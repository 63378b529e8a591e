"""Neighbourhood search: a solver chooses among some current recomputations and some new ones.

The new ones relieve tight steps, or come from another schedule that the search has found.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...limits import Limits
from .backends import Goal, solve
from .booleans import FALSE, TRUE, Model, whole_costs
from .dependences import DependenceIndex
from .simulator import simulate

# How many recomputations to free, and to offer, in the first round. The number then adapts.
FIRST_SIZE = {"cpsat": 50.0, "z3": 8.0}
# Few large rounds gain more than many small ones, where the search has the work for them.
MOST_ROUND_WORK = 2_500_000
_MOVES_PER_STEP = 30


class OptionalStep(NamedTuple):
    """A step of the schedule, or one on offer. ``runs`` is its literal."""

    task: int
    runs: int


def improve(
    dependences: DependenceIndex,
    schedule: Sequence[int],
    budget: int,
    size: float,
    backend: str,
    rng: random.Random,
    limits: Limits,
) -> tuple[Sequence[int], float]:
    """Make one round on a schedule that fits. Return one no dearer, and the next round's size."""
    freed = set(_some_of(dependences.repeats(schedule), round(size), rng))
    offers = _offers(dependences, schedule, budget, round(size), rng)
    before = limits.spent
    better = _choose(dependences, schedule, budget, freed, offers, backend, limits)
    easy = limits.spent - before < _round_work(limits) / 2 + _MOVES_PER_STEP * len(schedule)
    return better, min(size * 1.4, len(schedule)) if easy else max(size / 1.2, 4)


def recombine(
    dependences: DependenceIndex,
    schedule: Sequence[int],
    donors: Sequence[Sequence[int]],
    budget: int,
    backend: str,
    limits: Limits,
) -> Sequence[int]:
    """Return the cheapest mix of a schedule's recomputations and those of others.

    Annealing runs end with different parts of a plan right, and cannot exchange them.
    """
    first, latest = dependences.first_steps(schedule), dependences.repeat_limits(schedule)
    own = _by_next_first_run(dependences, schedule)
    others = [_by_next_first_run(dependences, donor).keys() for donor in donors]
    offers: dict[int, set[int]] = {}
    for task, follower in sorted(set().union(*others) - own.keys()):
        at = first[follower]
        while at and first[schedule[at - 1]] != at - 1 and schedule[at - 1] > task:
            at -= 1
        if first[task] < at <= latest[task]:
            offers.setdefault(at, set()).add(task)
    freed = {step for place, step in own.items() if any(place not in other for other in others)}
    if not freed:
        return schedule
    return _choose(dependences, schedule, budget, freed, offers, backend, limits)


def _round_work(limits: Limits) -> float:
    return min(limits.allowed, MOST_ROUND_WORK)


def _by_next_first_run(
    dependences: DependenceIndex, schedule: Sequence[int]
) -> dict[tuple[int, int], int]:
    """The step of each recomputation, by its task and the task of the next first run."""
    first, follower, steps = dependences.first_steps(schedule), None, {}
    for step in reversed(range(len(schedule))):
        if first[schedule[step]] == step:
            follower = schedule[step]
        elif follower is not None:
            steps[schedule[step], follower] = step
    return steps


def _choose(
    dependences: DependenceIndex,
    schedule: Sequence[int],
    budget: int,
    freed: set[int],
    offers: dict[int, set[int]],
    backend: str,
    limits: Limits,
) -> Sequence[int]:
    """Return a cheaper schedule that differs only in freed and offered steps, or else this one."""
    model = Model()
    steps = []
    for at, task in enumerate(schedule):
        steps += [OptionalStep(other, model.new()) for other in sorted(offers.get(at, ()))]
        steps.append(OptionalStep(task, model.new() if at in freed else TRUE))
    encode_memory(model, dependences, steps, budget)
    capped: dict[int, list[tuple[int, int]]] = {}
    for task, runs in steps:
        if dependences.tasks[task].max_runs:
            capped.setdefault(task, []).append((runs, 1))
    for task, terms in capped.items():
        model.require_at_most(terms, int(dependences.tasks[task].most_runs))
    costs, _ = whole_costs([task.cost for task in dependences.tasks])
    model.objective = {step.runs: costs[step.task] for step in steps if step.runs != TRUE}
    limits.spent += _MOVES_PER_STEP * len(steps)
    cheaper = Goal(most=sum(costs[schedule[at]] for at in freed) - 1)
    true = solve(model, backend, limits, _round_work(limits), cheaper).true
    return schedule if true is None else [step.task for step in steps if step.runs in true]


def encode_memory(
    model: Model, dependences: DependenceIndex, steps: Sequence[OptionalStep], budget: int
) -> None:
    """Require that the steps that run stay within the budget. Memory is exact.

    Walking backwards, a buffer is held into a step if that step reads it, or if it is held out
    of the step and the step does not make it. Most of those literals fold to constants.
    """
    held = [FALSE] * len(dependences.sizes)
    certain = 0
    uncertain: dict[int, int] = {}
    # Over a stretch with the same uncertain buffers, only the fullest step needs a sum.
    fullest = 0

    def close_stretch() -> None:
        nonlocal fullest
        if fullest:
            model.require_at_most(uncertain_terms(), budget - fullest + 1)
        fullest = 0

    def uncertain_terms() -> list[tuple[int, int]]:
        return [(literal, dependences.sizes[b]) for b, literal in uncertain.items()]

    def hold(buffer: int, literal: int) -> None:
        nonlocal certain
        if literal == held[buffer]:
            return
        if buffer in uncertain or literal not in (TRUE, FALSE):
            close_stretch()
            uncertain.pop(buffer, None)
        if literal not in (TRUE, FALSE):
            uncertain[buffer] = literal
        certain += dependences.sizes[buffer] * ((literal == TRUE) - (held[buffer] == TRUE))
        held[buffer] = literal

    first = dependences.first_steps([step.task for step in steps])
    for at, (index, runs) in reversed(list(enumerate(steps))):
        task = dependences.tasks[index]
        for buffer in task.drops if first[index] == at else ():
            model.require_any(-held[buffer])
        for buffer in task.inputs:
            hold(buffer, model.implied_by_any(held[buffer], runs))
        for buffer in task.outputs:
            hold(buffer, model.implied_by_both(held[buffer], -runs))
        own = task.workspace + sum(dependences.sizes[b] for b in task.outputs)
        if runs == TRUE:
            fullest = max(fullest, certain + own + 1)  # one more, so that 0 can mean no step
        else:
            model.require_at_most([*uncertain_terms(), (runs, own)], budget - certain)
    close_stretch()


def _some_of(repeats: Sequence[int], count: int, rng: random.Random) -> Sequence[int]:
    """Either scattered recomputations or consecutive ones, which tend to feed each other."""
    if len(repeats) <= count:
        return repeats
    if rng.random() < 0.3:
        return rng.sample(repeats, count)
    starts = [rng.randrange(len(repeats)) for _ in range(2)]
    return [repeats[(start + k) % len(repeats)] for start in starts for k in range(count // 2)]


def _offers(
    dependences: DependenceIndex,
    schedule: Sequence[int],
    budget: int,
    count: int,
    rng: random.Random,
) -> dict[int, set[int]]:
    """Tasks that could be recomputed in front of each step, to relieve a few tight steps."""
    memory = simulate(dependences.problem, schedule).memory
    limits = dependences.repeat_limits(schedule)
    typical = sum(dependences.sizes) / max(len(dependences.sizes), 1) + 1
    tight = sorted(
        range(len(memory)), key=lambda s: budget - memory[s] - rng.expovariate(1) * typical
    )
    targets = tight[: rng.randint(1, 3)]

    def price(gap: tuple[int, int, int]) -> float:
        cost = dependences.tasks[dependences.producers[gap[0]]].cost
        return cost / dependences.sizes[gap[0]] * rng.lognormvariate(0, 1)

    uses = dependences.uses(schedule)
    gaps = [
        (buffer, used, read)
        for buffer, used, read in _gaps(dependences, schedule, uses)
        if read <= limits[dependences.producers[buffer]] and any(used < s < read for s in targets)
    ]
    offers: dict[int, set[int]] = {}
    for buffer, _, read in sorted(gaps, key=price):
        if count <= 0:
            break
        group = offers.setdefault(read, set())
        count += len(group)
        level = [buffer]
        for _ in range(rng.choice((1, 2, 2, 3, 5))):
            tasks = {
                dependences.producers[b] for b in level if read <= limits[dependences.producers[b]]
            }
            group |= tasks
            inputs = [b for task in sorted(tasks) for b in dependences.tasks[task].inputs]
            level = [b for b in inputs if uses[b][-1] < read or rng.random() < 0.2][:4]
        count -= len(group)
    return offers


def _gaps(
    dependences: DependenceIndex, schedule: Sequence[int], uses: Sequence[Sequence[int]]
) -> Iterator[tuple[int, int, int]]:
    """Each buffer that is held while idle, from one use to the next read."""
    for buffer, steps in enumerate(uses):
        for used, read in pairwise(steps):
            if (
                read > used + 1
                and dependences.sizes[buffer]
                and schedule[read] != dependences.producers[buffer]
            ):
                yield buffer, used, read
