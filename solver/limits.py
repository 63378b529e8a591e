"""The limits on time and work that every search runs under, and why a search stops."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from factfold.ir import check_limits

StopReason = Literal[
    "optimal",
    "converged",
    "saturated",
    "time_limit",
    "work_limit",
    "iteration_limit",
    "node_limit",
    "interrupted",
]


@dataclass
class Limits:
    """What a search may spend, and has spent. Each search has its own unit of work."""

    allowed: float = math.inf
    deadline: float = math.inf
    spent: float = 0
    cancelled: bool = False
    interrupt: Callable[[], object] | None = None
    """Stops the native call that the job is in."""

    @staticmethod
    def start(time_limit: float | None, work_limit: float | None = None) -> Limits:
        """Check a caller's options, of which None is no limit, and start the clock."""
        check_limits(time_limit, work_limit)
        deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        return Limits(math.inf if work_limit is None else work_limit, deadline)

    @property
    def time_limit(self) -> float | None:
        """The time that is left, as an option for another call."""
        return None if self.deadline == math.inf else max(self.seconds_left, 0)

    @property
    def work_left(self) -> float:
        return self.allowed - self.spent

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def stopped(self) -> bool:
        """Whether to drop everything. Running out of work is checked between whole steps."""
        return self.cancelled or self.seconds_left <= 0

    def has_room(self) -> bool:
        return self.work_left > 0 and not self.stopped()

    def cancel(self) -> None:
        self.cancelled = True
        interrupt = self.interrupt
        if interrupt is not None:
            interrupt()
