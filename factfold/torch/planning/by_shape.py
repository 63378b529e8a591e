"""Choosing a plan for each input shape as it comes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from factfold.ir import Graph, parse_budget
from factfold.solver import GraphBudgetError, MemoryModel, Plan, load_plan, plan

from ..frontend import Choice
from ..importer import step_graph
from ..measuring.footprints import measure_footprints
from ..measuring.standins import kernel_settings
from ..measuring.timing import measure_costs
from ..programs.capture import Capture
from ..running.executable import Executable
from .options import Options
from .report import describe_plan, tensor_labels

# The default effort, in moves of the search: the same step always gets the same plan.
_WORK_PER_TASK = 20_000
_MOST_WORK = 20_000_000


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
        report = describe_plan(found, capture, program)
        return Choice(lambda: report, Executable(capture, found.schedule))


def _plan(graph: Graph, capture: Capture, options: Options) -> Plan:
    model, budget = MemoryModel(graph, capture.parts), options.budget_for(capture)

    def load(path: Path) -> Plan | None:
        saved = load_plan(path, model)
        is_same = saved.model is model and saved.budget == parse_budget(
            budget, saved.unplanned_peak
        )
        return saved if is_same else None

    key = ("plan", graph.fingerprint, budget)
    return options.cached(key, load, lambda: _search(model, capture, options))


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
