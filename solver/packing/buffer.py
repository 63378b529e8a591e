"""What is to be placed."""

import operator
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

from factfold.ir import UsageError


class Gap(NamedTuple):
    """From time ``lower`` to below ``upper``, a buffer uses only its bytes ``start:stop``."""

    lower: int
    upper: int
    start: int = 0
    stop: int = 0


class Rectangle(NamedTuple):
    """A rectangle that a buffer occupies: ``size`` bytes from its byte ``start``, for some time."""

    id: Hashable
    lower: int
    upper: int
    start: int
    size: int


@dataclass(frozen=True, slots=True, repr=False)
class Buffer:
    """``size`` bytes that are in use from time ``lower`` up to, but not including, ``upper``.

    Its offset is a multiple of ``alignment``. Each of ``gaps`` is ``(lower, upper)``, a time in
    which it is not in use, or ``(lower, upper, start, stop)``, in which only those bytes are.
    ``offset`` pins it; that says where a buffer is and not which it is, so ``==`` ignores it.
    """

    id: Hashable
    lower: int
    upper: int
    size: int
    alignment: int = 1
    gaps: tuple[Gap, ...] = ()
    offset: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        for name in (
            "lower",
            "upper",
            "size",
            "alignment",
            *["offset"] * (self.offset is not None),
        ):
            object.__setattr__(self, name, self._whole(name, getattr(self, name)))
        if self.alignment < 1 or (self.offset or 0) < 0:
            raise UsageError(f"buffer {self.id!r}: an alignment is from 1 up, an offset from 0 up")
        if not isinstance(self.id, Hashable):
            raise UsageError(f"buffer {self.id!r}: the id must be hashable, such as text")
        if self.size < 0:
            raise UsageError(f"buffer {self.id!r}: the size {self.size} is negative")
        if self.upper <= self.lower:
            raise UsageError(
                f"buffer {self.id!r}: upper ({self.upper}) must be above lower ({self.lower}); "
                "upper is the first time at which the buffer is no longer in use"
            )

        if self.gaps != ():
            object.__setattr__(self, "gaps", self._checked_gaps())

    def __repr__(self) -> str:
        stated = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        shown = (f"{name}={value!r}" for name, value, default in stated if value != default)
        return f"Buffer({', '.join(shown)})"

    @property
    def rectangles(self) -> list[Rectangle]:
        """The rectangles that it occupies, in time order."""
        spans, time = [], self.lower
        for lower, upper, start, stop in self.gaps:
            spans += [(time, lower, 0, self.size), (lower, upper, start, stop - start)]
            time = upper
        spans.append((time, self.upper, 0, self.size))
        return [Rectangle(self.id, *span) for span in spans if span[0] < span[1] and span[3]]

    def _whole(self, name: str, number: Any) -> int:
        if isinstance(number, bool) or not hasattr(number, "__index__"):
            raise UsageError(f"buffer {self.id!r}: {name} is {number!r}, not a whole number")
        return operator.index(number)

    def _checked_gaps(self) -> tuple[Gap, ...]:
        if not all(isinstance(gap, tuple | list) and len(gap) in (2, 4) for gap in self.gaps):
            raise UsageError(f"buffer {self.id!r}: a gap is (lower, upper[, start, stop])")
        gaps = sorted(Gap(*(self._whole("a gap", end) for end in gap)) for gap in self.gaps)
        times = [self.lower, *(time for gap in gaps for time in gap[:2]), self.upper]
        if times != sorted(times) or not all(0 <= g.start <= g.stop <= self.size for g in gaps):
            raise UsageError(
                f"buffer {self.id!r}: its gaps must lie apart, within its lifetime and its size"
            )
        return tuple(gaps)


Timed = TypeVar("Timed", Buffer, Rectangle)


def events(buffers: Iterable[Timed]) -> Iterator[tuple[bool, Timed]]:
    """Yield (whether it starts, buffer) in time order; at one time, ends come before starts."""
    ends = [
        (b.lower if starts else b.upper, starts, b) for b in buffers for starts in (True, False)
    ]
    return ((starts, buffer) for _, starts, buffer in sorted(ends, key=lambda end: end[:2]))


def busiest(buffers: Iterable[Buffer]) -> tuple[int, int]:
    """Return the most bytes that are in use at once, and the first time at which they are."""
    load = peak = time = 0
    for starts, piece in events(piece for buffer in buffers for piece in buffer.rectangles):
        load += piece.size if starts else -piece.size
        if load > peak:
            peak, time = load, piece.lower
    return peak, time
