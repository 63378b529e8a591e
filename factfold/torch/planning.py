"""The options of planning, the folder that keeps plans, and the search for one step's plan."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import InitVar, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

from torch.optim import Optimizer

from factfold.ir import FactfoldError, FileError, Graph, UsageError, parse_budget
from factfold.rewrite import Pass, as_passes, frontier, load_plan, may_tile, plan_tiled
from factfold.solver import Frontier, MemoryModel, Plan

from ..runtime import PlanTree
from .capture import Capture, Step
from .measuring import Meter, with_measurements
from .optimizer import Updates, check_optimizer, find_updates
from .outputs import as_output_names
from .report import suggesting_outputs
from .tiling.tiler import StepModel, model_of
from .wishes import Selectors, StepWishes

Saved = TypeVar("Saved", Plan, PlanTree)

# The default effort, in moves of the search: the same step always gets the same plan.
_WORK_PER_TASK = 20_000
_MOST_WORK = 20_000_000
_LOWEST = "min"


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to plan; `compile` describes each field."""

    budget: int | str
    passes: Sequence[Pass] = ()
    outputs: Sequence[str | int] | None = None
    optimizer: Optimizer | None = None
    tile: bool | None = None
    keep: InitVar[Selectors] = ()
    discard: InitVar[Selectors] = ()
    max_runs: InitVar[int | Mapping[Any, int] | None] = None
    wishes: StepWishes = field(init=False)
    costs: Literal["model", "measured"] = "model"
    time_limit: float | None = None
    work_limit: int | None = None
    seed: int = 0
    cache: str | PathLike[str] | None = None
    progress: Any = None

    def __post_init__(self, keep: Selectors, discard: Selectors, max_runs: Any) -> None:
        if self.budget != _LOWEST:
            parse_budget(self.budget, 0)
        if self.optimizer is not None:
            check_optimizer(self.optimizer)
        object.__setattr__(self, "passes", as_passes(self.passes))
        object.__setattr__(self, "outputs", as_output_names(self.outputs))
        object.__setattr__(self, "wishes", StepWishes.of(keep, discard, max_runs))
        may_tile(self.tile)
        if self.costs not in ("model", "measured"):
            raise UsageError(f"costs must be 'model' or 'measured', not {self.costs!r}")
        if not isinstance(self.cache, str | PathLike | None):
            raise UsageError(f"cache must be the path of a folder, not {self.cache!r}")

    @property
    def budget_bytes(self) -> int | None:
        """The budget, unless it depends on the step."""
        is_relative = self.budget == _LOWEST or "%" in str(self.budget)
        return None if is_relative else parse_budget(self.budget, 0)

    @property
    def holds_across_shapes(self) -> bool:
        """Whether a schedule that these options gave at one shape may serve at another."""
        return self.costs == "model" and not self.wishes

    def updates(self, capture: Capture, inputs: Sequence[Any]) -> Updates | None:
        """What the optimizer does inside the backward pass of a call with these inputs."""
        traced = capture.signature
        if self.optimizer is None or not traced.trained:
            return None
        return find_updates(self.optimizer, inputs, traced.trained, traced.has_float16)

    def effort(self, model: MemoryModel) -> dict[str, Any]:
        """The search's limits, and its other options that do not depend on the graph's names."""
        work = self.work_limit
        if work is None and self.time_limit is None:
            work = min(_WORK_PER_TASK * len(model.tasks), _MOST_WORK)
        limits = {"time_limit": self.time_limit, "work_limit": work}
        return limits | {"seed": self.seed, "progress": self.progress}

    @property
    def files(self) -> Callable[[str], Path] | None:
        """`cache_file`, if there is a cache."""
        return None if self.cache is None else self.cache_file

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

    def budget_for(self, step: Step) -> int | str | None:
        """The budget as the planner takes it. Only one in bytes limits a lone forward pass, which
        keeps nothing that it could drop.
        """
        if self.budget_bytes is None and not step.tangents:
            return "100%"
        return None if self.budget == _LOWEST else self.budget

    def cached(
        self,
        key: tuple[object, ...],
        load: Callable[[Path], Saved | None],
        make: Callable[[], Saved],
    ) -> Saved:
        """Load what was saved for ``key``, whose first item names its kind; or make and save it."""
        if self.cache is None:
            return make()
        text = repr(
            (key, self.time_limit, self.work_limit, self.seed, *filter(None, [self.wishes]))
        )
        path = self.cache_file(f"{key[0]}-{hashlib.sha256(text.encode()).hexdigest()[:24]}.json")
        # What is missing, damaged or fails its check is simply made again.
        with suppress(FactfoldError):
            if (saved := load(path)) is not None:
                return saved
        made = make()
        if made.stop_reason != "interrupted":
            made.save(path)
        return made


@contextmanager
def measured_step(
    capture: Capture, inputs: Sequence[Any], options: Options, limit: int | None
) -> Iterator[StepModel]:
    """The step of a call, which is measured as it is and under each tiling that is tried."""

    def measure(graph: Graph, _: object) -> Graph:
        meter = Meter(graph, limit, options.files)
        memory = meter.memory(inputs=real)
        costs = meter.costs(memory, real) if options.costs == "measured" else None
        return with_measurements(graph, memory, costs)

    step = capture.at(capture.sizes(inputs), options.passes, options.updates(capture, inputs))
    real = dict(zip(step.inputs, inputs, strict=True))
    try:
        yield model_of(step, measure, options.wishes)
    finally:
        real.clear()  # A plan leads to `measure`, and must not keep a batch alive.


def plan_frontier(
    model: StepModel, options: Options, budgets: Iterable[int | str] | None, points: int
) -> Frontier:
    return frontier(model, budgets, points=points, tile=options.tile, **options.effort(model))


def plan_step(model: StepModel, options: Options, shape: Mapping[str, int] | None = None) -> Plan:
    """The plan that the cache has, or else the result of a search."""
    budget = options.budget_for(model.step)

    def load(path: Path) -> Plan | None:
        saved = load_plan(path, model)
        wanted = saved.peak if budget is None else parse_budget(budget, saved.unplanned_peak)
        is_same = (saved.budget, saved.shape) == (wanted, shape or {})
        return saved if isinstance(saved.model, StepModel) and is_same else None

    def search() -> Plan:
        with suggesting_outputs(model.step, shape):
            return plan_tiled(
                model.tiler, budget, options.tile, shape=shape, **options.effort(model)
            )

    fingerprint = options.cache is not None and model.graph.fingerprint
    key = ("plan", fingerprint, budget, options.tile, *sorted((shape or {}).items()))
    return options.cached(key, load, search)
