"""The searches behind one tree or one inverse question, which share its time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from factfold.ir import check_seed
from factfold.solver import Limits, MemoryModel, Plan, Problem, check_plan, plan, search

DEFAULT_WORK = 4_000_000
_LEAST_SECONDS = 0.05


class Searches:
    """Plans one model at many shapes. ``interrupted`` turns true once Ctrl-C has ended a search."""

    def __init__(
        self, model: MemoryModel, time_limit: float | None, work_limit: int | None, seed: int
    ) -> None:
        self._limits = Limits.start(time_limit, work_limit)
        check_seed(seed)
        self.model, self.seed = model, seed
        self.interrupted = False

        self._work = DEFAULT_WORK if time_limit is None and work_limit is None else work_limit

    @property
    def spent(self) -> bool:
        return self.interrupted or self._limits.stopped()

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

    def _options(self, share: float) -> dict[str, Any]:
        if self.interrupted:
            raise KeyboardInterrupt
        left = self._limits.time_limit
        seconds = None if left is None else max(left * share, _LEAST_SECONDS)
        return {
            "time_limit": seconds,
            "work_limit": self._work,
            "seed": self.seed,
            "progress": False,
        }
