"""Placing buffers that have pins, gaps or alignments of their own: first fit, then CP-SAT.

The bottom-up search does not apply to them, since such a buffer need not rest on another.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

from ..cp_sat import new_solver, solve_within
from ..limits import Limits
from .buffer import Buffer, Rectangle, busiest

# The bottom-up search's steps in one of CP-SAT's deterministic seconds.
_STEPS_PER_SECOND = 200_000


class ConstrainedGroup:
    """Buffers that share no time with any others, and the lowest placement found for them."""

    def __init__(self, buffers: Sequence[Buffer], alignment: int) -> None:
        self.buffers = buffers
        self._steps = {buffer.id: math.lcm(alignment, buffer.alignment) for buffer in buffers}
        pinned = (b.offset + b.size for b in buffers if b.offset is not None)
        self.bound = max(busiest(buffers)[0], *pinned, *(buffer.size for buffer in buffers))
        orders: list[Callable[[Buffer], float]] = [
            lambda b: b.size,
            lambda b: b.upper - b.lower,
            lambda b: b.size * (b.upper - b.lower),
        ]
        self.offsets = min(map(self._first_fit, orders), key=self._height)

    @property
    def height(self) -> int:
        return self._height(self.offsets)

    def lower(self, goal: int | None, limits: Limits, seed: int) -> None:
        """Look for a placement within ``goal``, or for the lowest. A proof raises ``bound``."""
        from ortools.sat.python import cp_model

        model, ceiling = cp_model.CpModel(), self.height - 1 if goal is None else goal
        top = model.new_int_var(self.bound, ceiling, "height")
        slots, times, spaces = {}, [], []
        moments = sorted(
            {t for b in self.buffers for p in b.rectangles for t in (p.lower, p.upper)}
        )
        rank = {time: index for index, time in enumerate(moments)}
        for buffer in self.buffers:
            step = self._steps[buffer.id]
            slot = slots[buffer.id] = model.new_int_var(0, (ceiling - buffer.size) // step, "")
            model.add(slot * step + buffer.size <= top)
            if buffer.offset is not None:
                model.add(slot * step == buffer.offset)
            for _, lower, upper, start, size in buffer.rectangles:
                length = rank[upper] - rank[lower]
                times.append(model.new_fixed_size_interval_var(rank[lower], length, ""))
                spaces.append(model.new_fixed_size_interval_var(slot * step + start, size, ""))
        model.add_no_overlap_2d(times, spaces)
        if goal is None:
            model.minimize(top)

        solver = new_solver(cp_model)
        status = solve_within(solver, model, limits, seed, _STEPS_PER_SECOND)
        if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            self.offsets = {key: solver.value(slots[key]) * n for key, n in self._steps.items()}
        if status == cp_model.INFEASIBLE:
            self.bound = ceiling + 1
        elif status == cp_model.OPTIMAL and goal is None:
            self.bound = self.height

    def _height(self, offsets: Mapping[Hashable, int]) -> int:
        return max(offsets[buffer.id] + buffer.size for buffer in self.buffers)

    def _first_fit(self, priority: Callable[[Buffer], float]) -> dict[Hashable, int]:
        offsets: dict[Hashable, int] = {}
        placed: list[Rectangle] = []
        for buffer in sorted(self.buffers, key=lambda b: (b.offset is None, -priority(b))):
            pieces, offset = buffer.rectangles, buffer.offset or 0
            # For each rival, the open interval of offsets at which the two would meet.
            blocked = (
                (rival.start - own.start - own.size, rival.start + rival.size - own.start)
                for rival in placed
                for own in pieces
                if rival.lower < own.upper and own.lower < rival.upper
            )
            for low, high in sorted(blocked) if buffer.offset is None else ():
                if low < offset < high:
                    offset = high + -high % self._steps[buffer.id]
            offsets[buffer.id] = offset
            placed += (piece._replace(start=offset + piece.start) for piece in pieces)
        return offsets
