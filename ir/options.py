"""Checks of the options that many entry points share."""

from numbers import Integral, Real

from .errors import UsageError


def check_limits(time_limit: object, work_limit: object = None) -> None:
    """Raise ``UsageError`` unless each limit is None or a number from 0 up."""
    for name, limit in (("time_limit", time_limit), ("work_limit", work_limit)):
        if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
            raise UsageError(f"{name} must be a number from 0 up, or None, not {limit!r}")


def check_seed(seed: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise UsageError(f"seed must be a whole number from 0 up, not {seed!r}")
