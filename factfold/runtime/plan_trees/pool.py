"""The plans made so far, and the choice of a few that serve sampled shapes best."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from factfold.ir import Term, const, free_variables, substitute
from factfold.solver import MemoryModel, Plan, ShapeRange, SymbolicPeak, symbolic_peak

_SAMPLES = 4000

Shape = dict[str, int]


@dataclass(eq=False)
class PlanCandidate:
    """A plan, with whether it fits and what its recomputations cost at each sample."""

    plan: Plan
    peak: SymbolicPeak
    fits: NDArray[np.bool_]
    extra: NDArray[np.float64]
    witnesses: set[int]  # The numbers of those that it fits.


class Pool:
    """Samples stand for the range when plans are compared. They decide speed, never safety.

    Witnesses are shapes that the prover found uncovered; any choice must fit them all.
    """

    def __init__(self, unplanned: Plan, shapes: ShapeRange, budget: int, seed: int) -> None:
        self.shapes, self.budget = shapes, budget
        self.samples = [*shapes.sample(_SAMPLES, seed), dict(unplanned.shape)]
        self.witnesses: list[Shape] = []
        self.candidates: list[PlanCandidate] = []
        self.model = model = unplanned.model
        self._costs: dict[Term, NDArray[np.float64]] = {}
        self._base_cost = self._cost(model, model.task_names)
        self.unplanned = self.add(unplanned)

    def add(self, plan: Plan) -> PlanCandidate:
        peak = symbolic_peak(plan, self.shapes)
        fits = self.shapes.values([peak.term], self.samples)[0] <= self.budget
        extra = self._cost(plan.model, (plan.schedule[step] for step in plan.repeats))
        if plan.model is not self.model:  # It is tiled, which is never quite free.
            extra += np.maximum(self._cost(plan.model, plan.model.task_names) - self._base_cost, 1)
        fitted = {n for n, shape in enumerate(self.witnesses) if peak.at(shape) <= self.budget}
        self.candidates.append(PlanCandidate(plan, peak, fits, extra, fitted))
        return self.candidates[-1]

    def add_witness(self, shape: Shape) -> None:
        for candidate in self.fitting(shape):
            candidate.witnesses.add(len(self.witnesses))
        self.witnesses.append(shape)

    def fitting(self, shape: Shape) -> list[PlanCandidate]:
        """Return the candidates that fit at a shape, cheapest first."""
        return _ranked([c for c in self.candidates if c.peak.at(shape) <= self.budget])

    def by_pressure(self, shares: Sequence[float]) -> list[Shape]:
        """Return cost-weighted quantiles, by unplanned peak, of the samples that need a plan."""
        peaks = self.shapes.values([self.unplanned.peak.term], self.samples)[0]
        order = np.argsort(peaks, kind="stable")
        order = order[~self.unplanned.fits[order]]
        if not len(order):
            return []
        weight = np.cumsum(self._base_cost[order] + 1e-9)
        picks = order[np.searchsorted(weight, np.array(shares) * weight[-1])]
        return [self.samples[pick] for pick in dict.fromkeys(picks.tolist())]

    def choose(self, most: int) -> list[PlanCandidate]:
        """Return at most so many candidates, cheapest first, that serve the samples best.

        One that recomputes nothing wherever the graph fits as it is stays, if coverage allows.
        """
        chosen = self._improved(self._free_of_cost(), most)
        return chosen if self.covers_witnesses(chosen) else self._improved([], most)

    def covers_witnesses(self, chosen: Sequence[PlanCandidate]) -> bool:
        return not self._loss(chosen)[0]

    def _free_of_cost(self) -> list[PlanCandidate]:
        limits = self.unplanned.peak.limits(self.budget)
        if self.shapes.find(*limits).status == "proved":
            return []
        free = _ranked([c for c in self.candidates if not c.extra.any()])
        wider = (c for c in free if c.peak.prove_within(self.budget, *limits))
        return [next(wider, self.unplanned)]

    def _improved(self, pinned: list[PlanCandidate], most: int) -> list[PlanCandidate]:
        """Add the best candidate, or swap one for another, for as long as that helps."""
        chosen: list[PlanCandidate] = []
        while True:
            kept = [[c for c in chosen if c is not dropped] for dropped in chosen]
            if len(pinned) + len(chosen) < most:
                kept.append(chosen)
            trials = [[*rest, new] for rest in kept for new in self.candidates if new not in chosen]
            best = min([chosen, *trials], key=lambda trial: self._loss([*pinned, *trial]))
            if best is chosen:
                return _ranked([*pinned, *chosen])
            chosen = best

    def _loss(self, chosen: Sequence[PlanCandidate]) -> tuple[int, int, float]:
        """Count the witnesses and samples that none fits, and what the other samples pay."""
        waiting, cost = np.ones(len(self.samples), bool), 0.0
        for candidate in _ranked(chosen):
            cost += float(candidate.extra @ (waiting & candidate.fits))
            waiting &= ~candidate.fits
        fitted = set[int]().union(*(candidate.witnesses for candidate in chosen))
        return len(self.witnesses) - len(fitted), int(waiting.sum()), cost

    def _cost(self, model: MemoryModel, names: Iterable[str]) -> NDArray[np.float64]:
        """The cost at each sample of running the named nodes."""
        cost_of = dict(zip(model.task_names, model.costs, strict=True))
        runs = Counter(cost_of[name] for name in names if name in cost_of)
        if terms := [term for term in runs if term not in self._costs]:
            # A count that no size depends on, such as a loop's, has no range and is taken as 1.
            free = free_variables(*terms).items()
            ones = {name: const(1, v.sort) for name, v in free if name not in self.shapes.symbols}
            values = self.shapes.values([substitute(term, ones) for term in terms], self.samples)
            self._costs.update(zip(terms, (row.astype(float) for row in values), strict=True))
        total = np.zeros(len(self.samples))
        for term, count in runs.items():
            total += count * self._costs[term]
        return total


def _ranked(candidates: Sequence[PlanCandidate]) -> list[PlanCandidate]:
    return sorted(candidates, key=lambda c: (c.extra.sum(), -c.fits.sum()))
