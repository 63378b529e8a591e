"""Problems to test on, and an exhaustive search that shares no code with the product."""

import heapq
import math
import random
from dataclasses import replace
from itertools import combinations

from hypothesis import strategies as st

from factfold.solver import Problem, Task


def random_problem(rng, count, rules=0.15):
    """Has several outputs to a task, workspaces, free tasks, unrepeatable ones, and writes."""
    tasks, sizes = [], []
    for index in range(count):
        pool = range(len(sizes))
        inputs = [b for b in pool[-1:] if rng.random() < 0.8]
        inputs += rng.sample(
            pool, min(len(pool), rng.choice((0, 1) if 2 * index < count else (1, 2)))
        )
        outputs = range(len(sizes), len(sizes) + rng.choice((0, 1, 1, 1, 1, 1, 2)))
        sizes += [rng.choice((0, 1, 2, 3, 5, 8, 9)) for _ in outputs]
        later = range(index + 1, count)
        tasks.append(
            Task(
                rng.choice((0, 1, 1, 2, 3, 7)),
                inputs,
                outputs,
                workspace=rng.choice((0, 0, 0, 4, 15)),
                repeatable=rng.random() > rules,
                after=[rng.randrange(index)] if index and rng.random() < rules else [],
                before=[rng.choice(later)] if later and rng.random() < rules else [],
            )
        )
    return Problem(tasks, sizes)


def with_wishes(problem, rng):
    """Cap the runs of some tasks, and force a discard or two."""
    tasks = [replace(task, max_runs=rng.choice((None, None, 2, 2, 3))) for task in problem.tasks]
    for buffer in rng.sample(range(len(problem.sizes)), min(len(problem.sizes), rng.randrange(3))):
        maker = problem.producers[buffer]
        at = rng.randrange(maker, len(tasks))
        after = {*tasks[at].after, maker} - {at}
        tasks[at] = replace(tasks[at], after=sorted(after), drops=(*tasks[at].drops, buffer))
    return Problem(tasks, problem.sizes)


def problems(least, most, wishes=False):
    def make(seed, count, rules):
        rng = random.Random(seed)
        problem = random_problem(rng, count, rules)
        return with_wishes(problem, rng) if wishes else problem

    return st.builds(
        make, st.integers(0, 10**9), st.integers(least, most), st.sampled_from((0, 0.1, 0.3))
    )


def training_chain(layers, size=1, cost=1):
    """A forward chain, and a backward chain that reads each forward value in reverse."""
    tasks = [Task(cost, [i - 1] if i else [], [i]) for i in range(layers)]
    tasks += [Task(cost, [layers + i - 1, layers - 1 - i], [layers + i]) for i in range(layers)]
    return Problem(tasks, [size] * (2 * layers))


def cheapest(problem, budget, keep_order):
    """The least cost of repeats within a budget, by Dijkstra over what has run and is held."""
    tasks, sizes = problem.tasks, problem.sizes
    queue, seen = [(0, 0, (), ())], set()
    while queue:
        extra, minus_done, held, capped = heapq.heappop(queue)
        done = -minus_done
        if done == 2 ** len(tasks) - 1:
            return extra
        if (done, held, capped) in seen:
            continue
        seen.add((done, held, capped))
        for fewer in combinations(held, len(held) - 1) if held else ():
            heapq.heappush(queue, (extra, -done, fewer, capped))
        for index, task in enumerate(tasks):
            again = done >> index & 1
            now = tuple(sorted({*held, *task.outputs}))
            if (
                (task.repeatable or not again)
                and capped.count(index) != task.max_runs
                and (again or not keep_order or done == 2**index - 1)
                and set(task.inputs) <= set(held)
                and all(done >> other & 1 for other in task.after)
                and not any(done >> other & 1 for other in task.before)
                and sum(sizes[b] for b in now) + task.workspace <= budget
            ):
                left = tuple(b for b in now if again or b not in task.drops)
                runs = tuple(sorted((*capped, index))) if task.max_runs else capped
                heapq.heappush(queue, (extra + again * task.cost, -(done | 1 << index), left, runs))
    return math.inf


def uneven_chain(layers, seed):
    """A training chain whose sizes and costs differ, which makes its discards a knapsack."""
    rng, plain = random.Random(seed), training_chain(layers)
    tasks = [replace(task, cost=rng.randint(10, 99)) for task in plain.tasks]
    return Problem(tasks, [rng.randint(10, 99) for _ in plain.sizes])
