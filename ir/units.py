"""Byte counts and budgets as people write them."""

import operator
import re
from fractions import Fraction

from .errors import UsageError

_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgtp", start=1):
    _UNITS[f"{_prefix}b"] = 1000**_power
    _UNITS[f"{_prefix}ib"] = 1024**_power

_AMOUNT = re.compile(
    r"\s*((?:[0-9]{1,30}(?:_[0-9]{3}){0,9}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:e[+-]?[0-9]{1,2})?)"
    r"\s*([a-z]*|%)\s*"
)


def parse_bytes(amount: int | float | str) -> int:
    """Return a number of bytes, rounded down, from a whole number or from text with a unit.

    >>> parse_bytes("1.5 kib"), parse_bytes("2MB")
    (1536, 2000000)
    """
    if isinstance(amount, str):
        match = _AMOUNT.fullmatch(amount.lower())
        if match is None or match[2] not in _UNITS:
            raise UsageError(
                f"cannot read {amount!r} as bytes: write a number with an optional unit "
                "(B, kB, KiB, MB, MiB, GB, GiB, ...)"
            )
        exact = Fraction(match[1]) * _UNITS[match[2]]
        if not match[2] and exact.denominator != 1:
            raise UsageError(f"{amount!r} is not a whole number of bytes: add a unit or '%'")
        return int(exact)
    whole = int(amount) if isinstance(amount, float) and amount.is_integer() else amount
    if isinstance(whole, bool | float) or not hasattr(whole, "__index__") or whole < 0:
        raise UsageError(
            f"{amount!r} is not a number of bytes: pass a whole number from 0 up, or text such "
            "as '2GiB' (a share of the peak is written '80%')"
        )
    return operator.index(whole)


def parse_budget(budget: int | float | str, unplanned_peak: int) -> int:
    """Return a budget in bytes; ``"80%"`` is that share of ``unplanned_peak``, rounded down.

    >>> parse_budget("80%", 1001), parse_budget("1KiB", 1001)
    (800, 1024)
    """
    if isinstance(budget, str) and "%" in budget:
        match = _AMOUNT.fullmatch(budget.lower())
        if match is None:
            raise UsageError(f"cannot read {budget!r} as a share: write it like '80%'")
        return int(Fraction(match[1]) * unplanned_peak / 100)
    return parse_bytes(budget)


def format_bytes(count: int) -> str:
    """Return a byte count in the largest binary unit that it reaches.

    >>> format_bytes(1536), format_bytes(12)
    ('1.50 KiB', '12 B')
    """
    for unit in ("PiB", "TiB", "GiB", "MiB", "KiB"):
        if abs(count) >= _UNITS[unit.lower()]:
            return f"{count / _UNITS[unit.lower()]:.2f} {unit}"
    return f"{count} B"
