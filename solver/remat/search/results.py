"""What a search returns, reports on the way, or raises."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from factfold.ir import NotFoundError, format_bytes

from ...limits import StopReason

TOLERANCE = 1e-5
_NAMES_SHOWN = 6


def good_enough(bound: float, base_cost: float) -> float:
    """The highest extra cost that counts as meeting a bound: 0.001 points or 1% above it."""
    return bound + min(TOLERANCE * base_cost, 0.01 * bound)


def bound_to_prove(extra: float, base_cost: float) -> float:
    """A bound that an extra cost just meets, with a margin for rounding."""
    return extra - 0.95 * min(TOLERANCE * base_cost, 0.01 * extra)


@dataclass(frozen=True)
class Bound:
    """Every schedule in budget recomputes for at least ``extra``; infinity if there is none.

    The first run of ``task`` forces this. When there is no schedule, ``buffers`` are the values
    that it needs, or that cross it, which together cannot be made to fit.
    """

    extra: float
    task: int | None = None
    buffers: tuple[int, ...] = ()

    @property
    def impossible(self) -> bool:
        return self.extra == math.inf


class Improvement(NamedTuple):
    """A schedule that was the best so far, and the stage of the search that found it.

    ``stage`` is "start", "sublinear", "greedy" or "annealing", or one of the solver's:
    "neighbourhood", "relaxation" and "encoding".
    """

    stage: str
    peak: int
    overhead: float


@dataclass(frozen=True)
class Solution:
    """A schedule that has passed the simulator, and how far from the best it can be.

    ``extra`` is the cost beyond running each task once, and no schedule within the budget pays
    less than ``bound``. No schedule at all has a peak below ``peak_bound``. ``covered`` describes
    the families of schedules in which a solver has proved that none is cheaper.
    """

    schedule: tuple[int, ...] = field(repr=False)
    peak: int
    cost: float
    extra: float
    bound: float
    peak_bound: int
    stop_reason: StopReason
    improvements: tuple[Improvement, ...] = field(default=(), repr=False, compare=False)
    covered: tuple[str, ...] = field(default=(), compare=False)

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

    ``schedule`` has the ``smallest_peak`` found, and no schedule at all has a peak below
    ``peak_bound``. ``task`` and ``buffers`` (largest first) force the failure if it is proved, and
    otherwise are the step and the values at the smallest peak.
    """

    def __init__(
        self,
        budget: int,
        smallest_peak: int,
        proved: bool,
        task: int,
        buffers: tuple[int, ...],
        schedule: tuple[int, ...],
        peak_bound: int = 0,
    ) -> None:
        super().__init__(budget, smallest_peak, proved, task, buffers, schedule, peak_bound)
        self.peak_bound = max(peak_bound, budget + 1 if proved else 0)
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
        smallest = f"The smallest peak found is {exact_bytes(self.smallest_peak)}"
        if self.peak_bound >= self.smallest_peak:
            floor = ". None lower exists"
        elif self.peak_bound:
            floor = f". A lower one may exist, but none below {exact_bytes(self.peak_bound)}"
        else:
            floor = ""
        if self.proved:
            return (
                f"no plan fits in {exact_bytes(self.budget)}, and this is proved: step {step} "
                f"needs room for {values}. {smallest}: raise the budget to that{floor}"
            )
        return (
            f"found no plan that fits in {exact_bytes(self.budget)}, though it is not proved "
            f"impossible. {smallest}, at step {step} with {values}: raise the budget to that, "
            f"or search for longer{floor}"
        )

    def __str__(self) -> str:
        return self.describe()

    def __repr__(self) -> str:
        return f"BudgetError({self.describe()!r})"


class NoScheduleError(BudgetError):
    """No schedule was found that makes the forced discards, whatever its peak."""

    def describe(
        self, task_names: Sequence[str] | None = None, buffer_names: Sequence[str] | None = None
    ) -> str:
        step = repr(task_names[self.task]) if task_names else f"task {self.task}"
        verdict = "no schedule exists" if self.proved else "found no schedule"
        return f"{verdict}, at any budget: a discard needs {step} to run when it may not"


def exact_bytes(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{format_bytes(count)} ({count} bytes)"


Progress = bool | Callable[[SearchProgress], object] | None

_QUIET_SECONDS = 1.0


class Reporter:
    """Passes progress to a callback, or draws a bar once the search has run for a second."""

    def __init__(self, progress: Progress, base_cost: float) -> None:
        if progress is None:
            progress = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.progress, self.base_cost = progress, base_cost
        self.shown_from = time.monotonic() + _QUIET_SECONDS
        self.bar: Any = None

    def report(self, state: SearchProgress) -> None:
        if callable(self.progress):
            self.progress(state)
        elif self.progress and time.monotonic() >= self.shown_from:
            self._draw(state)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _draw(self, state: SearchProgress) -> None:
        if self.bar is None:
            from tqdm import tqdm

            layout = "planning {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self.bar = tqdm(total=100, bar_format=layout, leave=False, miniters=0)
        if state.extra is None:
            text = f"smallest peak {format_bytes(state.peak)}"
        else:
            base = self.base_cost or math.inf
            text = f"overhead {state.extra / base:.3%}, bound {state.bound / base:.3%}"
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(int(100 * state.fraction) - self.bar.n)
