"""The compiled loop of annealing. Importing this loads numba, so do it on first use.

A schedule is spread over slots, most of them empty, so that a step can be put in or moved
without renumbering the others. Each task's runs form a linked list of slots, in rising order.

The kernel sees one C struct of scalars and pointers. Passing numba arrays from function to
function instead takes several times as long to compile, and is slower. It is all in one file
because numba's cache notices a change only in the file of the function that it compiles.
"""

import ctypes
import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import models, register_model

from ...jit import with_cache_if_possible
from .dependences import DependenceIndex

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
    has_wishes: int  # whether any task has a cap on its runs or drops a buffer
    most_runs: Integers
    drop_task: Integers  # by drop
    drop_buffer: Integers  # by drop
    affects_at: Integers
    affects: Integers  # the drops that a run of a task can break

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
        self._own("repeatable", np.array([task.most_runs > 1 for task in tasks], np.int64))
        self._own_wishes(dependences)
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

    def _own_wishes(self, dependences: DependenceIndex) -> None:
        tasks, drops = dependences.tasks, dependences.drops
        self.has_wishes = bool(drops) or any(1 < task.most_runs < NEVER for task in tasks)
        self._own("most_runs", np.array([min(task.most_runs, NEVER) for task in tasks], np.int64))
        self._own("drop_task", np.array([task for task, _ in drops], np.int64))
        self._own("drop_buffer", np.array([buffer for _, buffer in drops], np.int64))
        affects: list[list[int]] = [[] for _ in tasks]
        for drop, (task, buffer) in enumerate(drops):
            for other in {task, dependences.producers[buffer], *dependences.readers[buffer]}:
                affects[other].append(drop)
        self._own_rows("affects", affects)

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


# Adding and removing single runs, and what each does to memory.


@helper
def run_before(s: State, task: int, slot: int) -> int:
    """A task's last run before a slot, or EMPTY."""
    before, run = EMPTY, s.first_run[task]
    while run < slot:
        before = run
        run = s.next_run[run]
    return before


@helper
def run_from(s: State, task: int, slot: int) -> int:
    """A task's first run from a slot on, or NEVER."""
    run: int = s.first_run[task]
    while run < slot:
        run = s.next_run[run]
    return run


@helper
def last_use(s: State, buffer: int, slot: int, stop: int, enough: int) -> int:
    """The last use, before `stop`, of the copy that is newest at a slot.

    Any read past `enough` will do, which ends most scans at once.
    """
    last, remade = EMPTY, s.first_run[s.producer[buffer]]
    while remade < slot:
        last = remade
        remade = s.next_run[remade]
    end = remade if remade < stop else stop
    k = s.readers_at[buffer]
    while k < s.readers_at[buffer + 1] and last <= enough:
        run = s.first_run[s.readers[k]]
        while run < end:
            if run > last:
                last = run
            run = s.next_run[run]
        k += 1
    return last


@helper
def next_read(s: State, task: int, slot: int) -> int:
    """The first read of any of a task's outputs from a slot on, or NEVER."""
    soonest = NEVER
    for k in range(s.outputs_at[task], s.outputs_at[task + 1]):
        for j in range(s.readers_at[s.outputs[k]], s.readers_at[s.outputs[k] + 1]):
            run = run_from(s, s.readers[j], slot)
            if run < soonest:
                soonest = run
    return soonest


@helper
def earliest_slot(s: State, task: int) -> int:
    """The slot after which a task may run."""
    start = EMPTY
    for k in range(s.earlier_at[task], s.earlier_at[task + 1]):
        if s.first_run[s.earlier[k]] > start:
            start = s.first_run[s.earlier[k]]
    for k in range(s.closes_at[task], s.closes_at[task + 1]):
        run = run_before(s, s.closes[k], s.slots)
        if run > start:
            start = run
    return start


@helper
def latest_slot(s: State, task: int, leaving: int) -> int:
    """The slot before which a new run of a task must come, if the run at `leaving` then goes."""
    stop = s.slots
    for k in range(s.before_at[task], s.before_at[task + 1]):
        if s.first_run[s.before[k]] < stop:
            stop = s.first_run[s.before[k]]
    if leaving == s.first_run[task]:
        for k in range(s.later_at[task], s.later_at[task + 1]):
            needed = s.first_run[s.later[k]]
            if needed < stop and needed < s.next_run[leaving]:
                stop = needed
    return stop


@helper
def relink(s: State, task: int, slot: int) -> None:
    """Put a run in an empty slot, or take it out of its own."""
    before = run_before(s, task, slot)
    follower = slot
    if s.task[slot] == EMPTY:
        s.task[slot] = task
        s.next_run[slot] = run_from(s, task, slot)
        s.steps += 1
    else:
        s.task[slot] = EMPTY
        follower = s.next_run[slot]
        s.steps -= 1
    if before == EMPTY:
        s.first_run[task] = follower
    else:
        s.next_run[before] = follower


@helper
def note_change(s: State, slot: int, amount: int) -> None:
    """Note that memory changes by an amount from a slot on."""
    at = s.changes
    while at > 0 and s.change_slot[at - 1] > slot:
        at -= 1
    if at > 0 and s.change_slot[at - 1] == slot:
        s.change_bytes[at - 1] += amount
        return
    k = s.changes
    while k > at:
        s.change_slot[k] = s.change_slot[k - 1]
        s.change_bytes[k] = s.change_bytes[k - 1]
        k -= 1
    s.change_slot[at] = slot
    s.change_bytes[at] = amount
    s.changes += 1


@helper
def toggle(s: State, task: int, slot: int) -> None:
    """Add or remove one run, as part of the move in hand. The schedule must stay valid."""
    sign = 1 if s.task[slot] == EMPTY else -1
    # Both ways, measure the run against the schedule that lacks it.
    if sign < 0:
        relink(s, task, slot)
    starting = ending = VACANT + s.workspace[task]
    for k in range(s.inputs_at[task], s.inputs_at[task + 1]):
        last = last_use(s, s.inputs[k], slot, s.slots, slot)
        if last < slot:
            note_change(s, last + 1, sign * s.size[s.inputs[k]])
            ending += s.size[s.inputs[k]]
    for k in range(s.outputs_at[task], s.outputs_at[task + 1]):
        size = s.size[s.outputs[k]]
        starting += size
        if last_use(s, s.outputs[k], slot, s.slots, slot) < slot:
            ending += size
        else:
            # The new copy takes over the later reads, so the old one is freed early.
            note_change(s, last_use(s, s.outputs[k], slot, slot, slot) + 1, -sign * size)
    note_change(s, slot, sign * starting)
    note_change(s, slot + 1, -sign * ending)
    if sign > 0:
        relink(s, task, slot)
    s.edit_task[s.edits] = task
    s.edit_slot[s.edits] = slot
    s.edits += 1
    s.added += sign * s.cost[task]


# Memory per slot, in blocks, so that a long lifetime is cheap to change.


@helper
def weigh(s: State, direction: int, enough: float) -> float:
    """How the rises (direction 1) or falls (-1) of the move in hand change the bytes over budget.

    It gives up once the answer has passed `enough`.
    """
    total, amount = 0.0, 0
    for k in range(s.changes - 1):
        amount += s.change_bytes[k]
        rise = amount if amount > 0 else 0
        slot, stop = s.change_slot[k], s.change_slot[k + 1]
        while amount * direction > 0 and slot < stop and total <= enough:
            block = slot // BLOCK
            end = (block + 1) * BLOCK
            if s.top[block] + rise > 0:
                change = 0
                for at in range(slot, end if end < stop else stop):
                    old = s.level[at] + s.pending[block]
                    new = old + amount
                    change += (new if new > 0 else 0) - (old if old > 0 else 0)
                total += change
            slot = end
    return total


@helper
def fullest_slot(s: State, block: int) -> int:
    fullest = block * BLOCK
    top = s.level[fullest]
    for slot in range(block * BLOCK, (block + 1) * BLOCK):
        if s.level[slot] > top:
            fullest = slot
            top = s.level[slot]
    return fullest


@helper
def commit(s: State) -> None:
    """Apply the memory changes of the move in hand."""
    amount = 0
    for k in range(s.changes - 1):
        amount += s.change_bytes[k]
        slot, stop = s.change_slot[k], s.change_slot[k + 1]
        while amount != 0 and slot < stop:
            block = slot // BLOCK
            end = (block + 1) * BLOCK
            if end <= stop and end - slot == BLOCK:
                s.pending[block] += amount
                s.top[block] += amount
            else:
                for at in range(slot, end if end < stop else stop):
                    s.level[at] += amount
                s.top[block] = NEVER * NEVER
            slot = end
    for k in range(s.changes):
        block = s.change_slot[k] // BLOCK
        if s.top[block] == NEVER * NEVER:
            s.top[block] = s.level[fullest_slot(s, block)] + s.pending[block]


@helper
def list_repeated(s: State, task: int) -> None:
    if not s.listed[task] and s.next_run[s.first_run[task]] != NEVER:
        s.listed[task] = 1
        s.repeated[s.repeated_count] = task
        s.repeated_count += 1


@helper
def spread(s: State) -> None:
    """Space the schedule in `order` evenly, and work everything out afresh."""
    s.slots = (s.steps * SPACING // BLOCK + 1) * BLOCK
    s.extra = s.excess = 0.0
    s.repeated_count = 0
    for slot in range(s.slots):
        s.task[slot] = EMPTY
        s.level[slot] = 0
    for task in range(s.tasks):
        s.first_run[task] = NEVER
        s.listed[task] = 0
    for back in range(s.steps):
        task, slot = s.order[s.steps - 1 - back], (s.steps - back) * SPACING - 1
        s.task[slot] = task
        s.next_run[slot] = s.first_run[task]
        s.first_run[task] = slot
        if s.next_run[slot] != NEVER:
            s.extra += s.cost[task]
            list_repeated(s, task)
        for k in range(s.outputs_at[task], s.outputs_at[task + 1]):
            s.level[slot] += s.size[s.outputs[k]]
            freed = last_use(s, s.outputs[k], slot + 1, s.slots, s.slots) + 1
            s.level[freed] -= s.size[s.outputs[k]]
    over = -s.budget
    for slot in range(s.slots):
        over += s.level[slot]
        s.level[slot] = over + (-VACANT if s.task[slot] == EMPTY else s.workspace[s.task[slot]])
        if s.level[slot] > 0:
            s.excess += s.level[slot]
    for block in range(s.slots // BLOCK):
        s.pending[block] = 0
        s.top[block] = s.level[fullest_slot(s, block)]


# The moves: recompute a task before a read, drop a recomputation, shift a step.


# The kinds of move, as rising shares of one draw. The rest shift any run.
_ADD, _DROP, _SHIFT_REPEAT = 0.25, 0.4, 0.7
# Where a shift goes, likewise. The rest go a few steps either way.
_TO_READER, _TO_INPUT, _ANYWHERE = 0.3, 0.45, 0.6
_WITH_INPUTS = 0.1  # the share of shifts that take dead inputs along
_AIMED = 0.7  # the share of new recomputations that relieve the hot slot
_EARLY = 0.3  # the share of new recomputations that come sooner than their read
_THRIFTY = 0.5  # the chance of moving a later run forward in place of adding one
_DEEPEST = 1.2  # a new recomputation brings each dead input with a chance drawn from 0 up to this


@helper
def chance(s: State) -> float:
    """A random number from 0 up to 1, by Marsaglia's xorshift (the mask keeps a shift logical)."""
    x = s.random ^ (s.random << 13)
    y = x ^ ((x >> 7) & (2**57 - 1))
    s.random = y ^ (y << 17)
    return (s.random & (2**48 - 1)) / 2**48


@helper
def between(s: State, start: int, stop: int) -> int:
    return start + int(chance(s) * (stop - start))


@helper
def any_run(s: State) -> int:
    slot: int = s.first_run[int(chance(s) * s.tasks)]
    while s.next_run[slot] != NEVER and chance(s) < 0.6:
        slot = s.next_run[slot]
    return slot


@helper
def any_repeat(s: State) -> int:
    """The slot of a random recomputation, or EMPTY if there is none."""
    chosen = EMPTY
    while s.repeated_count and chosen == EMPTY:
        at = int(chance(s) * s.repeated_count)
        run, seen = s.next_run[s.first_run[s.repeated[at]]], 0
        while run != NEVER:
            seen += 1
            if chance(s) * seen < 1:
                chosen = run
            run = s.next_run[run]
        if not seen:
            s.listed[s.repeated[at]] = 0
            s.repeated_count -= 1
            s.repeated[at] = s.repeated[s.repeated_count]
    return chosen


@helper
def free_before(s: State, slot: int) -> int:
    free = slot - 1
    while free > EMPTY and s.task[free] != EMPTY:
        free -= 1
    return free


@helper
def wait_for(s: State, task: int) -> None:
    """Queue a task once. The last in the reference order comes out first, so readers do."""
    for k in range(s.waiting_count):
        if s.waiting[k] == task:
            return
    if s.waiting_count < MOST_CHAIN:
        at = s.waiting_count
        while at > 0 and s.waiting[at - 1] > task:
            s.waiting[at] = s.waiting[at - 1]
            at -= 1
        s.waiting[at] = task
        s.waiting_count += 1


@helper
def drop_orphans(s: State) -> None:
    """Remove the runs that only the runs removed by the move in hand were reading."""
    done = 0
    while done < s.edits:
        task, slot = s.edit_task[done], s.edit_slot[done]
        done += 1
        if s.task[slot] != EMPTY:
            continue
        for k in range(s.inputs_at[task], s.inputs_at[task + 1]):
            source = s.producer[s.inputs[k]]
            made = run_before(s, source, slot) if s.listed[source] else EMPTY
            if made == EMPTY or s.edits == MOST_EDITS:
                continue
            other = s.next_run[made]
            spare = made != s.first_run[source] or other < latest_slot(s, source, made)
            if spare and next_read(s, source, made) >= other:
                toggle(s, source, made)


@helper
def bring(s: State, root: int, read: int, depth: float) -> None:
    """Run a task just before a slot, and before it, each with chance `depth`, its dead inputs.

    Where such a task has another run to spare, that run is moved and nothing is added.
    """
    thrifty = chance(s) < _THRIFTY
    slot = read
    wait_for(s, root)
    while s.waiting_count:
        s.waiting_count -= 1
        task = s.waiting[s.waiting_count]
        place = free_before(s, slot)
        if s.edits > 2 * MOST_CHAIN or place <= earliest_slot(s, task):
            continue
        spare = run_before(s, task, place)
        if spare == EMPTY:
            continue
        if next_read(s, task, spare) < place or latest_slot(s, task, spare) < place:
            spare = run_from(s, task, place) if thrifty else NEVER
            affordable = s.repeatable[task] and s.added + s.cost[task] <= s.allowance
            if (spare == NEVER and not affordable) or latest_slot(s, task, place) < place:
                continue
        slot = place
        for k in range(s.inputs_at[task], s.inputs_at[task + 1]):
            if chance(s) < depth and last_use(s, s.inputs[k], slot, s.slots, slot) < slot:
                wait_for(s, s.producer[s.inputs[k]])
        toggle(s, task, slot)
        if spare != NEVER:
            toggle(s, task, spare)


@helper
def find_hot_slot(s: State) -> None:
    """Aim at a slot that is over budget, or else at the fullest."""
    count = s.slots // BLOCK
    block = best = int(chance(s) * count)
    for _ in range(count):
        block = block + 1 if block + 1 < count else 0
        if s.top[block] > s.top[best]:
            best = block
        if s.top[best] > 0:
            break
    s.hot = fullest_slot(s, best)


@helper
def split_lifetime(s: State) -> tuple[int, int]:
    """A task to recompute, or EMPTY, and the slot to do so before. Most relieve the hot slot."""
    if chance(s) < 0.1:
        find_hot_slot(s)
    aimed = chance(s) < _AIMED
    for _ in range(8):
        read = any_run(s)
        start, stop = s.inputs_at[s.task[read]], s.inputs_at[s.task[read] + 1]
        limit = s.hot if aimed else read - 2 * SPACING
        if start < stop and limit < read:
            buffer = s.inputs[between(s, start, stop)]
            used = last_use(s, buffer, read, read, limit)
            if used < limit:
                early = between(s, limit if aimed else used, read) + 1
                return s.producer[buffer], early if chance(s) < _EARLY else read
    return EMPTY, s.slots


@helper
def shift_target(s: State, slot: int) -> int:
    """A free slot, or EMPTY, for a step: near it, anywhere legal, or beside a related step."""
    task = s.task[slot]
    start, stop = earliest_slot(s, task), latest_slot(s, task, slot)
    kind = chance(s)
    if kind < _TO_READER:
        read = next_read(s, task, slot)
        target = read if read < stop else stop
    elif kind < _TO_INPUT and s.inputs_at[task] < s.inputs_at[task + 1]:
        buffer = s.inputs[between(s, s.inputs_at[task], s.inputs_at[task + 1])]
        target = last_use(s, buffer, slot, slot, slot) + SPACING
    elif kind < _ANYWHERE:
        target = between(s, start, stop) + 1
    else:
        target = between(s, slot - 6 * SPACING, slot + 6 * SPACING)
    free = free_before(s, target) if target <= stop else EMPTY
    return free if free > start else EMPTY


@helper
def propose(s: State) -> None:
    """Make one random move, which may turn out empty."""
    kind = chance(s)
    if kind < _ADD:
        task, read = split_lifetime(s)
        if task != EMPTY:
            bring(s, task, read, chance(s) * _DEEPEST)
    else:
        slot = any_repeat(s) if kind < _SHIFT_REPEAT or s.keep_order else any_run(s)
        if slot == EMPTY:
            return
        task = s.task[slot]
        if kind < _DROP:
            toggle(s, task, slot)
        elif chance(s) < _WITH_INPUTS:
            read, stop = next_read(s, task, slot), latest_slot(s, task, slot)
            bring(s, task, read if read < stop else stop, chance(s) + 0.5)
        else:
            target = shift_target(s, slot)
            if target != EMPTY:
                toggle(s, task, target)
                toggle(s, task, slot)
    drop_orphans(s)


# The loop, and its compilation.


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
def keeps_wishes(s: State) -> bool:
    """Whether the move in hand keeps each cap on runs, and leaves each dropped copy unread."""
    for k in range(s.edits):
        task = s.edit_task[k]
        runs, run = 0, s.first_run[task]
        while run != NEVER:
            runs += 1
            run = s.next_run[run]
        if runs > s.most_runs[task]:
            return False
        for j in range(s.affects_at[task], s.affects_at[task + 1]):
            point = s.first_run[s.drop_task[s.affects[j]]]
            if last_use(s, s.drop_buffer[s.affects[j]], point + 1, s.slots, point) > point:
                return False
    return True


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
        if change <= enough and (not s.has_wishes or keeps_wishes(s)):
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
    signature = numba.void(RECORD, numba.int64, numba.int64)
    compiled: Any = with_cache_if_possible(
        lambda cache: numba.cfunc(signature, cache=cache, **OPTIONS)(sweeps)
    )
    # A call through ctypes releases the GIL.
    prototype = ctypes.CFUNCTYPE(None, ctypes.POINTER(Struct), ctypes.c_int64, ctypes.c_int64)
    return lambda state, count, moves: prototype(compiled.address)(state, count, moves)
