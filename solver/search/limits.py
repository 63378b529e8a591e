"""Time and work limits, and stopping the jobs that run under them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass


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
