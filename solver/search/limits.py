"""Time and work limits, and stopping the jobs that run under them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from factfold.ir import UsageError


def check_limits(time_limit: float | None, work_limit: int | None) -> None:
    for name, limit in (("time_limit", time_limit), ("work_limit", work_limit)):
        if limit is not None and (not hasattr(limit, "__float__") or not limit >= 0):
            raise UsageError(f"{name} is {limit!r}: pass a number from 0 up, or None")


@dataclass
class Meter:
    """What one job may spend, and has spent. Work is counted in annealing moves."""

    allowed: float = math.inf
    deadline: float = math.inf
    spent: int = 0
    cancelled: bool = False
    interrupt: Callable[[], object] | None = None
    """Stops the native call that the job is in."""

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
