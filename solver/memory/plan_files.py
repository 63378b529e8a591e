"""Saving plans as JSON, and checking them again on loading."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from factfold.ir import (
    FactfoldError,
    FileError,
    Graph,
    PathLike,
    check_format,
    read_json,
    write_json,
)

from ..packing.placement import Placement
from .arena import arena_buffers
from .errors import PlanError
from .model import MemoryModel
from .plans import Plan, check_plan

_VERSION = 1
_BOUND_DEPENDS_ON = ("fingerprint", "parts", "shape", "budget", "keep_order")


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
        "keep_order": plan.keep_order,
        "peak": plan.peak,
        "overhead": plan.overhead,
        "lower_bound": plan.lower_bound,
        "peak_bound": plan.peak_bound,
        "stop_reason": plan.stop_reason,
        "schedules": plan.part_schedules,
        "arena": arena,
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
    if isinstance(graph, Graph) and _field(document, "fingerprint", str) != graph.fingerprint:
        raise PlanError(
            f"this plan was made for another graph ({document.get('graph')!r}) or another version "
            f"of {graph.name!r}: plan again"
        )
    parts = _field(document, "parts", list, optional=True)
    if model is None or json.dumps(model.parts) != json.dumps(parts):
        model = MemoryModel(graph, parts)
    schedules, budget = _field(document, "schedules", list), _field(document, "budget", int)
    plan = check_plan(
        model, schedules, budget, shape=_field(document, "shape", dict, optional=True)
    )
    if arena := _field(document, "arena", dict, optional=True):
        plan = replace(plan, arena=_placement(plan, arena))
    if document.get("seal") != _seal(document):
        return plan
    return replace(
        plan,
        lower_bound=_field(document, "lower_bound", float, int),
        peak_bound=_field(document, "peak_bound", int, optional=True),
        keep_order=_field(document, "keep_order", bool),
        stop_reason=_field(document, "stop_reason", str),
    )


def _placement(plan: Plan, arena: dict[str, Any]) -> Placement:
    rows, alignment = _field(arena, "offsets", list), _field(arena, "alignment", int)
    if alignment < 1:
        raise PlanError("the arena's 'alignment' must be at least 1")
    if not all(isinstance(row, list) and list(map(type, row)) == [str, int, int] for row in rows):
        raise PlanError("each of the arena's 'offsets' must be [name, step, offset]")
    offsets: dict[Any, int] = {(name, step): offset for name, step, offset in rows}
    return Placement(arena_buffers(plan), offsets, plan.budget, alignment)


def _field(fields: dict[str, Any], key: str, *kinds: type, optional: bool = False) -> Any:
    value = fields.get(key)
    if type(value) not in kinds and not (optional and value is None):
        found = type(value).__name__ if key in fields else "nothing"
        raise PlanError(f"expected {kinds[0].__name__} for {key!r}, found {found}")
    return value


def _seal(fields: dict[str, Any]) -> str:
    """Return a checksum that ties the bounds to the question that they answer."""
    sealed = [fields.get(key) for key in (*_BOUND_DEPENDS_ON, "lower_bound", "peak_bound")]
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()[:16]
