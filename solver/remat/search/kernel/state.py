"""The record that the annealer works on.

A schedule is spread over slots, most of them empty, so that a step can be put in or moved
without renumbering the others. Each task's runs form a linked list of slots, in rising order.

The kernel sees one C struct of scalars and pointers. Passing numba arrays from function to
function instead takes several times as long to compile, and is slower.
"""

import ctypes
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import models, register_model

from ..dependences import DependenceIndex

Function = TypeVar("Function", bound=Callable[..., object])
Integers: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]

EMPTY = -1  # the task of an empty slot, and a slot earlier than all others
NEVER = 2**30  # a slot later than all others
SPACING = 6  # slots to a step, after spreading
BLOCK = 32  # slots that share one pending addition and one maximum
VACANT = 2**57  # taken off the level of an empty slot, so that it is never over budget
MOST_CHAIN = 48  # steps that one move brings along
MOST_EDITS = 8 * MOST_CHAIN

OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


class State:
    """The fields of the struct. A `*_at` array says where each row of the array after it starts."""

    # The problem.
    tasks: int
    budget: int
    keep_order: int
    most_steps: int
    cost: Floats
    workspace: Integers
    repeatable: Integers
    size: Integers
    producer: Integers
    inputs_at: Integers
    inputs: Integers
    outputs_at: Integers
    outputs: Integers
    earlier_at: Integers
    earlier: Integers
    later_at: Integers
    later: Integers
    before_at: Integers
    before: Integers
    closes_at: Integers
    closes: Integers
    readers_at: Integers
    readers: Integers

    # The schedule.
    steps: int
    slots: int
    extra: float
    order: Integers  # without its gaps; up to date between sweeps
    task: Integers  # by slot
    next_run: Integers  # by slot
    first_run: Integers  # by task
    repeated_count: int
    repeated: Integers  # the tasks with more than one run, and some that no longer have
    listed: Integers  # by task: whether it is in `repeated`

    # Its memory.
    excess: float  # bytes over budget, summed over steps
    level: Integers  # by slot: memory less the budget, less the block's pending addition
    pending: Integers  # by block
    top: Integers  # by block: the greatest memory less the budget

    # The move in hand.
    added: float  # cost
    allowance: float  # the most cost that could be accepted
    changes: int
    change_slot: Integers  # rising
    change_bytes: Integers  # from that slot on
    edits: int
    edit_task: Integers
    edit_slot: Integers
    waiting_count: int
    waiting: Integers  # the tasks yet to be brought along

    # The search.
    random: int
    temperature: float
    weight: float  # the cost of one byte over budget at one step
    fitting_share: float  # the weight is steered so that this share of the states fits
    hot: int  # a slot that is short of memory
    stop: int  # set by another thread
    best_peak: int
    best_extra: float
    best_slots: int
    best: Integers  # by slot


_pointer_to: Any = numba.types.CPointer
_KINDS: dict[object, tuple[Any, Any]] = {
    int: (ctypes.c_int64, numba.int64),
    float: (ctypes.c_double, numba.float64),
    Integers: (ctypes.c_void_p, _pointer_to(numba.int64)),
    Floats: (ctypes.c_void_p, _pointer_to(numba.float64)),
}
_FIELDS = [(name, *_KINDS[kind]) for name, kind in State.__annotations__.items()]


class Struct(ctypes.Structure):
    """A State in memory, with the arrays that its pointers refer to."""

    _fields_ = [(name, kind) for name, kind, _ in _FIELDS]

    def __init__(
        self, dependences: DependenceIndex, schedule: Sequence[int], budget: int, seed: int
    ) -> None:
        tasks = dependences.tasks
        self.arrays: dict[str, Any] = {}
        self.tasks, self.keep_order = len(tasks), dependences.keep_order
        self.most_steps = dependences.most_steps
        self._own("cost", np.array([task.cost for task in tasks], np.float64))
        self._own("workspace", np.array([task.workspace for task in tasks], np.int64))
        self._own("repeatable", np.array([task.repeatable for task in tasks], np.int64))
        self._own("size", np.array(dependences.sizes, np.int64))
        self._own("producer", np.array(dependences.producers, np.int64))
        for name in ("inputs", "outputs", "before"):
            self._own_rows(name, [getattr(task, name) for task in tasks])
        for name in ("earlier", "later", "closes"):
            self._own_rows(name, getattr(dependences, name))
        # Late readers come first, since most scans end on finding any later read.
        self._own_rows("readers", [readers[::-1] for readers in dependences.readers])
        slots = dependences.most_steps * SPACING + 2 * BLOCK
        for names, length in (
            ("order task next_run level change_slot change_bytes best", slots),
            ("first_run repeated listed", len(tasks)),
            ("pending top", slots // BLOCK),
            ("edit_task edit_slot waiting", MOST_EDITS),
        ):
            for name in names.split():
                self._own(name, np.zeros(length, np.int64))
        self.arrays["order"][: len(schedule)] = schedule
        self.steps, self.budget, self.best_peak = len(schedule), budget, VACANT
        self.random = random.Random(seed).getrandbits(62) + 1

    def best_schedule(self) -> list[int]:
        slots = self.arrays["best"][: self.best_slots]
        return cast(list[int], slots[slots != EMPTY].tolist())

    def _own(self, name: str, array: Any) -> None:
        self.arrays[name] = array
        setattr(self, name, array.ctypes.data)

    def _own_rows(self, name: str, rows: Iterable[Iterable[int]]) -> None:
        starts, items = [0], list[int]()
        for row in rows:
            items.extend(row)
            starts.append(len(items))
        self._own(f"{name}_at", np.array(starts, np.int64))
        self._own(name, np.array(items, np.int64))


class _PointerRecord(numba.types.Record):
    """numba's record type, but for the NumPy dtype, which has no way to say "pointer"."""

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, self.size))


register_model(_PointerRecord)(models.RecordModel)
RECORD = _PointerRecord(
    [(name, {"type": kind, "offset": getattr(Struct, name).offset}) for name, _, kind in _FIELDS],
    size=ctypes.sizeof(Struct),
    aligned=True,
)


def helper(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    options = {**OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))
