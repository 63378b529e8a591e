"""A relaxation of the whole problem that looks at memory only at a few moments.

A cut is the first run of a task. Cuts that are ordered by the graph divide any schedule into
stages. The model says which tasks run in each stage and which buffers are resident at each cut:
what a stage reads is made in that stage or was resident at the cut before it. Every schedule
within the budget gives a solution of no greater cost, so the optimum is a lower bound.
"""

from collections import defaultdict
from collections.abc import Sequence

from .booleans import FALSE, TRUE, Model
from .greedy import replay
from .links import Links


def stage_ranges(links: Links, cuts: Sequence[int]) -> tuple[list[int], list[int]]:
    """The earliest and latest stage of each task's first run. Cut i comes at the end of stage i."""
    place = {task: stage for stage, task in enumerate(cuts)}
    earliest, latest = [0] * len(links.tasks), [len(cuts)] * len(links.tasks)
    for task, others in enumerate(links.earlier):
        earliest[task] = max((earliest[o] + (o in place) for o in others), default=0)
    for task in reversed(range(len(links.tasks))):
        soonest = min((latest[o] for o in links.later[task]), default=len(cuts))
        latest[task] = place.get(task, soonest)
    return earliest, latest


class Relaxation:
    """The model for some cuts, in rising order, each of which must wait for the one before."""

    def __init__(self, links: Links, cuts: Sequence[int]) -> None:
        self.links, self.cuts, self.model = links, cuts, Model()
        self.earliest, self.latest = stage_ranges(links, cuts)
        self.runs: list[dict[int, int]] = [{} for _ in range(len(cuts) + 1)]
        self.resident = [
            dict.fromkeys((*links.tasks[cut].inputs, *links.tasks[cut].outputs), TRUE)
            for cut in cuts
        ]
        for stage in reversed(range(len(cuts) + 1)):
            self._encode_stage(stage)
        self.floating = [t for t, first in enumerate(self.earliest) if first < self.latest[t]]
        for task in self.floating:
            self._encode_first_run(task)

    def memory(self, cut: int) -> list[tuple[int, int]]:
        """The terms of the memory in use at a cut, given by its number."""
        terms = [(literal, self.links.sizes[b]) for b, literal in self.resident[cut].items()]
        return [*terms, (TRUE, self.links.tasks[self.cuts[cut]].workspace)]

    def limit_run(self, task: int, stage: int, budget: int) -> None:
        """A run within a stage must fit beside all that is held right through that stage."""
        links, runs = self.links, self.runs[stage]
        own = {*links.tasks[task].inputs, *links.tasks[task].outputs}
        terms = [(runs.get(task, FALSE), links.footprint(task))]
        for buffer, literal in self.resident[stage].items():
            producer = links.producers[buffer]
            if buffer not in own and producer != self.cuts[stage]:
                through = self.model.implied_by_both(literal, -runs.get(producer, FALSE))
                terms.append((through, links.sizes[buffer]))
        self.model.require_at_most(terms, budget)

    def minimize_cost(self, costs: Sequence[int]) -> int:
        """Set the objective, and return how much of it is first runs and not repeats."""
        for runs in self.runs:
            self.model.objective.update((x, costs[t]) for t, x in runs.items() if x != TRUE)
        return sum(costs[task] for task in self.floating)

    def schedule(self, true: set[int]) -> list[int]:
        """A schedule that discards what a solution does.

        Between cuts it may overflow, or repeat a task after a write that forbids it.
        """
        links = self.links
        stage = list(self.latest)
        for task in self.floating:
            stages = range(self.earliest[task], self.latest[task] + 1)
            stage[task] = next(i for i in stages if self.runs[i][task] in true)
        cuts = {task: i for i, task in enumerate(self.cuts)}
        order = sorted(range(len(stage)), key=lambda task: (stage[task], task in cuts))
        discards: dict[int, set[int]] = {}
        wanted: dict[int, set[int]] = {}
        made: list[int] = []
        for step, task in enumerate(order):
            made += links.tasks[task].outputs
            if task in cuts:
                wanted[step] = {b for b, x in self.resident[cuts[task]].items() if x in true}
                discards[step] = set(made) - wanted[step]
        return replay(links, order, discards, wanted)

    def _encode_stage(self, stage: int) -> None:
        links, model = self.links, self.model
        needs: dict[int, list[int]] = defaultdict(list)
        if stage < len(self.cuts):
            for buffer, literal in self.resident[stage].items():
                needs[buffer].append(literal)
        unborn = set(self.cuts[stage:])
        for index in reversed(range(len(links.tasks))):
            if self.earliest[index] > stage or index in unborn:
                continue
            task = links.tasks[index]
            needed = [b for b in task.outputs if b in needs]
            runs = self._run_literal(index, stage, bool(needed))
            if runs != FALSE:
                self.runs[stage][index] = runs
                for buffer in task.inputs:
                    needs[buffer].append(runs)
            for buffer in needed if runs != TRUE else ():
                kept = FALSE
                if self.earliest[index] < stage:
                    kept = self.resident[stage - 1].get(buffer) or model.new()
                    self.resident[stage - 1][buffer] = kept
                for need in [TRUE] if TRUE in needs[buffer] else needs[buffer]:
                    model.require_any(-need, runs, kept)

    def _run_literal(self, index: int, stage: int, needed: bool) -> int:
        if stage <= self.latest[index]:
            return TRUE if self.earliest[index] == self.latest[index] else self.model.new()
        task = self.links.tasks[index]
        allowed = task.repeatable and all(stage <= self.latest[write] for write in task.before)
        return self.model.new() if needed and allowed else FALSE

    def _encode_first_run(self, task: int) -> None:
        """For a task whose first run could be in several stages."""
        links, model = self.links, self.model
        stages = range(self.earliest[task], self.latest[task] + 1)
        model.require_any(*(self.runs[stage][task] for stage in stages))
        if not links.tasks[task].repeatable:
            model.require_at_most([(self.runs[stage][task], 1) for stage in stages], 1)
        for stage in stages:
            runs = self.runs[stage][task]
            for other in (*links.tasks[task].after, *links.closes[task]):
                if self.latest[other] > stage:
                    sooner = range(self.earliest[other], stage + 1)
                    model.require_any(-runs, *(self.runs[i][other] for i in sooner))
            for other in links.closes[task]:
                for later in self.runs[stage + 1 :]:
                    model.require_any(-runs, -later.get(other, FALSE))
