"""The time and work that a packing may still spend."""

import math
import time

from factfold.ir import check_limits

DEFAULT_SECONDS = 30.0


class Effort:
    """A deadline and a count of search steps, shared by all the groups of one call."""

    def __init__(self, time_limit: float | None, work_limit: int | None) -> None:
        check_limits(time_limit, work_limit)
        if time_limit is None:
            time_limit = DEFAULT_SECONDS if work_limit is None else math.inf
        self._deadline = time.monotonic() + time_limit
        self.steps_left = math.inf if work_limit is None else work_limit

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def spent(self) -> bool:
        return self.steps_left < 1 or self.out_of_time
