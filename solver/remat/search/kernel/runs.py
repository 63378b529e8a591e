"""Adding and removing single runs, and what each does to memory."""

from .state import EMPTY, NEVER, VACANT, State, helper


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
