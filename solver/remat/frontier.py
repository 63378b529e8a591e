"""``frontier``: the curve of peak memory against extra compute."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace

from factfold.ir import Displayable, Graph, UsageError, format_bytes, parse_budget

from .methods import SearchOptions
from .model import MemoryModel, Parts, Shape, as_model
from .plan import Plan
from .planner import Planner
from .search.problem import Problem
from .search.results import BudgetError, Progress, Reporter, SearchProgress, Solution
from .wishes import Names, RunCaps, read_wishes


@dataclass(frozen=True, repr=False)
class Frontier(Displayable):
    """One plan for each budget, in rising order. Overhead never rises, nor one tiling's bound.

    ``unmet`` are the budgets with no plan: none was found, or Ctrl-C came first.
    """

    plans: tuple[Plan, ...]
    unmet: tuple[int, ...] = ()

    def __iter__(self) -> Iterator[Plan]:
        return iter(self.plans)

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, index: int) -> Plan:
        return self.plans[index]

    def __repr__(self) -> str:
        peaks = " to ".join(format_bytes(p.peak) for p in (*self.plans[:1], *self.plans[1:][-1:]))
        return f"<Frontier: {len(self)} plans, peaks {peaks}>"

    def __str__(self) -> str:
        row = "{:>12} {:>12} {:>14} {:>12} {}".format
        lines = [row("budget", "peak", "extra compute", "lower bound", "")]
        lines += [row(format_bytes(budget), "no plan", "", "", "") for budget in self.unmet]
        for found in self:
            sizes = map(format_bytes, (found.budget, found.peak))
            shares = (f"{share:.3%}" for share in (found.overhead, found.lower_bound))
            counts = ", ".join(str(region.count) for region in found.tiled_regions[:4])
            note = "optimal" if found.optimal else counts and f"tiles: {counts}"
            lines.append(row(*sizes, *shares, note))
        return "\n".join(line.rstrip() for line in lines)


def frontier(
    graph: Graph | MemoryModel,
    budgets: Iterable[int | str] | None = None,
    *,
    points: int = 8,
    keep_order: bool = False,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    backend: str = "auto",
    keep: Names = (),
    discard: Names = (),
    max_runs: RunCaps = None,
    parts: Parts | None = None,
    shape: Shape | None = None,
    executor: Executor | None = None,
    progress: Progress = None,
) -> Frontier:
    """Plan at many budgets: by default ``points`` of them, from the smallest peak to the unplanned.

    The options are those of ``plan``, and the limits hold for each budget. The searches run on
    ``executor`` if one is given; under a ``work_limit`` that does not change the result. Ctrl-C
    returns the plans so far. BudgetError is raised if no budget is met.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", [100]))
    >>> s = b.apply("sum", b.apply("exp", b.apply("exp", y)))
    >>> [(p.peak, len(p.repeats)) for p in frontier(b.build(b.apply("sum", y * s)), points=2)]
    [(804, 1), (1200, 0)]
    """
    method = SearchOptions(keep_order, time_limit, work_limit, seed, backend)
    model = as_model(graph, parts)
    planner = Planner(model, shape, read_wishes(model, keep, discard, max_runs))
    top, smallest = planner.unplanned.peak, None

    def smallest_peak() -> int:
        nonlocal smallest
        smallest = replace(planner.plan(None, method, None, progress), peak_bound=None)
        return smallest.peak

    limits = frontier_budgets(budgets, points, smallest_peak, top)
    found = [planner.unchanged(limit, method) for limit in limits if planner.needs_no_search(limit)]
    waiting, start = [limit for limit in limits if not planner.needs_no_search(limit)], None
    if smallest is not None:
        found.append(smallest)
        waiting = [] if smallest.stop_reason == "interrupted" else waiting[1:]
        start = planner.model.task_schedule(smallest.part_schedules)
    failure = None
    reporter = Reporter(progress, planner.problem.base_cost)
    answers = _solve_all(planner.problem, waiting, method, start, executor)
    try:
        with closing(reporter), closing(answers):
            for done, (limit, answer) in enumerate(zip(waiting, answers, strict=True), start=1):
                if isinstance(answer, BudgetError):
                    failure = answer
                    continue
                found.append(planner.checked(answer, limit, method))
                if answer.stop_reason == "interrupted":
                    break
                fraction = done / len(waiting)
                reporter.report(SearchProgress(fraction, answer.peak, answer.extra, answer.bound))
    except KeyboardInterrupt:
        if not found:
            raise
    if not found and failure is not None:
        raise planner.explained(failure, method)
    return frontier_of(found, limits)


def frontier_budgets(
    budgets: Iterable[int | str] | None, points: int, smallest_peak: Callable[[], int], top: int
) -> list[int]:
    """Return the budgets in bytes, rising: those listed, or so many from the smallest peak up."""
    if budgets is None:
        if not isinstance(points, int) or points < 2:
            raise UsageError(f"points must be a whole number from 2 up, not {points!r}")
        least = smallest_peak()
        budgets = [least + (top - least) * i // (points - 1) for i in range(points)]
    if isinstance(budgets, str) or not isinstance(budgets, Iterable):
        raise UsageError(f"budgets must be a list, such as ['50%', '80%'], not {budgets!r}")
    limits = sorted({parse_budget(budget, top) for budget in budgets})
    if not limits:
        raise UsageError("budgets is empty: list some, or leave it out")
    return limits


def _solve(
    problem: Problem, budget: int, method: SearchOptions, start: Sequence[int] | None
) -> Solution | BudgetError:
    try:
        return method.solve(problem, budget, start)
    except BudgetError as error:
        return error


def _solve_all(
    problem: Problem,
    budgets: Sequence[int],
    method: SearchOptions,
    start: Sequence[int] | None,
    executor: Executor | None,
) -> Generator[Solution | BudgetError, None, None]:
    if executor is None:
        yield from (_solve(problem, budget, method, start) for budget in budgets)
        return
    futures = [executor.submit(_solve, problem, budget, method, start) for budget in budgets]
    try:
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()


def frontier_of(found: Sequence[Plan], budgets: Sequence[int]) -> Frontier:
    """Share what was found: a plan serves every larger budget, and a bound every smaller one.

    A bound holds only under the tiling that it was found for.
    """
    plans, unmet = [], []
    for budget in budgets:
        if fitting := [each for each in found if each.peak <= budget]:
            best = min(fitting, key=lambda each: (each.overhead, each.peak))
            alike = (each for each in found if each.graph.fingerprint == best.graph.fingerprint)
            bound = max((each.lower_bound for each in alike if each.budget >= budget), default=0.0)
            covered = best.covered if best.budget >= budget else ()
            plans.append(replace(best, budget=budget, lower_bound=bound, covered=covered))
        else:
            unmet.append(budget)
    return Frontier(tuple(plans), tuple(unmet))
