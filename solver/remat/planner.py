"""``plan``: from a graph and a budget to a checked plan."""

import time
from collections.abc import Sequence
from dataclasses import replace

from factfold.ir import Graph, UsageError, parse_budget, parse_bytes

from .arena import fit_arena
from .conflicts import find_conflict
from .errors import GraphBudgetError
from .methods import SearchOptions
from .model import MemoryModel, Parts, Shape, as_model
from .plan import Plan, check_plan
from .search.dependences import MOST_BYTES
from .search.restrictions import Wish, granting
from .search.results import BudgetError, NoScheduleError, Progress, Solution
from .search.simulator import ScheduleError, simulate
from .sublinear import Sublinear
from .wishes import Names, RunCaps, read_wishes

# With wishes, a search that finds no plan leaves the rest of the time to say which are to blame.
_PATIENCE = 0.6


def plan(
    graph: Graph | MemoryModel,
    budget: int | str | None = None,
    *,
    keep_order: bool = False,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    method: str | Sublinear = "default",
    backend: str = "auto",
    keep: Names = (),
    discard: Names = (),
    max_runs: RunCaps = None,
    parts: Parts | None = None,
    shape: Shape | None = None,
    arena: bool = False,
    alignment: int | str = 16,
    start: Plan | None = None,
    progress: Progress = None,
) -> Plan:
    """Choose what to discard and recompute, so that a graph runs within ``budget`` at least cost.

    ``budget`` is bytes, text such as ``"2GiB"``, a share of the unplanned peak such as ``"80%"``,
    or None for the smallest peak. ``keep_order`` keeps the order of first runs. ``method`` is
    "default", "solver", "sublinear" or a ``Sublinear``; ``backend`` is "auto", "z3", "cpsat" or
    "none". ``parts`` lists the values that each part delivers, and ``shape`` gives each size symbol
    a value. With ``arena``, every copy also gets an offset in one buffer of ``budget`` bytes.
    ``start`` is a plan of the same graph to improve on.

    The nodes named in ``keep`` are never recomputed, and the values in ``discard`` are never held
    until their last use. ``max_runs`` caps how often any node runs, or maps names to caps. If
    these wishes leave no plan, the error's ``conflict`` is a minimal set of them that does.

    The search stops once the plan is proved optimal, or at a limit; with neither limit, after 10
    seconds. The same seed and ``work_limit`` give the same plan. Ctrl-C returns the best plan so
    far. If no plan is found, BudgetError gives the smallest peak and says whether none exists.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", [100]), name="y")
    >>> s = b.apply("sum", b.apply("exp", b.apply("exp", y)))
    >>> found = plan(b.build(b.apply("sum", y * s)), "70%")
    >>> found.unplanned_peak, found.peak, found.schedule.count("y")
    (1200, 804, 2)
    """
    began = time.monotonic()
    options = SearchOptions(keep_order, time_limit, work_limit, seed, backend, _settings(method))
    options = replace(options, method="solver") if method == "solver" else options
    model = as_model(graph, parts)
    lowered = time.monotonic()
    planner = Planner(model, shape, read_wishes(model, keep, discard, max_runs))
    options = replace(options, endpoints=planner.endpoints(options.sublinear))
    limit = None if budget is None else parse_budget(budget, planner.unplanned.peak)
    # Leave time to check the answer, which takes about as long as the graph's own order did.
    options = options.remaining(began - (time.monotonic() - lowered))

    def replan(limit: int | None, options: SearchOptions, previous: Plan | None) -> Plan:
        return planner.plan(limit, options, previous or start, progress)

    if arena:
        return fit_arena(replan, limit, parse_bytes(alignment), options)
    return replan(limit, options, None)


class Planner:
    """One model at one shape: turns the search's answers into checked plans."""

    def __init__(
        self, model: MemoryModel, shape: Shape | None, wishes: Sequence[Wish] = ()
    ) -> None:
        self.model, self.wishes = model, wishes
        self.unplanned = check_plan(model, shape=shape)
        self.unrestricted = model.problem(shape)
        self.problem = granting(self.unrestricted, wishes)

    def plan(
        self, budget: int | None, method: SearchOptions, start: Plan | None, progress: Progress
    ) -> Plan:
        if self.needs_no_search(budget):
            return self.unchanged(budget, method)
        began = time.monotonic()
        tasks = None if start is None else self.tasks_of(start, method.keep_order)
        searching = replace(method, patience=_PATIENCE) if self.wishes else method
        try:
            solution = searching.solve(self.problem, budget, tasks, progress)
        except BudgetError as error:
            raise self.explained(error, method.remaining(began)) from None
        return self.checked(solution, budget, method)

    def needs_no_search(self, budget: int | None) -> bool:
        return self.unplanned.peak <= (budget or 0) and not any(w.drops for w in self.wishes)

    def unchanged(self, budget: int | None, method: SearchOptions) -> Plan:
        return replace(
            self.unplanned,
            budget=budget or 0,
            keep_order=method.keep_order,
            stop_reason="optimal",
            wishes=tuple(wish.label for wish in self.wishes),
        )

    def checked(self, solution: Solution, budget: int | None, method: SearchOptions) -> Plan:
        schedules = self.model.node_schedule(solution.schedule)
        trace = self.model.trace(schedules, self.unplanned.shape)
        if self.wishes:
            simulate(self.problem, self.model.task_schedule(schedules))
        found = Plan(
            self.model,
            schedules,
            trace,
            budget=solution.peak if budget is None else budget,
            lower_bound=solution.bound / trace.base_cost if trace.base_cost else 0.0,
            keep_order=method.keep_order,
            stop_reason=solution.stop_reason,
            peak_bound=solution.peak_bound if budget is None else None,
            improvements=solution.improvements,
            wishes=tuple(wish.label for wish in self.wishes),
        )
        return found if found.optimal else replace(found, covered=solution.covered)

    def explained(self, error: BudgetError, method: SearchOptions) -> GraphBudgetError:
        """Return the error with names and, if wishes are to blame, a minimal set of them."""
        named = self.named(error)
        if not self.wishes or (method.sublinear and not error.proved):
            return named
        budget = MOST_BYTES if isinstance(error, NoScheduleError) else error.budget
        conflict = find_conflict(self.unrestricted, self.wishes, budget, error.proved, method)
        return named.blaming_none() if conflict is None else named.blaming(*conflict)

    def named(self, error: BudgetError) -> GraphBudgetError:
        return GraphBudgetError.naming(error, self.model.task_names, self.model.buffer_names)

    def endpoints(self, settings: Sublinear | None) -> tuple[int, ...]:
        """Return the task at which each endpoint has run."""
        if settings is None or not settings.endpoints:
            return ()
        starts = set(self.model.task_names)
        task_at, task = {}, -1
        for names in self.model.reference:
            for name in names:
                task += name in starts
                task_at[name] = max(task, 0)
            task += 1
        if unknown := [name for name in settings.endpoints if name not in task_at]:
            raise UsageError(f"the endpoint {unknown[0]!r} is not a top-level node of the graph")
        return tuple(task_at[name] for name in settings.endpoints)

    def tasks_of(self, start: Plan, keep_order: bool) -> tuple[int, ...]:
        if not isinstance(start, Plan):
            raise UsageError("start must be a Plan: check_plan makes one from a schedule")
        if start.model is not self.model:
            check_plan(self.model, start.part_schedules, shape=self.unplanned.shape)
        tasks = self.model.task_schedule(start.part_schedules)
        if keep_order and list(dict.fromkeys(tasks)) != list(range(len(self.model.tasks))):
            raise UsageError("start reorders the graph's nodes: leave it or keep_order out")
        try:
            simulate(self.problem, tasks)
        except ScheduleError as error:
            fault = error.describe(self.model.task_names)
            raise UsageError(f"start breaks a wish, so leave it out ({fault})") from None
        return tasks


def _settings(method: str | Sublinear) -> Sublinear | None:
    if isinstance(method, Sublinear):
        return method
    if method not in ("default", "solver", "sublinear"):
        raise UsageError(
            f"method must be 'default', 'solver', 'sublinear' or a Sublinear, not {method!r}"
        )
    return Sublinear() if method == "sublinear" else None
