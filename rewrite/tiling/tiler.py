"""One graph under its tilings: writing each out once, and recording and restoring it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from factfold.ir import FactfoldError, FileError, Graph, Node, PathLike, read_json
from factfold.solver import (
    BudgetError,
    GraphBudgetError,
    MemoryModel,
    Plan,
    PlanError,
    TiledRegion,
    Tiling,
    check_plan,
    load_plan,
)

from .candidates import MOST_TILES, Candidate, Candidates
from .regions import TileIndex, TileRegion
from .unrolling import unroll
from .writer import TileWriter


@dataclass(frozen=True, eq=False)
class Variant:
    """The graph under one tiling. ``pieces`` names the tiles of each tiled node and value."""

    model: MemoryModel
    regions: tuple[TiledRegion, ...] = ()
    pieces: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Tiler:
    """Makes the variants of one model. ``shape`` is the one at which they are planned.

    A subclass may rewrite the graph before it is tiled, and lower the tiled graph in its own way.
    """

    def __init__(self, model: MemoryModel, shape: Mapping[str, int] | None = None) -> None:
        self.model, self.shape = model, shape
        self.untiled = Variant(model)
        self.described: dict[object, Node] = {}
        self._variants: dict[tuple[TiledRegion, ...], Variant] = {}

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

    def wishes_for(self, variant: Variant, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the planner's options that name nodes, with tiles in the place of tiled ones."""
        if variant is self.untiled:
            return {}
        names = {x.name for node in variant.model.graph.nodes for x in (node, *node.outputs)}

        def tiles(entries: Iterable[Any]) -> list[str]:
            stated = (getattr(entry, "name", entry) for entry in entries)
            both = (each for name in stated for each in (name, *variant.pieces.get(name, ())))
            return [name for name in both if name in names]

        wishes: dict[str, Any] = {}
        for key in ("keep", "discard"):
            if isinstance(given := options.get(key), Mapping):
                wishes[key] = {label: tiles(group) for label, group in given.items()}
            elif given:
                wishes[key] = {getattr(x, "name", x): tiles([x]) for x in sorted(given, key=str)}
        if isinstance(caps := options.get("max_runs"), Mapping):
            wishes["max_runs"] = {name: most for x, most in caps.items() for name in tiles([x])}
        return wishes

    @cached_property
    def index(self) -> TileIndex:
        graph = self.prepare()
        delivered = {name for part in self.model.parts or () for name in part}
        values = (value.name for node in graph.nodes for value in node.outputs)
        return TileIndex(graph, self.shape, delivered.intersection(values))

    @cached_property
    def candidates(self) -> Candidates:
        return self.find_candidates()

    @cached_property
    def unplanned(self) -> Plan:
        return check_plan(self.model, shape=self.shape)

    @cached_property
    def result_bytes(self) -> int:
        """The bytes that the graph holds at its end."""
        places = filter(None, (self.model.locate(v.name) for v in self.model.graph.outputs))
        held = {buffer for _, buffers in places for buffer in buffers}
        return sum(self.unplanned.trace.sizes[buffer] for buffer in held)

    def variant(self, candidate: Candidate) -> Variant:
        """Return the graph under a tiling."""
        regions = tuple(
            TiledRegion(r.seed.name, r.dim, count, r.largest, self.label(r), tuple(r.joins))
            for r, count in candidate
        )
        if regions not in self._variants:
            graph, pieces = unroll(self.index, candidate, self.described)
            is_same = graph is self.model.graph
            made = self.untiled if is_same else Variant(self.lower(graph), regions, pieces)
            self._variants[regions] = made
        return self._variants[regions]

    def restore(self, tiling: Tiling | None) -> Variant:
        """Return the graph under a recorded tiling, or raise ``PlanError`` if it does not apply."""
        if tiling is None or not tiling.rewritten:
            return self.untiled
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
        return self.variant(candidate)

    def load(self, path: PathLike) -> Plan:
        """Read and check a plan of this model, tiled again as the file records."""
        try:
            model = self.restore(Tiling.decode(read_json(path))).model
        except FactfoldError as error:
            raise FileError(f"{path}: {error}") from error
        return load_plan(path, model)

    def record(self, variant: Variant, found: Plan, reason: str) -> Plan:
        """Return a variant's plan, with its costs as shares of the untiled graph's."""
        base, is_rewritten = self.unplanned.trace.base_cost, variant is not self.untiled
        source = self.model.graph.fingerprint, dict(found.shape), base, self.unplanned.peak
        bound = found.lower_bound
        if is_rewritten and base:
            bound = max((1 + bound) * found.trace.base_cost / base - 1, 0.0)
        found = replace(found, tiling=Tiling(variant.regions, reason, is_rewritten, *source))
        return replace(found, lower_bound=min(bound, found.overhead))
