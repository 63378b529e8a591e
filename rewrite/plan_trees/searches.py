"""The searches behind one tree or one inverse question, which share its time."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from factfold.ir import Graph, UsageError, check_limits, check_seed
from factfold.solver import MemoryModel, Plan, Problem, check_plan, plan, search

DEFAULT_WORK = 4_000_000
_LEAST_SECONDS = 0.05


def model_of(graph: Graph | MemoryModel, parts: Any) -> MemoryModel:
    """Return the memory model of a graph, or the one that was given in its place."""
    if not isinstance(graph, MemoryModel):
        return MemoryModel(graph, parts)
    if parts is not None:
        raise UsageError("a MemoryModel already has its parts: leave 'parts' out")
    return graph


class Searches:
    """Plans one model at many shapes. ``interrupted`` turns true once Ctrl-C has ended a search."""

    def __init__(
        self, model: MemoryModel, time_limit: float | None, work_limit: int | None, seed: int
    ) -> None:
        check_limits(time_limit, work_limit)
        check_seed(seed)
        self.model, self.seed = model, seed
        self.interrupted = False
        self._deadline = None if time_limit is None else time.monotonic() + time_limit
        self._work = DEFAULT_WORK if time_limit is None and work_limit is None else work_limit

    @property
    def spent(self) -> bool:
        return self.interrupted or (self._deadline is not None and self._left() <= 0)

    def at(
        self, shape: Mapping[str, int], budget: int | None, share: float, start: Plan | None = None
    ) -> Plan:
        """Plan at one shape in this share of the time that is left."""
        found = plan(self.model, budget, shape=shape, start=start, **self._options(share))
        self.interrupted |= found.stop_reason == "interrupted"
        return found

    def at_all(self, shapes: Sequence[Mapping[str, int]], budget: int, share: float) -> Plan:
        """Plan for several shapes at once, taking each size at its largest among them."""
        problems = [self.model.problem(shape) for shape in shapes]
        tasks = [
            replace(versions[0], workspace=max(task.workspace for task in versions))
            for versions in zip(*(problem.tasks for problem in problems), strict=True)
        ]
        sizes = map(max, zip(*(problem.sizes for problem in problems), strict=True))
        found = search(Problem(tasks, sizes), budget, **self._options(share))
        self.interrupted |= found.stop_reason == "interrupted"
        schedules = self.model.node_schedule(found.schedule)
        return check_plan(self.model, schedules, budget, shape=shapes[0])

    @contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True

    def _left(self) -> float:
        return (self._deadline or 0) - time.monotonic()

    def _options(self, share: float) -> dict[str, Any]:
        if self.interrupted:
            raise KeyboardInterrupt
        seconds = None if self._deadline is None else max(self._left() * share, _LEAST_SECONDS)
        return {
            "time_limit": seconds,
            "work_limit": self._work,
            "seed": self.seed,
            "progress": False,
        }
