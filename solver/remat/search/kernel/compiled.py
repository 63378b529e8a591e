"""The annealing loop, and its compilation."""

import ctypes
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from ....jit import with_cache_if_possible
from .levels import commit, list_repeated, spread, weigh
from .moves import chance, propose
from .runs import relink
from .state import BLOCK, EMPTY, OPTIONS, RECORD, State, Struct, helper

_WEIGHT_RATE = 0.7


@helper
def keep_if_best(s: State) -> None:
    peak = s.budget
    for block in range(s.slots // BLOCK):
        if s.budget + s.top[block] > peak:
            peak = s.budget + s.top[block]
    if peak < s.best_peak or (peak == s.best_peak and s.extra < s.best_extra):
        s.best_peak = peak
        # The margin keeps rounding errors in the running cost from passing for progress.
        s.best_extra = s.extra * (1 - 1e-12)
        s.best_slots = s.slots
        for slot in range(s.slots):
            s.best[slot] = s.task[slot]


@helper
def settle(s: State, slack: float) -> None:
    """Accept the move in hand if it adds no more energy than `slack`, or else undo it.

    Energy is cost plus a weight times the bytes over budget.
    """
    if s.added <= s.allowance and s.steps <= s.most_steps:
        enough = (slack - s.added) / s.weight
        change = 0.0
        for rising in range(s.excess <= 0, 2):
            change += weigh(s, 2 * rising - 1, enough - change if rising else 0.0)
        if change <= enough:
            commit(s)
            s.extra += s.added
            s.excess += change
            for k in range(s.edits):
                list_repeated(s, s.edit_task[k])
            if s.excess <= 0 and (s.extra < s.best_extra or s.best_peak > s.budget):
                keep_if_best(s)
            return
    while s.edits:
        s.edits -= 1
        relink(s, s.edit_task[s.edits], s.edit_slot[s.edits])


def sweeps(s: State, count: int, moves: int) -> None:
    """Anneal the schedule in `order`: so many times, spread it out and try so many moves."""
    for _ in range(count):
        spread(s)
        fitted = 0
        for move in range(moves):
            s.changes = s.edits = 0
            s.added = 0.0
            slack = -s.temperature * math.log(1 - chance(s))
            s.allowance = slack + s.weight * s.excess
            propose(s)
            if s.edits:
                settle(s, slack)
            fitted += s.excess <= 0
            if move % 256 == 255:
                s.weight *= 1 + _WEIGHT_RATE * (s.fitting_share - fitted / 256)
                fitted = 0
                if s.stop:
                    return
        keep_if_best(s)
        step = 0
        for slot in range(s.slots):
            if s.task[slot] != EMPTY:
                s.order[step] = s.task[slot]
                step += 1


def compile_sweeps() -> Callable[[Struct, int, int], None]:
    """Load the kernel from numba's cache, or compile it and cache it where that is possible."""
    # numba watches only this file, so name the cache entry after the helpers' text too.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    sweeps.__qualname__ = "sweeps_" + hashlib.sha256(sources).hexdigest()[:12]
    signature = numba.void(RECORD, numba.int64, numba.int64)
    compiled: Any = with_cache_if_possible(
        lambda cache: numba.cfunc(signature, cache=cache, **OPTIONS)(sweeps)
    )
    # A call through ctypes releases the GIL.
    prototype = ctypes.CFUNCTYPE(None, ctypes.POINTER(Struct), ctypes.c_int64, ctypes.c_int64)
    return lambda state, count, moves: prototype(compiled.address)(state, count, moves)
