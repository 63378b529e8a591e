"""A checked schedule for a graph, what it costs, and its file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from textwrap import indent
from typing import Any

from factfold.ir import (
    Displayable,
    FactfoldError,
    FileError,
    Graph,
    PathLike,
    check_format,
    format_bytes,
    is_fingerprint_of,
    json_field,
    parse_budget,
    read_json,
    require_graph,
    write_json,
)

from ..packing.buffer import Buffer
from ..packing.placement import Placement
from .errors import PlanError
from .lowering import PartSchedules
from .model import MemoryModel, MemoryTrace, Parts, Shape, as_model
from .provenance import describe_search, read_search
from .search.results import Improvement, good_enough
from .tiling import TiledRegion, Tiling

_VERSION = 2  # Version 1 had no tiling, no wishes and no record of the search.
_BOUND_DEPENDS_ON = ("fingerprint", "parts", "shape", "budget", "keep_order")


@dataclass(frozen=True, repr=False)
class Plan(Displayable):
    """An order of nodes, recomputations included, checked to stay within ``budget`` bytes.

    No schedule within the budget has an ``overhead`` below ``lower_bound``; with ``keep_order``,
    none that keeps the order of first runs. Both are fractions of the graph's cost. After tiling,
    ``graph`` is the tiled graph and the bound covers no other, while overheads and the unplanned
    peak refer to the untiled one.
    """

    model: MemoryModel = field(compare=False)
    part_schedules: PartSchedules
    trace: MemoryTrace
    budget: int
    lower_bound: float = 0.0
    keep_order: bool = False
    stop_reason: str = "given"
    peak_bound: int | None = None
    """After a search for the smallest peak, a peak that no schedule goes below."""
    arena: Placement | None = None
    """An offset for each copy and workspace. Ids are (name, the step that makes it)."""
    tiling: Tiling | None = field(default=None, kw_only=True)
    """What was tiled and why, if tiling was considered."""
    wishes: tuple[str, ...] = field(default=(), kw_only=True)
    """What was asked beside the budget. The bounds cover only the schedules that grant it."""
    improvements: tuple[Improvement, ...] = field(default=(), kw_only=True, compare=False)
    """Each schedule that was the best so far, and the stage of the search that found it."""
    covered: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """The families of schedules in which a solver has proved that none is cheaper."""

    def __post_init__(self) -> None:
        if self.peak > self.budget:
            raise PlanError(
                f"step {self.peak_step}: {self.schedule[self.peak_step]!r} needs {self.peak} "
                f"bytes, which is over the budget of {self.budget}"
            )

    def __hash__(self) -> int:
        return hash((self.part_schedules, self.budget))

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def shape(self) -> Shape:
        return self.trace.shape

    @cached_property
    def schedule(self) -> tuple[str, ...]:
        """The name of the node that each step runs."""
        return tuple(chain.from_iterable(self.part_schedules))

    @property
    def memory(self) -> tuple[int, ...]:
        """The bytes in use at each step."""
        return self.trace.memory

    @cached_property
    def peak(self) -> int:
        return max(self.memory, default=0)

    @property
    def tiled_regions(self) -> tuple[TiledRegion, ...]:
        return self.tiling.regions if self.tiling else ()

    @cached_property
    def unplanned_peak(self) -> int:
        """The peak of running each node once, in the graph's order."""
        if self.tiling is not None:
            return self.tiling.source_peak
        return max(self.model.trace(self.model.reference, self.shape).memory, default=0)

    @property
    def overhead(self) -> float:
        base = self.tiling.source_cost if self.tiling else self.trace.base_cost
        return max(self.trace.base_cost - base + self.trace.extra_cost, 0) / base if base else 0.0

    @property
    def gap(self) -> float:
        """The most overhead that a better search could still save."""
        return max(self.overhead - self.lower_bound, 0.0)

    @property
    def optimal(self) -> bool:
        """Whether the overhead meets its bound, and a minimized peak its own.

        The overhead may be above by 0.001 points, or by 1% of the bound if that is less. Where
        tiling was considered, another tiling may be better unless nothing at all is spent.
        """
        is_unbeatable = self.peak_bound is None and not self.overhead
        return self._meets_bounds and (self.tiling is None or is_unbeatable)

    @property
    def verdict(self) -> str:
        """How near the plan is known to be to the best, in words."""
        if self.optimal:
            return "optimal"
        own = "optimal" if self._meets_bounds else f"gap {100 * self.gap:.3g} points"
        if self.tiling is None:
            return own
        scope = "for this tiling" if self.tiling.rewritten else "without tiling"
        return f"{own} {scope}; the bound does not cover other tilings"

    @property
    def _meets_bounds(self) -> bool:
        is_lowest = self.peak_bound is None or self.peak <= self.peak_bound
        return is_lowest and self.overhead <= good_enough(self.lower_bound, 1)

    @cached_property
    def repeats(self) -> tuple[int, ...]:
        """The steps that run a node again."""
        first: dict[str, int] = {}
        return tuple(i for i, name in enumerate(self.schedule) if first.setdefault(name, i) != i)

    @property
    def peak_step(self) -> int:
        return self.memory.index(self.peak) if self.memory else 0

    @property
    def alive_at_peak(self) -> dict[str, int]:
        return self.alive_at(self.peak_step)

    def alive_at(self, step: int) -> dict[str, int]:
        """Return the bytes of each value in memory at a step, largest first, without workspace."""
        sizes, names = self.trace.sizes, self.model.buffer_names
        alive = (buffer for buffer, first, last in self.trace.lifetimes if first <= step <= last)
        return {names[buffer]: sizes[buffer] for buffer in sorted(alive, key=lambda b: -sizes[b])}

    def save(self, path: PathLike) -> None:
        """Write it as JSON for ``load_plan``."""

        save_plan(self, path)

    def __repr__(self) -> str:
        return (
            f"<Plan {self.graph.name}: {len(self.schedule)} steps, peak {format_bytes(self.peak)}, "
            f"{self.overhead:.2%} extra compute>"
        )

    def __str__(self) -> str:
        share = f", {self.peak / self.unplanned_peak:.1%} of" if self.unplanned_peak else ","
        verdict = self.verdict
        lines = [
            f"plan for {self.graph.name}: {len(self.schedule)} steps, {len(self.repeats)} repeats",
            f"  peak {format_bytes(self.peak)} in a budget of {format_bytes(self.budget)}"
            f"{share} the unplanned {format_bytes(self.unplanned_peak)}",
            f"  extra compute {self.overhead:.3%}, lower bound {self.lower_bound:.3%} ({verdict})",
        ]
        if self.peak_bound:
            scope = "" if self.tiling is None else " of this graph"
            lines.append(f"  no peak{scope} is below {format_bytes(self.peak_bound)}")
        if self.tiling is not None:
            lines.append(indent(str(self.tiling), "  "))
        if self.arena is not None:
            lines.append(f"  fits an arena of {format_bytes(self.arena.height)}")
        search = describe_search(self.improvements, self.wishes, self.covered)
        lines += (f"  {topic}: {text}" for topic, text in search.items())
        return "\n".join(lines)


def check_plan(
    graph: Graph | MemoryModel,
    schedule: Sequence[str] | Sequence[Sequence[str]] | None = None,
    budget: int | str | None = None,
    *,
    parts: Parts | None = None,
    shape: Shape | None = None,
) -> Plan:
    """Return a given schedule as a plan, or raise PlanError at the first step that breaks a rule.

    ``schedule`` is node names, or one list of them for each part; by default it is the graph's
    own order. Nothing is searched, so the lower bound is 0.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", [10]), name="y")
    >>> check_plan(b.build(b.apply("exp", y, name="z")), ["x", "y", "y", "z"]).memory
    (0, 40, 40, 80)
    """
    model = as_model(graph, parts)
    schedules = model.reference if schedule is None else _by_part(schedule)
    trace = model.trace(schedules, shape)
    if budget is None:
        return Plan(model, schedules, trace, max(trace.memory, default=0))
    unplanned = check_plan(model, shape=shape).peak if "%" in str(budget) else 0
    return Plan(model, schedules, trace, parse_budget(budget, unplanned))


def _by_part(schedule: Sequence[str] | Sequence[Sequence[str]]) -> PartSchedules:
    if not isinstance(schedule, list | tuple):
        raise PlanError(f"a schedule is a list of node names, not {type(schedule).__name__}")
    if schedule and all(isinstance(part, list | tuple) for part in schedule):
        return tuple(map(tuple, schedule))
    return (tuple(schedule),)


def arena_buffers(plan: Plan) -> tuple[Buffer, ...]:
    """Return what a plan needs room for: each copy of a value, and each step's workspace."""
    names, trace = plan.model.buffer_names, plan.trace
    copies = [
        Buffer((names[buffer], first), first, last + 1, trace.sizes[buffer])
        for buffer, first, last in trace.lifetimes
    ]
    workspaces = [
        Buffer((f"workspace of {plan.schedule[step]}", step), step, step + 1, size)
        for step, size in enumerate(trace.workspaces)
        if size
    ]
    return (*copies, *workspaces)


def save_plan(plan: Plan, path: PathLike) -> None:
    arena = plan.arena and {
        "alignment": plan.arena.alignment,
        "offsets": [[*id_, offset] for id_, offset in plan.arena.offsets.items()],  # type: ignore[misc]
    }
    fields = {
        "graph": plan.graph.name,
        "fingerprint": plan.graph.fingerprint,
        "parts": plan.model.parts,
        "shape": dict(plan.shape),
        "budget": plan.budget,
        "keep_order": bool(plan.keep_order),
        "peak": plan.peak,
        "overhead": plan.overhead,
        "lower_bound": plan.lower_bound,
        "peak_bound": plan.peak_bound,
        "stop_reason": plan.stop_reason,
        "schedules": plan.part_schedules,
        "arena": arena,
        "tiling": plan.tiling and plan.tiling.encode(),
        "wishes": plan.wishes,
        "improvements": plan.improvements,
        "covered": plan.covered,
    }
    write_json(path, "plan", _VERSION, {**fields, "seal": _seal(fields)})


def load_plan(path: PathLike, graph: Graph | MemoryModel) -> Plan:
    """Read a plan that was saved for ``graph``, and check its schedule, budget and arena again.

    Peak and overhead are measured anew. The bounds are as recorded, and are dropped if they, or
    the question that they answer, have been edited. Any fault raises FileError.
    """
    document = read_json(path)
    check_format(document, "plan", _VERSION, path)
    known = graph if isinstance(graph, MemoryModel) else None
    source = graph.graph if isinstance(graph, MemoryModel) else graph
    try:
        return _decode(document, source, known)
    except FactfoldError as error:
        raise FileError(f"{path}: {error}") from error


def _decode(document: dict[str, Any], graph: Graph, model: MemoryModel | None) -> Plan:
    require_graph(graph)
    if not is_fingerprint_of(json_field(document, "fingerprint", str), graph):
        raise PlanError(
            f"this plan was made for another graph ({document.get('graph')!r}) or another version "
            f"of {graph.name!r}: plan again"
        )
    parts = json_field(document, "parts", list, None)
    if model is None or json.dumps(model.parts) != json.dumps(parts):
        model = MemoryModel(graph, parts)
    schedules, budget = json_field(document, "schedules", list), json_field(document, "budget", int)
    plan = check_plan(model, schedules, budget, shape=json_field(document, "shape", dict, None))
    if arena := json_field(document, "arena", dict, None):
        plan = replace(plan, arena=_placement(plan, arena))
    plan = replace(plan, tiling=Tiling.decode(document))
    if document.get("seal") != _seal(document):
        return plan
    return replace(
        plan,
        lower_bound=json_field(document, "lower_bound", float),
        peak_bound=json_field(document, "peak_bound", int, None),
        keep_order=json_field(document, "keep_order", bool),
        stop_reason=json_field(document, "stop_reason", str),
        **read_search(document),
    )


def _placement(plan: Plan, arena: dict[str, Any]) -> Placement:
    rows, alignment = json_field(arena, "offsets", list), json_field(arena, "alignment", int)
    if alignment < 1:
        raise PlanError("the arena's 'alignment' must be at least 1")
    if not all(isinstance(row, list) and list(map(type, row)) == [str, int, int] for row in rows):
        raise PlanError("each of the arena's 'offsets' must be [name, step, offset]")
    offsets: dict[Any, int] = {(name, step): offset for name, step, offset in rows}
    return Placement(arena_buffers(plan), offsets, plan.budget, alignment)


def _seal(fields: dict[str, Any]) -> str:
    """Return a checksum that ties the bounds to the question that they answer."""
    sealed = [fields.get(key) for key in (*_BOUND_DEPENDS_ON, "lower_bound", "peak_bound")]
    sealed += [fields["tiling"]] if fields.get("tiling") else []
    sealed += [{key: fields[key]} for key in ("wishes", "covered") if fields.get(key)]
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()[:16]
