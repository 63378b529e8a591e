"""What is to be placed."""

import operator
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from factfold.ir import UsageError


@dataclass(frozen=True, slots=True)
class Buffer:
    """``size`` bytes that are in use from time ``lower`` up to, but not including, ``upper``."""

    id: Hashable
    lower: int
    upper: int
    size: int

    def __post_init__(self) -> None:
        for field in ("lower", "upper", "size"):
            number = getattr(self, field)
            if isinstance(number, bool) or not hasattr(number, "__index__"):
                raise UsageError(f"buffer {self.id!r}: {field} is {number!r}, not a whole number")
            object.__setattr__(self, field, operator.index(number))
        if not isinstance(self.id, Hashable):
            raise UsageError(f"buffer {self.id!r}: the id must be hashable, such as text")
        if self.size < 0:
            raise UsageError(f"buffer {self.id!r}: the size {self.size} is negative")
        if self.upper <= self.lower:
            raise UsageError(
                f"buffer {self.id!r}: upper ({self.upper}) must be above lower ({self.lower}); "
                "upper is the first time at which the buffer is no longer in use"
            )


def events(buffers: Iterable[Buffer]) -> Iterator[tuple[bool, Buffer]]:
    """Yield (whether it starts, buffer) in time order; at one time, ends come before starts."""
    ends = [
        (b.lower if starts else b.upper, starts, b) for b in buffers for starts in (True, False)
    ]
    return ((starts, buffer) for _, starts, buffer in sorted(ends, key=lambda end: end[:2]))


def busiest(buffers: Iterable[Buffer]) -> tuple[int, int]:
    """Return the most bytes that are in use at once, and the first time at which they are."""
    load = peak = time = 0
    for starts, buffer in events(buffers):
        load += buffer.size if starts else -buffer.size
        if load > peak:
            peak, time = load, buffer.lower
    return peak, time
