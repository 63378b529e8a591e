"""Choosing a tiling together with what to rematerialize.

Each candidate is written out and given the planner's greedy start, which prices its tiles and its
discards in one unit. The best gets the full search, and has to beat the untiled graph's plan.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from factfold.ir import Graph, Node, UsageError, format_bytes, parse_budget
from factfold.solver import (
    DEFAULT_SECONDS,
    BudgetError,
    GraphBudgetError,
    Limits,
    MemoryModel,
    Plan,
    PlanError,
    TiledRegion,
    Tiling,
    check_plan,
    lower_bound,
    plan,
)

from .candidates import MOST_TILES, Candidate, Candidates, added_nodes
from .regions import TileIndex, TileRegion
from .unrolling import unroll
from .writer import TileWriter

# Of the time that is left.
_UNTILED_SHARE, _SCREENING_SHARE = 0.4, 0.5
# The nodes that tiling may add: at all, and once some tiling fits.
_MOST_NODES, _ENOUGH_NODES = 60_000, 6_000
# A finer tiling must lower the peak or the cost by this share, or the search turns back.
_PROGRESS = 0.02
_NAMING_OPTIONS = ("keep", "discard")
_FINAL_OPTIONS = ("arena", "alignment", "method", "backend", "progress")


@dataclass(frozen=True, eq=False)
class Variant:
    """The graph under one tiling. ``pieces`` names the tiles of each tiled node and value."""

    model: MemoryModel
    regions: tuple[TiledRegion, ...] = ()
    pieces: Mapping[str, Sequence[str]] | None = None


@dataclass(frozen=True)
class Trial:
    """The best plan found for a variant within a budget, or why there is none."""

    variant: Variant
    outcome: Plan | GraphBudgetError

    @property
    def plan(self) -> Plan | None:
        return self.outcome if isinstance(self.outcome, Plan) else None

    def rank(self, budget: int | None) -> tuple[int, float]:
        """Smaller is better: nearer to fitting, then cheaper."""
        if not isinstance(found := self.outcome, Plan):
            return found.smallest_peak, math.inf
        return max(found.peak, budget or 0), found.trace.base_cost + found.trace.extra_cost


class Tiler:
    """Plans one model at one shape, under the tilings that its graph allows.

    A subclass may rewrite the graph before it is tiled, and lower the tiled graph in its own way.
    """

    def __init__(self, model: MemoryModel, shape: Mapping[str, int] | None = None) -> None:
        self.model, self.shape = model, shape
        self.untiled = Variant(model)
        self._variants: dict[tuple[TiledRegion, ...], Variant | None] = {}
        self._described: dict[object, Node] = {}

    def prepare(self) -> Graph:
        """Return the graph whose regions are tiled."""
        return TileWriter.library.decompose(self.model.graph)

    def lower(self, tiled: Graph) -> MemoryModel:
        return MemoryModel(tiled, self.model.parts)

    def find_candidates(self) -> Candidates:
        return Candidates(self.index)

    def label(self, region: TileRegion) -> str:
        """What the report calls a region."""
        return f"{region.seed.name} ({region.seed.type})"

    def named(self, error: BudgetError, model: MemoryModel) -> GraphBudgetError:
        return GraphBudgetError.naming(error, model.task_names, model.buffer_names)

    @cached_property
    def index(self) -> TileIndex:
        delivered = (name for part in self.model.parts or () for name in part)
        return TileIndex(self.prepare(), self.shape, delivered)

    @cached_property
    def candidates(self) -> Candidates:
        return self.find_candidates()

    @cached_property
    def unplanned(self) -> Plan:
        return check_plan(self.model, shape=self.shape)

    def plan(self, budget: int | str | None, *, last_resort: bool = False, **options: Any) -> Plan:
        """Return the cheapest plan found; the options are those of the planner.

        As a ``last_resort``, tiling is tried only if no untiled plan is found.
        """
        seconds, start = options.pop("time_limit", None), options.pop("start", None)
        if seconds is None and options.get("work_limit") is None:
            seconds = DEFAULT_SECONDS
        limits = Limits.start(seconds)
        limit = None if budget is None else parse_budget(budget, self.unplanned.peak)
        trials = [self._resumed(start, limit)] if isinstance(start, Plan) and start.tiling else []
        start = None if trials and trials[0].variant is not self.untiled else start

        def solve(variant: Variant, share: float, start: Plan | None) -> Trial:
            left = limits.time_limit
            timed = {**options, "time_limit": left and left * share}
            return self._trial(variant, limit, timed | {"start": start})

        is_ruled_out = limit is not None and self._is_ruled_out(limit)
        untiled = None
        if not is_ruled_out:
            untiled = solve(self.untiled, 1.0 if last_resort else _UNTILED_SHARE, start)
            if (found := untiled.plan) and last_resort:
                return found
            if found and (found.stop_reason == "interrupted" or (limit and not found.overhead)):
                return self.record(untiled, "the graph fits without recomputing anything")
        is_hopeless = limit is not None and self.candidates.kept_bytes > limit
        try:
            if not (is_hopeless and last_resort):
                limits = Limits.start(seconds) if last_resort else limits
                screening = Limits.start(limits.time_limit and limits.time_limit * _SCREENING_SHARE)
                self.screen(limit, options, screening, trials, untiled)
            best = min(trials, key=lambda trial: trial.rank(limit), default=None)
            if best and not is_hopeless and self._may_beat(best.variant, untiled, limit):
                trials = [solve(best.variant, 1.0, best.plan)]
            elif untiled:
                trials = [trial for trial in trials if not trial.plan]
        except KeyboardInterrupt:
            fitting = [trial for trial in (untiled, *trials) if trial and trial.plan]
            if not fitting or options.get("arena"):
                raise
            best = min(fitting, key=lambda trial: trial.rank(limit))
            return replace(self.record(best, "the search was stopped"), stop_reason="interrupted")
        if untiled is None and not any(trial.plan for trial in trials):
            untiled = solve(self.untiled, 1.0, start)
        best = min(filter(None, (untiled, *trials)), key=lambda trial: trial.rank(limit))
        if isinstance(best.outcome, GraphBudgetError):
            raise self._failure(best, best.outcome, is_proved=is_hopeless or not trials)
        return self.record(best, self._reason(best, untiled, limit))

    def screen(
        self,
        budget: int | None,
        options: Mapping[str, Any],
        limits: Limits,
        trials: list[Trial],
        untiled: Trial | None = None,
    ) -> None:
        """Add to ``trials`` the greedy plans of ever finer tilings, for as long as they improve."""
        quick = {key: entry for key, entry in options.items() if key not in _FINAL_OPTIONS}
        quick |= {"work_limit": 0, "time_limit": None, "progress": False}
        goal = budget if budget is not None and budget >= self.candidates.kept_bytes else None
        families = self.candidates.local(goal), self.candidates.overall(goal, self.unplanned.peak)
        for family in families:
            last, misses = (math.inf, math.inf), 0
            for candidate in family:
                fits = any(trial and trial.plan for trial in (untiled, *trials))
                most = _ENOUGH_NODES + 2 * len(self.index.positions) if fits else _MOST_NODES
                if added_nodes(candidate) > most or (fits and trials and limits.stopped()):
                    break
                variant = self.variant(candidate)
                if variant is None or any(trial.variant is variant for trial in trials):
                    continue
                rivals = (self._may_beat(variant, other, budget) for other in (untiled, *trials))
                if not all(rivals):
                    break
                trials.append(self._trial(variant, budget, quick))
                peak, cost = trials[-1].rank(budget)
                extra = cost - self.unplanned.trace.base_cost
                is_better = peak < (1 - _PROGRESS) * last[0] or (
                    peak <= last[0] and extra < (1 - _PROGRESS) * last[1]
                )
                last, misses = min(last, (peak, extra)), 0 if is_better else misses + 1
                is_done = budget is not None and last[0] <= budget
                if misses > (not is_done) or (is_done and not trials[-1].outcome.repeats):  # type: ignore[union-attr]
                    break

    def variant(self, candidate: Candidate) -> Variant | None:
        """Return the graph under a tiling, or None if that cannot be written out."""
        regions = tuple(
            TiledRegion(r.seed.name, r.dim, count, r.largest, self.label(r), tuple(r.joins))
            for r, count in candidate
        )
        if regions and regions not in self._variants:
            graph, pieces = unroll(self.index, candidate, self._described)
            self._variants[regions] = Variant(self.lower(graph), regions, pieces)
        return self._variants.get(regions)

    def restore(self, tiling: Tiling) -> Variant:
        """Return the graph under a recorded tiling, or raise ``PlanError`` if it does not apply."""
        candidate, taken = [], set[str]()
        for saved in tiling.regions:
            seed = self.index.graph.value(saved.value)
            if not 0 <= saved.axis < len(seed.shape):
                raise PlanError(f"the tiling splits axis {saved.axis}, which ({seed}) lacks")
            joins = (join for join in saved.joins if join[0] not in taken)
            region = TileRegion.of(self.index, seed, saved.axis, joins)
            if saved.count > min(region.most_tiles, MOST_TILES):
                raise PlanError(f"({seed}) has no room for {saved.count} tiles")
            candidate.append((region, saved.count))
            taken.update(region.members)
        return self.variant(candidate) or self.untiled

    def record(self, trial: Trial, reason: str) -> Plan:
        """Return a trial's plan, with its costs as shares of the untiled graph's."""
        found, base = trial.plan, self.unplanned.trace.base_cost
        assert found is not None
        source = self.model.graph.fingerprint, dict(found.shape), base, self.unplanned.peak
        tiling = Tiling(trial.variant.regions, reason, *source)
        bound = found.lower_bound
        if trial.variant is not self.untiled and found.tiling is None and base:
            bound = max((1 + bound) * found.trace.base_cost / base - 1, 0.0)
        found = replace(found, tiling=tiling)
        return replace(found, lower_bound=min(bound, found.overhead))

    def options_for(self, variant: Variant, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the planner's options, with tiles in the place of the tiled names in them."""
        renamed = dict(options)
        for key in _NAMING_OPTIONS:
            if variant.pieces and isinstance(entries := options.get(key), list | tuple | set):
                renamed[key] = list(_with_tiles(entries, variant))
        return renamed

    def _trial(self, variant: Variant, budget: int | None, options: Mapping[str, Any]) -> Trial:
        try:
            stated = self.options_for(variant, options)
            return Trial(variant, plan(variant.model, budget, shape=self.shape, **stated))
        except GraphBudgetError as error:
            return Trial(variant, error)

    def _resumed(self, start: Plan, budget: int | None) -> Trial:
        assert start.tiling is not None
        if start.tiling.source != self.model.graph.fingerprint:
            raise UsageError("start is a tiled plan of another graph: leave it out")
        variant = self.restore(start.tiling)
        checked = check_plan(variant.model, start.part_schedules, shape=self.shape)
        return self._trial(variant, budget, {"start": checked, "work_limit": 0, "progress": False})

    def _is_ruled_out(self, budget: int) -> bool:
        """Whether one operator of the untiled graph is too large for the budget by itself."""
        if budget >= self.unplanned.peak:
            return False
        return lower_bound(self.model.problem(self.shape), budget, work_limit=0).impossible

    def _may_beat(self, variant: Variant, rival: Trial | None, budget: int | None) -> bool:
        """Whether a variant would be the cheaper if it had to recompute nothing."""
        if rival is None or rival.plan is None or budget is None or rival.variant is variant:
            return True
        return variant.model.problem(self.shape).base_cost < rival.rank(budget)[1]

    def _reason(self, best: Trial, untiled: Trial | None, budget: int | None) -> str:
        if best.variant is self.untiled:
            return "no tiling that was tried is better"
        if untiled is None:
            return "one of the untiled operators alone needs more than the budget"
        if isinstance(found := untiled.outcome, GraphBudgetError):
            return f"the smallest untiled peak found is {format_bytes(found.smallest_peak)}"
        if budget is None:
            return f"the smallest untiled peak found is {format_bytes(found.peak)}"
        return f"the best untiled plan found takes {found.overhead:.2%} extra compute"

    def _failure(self, best: Trial, error: GraphBudgetError, is_proved: bool) -> GraphBudgetError:
        """A proof about one tiling says nothing of the others."""
        cause = error.args[0]
        if not is_proved and type(cause) is BudgetError:
            cause = BudgetError(*cause.args[:2], False, *cause.args[3:])
        return self.named(cause, best.variant.model)


def _with_tiles(entries: Iterable[Any], variant: Variant) -> Iterable[Any]:
    graph, pieces = variant.model.graph, variant.pieces or {}
    names = {x.name for node in graph.nodes for x in (node, *node.outputs)}
    for entry in entries:
        name = getattr(entry, "name", entry)
        yield from (each for each in (name, *pieces.get(name, ())) if each in names)
        if name not in pieces and name not in names:
            yield entry
