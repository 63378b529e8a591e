"""Choosing a tiling together with what to rematerialize.

Each candidate is written out and given the planner's greedy start, which prices its tiles and its
discards in one unit. The best gets the full search, and has to beat the untiled graph's plan.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from factfold.ir import UsageError, format_bytes, parse_budget
from factfold.solver import (
    DEFAULT_SECONDS,
    BudgetError,
    GraphBudgetError,
    Limits,
    Plan,
    check_plan,
    lower_bound,
    plan,
    with_wishes_listed,
)

from .candidates import Candidate, added_nodes
from .tiler import Tiler, Variant

# Of the time that is left.
_UNTILED_SHARE, _SCREENING_SHARE = 0.4, 0.5
# The nodes that tiling may add, for each of the graph's and beyond that: at all, and once it fits.
_MOST_NODES, _ENOUGH_NODES = (16, 3_000), (4, 1_500)
# A finer tiling must lower the peak or the cost by this share, or the search turns back.
_PROGRESS = 0.02
_FINAL_OPTIONS = ("arena", "alignment", "method", "backend")


class Trial(NamedTuple):
    """The best plan found for a variant, or why there is none."""

    variant: Variant
    outcome: Plan | GraphBudgetError

    @property
    def plan(self) -> Plan | None:
        return self.outcome if isinstance(self.outcome, Plan) else None


def plan_tiled(tiler: Tiler, budget: int | str | None, tile: bool | None, **options: Any) -> Plan:
    """Return the cheapest plan found. The options are those of the planner.

    With ``tile=None`` tiling is a last resort, tried only if no untiled plan is found.
    """
    return _Search(tiler, budget, options).run(tile)


class _Search:
    def __init__(self, tiler: Tiler, budget: int | str | None, options: dict[str, Any]) -> None:
        self.tiler, self.shape = tiler, options.pop("shape", None)
        self.unplanned = check_plan(tiler.model, shape=self.shape)
        self.budget = None if budget is None else parse_budget(budget, self.unplanned.peak)
        self.seconds, self.start = options.pop("time_limit", None), options.pop("start", None)
        self.options = with_wishes_listed(options)
        if self.seconds is None and options.get("work_limit") is None:
            self.seconds = DEFAULT_SECONDS
        self.limits = Limits.start(self.seconds)
        self.untiled: Trial | None = None
        self.tiled: list[Trial] = []

    def run(self, tile: bool | None) -> Plan:
        tiler, is_last_resort = self.tiler, tile is None and self.budget is not None
        if isinstance(self.start, Plan) and self.start.tiling and self.start.tiling.rewritten:
            self.tiled.append(self._resumed(self.start))
            self.start = None
        if tile is False or (is_last_resort and self._is_hopeless()):
            self.untiled = self._solve(tiler.untiled, 1.0, self.start)
            return self.untiled.plan or self._fail(self.untiled, tile)
        if not self._is_ruled_out():
            share = 1.0 if is_last_resort else _UNTILED_SHARE
            self.untiled = self._solve(tiler.untiled, share, self.start)
            if (found := self.untiled.plan) and is_last_resort:
                return found
            if found and found.stop_reason == "interrupted":
                return tiler.record(tiler.untiled, found, "the search was stopped")
            if found and self.budget is not None and not found.overhead:
                return tiler.record(tiler.untiled, found, "it fits without recomputing anything")
            if is_last_resort:
                self.limits = Limits.start(self.seconds)
        try:
            self._try_tilings()
        except KeyboardInterrupt:
            best = self._best([self.untiled, *self.tiled])
            if best is None or best.plan is None or self.options.get("arena"):
                raise
            found = replace(best.plan, stop_reason="interrupted")
            return tiler.record(best.variant, found, "the search was stopped")
        if self.untiled is None and not any(trial.plan for trial in self.tiled):
            self.untiled = self._solve(tiler.untiled, 1.0, self.start)
        best = self._best([self.untiled, *self.tiled])
        assert best is not None
        return tiler.record(best.variant, best.plan or self._fail(best, tile), self._reason(best))

    def _try_tilings(self) -> None:
        """Leave in ``tiled`` the best tiling's trial, if it may beat the untiled one."""
        left, candidates = self.limits.time_limit, self.tiler.candidates(self.shape)
        screening = Limits.start(left and left * _SCREENING_SHARE)
        goal = None if self._is_hopeless() else self.budget
        self._screen(candidates.local(goal), screening)
        self._screen(candidates.overall(goal, self.unplanned.peak), screening)
        best = self._best(self.tiled)
        if best is None or not self._may_beat(best.variant, self.untiled):
            self.tiled = []
        elif not self._is_hopeless():
            self.tiled = [self._solve(best.variant, 1.0, best.plan)]

    def _screen(self, family: Iterable[Candidate], limits: Limits) -> None:
        """Try ever finer tilings with the greedy start, for as long as they improve."""
        quick = {key: entry for key, entry in self.options.items() if key not in _FINAL_OPTIONS}
        quick |= {"work_limit": 0, "progress": False}
        base, last, misses = self.unplanned.trace.base_cost, (math.inf, math.inf), 0
        for candidate in family:
            trials = [self.untiled, *self.tiled]
            fits = self.budget is not None and any(trial and trial.plan for trial in trials)
            factor, more = _ENOUGH_NODES if fits else _MOST_NODES
            if added_nodes(candidate) > factor * len(self.tiler.model.graph.nodes) + more:
                return
            if self.tiled and limits.stopped() and (fits or self.limits.stopped()):
                return
            variant = self.tiler.variant(candidate, self.shape)
            if variant.model in (self.tiler.model, *(t.variant.model for t in self.tiled)):
                continue
            if not all(self._may_beat(variant, rival) for rival in trials):
                return
            self.tiled.append(trial := self._trial(variant, quick))
            peak, cost = self._rank(trial)
            is_lower = peak < (1 - _PROGRESS) * last[0]
            is_cheaper = peak <= last[0] and cost - base < (1 - _PROGRESS) * last[1]
            last, misses = (
                min(last, (peak, cost - base)),
                0 if is_lower or is_cheaper else misses + 1,
            )
            has_fitted = self.budget is not None and last[0] <= self.budget
            if misses > (0 if has_fitted else 1):
                return

    def _solve(self, variant: Variant, share: float, start: Plan | None) -> Trial:
        left = self.limits.time_limit
        return self._trial(
            variant, self.options | {"time_limit": left and left * share, "start": start}
        )

    def _trial(self, variant: Variant, options: Mapping[str, Any]) -> Trial:
        stated = {**options, **self.tiler.wishes_for(variant, options)}
        try:
            found = plan(variant.model, self.budget, shape=self.shape, **stated)
        except GraphBudgetError as error:
            return Trial(variant, error)
        return Trial(variant, found)

    def _resumed(self, start: Plan) -> Trial:
        assert start.tiling is not None
        if start.tiling.source != self.tiler.model.graph.fingerprint:
            raise UsageError("start is a tiled plan of another graph: leave it out")
        variant = self.tiler.restore(start.tiling)
        checked = check_plan(variant.model, start.part_schedules, shape=self.shape)
        wishes = {key: self.options[key] for key in self.options.keys() - _FINAL_OPTIONS}
        return self._trial(variant, wishes | {"start": checked, "work_limit": 0, "progress": False})

    def _rank(self, trial: Trial) -> tuple[float, float]:
        """Smaller is better: nearer to fitting, then cheaper."""
        if not isinstance(found := trial.outcome, Plan):
            if type(found.args[0]) is not BudgetError:  # No schedule makes the discards.
                return math.inf, math.inf
            return max(found.smallest_peak, (self.budget or 0) + 1), math.inf
        return max(found.peak, self.budget or 0), found.trace.base_cost + found.trace.extra_cost

    def _best(self, trials: Iterable[Trial | None]) -> Trial | None:
        return min(filter(None, trials), key=self._rank, default=None)

    def _is_ruled_out(self) -> bool:
        """Whether one operator of the untiled graph is too large for the budget by itself."""
        if self.budget is None or self.budget >= self.unplanned.peak:
            return False
        problem = self.tiler.model.problem(self.shape)
        return lower_bound(problem, self.budget, work_limit=0).impossible

    def _is_hopeless(self) -> bool:
        """Whether the results alone, which no tiling shrinks, are too large for the budget."""
        return self.budget is not None and self.budget < self._result_bytes()

    def _result_bytes(self) -> int:
        model = self.tiler.model
        places = filter(None, (model.locate(value.name) for value in model.graph.outputs))
        held = {buffer for _, buffers in places for buffer in buffers}
        return sum(self.unplanned.trace.sizes[buffer] for buffer in held)

    def _may_beat(self, variant: Variant, rival: Trial | None) -> bool:
        """Whether a variant would be the cheaper if it had to recompute nothing."""
        if rival is None or rival.plan is None or self.budget is None:
            return True
        return variant.model.problem(self.shape).base_cost < self._rank(rival)[1]

    def _reason(self, best: Trial) -> str:
        if best is self.untiled:
            return "no tiling that was tried is better"
        if self.untiled is None:
            return "one of the untiled operators alone needs more than the budget"
        if isinstance(found := self.untiled.outcome, GraphBudgetError):
            return f"the smallest untiled peak found is {format_bytes(found.smallest_peak)}"
        if self.budget is None:
            return f"the smallest untiled peak found is {format_bytes(found.peak)}"
        return f"the best untiled plan found takes {found.overhead:.2%} extra compute"

    def _fail(self, best: Trial, tile: bool | None) -> Plan:
        error = best.outcome
        assert isinstance(error, GraphBudgetError)
        cause, proved = error.args[0], self._is_hopeless()
        # A proof about one tiling says nothing of the others, tried or not.
        if tile is not False and type(cause) is BudgetError and (proved or self._has_tilings()):
            found, least = (cause.task, cause.buffers, cause.schedule), self._result_bytes()
            cause = BudgetError(cause.budget, cause.smallest_peak, proved, *found, least)
        elif error.conflict:
            raise error
        named = self.tiler.named(cause, best.variant.model)
        raise (named.blaming(error.conflict, proved, None) if error.conflict else named) from None

    def _has_tilings(self) -> bool:
        index = self.tiler.index(self.shape)
        return bool(self.tiled) or any(map(index.axes, index.graph.nodes))
