"""The moves: recompute a task before a read, drop a recomputation, shift a step."""

from .levels import fullest_slot
from .runs import earliest_slot, last_use, latest_slot, next_read, run_before, run_from, toggle
from .state import BLOCK, EMPTY, MOST_CHAIN, MOST_EDITS, NEVER, SPACING, State, helper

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
