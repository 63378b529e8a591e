"""Turns a schedule of tasks into one of nodes, putting back the views that lowering took out."""

from collections.abc import Sequence

from factfold.ir import Need, Value

from ..search.problem import Problem
from ..search.simulator import lifetimes
from .footprints import Footprint, Footprints
from .lowering import Lowering

PartSchedules = tuple[tuple[str, ...], ...]


class Expansion:
    """Emits nodes task by task. A view is emitted again once the buffer beneath it is remade."""

    def __init__(self, footprints: Footprints, lowering: Lowering) -> None:
        self._holds, self._lowering = footprints.holds, lowering
        self._makers = {
            value.name: footprint
            for footprint in footprints.by_name.values()
            for value in footprint.node.outputs
        }
        self._parts: list[list[str]] = [[]]
        self._clock = 0
        self._emitted_at: dict[str, int] = {}
        self._remade_at: dict[int, int] = {}
        self._last_read: dict[int, int] = {}

    def run(self, problem: Problem, schedule: Sequence[int]) -> PartSchedules:
        ends = {(buffer, first): last for buffer, first, last in lifetimes(problem, schedule)}
        lead_ins = self._lead_ins()
        for step, task in enumerate(schedule):
            for footprint in self._lowering.members[task]:
                self._emit_in_place(lead_ins.pop(footprint.node.name, ()), step)
                self._refresh(_read_by(footprint))
                self._emit(footprint)
                self._last_read.update({buffer: ends[buffer, step] for buffer in footprint.makes})
            if not self._lowering.members[task]:
                part = len(self._parts) - 1
                self._emit_in_place(lead_ins.pop(part, ()), step)
                self._refresh(self._lowering.held_at_end[part])
                self._parts.append([])
        return tuple(map(tuple, self._parts[: len(self._lowering.orders)]))

    def _lead_ins(self) -> dict[str | int, list[Footprint]]:
        """Return the taskless nodes that precede each other node, and each part's end."""
        tasked = {each.node.name for members in self._lowering.members for each in members}
        lead_ins: dict[str | int, list[Footprint]] = {}
        for part, order in enumerate(self._lowering.orders):
            waiting = lead_ins[part] = []
            for footprint in reversed(order):
                if footprint.node.name in tasked:
                    waiting = lead_ins[footprint.node.name] = []
                else:
                    waiting.append(footprint)
        return lead_ins

    def _emit_in_place(self, last_first: Sequence[Footprint], step: int) -> None:
        """Keep views where the graph has them, unless that would hold a buffer for longer."""
        for footprint in reversed(last_first):
            if (
                footprint.node.name not in self._emitted_at
                and all(self._last_read.get(buffer, -1) >= step for buffer in footprint.uses)
                and all(self._is_current(link.value) for link in footprint.needs)
            ):
                self._emit(footprint)

    def _refresh(self, values: Sequence[Value]) -> None:
        stack = [value for value in reversed(values) if self._makers[value.name].floats]
        while stack:
            view = self._makers[stack[-1].name]
            if self._is_current(stack[-1]):
                stack.pop()
            elif stale := [value for value in _read_by(view) if not self._is_current(value)]:
                stack += reversed(stale)
            else:
                self._emit(view)

    def _is_current(self, value: Value) -> bool:
        emitted = self._emitted_at.get(self._makers[value.name].node.name)
        return emitted is not None and all(
            self._remade_at.get(buffer, 0) <= emitted for buffer in self._holds[value.name]
        )

    def _emit(self, footprint: Footprint) -> None:
        self._clock += 1
        if footprint.node.name in self._emitted_at:
            self._remade_at.update(dict.fromkeys(footprint.makes, self._clock))
        self._emitted_at[footprint.node.name] = self._clock
        self._parts[-1].append(footprint.node.name)


def _read_by(footprint: Footprint) -> list[Value]:
    return [link.value for link in footprint.needs if link.need >= Need.DATA]
