"""The answer of a packing, and the simple check that every answer passes."""

import math
from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass

from factfold.ir import Displayable, NotFoundError, PathLike, UsageError, format_bytes

from .buffer import Buffer, Rectangle, busiest, events
from .csv_file import save_offsets


@dataclass(frozen=True, repr=False)
class Placement(Displayable):
    """An offset for each buffer. Creating one checks it, so an invalid one cannot exist."""

    buffers: tuple[Buffer, ...]
    offsets: dict[Hashable, int]
    capacity: int
    alignment: int = 1

    def __post_init__(self) -> None:
        ids = {buffer.id for buffer in self.buffers}
        if len(ids) != len(self.buffers) or ids != self.offsets.keys():
            raise UsageError("a placement needs distinct ids, and exactly one offset for each")
        for buffer in self.buffers:
            offset = self.offsets[buffer.id]
            if offset % (alignment := math.lcm(self.alignment, buffer.alignment)):
                raise UsageError(f"buffer {buffer.id!r} is not aligned to {alignment} bytes")
            if buffer.offset not in (None, offset):
                raise UsageError(f"buffer {buffer.id!r} is pinned at {buffer.offset}")
            if not 0 <= offset <= self.capacity - buffer.size:
                raise UsageError(f"buffer {buffer.id!r} lies outside the {self.capacity} bytes")
        self._check_disjoint()

    def _check_disjoint(self) -> None:
        def address(piece: Rectangle) -> int:
            return self.offsets[piece.id] + piece.start

        live: list[Rectangle] = []  # In order of address.
        for starts, buffer in events(piece for each in self.buffers for piece in each.rectangles):
            offset = address(buffer)
            position = bisect_left(live, offset, key=address)
            if not starts:
                del live[position]
                continue
            for other in live[max(position - 1, 0) : position + 1]:
                if -buffer.size < offset - address(other) < other.size:
                    raise UsageError(
                        f"buffers {other.id!r} and {buffer.id!r} overlap at time {buffer.lower}"
                    )
            live.insert(position, buffer)

    @property
    def height(self) -> int:
        """The smallest arena that holds this placement, in bytes."""
        return max((self.offsets[b.id] + b.size for b in self.buffers), default=0)

    @property
    def load(self) -> int:
        """The most bytes in use at once. No placement is lower."""
        return busiest(self.buffers)[0]

    def save(self, path: PathLike) -> None:
        """Write MiniMalloc's CSV, ``id,lower,upper,size,offset``, atomically."""
        save_offsets(path, self.buffers, self.offsets)

    def __repr__(self) -> str:
        return (
            f"Placement({len(self.buffers)} buffers in {format_bytes(self.height)} of "
            f"{format_bytes(self.capacity)}; at most {format_bytes(self.load)} in use at once)"
        )


class NoPlacementError(NotFoundError):
    """The buffers were not placed within the capacity.

    ``proved`` says whether that is impossible or the search only ran out of time. ``best`` is
    the lowest placement that was found; it needs ``best.height`` bytes.
    """

    def __init__(self, message: str, proved: bool, best: Placement) -> None:
        super().__init__(message, proved, best)
        self.proved = proved
        self.best = best

    def __str__(self) -> str:
        return str(self.args[0])
