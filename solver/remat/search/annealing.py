"""Simulated annealing: drives the compiled kernel in short slices, cooling between them."""

import random
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from ...limits import Limits
from .dependences import Candidate, DependenceIndex
from .loading import KERNEL

_SLICE_MOVES = 40_000
_LEAST_SLICES = 30
_BATCH = 256  # the kernel adjusts its weight once in so many moves


class Cooling(NamedTuple):
    """One kind of run. Temperatures are in units of the mean cost of a recomputation."""

    hot: float
    cold: float
    fitting_share: float
    length: float  # of the longest run so far
    fresh: bool = False  # whether to start over, and not from the best schedule


COOL = (Cooling(0.2, 0.03, 0.02, 1), Cooling(0.4, 0.04, 0.02, 1))
FROM_SUGGESTION = tuple(Cooling(0.3, 0.04, 0.05, length, fresh=True) for length in (0.1, 0.2, 0.6))
_WARM = Cooling(1, 0.1, 0.1, 0.3)
_HOT = (Cooling(2, 0.4, 0.3, 0.15), Cooling(2, 0.5, 0.5, 0.2, fresh=True))
_HOTTEST = (Cooling(4, 1.5, 0.3, 0.2), Cooling(3, 1, 0.5, 0.2, fresh=True))
_FEW_REPEATS = 16


def cooling_for(dependences: DependenceIndex, best: Candidate, turn: int) -> Cooling:
    """Take the kinds of run in turn.

    A plan with many recomputations gains most from long, cool runs that stay just over budget. One
    with few is often stuck in one order of the graph, and only one of many short, hot runs leaves
    it.
    """
    kinds = (*COOL, _WARM, *_HOT)
    if len(best.schedule) - len(dependences.tasks) <= _FEW_REPEATS and not dependences.keep_order:
        kinds = (_WARM, *_HOT, *_HOTTEST)
    return kinds[turn % len(kinds)]


def anneal(
    dependences: DependenceIndex,
    start: Candidate,
    reference: Candidate,
    budget: int,
    cooling: Cooling,
    rng: random.Random,
    limits: Limits,
) -> Iterator[tuple[list[int], bool, float]]:
    """Cool once, until the work or the time runs out. A fresh run begins at ``reference``.

    Yield each new best as (schedule, whether it fits, cost of recomputations).
    """
    sweeps = KERNEL.get(limits.stopped)
    if sweeps is None:
        return
    from .kernel import Struct

    scale = _cost_scale(dependences, start)
    hot, cold = scale * cooling.hot, scale * cooling.cold
    start = reference if cooling.fresh else start
    state = Struct(dependences, start.schedule, budget, rng.getrandbits(64))
    # A token cost keeps free tasks from being recomputed for nothing.
    token = scale / 5000
    state.arrays["cost"] += token
    state.best_peak = max(start.peak, budget)
    state.best_extra = start.extra + token * (len(start.schedule) - len(dependences.tasks))
    lightest = hot / (statistics.fmean(dependences.sizes or [1]) + 1)
    heaviest = 10 * (hot + state.arrays["cost"].max())
    state.weight, state.fitting_share = lightest, cooling.fitting_share
    limits.interrupt = lambda: setattr(state, "stop", 1)
    limits.spent += 5 * len(dependences.tasks)
    seconds = min(limits.seconds_left, 1e9)
    while limits.has_room():
        done = max(limits.spent / limits.allowed, 1 - limits.seconds_left / seconds)
        state.temperature = hot * (cold / hot) ** done
        moves = _BATCH * max(2, 3 * state.steps // _BATCH)
        count = max(1, int(min(_SLICE_MOVES, limits.allowed / _LEAST_SLICES) / moves))
        state.best_slots = 0
        sweeps(state, count, moves)
        limits.spent += count * moves
        # A chain stuck over budget freezes as its weight grows, so let it loose again.
        if not lightest * 1e-9 < state.weight < heaviest:
            state.weight = lightest / 30
        if state.best_slots:
            schedule = state.best_schedule()
            extra = state.best_extra - token * (len(schedule) - len(dependences.tasks))
            yield schedule, state.best_peak <= budget, extra


def _cost_scale(dependences: DependenceIndex, start: Candidate) -> float:
    """The recomputations of a good plan set the scale of the costs that matter."""
    repeats = len(start.schedule) - len(dependences.tasks)
    costs = [task.cost for task in dependences.tasks if task.cost] or [1]
    return start.extra / repeats if start.extra else statistics.median(costs)
