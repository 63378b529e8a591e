"""The one real buffer in which a plan with an arena keeps its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from factfold.ir import Array, Value
from factfold.solver import Placement, Plan

from .meter import Meter, storage_of


class Slots:
    """Moves each step's new storages to the offsets that the plan gave them."""

    def __init__(self, plan: Plan, placement: Placement) -> None:
        block = np.zeros(placement.capacity + placement.alignment, np.uint8)
        padding = -block.ctypes.data % placement.alignment
        self.buffer: Array = block[padding : padding + placement.capacity]
        self._born: dict[int, list[tuple[set[str], int, int]]] = {}
        for number, step, _ in plan.trace.lifetimes:
            name, _size, holders = plan.model.buffers[number]
            start = placement.offsets[name, step]
            slot = set(holders), start, start + plan.trace.sizes[number]
            self._born.setdefault(step, []).append(slot)

    def place(
        self, step: int, outputs: Sequence[Value], results: Sequence[Any], meter: Meter
    ) -> list[Any]:
        """Return a step's results, with those that have a slot now lying in it."""
        placed = list(results)
        sharers: dict[int, list[int]] = {}
        for index, result in enumerate(results):
            if isinstance(result, np.ndarray) and not meter.knows(storage_of(result)):
                sharers.setdefault(id(storage_of(result)), []).append(index)
        free = list(self._born.get(step, ()))
        for indices in sharers.values():
            storage, names = storage_of(results[indices[0]]), {outputs[i].name for i in indices}
            for at, (holders, start, stop) in enumerate(free):
                end = start + storage.nbytes
                if names <= holders and start < end <= stop and storage.flags.c_contiguous:
                    free[at] = holders, end, stop
                    # Through a memoryview, each slot is a storage of its own for the meter.
                    slot = np.frombuffer(self.buffer.data[start:end], np.uint8)
                    slot[:] = storage.reshape(-1).view(np.uint8)
                    for index in indices:
                        placed[index] = _moved(results[index], storage, slot)
                    break
        return placed

    def copy_out(self, data: Any) -> Any:
        """Return ``data`` with nothing in it lying in the arena, which later steps overwrite."""
        if isinstance(data, list | tuple):
            items = [self.copy_out(item) for item in data]
            return (
                data if all(a is b for a, b in zip(items, data, strict=True)) else type(data)(items)
            )
        inside = isinstance(data, np.ndarray) and np.may_share_memory(data, self.buffer)
        return data.copy() if inside else data


def _moved(view: Array, storage: Array, slot: Array) -> Array:
    offset = view.ctypes.data - storage.ctypes.data if view.size else 0
    moved: Array = np.ndarray(view.shape, view.dtype, slot, offset, view.strides)
    moved.flags.writeable = view.flags.writeable
    return moved
