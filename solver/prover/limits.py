"""How much Z3 may do for one query."""

import sys
import time
from math import inf
from typing import NamedTuple

from factfold.ir import check_limits

DEFAULT_WORK_LIMIT = 10_000_000


class Limits(NamedTuple):
    work: int = DEFAULT_WORK_LIMIT
    deadline: float = inf

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self.deadline


_DEFAULT = Limits()


def start_limits(work_limit: int | None, time_limit: float | None) -> Limits:
    """Check a caller's options and start the clock."""
    if work_limit is None and time_limit is None:
        return _DEFAULT
    check_limits(time_limit, work_limit)
    work = DEFAULT_WORK_LIMIT if work_limit is None else int(min(work_limit, sys.maxsize))
    return Limits(work, inf if time_limit is None else time.monotonic() + time_limit)
