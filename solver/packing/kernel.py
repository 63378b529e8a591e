"""The compiled depth-first search for offsets.

Any placement can be lowered until each buffer rests on the floor or on another buffer, so it is
enough to build placements from the bottom up (Moffitt, "MiniMalloc", ASPLOS 2023). A step takes
a buffer that can sit at the lowest free level and puts it there. If that fails the buffer is
*banned* from that level: it must rest on a buffer that is not placed yet.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba import njit, typeof
from numpy.typing import NDArray

from ..jit import with_cache_if_possible
from .sections import Group, Ints

PAUSED, SOLVED, EXHAUSTED, RESTART = range(4)
# Where to branch: anywhere; in the section with fewest choices; the same, weighted by failures.
ANYWHERE, FEWEST, CONTESTED = range(3)

_NONE = -1
_PLACED = -2
_FAR = 1 << 62

Function = TypeVar("Function")


def _helper(function: Function) -> Function:
    """Compile without the wrappers that a call from Python needs, which is much quicker."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(**options)(function))


class PackingState(NamedTuple):
    """Everything that a search holds between two calls of ``advance``."""

    offset: Ints  # Per buffer; -1 until it is placed.
    low: Ints  # Per buffer: the top of what is placed beneath it.
    ban: Ints  # Per buffer: the level from which it is banned, or -1.
    skyline: Ints  # Per section: the top of what is placed.
    stack: Ints  # Per decision: buffer, its earlier ban (or _PLACED), and the sections at stake.
    counts: Ints  # The depth of the stack, the failures left before a restart, the steps taken.
    active: Ints  # Scratch: the unplaced buffers of the current time range.
    floor: Ints  # Scratch, per section: the least offset of an unplaced buffer.
    load: Ints  # Scratch, per section: the unplaced bytes.
    choices: Ints  # Scratch, per section: the change in the number of candidates.


def new_state(group: Group, failures: int) -> PackingState:
    """Return an empty placement whose search gives up after ``failures`` dead ends."""
    buffers, sections = len(group.size), int(group.end.max()) + 1
    return PackingState(
        offset=np.full(buffers, _NONE, np.int64),
        low=np.zeros(buffers, np.int64),
        ban=np.full(buffers, _NONE, np.int64),
        skyline=np.zeros(sections, np.int64),
        stack=np.zeros((buffers + failures + 1, 4), np.int64),
        counts=np.array([0, failures, 0], np.int64),
        active=np.zeros(buffers, np.int64),
        floor=np.zeros(sections, np.int64),
        load=np.zeros(sections, np.int64),
        choices=np.zeros(sections, np.int64),
    )


@cache
def compiled_advance() -> Callable[..., int]:
    """Return ``advance`` in machine code."""
    group = Group(*np.ones((4, 1), np.int64))
    example = group, new_state(group, 1), 0, group.size, np.ones(1), 0, 0
    signature = tuple(map(typeof, example))
    compiled: Callable[..., int] = with_cache_if_possible(
        lambda cache: njit(signature, cache=cache, nogil=True)(advance)
    )
    return compiled


def advance(
    group: Group,
    state: PackingState,
    capacity: int,
    rank: Ints,
    weight: NDArray[np.float64],
    rule: int,
    steps: int,
) -> int:
    """Take at most ``steps`` steps, preferring buffers of low ``rank``; say how that ended."""
    for _ in range(steps):
        state.counts[2] += 1
        count, left, right = _first_range(group, state)
        if count == 0:
            return SOLVED
        level = _lowest_level(state, count)
        ceiling = _measure(group, state, count, left, right, level, capacity)
        if ceiling != _NONE and _sections_fit(state, left, right, ceiling, weight):
            section = _section(group, state, count, left, right, level, ceiling, weight, rule)
            buffer = _candidate(group, state, count, level, section, rank)
            decision = state.stack[state.counts[0]]
            decision[0], decision[1], decision[2], decision[3] = buffer, _PLACED, left, right
            state.counts[0] += 1
            state.offset[buffer] = level
            _settle(group, state, buffer)
        elif not _backtrack(group, state, left, right):
            return EXHAUSTED
        else:
            state.counts[1] -= 1
            if state.counts[1] == 0:
                return RESTART
    return PAUSED


@_helper
def _first_range(group: Group, state: PackingState) -> tuple[int, int, int]:
    """Collect the first run of unplaced buffers that overlap; later runs do not depend on it."""
    count = left = right = 0
    for b in range(len(state.offset)):
        if state.offset[b] != _NONE:
            continue
        if count == 0:
            left = group.first[b]
        elif group.first[b] >= right:
            break
        right = max(right, group.end[b])
        state.active[count] = b
        count += 1
    return count, left, right


@_helper
def _lowest_level(state: PackingState, count: int) -> int:
    level = _FAR
    for b in state.active[:count]:
        if state.ban[b] != state.low[b]:
            level = min(level, state.low[b])
    return level


@_helper
def _measure(
    group: Group, state: PackingState, count: int, left: int, right: int, level: int, capacity: int
) -> int:
    """Fill in floors and loads. Return how high padded sizes may reach, or -1 at a dead end."""
    for s in range(left, right):
        state.floor[s], state.load[s] = _FAR, 0
    padding = 0
    for b in state.active[:count]:
        least = state.low[b]
        if state.ban[b] == least:
            least = _lowest_support(group, state, count, b, level)
        if least > capacity - group.size[b]:
            return _NONE
        size = group.padded[b]
        padding = max(padding, size - group.size[b])
        floor = state.floor[group.first[b] : group.end[b]]
        load = state.load[group.first[b] : group.end[b]]
        for s in range(len(floor)):
            floor[s] = min(floor[s], least)
            load[s] += size
    return capacity + padding


@_helper
def _lowest_support(group: Group, state: PackingState, count: int, banned: int, level: int) -> int:
    """Return the least offset of a banned buffer, which must rest on an unplaced neighbour."""
    bottom = top = _FAR
    for b in state.active[:count]:
        if group.first[b] >= group.end[banned]:
            break
        if b != banned and group.end[b] > group.first[banned]:
            least = max(state.low[b], level)
            bottom, top = min(bottom, least), min(top, least + group.padded[b])
    if state.low[banned] + group.padded[banned] <= bottom:
        return _FAR  # It would fit in the hole beneath them all, and that was tried.
    return max(top, state.low[banned] + 1)


@_helper
def _sections_fit(
    state: PackingState, left: int, right: int, ceiling: int, weight: NDArray[np.float64]
) -> bool:
    fit = True
    for s in range(left, right):
        if state.floor[s] + state.load[s] > ceiling:
            fit = False
            weight[s] += 1
    return fit


@_helper
def _section(
    group: Group,
    state: PackingState,
    count: int,
    left: int,
    right: int,
    level: int,
    ceiling: int,
    weight: NDArray[np.float64],
    rule: int,
) -> int:
    """Choose the section to fill next, or -1 for any. One with no room to waste comes first."""
    if rule == ANYWHERE:
        return _NONE
    for s in range(left, right):
        state.choices[s] = 0
    for b in state.active[:count]:
        if state.low[b] == level and state.ban[b] != level:
            state.choices[group.first[b]] += 1
            state.choices[group.end[b]] -= 1
    best, best_score, choices = _NONE, np.inf, 0
    for s in range(left, right):
        choices += state.choices[s]
        roomy = level + state.load[s] < ceiling
        score = choices + roomy * count if rule == FEWEST else (choices + roomy * 2) / weight[s]
        if choices and score < best_score:
            best, best_score = s, score
    return best


@_helper
def _candidate(
    group: Group, state: PackingState, count: int, level: int, section: int, rank: Ints
) -> int:
    best = _NONE
    for b in state.active[:count]:
        free = state.low[b] == level and state.ban[b] != level
        covers = section == _NONE or group.first[b] <= section < group.end[b]
        if free and covers and (best == _NONE or rank[b] < rank[best]):
            best = b
    return best


@_helper
def _settle(group: Group, state: PackingState, moved: int) -> None:
    """Update the skyline and the neighbours' ``low`` after placing or lifting a buffer."""
    left, right = group.first[moved], group.end[moved]
    lifted = state.offset[moved] == _NONE
    top = state.low[moved] + group.padded[moved]
    for s in range(left, right):
        state.skyline[s] = 0 if lifted else top
    for b in range(len(state.offset) if lifted else 0):
        if state.offset[b] != _NONE:
            for s in range(max(left, group.first[b]), min(right, group.end[b])):
                state.skyline[s] = max(state.skyline[s], state.offset[b] + group.padded[b])
    for b in range(len(state.offset)):
        if group.first[b] >= right:
            break
        if state.offset[b] == _NONE and group.end[b] > left and state.low[b] <= top:
            low = top
            if lifted:
                low = 0
                for s in range(group.first[b], group.end[b]):
                    low = max(low, state.skyline[s])
            state.low[b] = low


@_helper
def _backtrack(group: Group, state: PackingState, left: int, right: int) -> bool:
    """Turn the last placement that touches the failed sections into a ban, if there is one."""
    while state.counts[0]:
        decision = state.stack[state.counts[0] - 1]
        buffer = decision[0]
        to_blame = group.first[buffer] < right and group.end[buffer] > left
        if decision[1] == _PLACED:
            state.offset[buffer] = _NONE
            _settle(group, state, buffer)
            if to_blame:
                decision[1] = state.ban[buffer]
                state.ban[buffer] = state.low[buffer]
                return True
        else:
            state.ban[buffer] = decision[1]
            if to_blame:  # Both ways failed, so the whole range of that decision has.
                left, right = decision[2], decision[3]
        state.counts[0] -= 1
    return False
