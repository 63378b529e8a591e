"""The units of search. Each runs in a worker thread and leaves what it finds in its Job."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from .annealing import Cooling, anneal
from .bounds import Bounder, smallest_cut
from .greedy import STYLES, Style, greedy
from .limits import Meter
from .links import Candidate, Links
from .neighbourhood import improve
from .results import Bound
from .simulator import simulate

Kind = Literal["greedy", "bound", "anneal", "solver"]


@dataclass
class Job:
    """Its results can be read at any moment, so nobody has to wait for a job that is cancelled."""

    kind: Kind
    links: Links
    start: Candidate
    goal: float
    """A cost of repeats at which there is no need to go on."""
    meter: Meter
    rng: random.Random
    found: Sequence[int] | None = None
    bound: Bound = field(default_factory=lambda: Bound(0))
    peak_floor: tuple[int, Bound] | None = None
    size: float | None = None

    def greedy(self, schedule: Sequence[int], budget: int, style: Style) -> None:
        self.found = greedy(self.links, schedule, budget, style, self.meter)

    def anneal(self, budget: int, cooling: Cooling) -> None:
        bests = anneal(self.links, self.start, budget, cooling, self.rng, self.meter)
        for schedule, fits, extra in bests:
            self.found = schedule
            if fits and extra <= self.goal:
                return

    def solve(self, budget: int, size: float, backend: str) -> None:
        schedule: Sequence[int] = self.start.schedule
        while self.meter.has_room():
            better, size = improve(
                self.links, schedule, budget, size, backend, self.rng, self.meter
            )
            self.size = size
            if better is not schedule:
                self.found = schedule = better
                if self.links.extra(schedule) <= self.goal:
                    return

    def raise_bound(self, bounder: Bounder) -> None:
        """One round of the bound. Its schedule is often a few repairs from the best."""
        fits = self.start.peak <= bounder.budget
        schedule = bounder.advance(self.start.extra if fits else None, self.meter)
        if bounder.bound.impossible:
            self.peak_floor = bounder.budget + 1, bounder.bound
        else:
            self.bound = bounder.bound
        if schedule is not None:
            self.found = schedule
            self.greedy(schedule, bounder.budget, self.rng.choice(STYLES))

    def raise_peak_floor(self, bounder: Bounder) -> None:
        """Try to prove that no peak is below the present one: by one cut, then by many."""
        if len(bounder.cuts) == 1:
            schedule = self.start.schedule
            step = simulate(self.links.problem, schedule).memory.index(self.start.peak)
            first = min(at for at in self.links.first_steps(schedule) if at >= step)
            self.peak_floor = smallest_cut(self.links, schedule[first], self.meter)
            if self.peak_floor[0] >= self.start.peak:
                return
        self.raise_bound(bounder)
        self.bound = Bound(0)  # it holds for another budget
