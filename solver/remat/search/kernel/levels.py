"""Memory per slot, in blocks, so that a long lifetime is cheap to change."""

from .runs import last_use
from .state import BLOCK, EMPTY, NEVER, SPACING, VACANT, State, helper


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
