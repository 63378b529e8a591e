"""The options of planning, the folder that keeps plans, and a plan for each shape as it comes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

from factfold.ir import FactfoldError, FileError, UsageError, parse_budget
from factfold.rewrite import Pass, as_passes
from factfold.solver import GraphBudgetError, MemoryModel, Plan, load_plan, plan

from ..runtime import PlanTree
from .capture import Capture, Step
from .executable import Executable
from .frontend import Choice
from .measuring import kernel_settings, measure_costs, measure_memory, with_measurements
from .outputs import OutputNames, as_output_names
from .report import describe_plan, tensor_labels

Saved = TypeVar("Saved", Plan, PlanTree)

# The default effort, in moves of the search: the same step always gets the same plan.
_WORK_PER_TASK = 20_000
_MOST_WORK = 20_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to plan; `compile` describes each field."""

    budget: int | str
    passes: Sequence[Pass] = ()
    outputs: Sequence[str | int] | None = None
    costs: Literal["model", "measured"] = "model"
    time_limit: float | None = None
    work_limit: int | None = None
    seed: int = 0
    cache: str | PathLike[str] | None = None
    progress: Any = None

    def __post_init__(self) -> None:
        parse_budget(self.budget, 0)
        object.__setattr__(self, "passes", as_passes(self.passes))
        object.__setattr__(self, "outputs", as_output_names(self.outputs))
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

    def budget_for(self, step: Step) -> int | str:
        """A share limits training only: a lone forward pass keeps nothing that it could drop."""
        return "100%" if self.budget_bytes is None and not step.tangents else self.budget

    def cached(
        self,
        key: tuple[object, ...],
        load: Callable[[Path], Saved | None],
        make: Callable[[], Saved],
    ) -> Saved:
        """Load what was saved for ``key``, whose first item names its kind; or make and save it."""
        if self.cache is None:
            return make()
        text = repr((key, self.time_limit, self.work_limit, self.seed))
        path = self.cache_file(f"{key[0]}-{hashlib.sha256(text.encode()).hexdigest()[:24]}.json")
        # What is missing, damaged or fails its check is simply made again.
        with suppress(FactfoldError):
            if (saved := load(path)) is not None:
                return saved
        made = make()
        if made.stop_reason != "interrupted":
            made.save(path)
        return made


@dataclass(frozen=True)
class ShapeByShape:
    """The planner that plans anew for each input shape, and remembers what it planned."""

    options: Options

    @property
    def outputs(self) -> OutputNames | None:
        return as_output_names(self.options.outputs)

    def __call__(self, capture: Capture) -> Callable[[tuple[int, ...]], Choice]:
        remembered = cache(lambda sizes, _settings: self._choose(capture, sizes))
        return lambda sizes: remembered(sizes, kernel_settings())

    def _choose(self, capture: Capture, sizes: tuple[int, ...]) -> Choice:
        options = self.options
        step = capture.at(sizes, options.passes)
        memory = measure_memory(step.graph, limit=options.budget_bytes)
        costs = None
        if options.costs == "measured":
            path = None if options.cache is None else options.cache_file("operator-times.json")
            costs = measure_costs(step.graph, memory, path)
        step = replace(step, graph=with_measurements(step.graph, memory, costs))
        found = _plan(step, options)
        report = describe_plan(found, step)
        return Choice(lambda: report, Executable(step, found.schedule))


def _plan(step: Step, options: Options) -> Plan:
    model, budget = MemoryModel(step.graph, step.parts), options.budget_for(step)

    def load(path: Path) -> Plan | None:
        saved = load_plan(path, model)
        is_same = saved.model is model and saved.budget == parse_budget(
            budget, saved.unplanned_peak
        )
        return saved if is_same else None

    key = ("plan", options.cache is not None and step.graph.fingerprint, budget)
    return options.cached(key, load, lambda: _search(model, step, options))


def _search(model: MemoryModel, step: Step, options: Options) -> Plan:
    work = options.work_limit
    if work is None and options.time_limit is None:
        work = min(_WORK_PER_TASK * len(model.tasks), _MOST_WORK)
    try:
        return plan(
            model,
            options.budget_for(step),
            time_limit=options.time_limit,
            work_limit=work,
            seed=options.seed,
            progress=options.progress,
        )
    except GraphBudgetError as error:
        labels = {n.name: n.attributes.get("module") for n in step.graph.nodes} | tensor_labels(
            step
        )
        steps, values = (
            [f"{name} in {labels[name]}" if labels.get(name) else name for name in names]
            for names in (model.task_names, model.buffer_names)
        )
        raise GraphBudgetError.naming(error.args[0], steps, values) from None
