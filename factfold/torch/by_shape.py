"""The planner that needs no set-up: a plan for each input shape as it comes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from factfold.solver import Frontier

from .capture import Capture
from .devices import kernel_settings
from .executable import Executable
from .frontend import Captured, Choice
from .outputs import OutputNames, as_output_names
from .planning import Options, measured_step, plan_frontier, plan_step
from .report import describe_plan
from .reuse import SchedulePool
from .tiling.tiler import step_in


@dataclass(frozen=True)
class ShapeByShape:
    """Plans each shape when it first comes, and remembers what it planned."""

    options: Options

    @property
    def outputs(self) -> OutputNames | None:
        return as_output_names(self.options.outputs)

    @property
    def files(self) -> Callable[[str], Path] | None:
        return self.options.files

    def __call__(self, capture: Capture) -> Callable[[Sequence[Any]], Choice]:
        options, chosen = self.options, dict[object, Choice]()
        pool = cache(lambda updates: SchedulePool.of(capture, options, updates))

        def choose(inputs: Sequence[Any]) -> Choice:
            updates = options.updates(capture, inputs)
            if (key := (capture.sizes(inputs), kernel_settings(), updates)) not in chosen:
                reused = (shared := pool(updates)) and shared.choose(inputs)
                chosen[key] = reused or self._plan_alone(capture, inputs)
            return chosen[key]

        return choose

    def frontier(
        self, captured: Captured, budgets: Iterable[int | str] | None, points: int
    ) -> Frontier:
        with measured_step(captured.capture, captured.inputs, self.options, limit=None) as model:
            return plan_frontier(model, self.options, budgets, points)

    def _plan_alone(self, capture: Capture, inputs: Sequence[Any]) -> Choice:
        with measured_step(capture, inputs, self.options, self.options.budget_bytes) as model:
            found = plan_step(model, self.options)
        step = step_in(found.model)
        return Choice(cache(lambda: describe_plan(found, step)), Executable(step, found.schedule))
