"""One graph under its tilings: writing each out once, and recording and restoring it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from factfold.ir import Graph, Node
from factfold.solver import (
    BudgetError,
    GraphBudgetError,
    MemoryModel,
    Plan,
    PlanError,
    Sublinear,
    TiledRegion,
    Tiling,
    check_plan,
)

from .candidates import Candidate, Candidates
from .regions import TileIndex, TileRegion
from .unrolling import unroll
from .writer import TileWriter, names_in

Shape = Mapping[str, int] | None


@dataclass(frozen=True, eq=False)
class Variant:
    """The graph under one tiling. ``pieces`` names the tiles of each tiled node and value."""

    model: MemoryModel
    regions: tuple[TiledRegion, ...] = ()
    pieces: Mapping[str, Sequence[str]] = field(default_factory=dict)


class TileableModel(MemoryModel):
    """A model that is to be tiled by a subclass of ``Tiler``."""

    tiler: Tiler


class Tiler:
    """Makes the variants of one model, for any shapes.

    A subclass may rewrite the graph before it is tiled, and lower the tiled graph in its own way.
    """

    def __init__(self, model: MemoryModel) -> None:
        self.model, self.untiled = model, Variant(model)
        self.described: dict[object, Node] = {}
        self._written: dict[object, Variant] = {}
        self._index: TileIndex | None = None

    @staticmethod
    def of(model: MemoryModel) -> Tiler:
        return model.tiler if isinstance(model, TileableModel) else Tiler(model)

    def prepare(self) -> Graph:
        """Return the graph whose regions are tiled."""
        return TileWriter.library.decompose(self.model.graph)

    def lower(self, tiled: Graph, candidate: Candidate) -> MemoryModel:
        return MemoryModel(tiled, self.model.parts)

    def candidates(self, shape: Shape) -> Candidates:
        return Candidates(self.index(shape))

    def label(self, region: TileRegion) -> str:
        """What the report calls a region."""
        return f"{region.seed.name} ({region.seed.type})"

    def named(self, error: BudgetError, model: MemoryModel) -> GraphBudgetError:
        return GraphBudgetError.naming(error, model.task_names, model.buffer_names)

    def wishes_for(self, variant: Variant, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the planner's options that name nodes, with tiles in the place of tiled ones."""
        if variant is self.untiled:
            return {}
        names, source = names_in(variant.model.graph), names_in(self.model.graph)

        def tiles(entries: Iterable[Any]) -> list[str]:
            found = []
            for name in (getattr(entry, "name", entry) for entry in entries):
                found += [name] if name in names or name not in source else []
                found += (piece for piece in variant.pieces.get(name, ()) if piece in names)
            return found

        wishes: dict[str, Any] = {}
        for key in ("keep", "discard"):
            if isinstance(given := options.get(key), Mapping):
                wishes[key] = {k: tiles(x) for k, x in given.items()}
            elif isinstance(given, list):
                wishes[key] = {getattr(x, "name", x): tiles([x]) for x in given}
        if isinstance(caps := options.get("max_runs"), Mapping):
            wishes["max_runs"] = {name: most for x, most in caps.items() for name in tiles([x])}
        if isinstance(method := options.get("method"), Sublinear):
            wishes["method"] = replace(method, endpoints=tiles(method.endpoints))
        return wishes

    def index(self, shape: Shape) -> TileIndex:
        if self._index is None or self._index.shape != dict(shape or {}):
            graph = self.prepare() if self._index is None else self._index.graph
            delivered = {name for part in self.model.parts or () for name in part}
            values = (value.name for node in graph.nodes for value in node.outputs)
            self._index = TileIndex(graph, shape, filter(delivered.__contains__, values))
        return self._index

    def variant(self, candidate: Candidate, shape: Shape) -> Variant:
        """Return the graph under a tiling."""
        key = tuple((r.seed.name, r.dim, count, tuple(r.joins)) for r, count in candidate)
        if key not in self._written:
            graph, pieces = unroll(self.index(shape), candidate, self.described)
            is_same = graph is self.model.graph
            made = self.untiled if is_same else Variant(self.lower(graph, candidate), (), pieces)
            self._written[key] = made
        regions = tuple(
            TiledRegion(r.seed.name, r.dim, count, r.largest, self.label(r), tuple(r.joins))
            for r, count in candidate
        )
        return replace(self._written[key], regions=regions) if regions else self._written[key]

    def restore(self, tiling: Tiling | None) -> Variant:
        """Return the graph under a recorded tiling, or raise ``PlanError`` if it does not apply."""
        if tiling is None or not tiling.rewritten:
            return self.untiled
        index, candidate, taken = self.index(tiling.shape), [], set[str]()
        for saved in tiling.regions:
            seed = index.graph.value(saved.value)
            if not 0 <= saved.axis < len(seed.shape):
                raise PlanError(f"the tiling splits axis {saved.axis}, which ({seed}) lacks")
            joins = (join for join in saved.joins if join[0] not in taken)
            region = TileRegion.of(index, seed, saved.axis, joins)
            if not region.members or saved.count > region.most_tiles:
                raise PlanError(f"({seed}) has no room for {saved.count} tiles")
            candidate.append((region, saved.count))
            taken.update(region.members)
        return self.variant(candidate, tiling.shape)

    def record(self, variant: Variant, found: Plan, reason: str) -> Plan:
        """Return a variant's plan, with its costs as shares of the untiled graph's."""
        source = check_plan(self.model, shape=found.shape)
        base, bound = source.trace.base_cost, found.lower_bound
        if (is_rewritten := variant is not self.untiled) and base:
            bound = max((1 + bound) * found.trace.base_cost / base - 1, 0.0)
        about = self.model.graph.fingerprint, dict(found.shape), base, source.peak
        found = replace(found, tiling=Tiling(variant.regions, reason, is_rewritten, *about))
        return replace(found, lower_bound=min(bound, found.overhead))


def plan_again(plan: Plan, source: MemoryModel, budget: int | None, shape: Shape) -> Plan:
    """Check the schedule of a plan for ``source`` at another shape, under the same tiling."""
    found = check_plan(plan.model, plan.part_schedules, budget, shape=shape)
    if plan.tiling is None or not plan.tiling.rewritten:
        return found
    untiled = check_plan(source, shape=shape)
    costs = {"source_cost": untiled.trace.base_cost, "source_peak": untiled.peak}
    return replace(found, tiling=replace(plan.tiling, **costs))  # type: ignore[arg-type]
