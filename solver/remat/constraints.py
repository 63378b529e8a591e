"""``plan_constraints``: a graph's planning problem as constraints to read, extend and solve."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from numbers import Integral
from urllib.parse import quote

from factfold.ir import (
    Displayable,
    Graph,
    LimitError,
    NotFoundError,
    Sort,
    Term,
    TermLike,
    UsageError,
    Value,
    abbreviate,
    as_size,
    as_term,
    const,
    evaluate,
    format_bytes,
    free_variables,
    parse_budget,
    select,
    var,
    warn_if_python_bool,
)

from ..interrupt import run_interruptibly
from ..limits import Limits, StopReason
from .conflicts import shrink
from .errors import PlanError
from .formulas import encode_term
from .methods import SearchOptions
from .model import MemoryModel, Parts, Shape, as_model
from .plan import Plan
from .planner import Planner
from .search.api import check_method, lower_bound
from .search.backends import Answer, Goal, solver_for, unsat_core
from .search.booleans import FALSE, TRUE, SmtText, holds
from .search.dependences import DependenceIndex
from .search.encoding import Family, Run, StageEncoding
from .search.families import MOST_SLOTS
from .search.restrictions import Wish
from .search.results import BudgetError, Improvement, Solution
from .search.simulator import ScheduleError, simulate
from .wishes import Names, RunCaps, read_wishes

_BOUND_SHARE = 0.25
_MOST_EXPORTED_TERMS = 20_000_000


class UnsatisfiableError(NotFoundError):
    """No solution of a ``PlanConstraints`` was found. ``proved`` says whether it has none.

    Then ``conflict`` is a minimal set of the wishes and added constraints that is to blame; it is
    empty if the budget alone is. Schedules outside the constraints' family may still fit.
    """

    def __init__(self, message: str, proved: bool, conflict: Sequence[str] = ()) -> None:
        super().__init__(message, proved, conflict)
        self.proved, self.conflict = proved, tuple(conflict)

    def __str__(self) -> str:
        return str(self.args[0])


class PlanConstraints(Displayable):
    """Which nodes each stage computes and which values are resident, within a budget.

    A stage runs some nodes, each at most once, in the graph's order. Where a stage is asked for,
    give its number or, if each node has a stage of its own, that node's name. Any variable whose
    value is forced may come back as a constant. The object never changes: ``add`` returns another.
    """

    model: MemoryModel
    budget: int
    stages: tuple[str, ...]
    added: tuple[Term, ...]

    def __init__(self, planner: Planner, budget: int, family: Family, keep_order: bool) -> None:
        self.model, self.budget, self.added = planner.model, budget, ()
        numbers = tuple(f"pass {stage}" for stage in range(family.stages))
        self.stages = numbers if family.starts is None else planner.model.task_names
        self._planner, self._family = planner, family
        self._dependences = DependenceIndex(planner.unrestricted, keep_order)
        # Only its variables are used, which every other encoding of this family numbers alike.
        self._plain = StageEncoding(self._dependences, budget, family)
        self._literals = dict(self._name_literals())

    @property
    def family(self) -> str:
        """The schedules that the constraints can express."""
        return self._family.describe(self._dependences)

    @property
    def wishes(self) -> tuple[str, ...]:
        """The wishes, and then the added constraints, as text."""
        labels = (wish.label for wish in self._planner.wishes)
        return (*labels, *(abbreviate(term) for term in self.added))

    @property
    def variables(self) -> tuple[Term, ...]:
        """Every ``computed_at`` and ``resident_at`` that is not a constant."""
        return tuple(var(name, Sort.BOOL) for name, x in self._literals.items() if abs(x) != TRUE)

    def computed_at(self, node: str | Value, stage: int | str) -> Term:
        """Whether a stage runs a node."""
        name = self.model.task_names[self._task(node)]
        return self._term(f"computed_at.{name}.{self._stage(stage)}")

    def resident_at(self, value: str | Value, stage: int | str) -> Term:
        """Whether a value's storage is in memory as a stage begins, to be read in it or later."""
        names, number = self.model.buffer_names, self._stage(stage)
        if not (buffers := self._locate(value)[1]):
            raise UsageError(f"{value!r} holds none of the plan's memory: the caller owns it")
        return reduce(
            Term.__and__, (self._term(f"resident_at.{names[b]}.{number}") for b in buffers)
        )

    def runs(self, node: str | Value) -> Term:
        """How often a node runs."""
        return _count((self.computed_at(node, stage), 1) for stage in range(len(self.stages)))

    def resident_bytes(self, stage: int | str) -> Term:
        """The bytes in memory as a stage begins."""
        sizes, number = self._dependences.sizes, self._stage(stage)
        names = (f"resident_at.{name}.{number}" for name in self.model.buffer_names)
        return _count(zip(map(self._term, names), sizes, strict=True))

    def add(self, *constraints: TermLike) -> PlanConstraints:
        """Return these constraints with more: Boolean terms, or text, over their variables."""
        extended = copy.copy(self)
        extended.__dict__.pop("counts", None)
        for constraint in constraints:
            warn_if_python_bool(constraint, "constraint")
            term = as_term(constraint, sorts=dict.fromkeys(self._literals, Sort.BOOL))
            encode_term(type(self._plain.model)(), term, self._literal)  # Refuse it now, if at all.
            extended.added += (term,)
        return extended

    @cached_property
    def counts(self) -> Mapping[str, int]:
        """The numbers of named variables, of clauses, and of steps whose memory is limited."""
        steps = sum(x != FALSE for row in self._plain.computed for x in row)
        clauses = len(self._encode().model.clauses) - 1
        return {"variables": len(self.variables), "clauses": clauses, "steps": steps}

    def to_smtlib(self, *, minimize: bool = True) -> str:
        """Return the constraints as SMT-LIB, with the cost of recomputations as ``extra_cost``.

        ``minimize`` is Z3's extension: leave it out for a solver that knows only the standard.
        """
        if self.counts["steps"] * len(self.model.sizes) > _MOST_EXPORTED_TERMS:
            raise LimitError("the text would take gigabytes: ask for fewer stages, as in stages=8")
        encoding = self._encode()
        encoding.limit_all_memory()
        model, unit = encoding.model, encoding.unit
        names = {x: _symbol(name) for name, x in self._literals.items() if abs(x) != TRUE}
        text = SmtText(model, names)
        scale = unit.numerator if unit.denominator == 1 else 1
        cost = text.total({x: weight * scale for x, weight in model.objective.items()})
        lines = [
            f"; Memory plans of {quote(self.model.graph.name)} within {self.budget} bytes.",
            f"; They cover the {self.family}.",
            "; computed_at.N.S: stage S runs node N. resident_at.V.S: V is in memory as S begins.",
            "; Each sum of sizes is the memory of one step, less what is certain to be there.",
            *(f"; stage {at}: {quote(name, safe=' ')}" for at, name in enumerate(self.stages)),
            *([f"; Each cost is rounded down to a multiple of {unit}."] * encoding.is_rounded),
            *([f"; extra_cost is in units of {unit}."] * (scale != unit)),
            "(set-logic QF_LIA)",
            *text.lines(model.sums),
            *(f"(assert {text.literal(x)})" for x in model.assumptions),
            "(declare-const extra_cost Int)",
            f"(assert (= extra_cost {cost}))",
        ]
        ending = ["(minimize extra_cost)", "(check-sat)"] if minimize else ["(check-sat)"]
        return "\n".join([*lines, *ending, ""])

    def solve(
        self,
        *,
        backend: str = "auto",
        time_limit: float | None = None,
        work_limit: int | None = None,
        start: Plan | None = None,
    ) -> Plan:
        """Return the cheapest solution found, as a checked plan, or raise UnsatisfiableError.

        The options are those of ``plan``. The solver starts from ``start``, or else from a greedy
        plan. The answer is ``optimal`` only if no schedule at all that grants the wishes is
        cheaper. If no solution is, ``covered`` says so.
        """
        began = time.monotonic()
        options = SearchOptions(self._dependences.keep_order, time_limit, work_limit, 0, backend)
        check_method("solver", solver := solver_for(backend))
        encoding = self._encode()
        runs = self._warm_start(encoding, start, options.remaining(began, _BOUND_SHARE))
        bound = self._lower_bound(runs, options.remaining(began, _BOUND_SHARE))
        limits = Limits.start(options.remaining(began).time_limit, work_limit)
        most = None if runs is None else encoding.cost_of(task for _, task in runs) - 1
        goal = Goal(encoding.in_units(bound), most)
        answers = [Answer(None, 0)]
        try:
            run_interruptibly(
                lambda: answers.append(encoding.minimize(solver, limits, goal)), limits.cancel
            )
        except KeyboardInterrupt:
            if answers[-1].true is None and runs is None:
                raise
        true, least = answers[-1]
        runs = runs if true is None else encoding.runs(true)
        if runs is None:
            raise self._failure(encoding, answers[-1].impossible, solver, limits)
        reason: StopReason = "time_limit" if limits.stopped() else "work_limit"
        reason = "interrupted" if limits.cancelled else reason
        schedule = [task for _, task in runs]
        is_cheapest = least >= encoding.cost_of(schedule)
        found = self._checked(runs, bound, "converged" if is_cheapest else reason)
        if true is None:
            found = replace(found, improvements=(found.improvements[0]._replace(stage="start"),))
        if found.optimal:
            return replace(found, stop_reason="optimal")
        is_covered = is_cheapest and encoding.survives_rounding(schedule)
        return replace(found, covered=(self.family,) * is_covered)

    def to_plan(self, values: Mapping[str, bool]) -> Plan:
        """Return another solver's solution as a checked plan, or raise PlanError.

        ``values`` goes by the names in ``to_smtlib``. Only ``computed_at`` is read; one that is
        left out is false.
        """
        true = {TRUE} | {
            x
            for name, x in self._literals.items()
            if x > TRUE and (values.get(name) or values.get(_symbol(name)))
        }
        return replace(self._checked(self._plain.runs(true), 0, "converged"), stop_reason="given")

    def __repr__(self) -> str:
        return (
            f"<PlanConstraints {self.model.graph.name}: {len(self.stages)} stages, "
            f"{len(self.variables):,} variables, within {format_bytes(self.budget)}>"
        )

    def _name_literals(self) -> Iterator[tuple[str, int]]:
        for stage in range(self._family.stages):
            for name, x in zip(self.model.task_names, self._plain.computed[stage], strict=True):
                yield f"computed_at.{name}.{stage}", x
            for name, x in zip(self.model.buffer_names, self._plain.resident[stage], strict=True):
                yield f"resident_at.{name}.{stage}", x

    def _term(self, name: str) -> Term:
        literal = self._literals[name]
        return const(literal == TRUE) if abs(literal) == TRUE else var(name, Sort.BOOL)

    def _literal(self, variable: Term) -> int:
        if variable.sort is not Sort.BOOL or variable.payload not in self._literals:
            raise UsageError(
                f"{variable} is no variable of these constraints: build terms from computed_at, "
                "resident_at, runs and resident_bytes"
            )
        return self._literals[variable.payload]

    def _locate(self, ref: str | Value) -> tuple[int | None, tuple[int, ...]]:
        found = self.model.locate(ref if isinstance(ref, str) else self.model.graph.value(ref).name)
        if found is None:
            raise UsageError(f"graph {self.model.graph.name!r} has no top-level {ref!r}")
        return found

    def _task(self, node: str | Value) -> int:
        task, _ = self._locate(node)
        if task is None:
            raise UsageError(
                f"{node!r} is an input or a view, which runs for free wherever it is needed: "
                "name the node that makes its storage"
            )
        return task

    def _stage(self, stage: int | str) -> int:
        if isinstance(stage, Integral) and 0 <= int(stage) < len(self.stages):
            return int(stage)
        if isinstance(stage, str) and stage in self.stages:
            return self.stages.index(stage)
        if isinstance(stage, str | Value) and self._family.starts is not None:
            return self._task(stage)
        raise UsageError(f"there is no stage {stage!r}: they are 0 to {len(self.stages) - 1}")

    def _encode(self) -> StageEncoding:
        """The model, with an assumption for each of ``wishes``."""
        encoding = StageEncoding(self._dependences, self.budget, self._family)
        for wish in self._planner.wishes:
            _require(encoding, wish, encoding.model.assume())
        for term in self.added:
            literal = encode_term(encoding.model, term, self._literal)
            encoding.model.require_any(-encoding.model.assume(), literal)
        return encoding

    def _warm_start(
        self, encoding: StageEncoding, start: Plan | None, options: SearchOptions
    ) -> list[Run] | None:
        """Give the solver a hint, and return its steps if they are a solution."""
        planner = self._planner
        try:
            if start is None:
                greedy = replace(options, keep_order=True, work_limit=0, backend="none")
                tasks = greedy.solve(planner.problem, self.budget).schedule
            else:
                tasks = planner.tasks_of(start, options.keep_order)
        except BudgetError:
            return None
        encoding.warm_start(tasks)
        if (runs := encoding.place(tasks)) is not None:
            with suppress(PlanError):
                self._checked(runs, 0, "converged")
                return runs
        return None

    def _lower_bound(self, runs: Sequence[Run] | None, options: SearchOptions) -> float:
        bound = lower_bound(
            self._planner.problem,
            self.budget,
            keep_order=options.keep_order,
            time_limit=options.time_limit,
            work_limit=options.work_limit and int(_BOUND_SHARE * options.work_limit),
            known=None if runs is None else self._dependences.extra([task for _, task in runs]),
            backend=options.backend,
        )
        return 0 if bound.impossible else bound.extra

    def _checked(self, runs: Sequence[Run], bound: float, reason: StopReason) -> Plan:
        """Check the steps with the simulator, and the added terms by evaluating them there."""
        problem, schedule = self._planner.problem, tuple(task for _, task in runs)
        try:
            usage = simulate(problem, schedule)
        except ScheduleError as error:
            raise PlanError(error.describe(self.model.task_names)) from None
        order = list(dict.fromkeys(schedule))
        if self._dependences.keep_order and order != sorted(order):
            raise PlanError("the solution does not keep the order of first runs")
        true = {x for x in self._plain.literals_of(runs) if x > 0} | {TRUE}
        for term in self.added:
            values = {name: holds(self._literals[name], true) for name in free_variables(term)}
            if not evaluate(term, values, overflow="exact"):
                raise PlanError(f"the solution breaks the constraint {abbreviate(term)}")
        extra = self._dependences.extra(schedule)
        found = (Improvement("encoding", usage.peak, extra / (problem.base_cost or 1)),)
        solution = Solution(
            schedule, usage.peak, usage.cost, extra, min(bound, extra), 0, reason, found
        )
        options = SearchOptions(self._dependences.keep_order, None, None, 0, "auto")
        return replace(self._planner.checked(solution, self.budget, options), wishes=self.wishes)

    def _failure(
        self, encoding: StageEncoding, proved: bool, solver: str, limits: Limits
    ) -> UnsatisfiableError:
        if not proved:
            message = "found no solution in the time or work allowed: allow more, or give a start"
            return UnsatisfiableError(message, False)
        model = encoding.model
        labels = dict(zip(model.assumptions, self.wishes, strict=True))
        model.objective = {}

        def conflicts(chosen: list[int]) -> bool:
            model.assumptions = chosen
            return encoding.minimize(solver, limits, Goal()).impossible

        def minimal_core() -> list[int]:
            return shrink(unsat_core(model, solver, limits, max(limits.work_left, 0)), conflicts)

        conflict = [labels[x] for x in run_interruptibly(minimal_core, limits.cancel)]
        message = f"none of the {self.family} fits in {format_bytes(self.budget)}"
        if not conflict:
            return UnsatisfiableError(f"{message}: raise the budget, or try more stages", True)
        doubt = "" if limits.has_room() else " (the limits ran out, so fewer may be to blame)"
        advice = "drop that" if len(conflict) == 1 else "drop one of these"
        message += f" with {' and '.join(conflict)}: {advice}{doubt}"
        return UnsatisfiableError(message, True, conflict)


def plan_constraints(
    graph: Graph | MemoryModel,
    budget: int | str,
    *,
    stages: int | None = None,
    keep_order: bool = False,
    keep: Names = (),
    discard: Names = (),
    max_runs: RunCaps = None,
    parts: Parts | None = None,
    shape: Shape | None = None,
) -> PlanConstraints:
    """Return the constraints on a plan within ``budget``, under the same memory model as ``plan``.

    By default each node has a stage, which recomputes some earlier nodes and then runs it for the
    first time. With a number of ``stages``, any stage may run any node, so nodes may be reordered
    unless ``keep_order`` is set; enough stages express any schedule. The rest is as in ``plan``.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", [100]), name="y")
    >>> s = b.apply("sum", b.apply("exp", y), name="s")
    >>> constraints = plan_constraints(b.build((y * s).named("z")), "2kB")
    >>> print(constraints.resident_at("y", "z"))
    (uint1)resident_at.y.3
    >>> constraints.add(~constraints.resident_at("y", "z")).solve().schedule.count("y")
    2
    """
    model = as_model(graph, parts)
    planner = Planner(model, shape, read_wishes(model, keep, discard, max_runs))
    count = len(model.tasks)
    if stages is None:
        family = Family(count, tuple(range(count)))
    elif isinstance(stages, Integral) and not isinstance(stages, bool) and stages >= 1:
        family = Family(int(stages))
    else:
        raise UsageError(f"stages must be a whole number from 1 up, or None, not {stages!r}")
    if family.stages * count > 10 * MOST_SLOTS:
        raise LimitError(
            f"{family.stages:,} stages of {count:,} nodes are too many to encode: "
            f"pass stages={max(MOST_SLOTS // count, 1)} or fewer"
        )
    return PlanConstraints(
        planner, parse_budget(budget, planner.unplanned.peak), family, keep_order
    )


def _require(encoding: StageEncoding, wish: Wish, guard: int) -> None:
    for task, most in wish.caps.items():
        encoding.limit_runs(task, most, guard)
    for drop in wish.drops:
        encoding.drop(drop.point, drop.buffer, guard)
        for first, then in drop.orders:
            encoding.order(first, then, guard)


def _count(weighted: Iterator[tuple[Term, int]]) -> Term:
    zero = as_size(0)
    terms = [select(x, as_size(weight), zero) for x, weight in weighted if x is not const(False)]
    return reduce(Term.__add__, terms) if terms else zero


def _symbol(name: str) -> str:
    """Percent-encode a name, so that it is one SMT-LIB symbol."""
    return quote(name, safe="$")
