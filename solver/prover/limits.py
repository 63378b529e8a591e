"""How much Z3 may do for one query."""

import time
from math import inf
from numbers import Integral, Real
from typing import NamedTuple

from factfold.ir import UsageError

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
    work = DEFAULT_WORK_LIMIT if work_limit is None else work_limit
    if not isinstance(work, int | Integral) or work < 0:
        raise UsageError(f"work_limit must be a whole number, 0 or more, not {work_limit!r}")
    if time_limit is None:
        return Limits(int(work))
    if not isinstance(time_limit, Real) or not time_limit >= 0:
        raise UsageError(f"time_limit must be seconds, 0 or more, not {time_limit!r}")
    return Limits(int(work), time.monotonic() + time_limit)
