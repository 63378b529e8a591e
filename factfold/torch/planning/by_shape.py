"""Choosing a plan for each input shape as it comes."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import sympy

from factfold.ir import FactfoldError, FileError, Graph, UsageError, parse_budget
from factfold.solver import GraphBudgetError, MemoryModel, Plan, load_plan, plan

from ..frontend import Choice
from ..importer import to_graph
from ..measuring.footprints import Footprint, measure_footprints
from ..measuring.standins import kernel_settings
from ..measuring.timing import measure_costs
from ..programs.capture import Capture
from ..programs.program import Program, Size
from ..running.executable import Executable
from .report import describe_plan, tensor_labels

# The default effort, in moves of the search: the same step always gets the same plan.
_WORK_PER_TASK = 20_000
_MOST_WORK = 20_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to plan; `compile` describes each field."""

    budget: int | str
    costs: Literal["model", "measured"] = "model"
    time_limit: float | None = None
    work_limit: int | None = None
    seed: int = 0
    cache: str | PathLike[str] | None = None
    progress: Any = None

    def __post_init__(self) -> None:
        parse_budget(self.budget, 0)
        if self.costs not in ("model", "measured"):
            raise UsageError(f"costs must be 'model' or 'measured', not {self.costs!r}")
        if not isinstance(self.cache, str | PathLike | None):
            raise UsageError(f"cache must be the path of a folder, not {self.cache!r}")

    @property
    def budget_bytes(self) -> int | None:
        """The budget, unless it is a share and so depends on the step."""
        is_share = isinstance(self.budget, str) and "%" in self.budget
        return None if is_share else parse_budget(self.budget, 0)

    def cache_file(self, name: str) -> Path:
        """The path of a file in the cache folder, which is made if need be."""
        assert self.cache is not None
        folder = Path(self.cache).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(
                f"{folder}: cannot use it as the cache folder: {error.strerror}"
            ) from error
        return folder / name

    def budget_for(self, capture: Capture) -> int | str:
        """A share limits training only: a lone forward pass keeps nothing that it could drop."""
        return "100%" if self.budget_bytes is None and not capture.tangents else self.budget


@dataclass(frozen=True)
class ShapeByShape:
    """The planner that plans anew for each input shape, and remembers what it planned."""

    options: Options

    def __call__(self, capture: Capture) -> Callable[[tuple[int, ...]], Choice]:
        remembered = cache(lambda sizes, _settings: self._choose(capture, sizes))
        return lambda sizes: remembered(sizes, kernel_settings())

    def _choose(self, capture: Capture, sizes: tuple[int, ...]) -> Choice:
        options, program = self.options, capture.at(sizes)
        footprints = measure_footprints(program, limit=options.budget_bytes)
        costs = None
        if options.costs == "measured":
            path = None if options.cache is None else options.cache_file("operator-times.json")
            costs = measure_costs(program, footprints, path)
        found = _plan(step_graph(capture, program, footprints, costs=costs), capture, options)
        return Choice(describe_plan(found, capture, program), Executable(capture, found.schedule))


def step_graph(
    capture: Capture,
    program: Program,
    footprints: Mapping[str, Footprint],
    *,
    costs: Mapping[str, Size] | None = None,
    symbol_names: Mapping[sympy.Symbol, str] | None = None,
) -> Graph:
    """The graph to plan with ``capture.parts``, for the capture's program or that at one shape."""
    held = dict.fromkeys(name for part in capture.parts for name in part)
    return to_graph(
        program, footprints, costs=costs, symbol_names=symbol_names, outputs=held, name="step"
    )


def _plan(graph: Graph, capture: Capture, options: Options) -> Plan:
    model, budget = MemoryModel(graph, capture.parts), options.budget_for(capture)
    if options.cache is None:
        return _search(model, capture, options)
    key = repr((graph.fingerprint, budget, options.time_limit, options.work_limit, options.seed))
    digest = hashlib.sha256(key.encode()).hexdigest()[:24]
    path = options.cache_file(f"plan-{digest}.json")
    # A plan whose file is missing, damaged or fails its check is simply made again.
    with suppress(FactfoldError):
        saved = load_plan(path, model)
        if saved.model is model and saved.budget == parse_budget(budget, saved.unplanned_peak):
            return saved
    found = _search(model, capture, options)
    if found.stop_reason != "interrupted":
        found.save(path)
    return found


def _search(model: MemoryModel, capture: Capture, options: Options) -> Plan:
    work = options.work_limit
    if work is None and options.time_limit is None:
        work = min(_WORK_PER_TASK * len(model.tasks), _MOST_WORK)
    try:
        return plan(
            model,
            options.budget_for(capture),
            time_limit=options.time_limit,
            work_limit=work,
            seed=options.seed,
            progress=options.progress,
        )
    except GraphBudgetError as error:
        labels = {call.name: call.module for call in capture.program.calls} | tensor_labels(capture)
        steps, values = (
            [f"{name} in {labels[name]}" if labels.get(name) else name for name in names]
            for names in (model.task_names, model.buffer_names)
        )
        raise GraphBudgetError.naming(error.args[0], steps, values) from None
