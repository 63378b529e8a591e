"""The entry point of packing."""

import contextlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable

from factfold.ir import LimitError, UsageError, check_seed, parse_bytes

from ..limits import Limits
from .buffer import Buffer, busiest
from .placement import NoPlacementError, Placement

MAX_TOTAL_BYTES = 1 << 60
DEFAULT_SECONDS = 30.0


def pack(
    buffers: Iterable[Buffer],
    capacity: int | str | None = None,
    *,
    alignment: int | str = 1,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
) -> Placement:
    """Give each buffer an offset, so that buffers that are live together do not overlap.

    Offsets are multiples of ``alignment``, and every buffer ends within ``capacity`` bytes;
    otherwise ``NoPlacementError`` says whether that is proved impossible. Without a capacity the
    result is the lowest placement found, and Ctrl-C ends the search and returns it.

    ``work_limit`` counts search steps, and 0 leaves only first fit. The same seed and work limit
    give the same result. With neither limit the search stops after 30 seconds.

    >>> placed = pack([Buffer("a", 0, 2, 8), Buffer("b", 1, 3, 4), Buffer("c", 2, 4, 8)], 12)
    >>> placed.offsets
    {'a': 0, 'b': 8, 'c': 0}
    """
    from .arena import Arena

    is_unlimited = time_limit is None and work_limit is None
    limits = Limits.start(DEFAULT_SECONDS if is_unlimited else time_limit, work_limit)
    limit = None if capacity is None else parse_bytes(capacity)
    step = parse_bytes(alignment)
    check_seed(seed)
    members = _validated(buffers, step)
    arena = Arena(members, step, limit or 0, limits, seed)
    if limit is None:
        with contextlib.suppress(KeyboardInterrupt):
            arena.minimize()
    else:
        arena.fit(limit)
    best = Placement(members, arena.offsets(), max(arena.height, limit or 0), step)
    if limit is not None and best.height > limit:
        raise _failure(best, limit, proved=arena.bound > limit)
    return best


def _validated(buffers: Iterable[Buffer], alignment: int) -> tuple[Buffer, ...]:
    if alignment < 1:
        raise UsageError("alignment must be at least 1 byte")
    members = tuple(buffers) if isinstance(buffers, Iterable) else (buffers,)
    for buffer in members:
        if not isinstance(buffer, Buffer):
            raise UsageError(
                f"expected Buffer(id, lower, upper, size) objects, not {buffer!r}; "
                "load_buffers(path) reads them from a file"
            )
    for name, count in Counter(buffer.id for buffer in members).items():
        if count > 1:
            raise UsageError(f"{count} buffers have the id {name!r}; give each its own")
    pins: dict[Hashable, int] = {b.id: b.offset for b in members if b.offset is not None}
    padded = sum(buffer.size + math.lcm(alignment, buffer.alignment) for buffer in members)
    if padded + max(pins.values(), default=0) > MAX_TOTAL_BYTES:
        raise LimitError("the aligned sizes add up to more than the limit of 2**60 bytes")
    try:
        Placement(tuple(b for b in members if b.id in pins), pins, MAX_TOTAL_BYTES, alignment)
    except UsageError as error:
        raise UsageError(f"the pinned offsets cannot hold: {error}; change or drop one") from None
    return members


def _failure(best: Placement, capacity: int, proved: bool) -> NoPlacementError:
    load, time = busiest(best.buffers)
    if load > capacity:
        why = f"exists: {load} bytes are in use at time {time}"
    elif pinned := [
        b for b in best.buffers if b.offset is not None and b.offset + b.size > capacity
    ]:
        why = f"exists: buffer {pinned[0].id!r} is pinned beyond that"
    elif proved:
        why = f"exists: at most {load} bytes are in use at once, but every arrangement leaves gaps"
    else:
        why = "was found, though one may exist: raise the time or work limit, or the capacity"
    message = f"no placement within {capacity} bytes {why}. The lowest found needs {best.height}."
    return NoPlacementError(message, proved, best)
