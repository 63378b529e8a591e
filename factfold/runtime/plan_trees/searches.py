"""The searches behind one tree or one inverse question, which share its time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from factfold.ir import check_seed
from factfold.rewrite import Tiler, may_tile, plan_again, plan_tiled
from factfold.solver import Limits, MemoryModel, Plan, Problem, check_plan, granting, plan, search

DEFAULT_WORK = 4_000_000
_LEAST_SECONDS = 0.05
_ROOMY_SHARE = 0.1


class Searches:
    """Plans one model at many shapes. ``interrupted`` turns true once Ctrl-C has ended a search."""

    def __init__(
        self,
        model: MemoryModel,
        time_limit: float | None,
        work_limit: int | None,
        seed: int,
        tile: bool | None = False,
    ) -> None:
        may_tile(tile)
        self.tile, self._tiler = tile, Tiler.of(model)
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
        options = self._options(share) | {"shape": shape, "start": start}
        found = plan_tiled(self._tiler, budget, self.tile, **options)
        self.interrupted |= found.stop_reason == "interrupted"
        return found

    def with_room(self, unplanned: Plan) -> Plan:
        """The schedule for shapes with room to spare: the graph's own, but for forced discards."""
        if not any(wish.drops for wish in self.model.wishes):
            return unplanned
        room = sum(unplanned.trace.sizes) + unplanned.peak
        return plan(self.model, room, shape=unplanned.shape, **self._options(_ROOMY_SHARE))

    def at_all(
        self,
        shapes: Sequence[Mapping[str, int]],
        budget: int,
        share: float,
        like: Plan | None = None,
    ) -> Plan:
        """Plan for several shapes at once, taking each size at its largest among them.

        The graph is tiled as for the plan ``like``.
        """
        model, tiling = (like.model, like.tiling) if like else (self.model, None)
        problems = [model.problem(shape) for shape in shapes]
        tasks = [
            replace(versions[0], workspace=max(task.workspace for task in versions))
            for versions in zip(*(problem.tasks for problem in problems), strict=True)
        ]
        sizes = map(max, zip(*(problem.sizes for problem in problems), strict=True))
        problem = granting(Problem(tasks, sizes), model.wishes)
        found = search(problem, budget, **self._options(share))
        self.interrupted |= found.stop_reason == "interrupted"
        schedules = model.node_schedule(found.schedule)
        checked = replace(check_plan(model, schedules, shape=shapes[0]), tiling=tiling)
        return plan_again(checked, self.model, budget, shapes[0])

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
