"""The lower bound: solve the relaxation, see where its schedule overflows, and cut there too."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction

from .booleans import TRUE, solve, whole_costs
from .cuts import Relaxation, stage_ranges
from .limits import Meter
from .links import Links
from .results import Bound
from .simulator import ScheduleError, simulate

_MOST_VARIABLES = 60_000
_MOVES_PER_VARIABLE = 20
_MOST_SCANNED = 50_000  # Tasks, over all the candidates for the first cut.


def largest_step(links: Links) -> tuple[int, Bound]:
    """A floor under every peak, from the task that needs most for itself, and that reason."""
    if not links.tasks:
        return 0, Bound(0)
    index = max(range(len(links.tasks)), key=links.footprint)
    task = links.tasks[index]
    return links.footprint(index), _impossible(links, index, (*task.inputs, *task.outputs))


def smallest_cut(links: Links, task: int, meter: Meter) -> tuple[int, Bound]:
    """A floor under every peak, from what must be resident when a task first runs, and why."""
    relaxation = Relaxation(links, [task])
    terms = relaxation.memory(0)
    # The solver reports its floor as a float, so keep the sum within a float's precision.
    unit = 1 + (sum(size for _, size in terms) >> 50)
    relaxation.model.objective = {x: size // unit for x, size in terms if x != TRUE}
    answer = solve(relaxation.model, "cpsat", meter, max(meter.work_left, 0))
    true = answer.true or {TRUE}
    buffers = [buffer for buffer, x in relaxation.resident[0].items() if x in true]
    floor = links.footprint(task) + int(answer.floor) * unit
    return floor, _impossible(links, task, buffers)


def _impossible(links: Links, task: int, buffers: Sequence[int]) -> Bound:
    return Bound(math.inf, task, links.largest_first(buffers))


def _bytes_across(links: Links, cut: int) -> int:
    """The bytes that are made no later than a task, in every order, and read no sooner."""
    earliest, latest = stage_ranges(links, [cut])
    return sum(
        size
        for size, producer, readers in zip(links.sizes, links.producers, links.readers, strict=True)
        if not latest[producer] and any(earliest[reader] or reader == cut for reader in readers)
    )


class Bounder:
    """Raises the lower bound for one budget, a round at a time, until it is ``finished``."""

    def __init__(self, links: Links, budget: int) -> None:
        self.links, self.budget = links, budget
        self.bound = Bound(0)
        self.cuts: list[int] = []
        self.ranges = stage_ranges(links, self.cuts)
        self.newest = 0
        # Repeats that overflowed, each with the cut that ends its stage.
        self.probes: set[tuple[int, int]] = set()
        self.round_work = 2_000_000.0
        self.finished = not self._cut_first()

    def advance(self, best_extra: float | None, meter: Meter) -> list[int] | None:
        """Make one round, given the cost of a known schedule. Return the relaxation's schedule."""
        relaxation = Relaxation(self.links, self.cuts)
        model = relaxation.model
        meter.spent += _MOVES_PER_VARIABLE * model.variables
        for cut in range(len(self.cuts)):
            model.require_at_most(relaxation.memory(cut), self.budget)
        for task, cut in sorted(self.probes):
            relaxation.limit_run(task, self.cuts.index(cut), self.budget)
        costs, unit = whole_costs([task.cost for task in self.links.tasks])
        first_runs = relaxation.minimize_cost(costs)
        ceiling = math.inf
        if best_extra is not None:
            ceiling = first_runs + math.ceil(Fraction(best_extra) / unit)
            model.require_at_most(model.objective.items(), int(ceiling) - 1)
        answer = solve(model, "cpsat", meter, min(self.round_work, max(meter.work_left, 0)))
        floor = min(answer.floor, ceiling)
        if floor == math.inf:
            self.bound = smallest_cut(self.links, self.newest, meter)[1]
        else:
            extra = float((int(floor) - first_runs) * unit)
            if best_extra is not None:
                extra = min(extra, best_extra)
            if extra > self.bound.extra:
                self.bound = Bound(extra, self.newest)
        self.finished = answer.impossible
        if answer.true is None:
            self.round_work *= 2
            return None
        solved = floor >= sum(cost for x, cost in model.objective.items() if x in answer.true)
        schedule = relaxation.schedule(answer.true)
        try:
            valid, grown = True, self._cut_overflows(schedule)
        except ScheduleError as error:
            valid, grown = False, error.other is not None and self._add(error.other)
        self.finished = (solved and not grown) or model.variables > _MOST_VARIABLES
        if not solved:
            self.round_work *= 2
        return schedule if valid else None

    def _cut_first(self) -> bool:
        """Cut where the reference order overflows and reordering can help least."""
        links = self.links
        memory = simulate(links.problem, range(len(links.tasks))).memory
        over = [task for task, used in enumerate(memory) if used > self.budget]
        if not over:
            return False
        tried = [max(over, key=memory.__getitem__)]
        if not links.keep_order:
            tried += over[:: 1 + len(over) * len(links.tasks) // _MOST_SCANNED]
        self.newest = max(tried, key=lambda task: _bytes_across(links, task))
        return self._add(self.newest)

    def _cut_overflows(self, schedule: Sequence[int]) -> bool:
        """Add what the relaxation lacks to see the worst overflow; say whether there was any."""
        memory = simulate(self.links.problem, schedule).memory
        over = [step for step, used in enumerate(memory) if used > self.budget]
        firsts = sorted(self.links.first_steps(schedule))
        for step in sorted(over, key=lambda step: -memory[step]):
            at = bisect_left(firsts, step)
            cut = schedule[firsts[at]]
            grown = self._add(cut)
            if firsts[at] != step and cut in self.cuts:
                grown |= self._add(schedule[firsts[at - 1]])
                grown |= (schedule[step], cut) not in self.probes
                self.probes.add((schedule[step], cut))
            if grown:
                self.newest = cut
                return True
        return False

    def _add(self, cut: int) -> bool:
        """Cut at a task, unless that is done or the task has no fixed place among the cuts."""
        if cut in self.cuts or self.ranges[0][cut] != self.ranges[1][cut]:
            return False
        self.cuts = sorted([*self.cuts, cut])
        self.ranges = stage_ranges(self.links, self.cuts)
        return True
