"""What a search returns, reports on the way, or raises."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from factfold.ir import NotFoundError, format_bytes

StopReason = Literal["optimal", "time_limit", "work_limit", "converged", "interrupted"]

TOLERANCE = 1e-5
_NAMES_SHOWN = 6


def good_enough(bound: float, base_cost: float) -> float:
    """The most that repeats may cost to count as meeting a bound: 0.001 points or 1% above it."""
    return bound + min(TOLERANCE * base_cost, 0.01 * bound)


@dataclass(frozen=True)
class Bound:
    """Every schedule in budget pays at least ``extra`` for repeats; infinity if there is none.

    The first run of ``task`` forces this. When there is no schedule, ``buffers`` are the values
    that it needs, or that cross it, which together cannot be made to fit.
    """

    extra: float
    task: int | None = None
    buffers: tuple[int, ...] = ()

    @property
    def impossible(self) -> bool:
        return self.extra == math.inf


@dataclass(frozen=True)
class Solution:
    """A schedule that has passed the simulator, and how far from the best it can be.

    ``extra`` is the cost beyond running each task once, and no schedule within the budget pays
    less than ``bound``. No schedule at all has a peak below ``peak_bound``.
    """

    schedule: tuple[int, ...] = field(repr=False)
    peak: int
    cost: float
    extra: float
    bound: float
    peak_bound: int
    stop_reason: StopReason

    @property
    def optimal(self) -> bool:
        """Whether ``extra`` meets the bound, to 0.001 points of overhead and to 1% of itself."""
        return self.extra <= good_enough(self.bound, self.cost - self.extra)


@dataclass(frozen=True)
class SearchProgress:
    """The state of a running search. ``extra`` is None until some schedule fits."""

    fraction: float
    peak: int
    extra: float | None
    bound: float


class BudgetError(NotFoundError):
    """No schedule was found within ``budget``; ``proved`` says whether none exists.

    ``schedule`` has the ``smallest_peak`` found. ``task`` and ``buffers`` (largest first) force
    the failure if it is proved, and otherwise are the step and the values at that peak.
    """

    def __init__(
        self,
        budget: int,
        smallest_peak: int,
        proved: bool,
        task: int,
        buffers: tuple[int, ...],
        schedule: tuple[int, ...],
    ) -> None:
        super().__init__(budget, smallest_peak, proved, task, buffers, schedule)
        self.budget, self.smallest_peak, self.proved = budget, smallest_peak, proved
        self.task, self.buffers, self.schedule = task, buffers, schedule

    def describe(
        self, task_names: Sequence[str] | None = None, buffer_names: Sequence[str] | None = None
    ) -> str:
        """Return the message, calling tasks and buffers by name in place of their numbers."""
        step = repr(task_names[self.task]) if task_names else f"task {self.task}"
        shown = self.buffers[:_NAMES_SHOWN]
        values = ", ".join(repr(buffer_names[b]) if buffer_names else f"buffer {b}" for b in shown)
        if len(self.buffers) > len(shown):
            values += f" and {len(self.buffers) - len(shown)} more"
        values = values or "its workspace"
        smallest = f"The smallest peak found is {_exactly(self.smallest_peak)}"
        if self.proved:
            return (
                f"no plan fits in {_exactly(self.budget)}, and this is proved: step {step} "
                f"needs room for {values}. {smallest}: raise the budget to that"
            )
        return (
            f"found no plan that fits in {_exactly(self.budget)}, though it is not proved "
            f"impossible. {smallest}, at step {step} with {values}: raise the budget to that, "
            "or search for longer"
        )

    def __str__(self) -> str:
        return self.describe()

    def __repr__(self) -> str:
        return f"BudgetError({self.describe()!r})"


def _exactly(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{format_bytes(count)} ({count} bytes)"
