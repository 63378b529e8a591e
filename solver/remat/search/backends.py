"""Solving a Boolean model with CP-SAT or Z3."""

import math
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, Literal, NamedTuple

from factfold.ir import UsageError

from ...cp_sat import new_solver
from ...limits import Limits
from .booleans import TRUE, Model, SmtText, holds
from .loading import CP_SAT, Z3

# Each solver's own repeatable count of effort, in annealing moves of about equal duration.
_MOVES_PER_CP_SAT_SECOND = 6_000_000
_MOVES_PER_Z3_UNIT = 0.5
_MOVES_PER_TERM = 10
_MOVES_PER_CALL = 10_000
_LEAST_COUNTED = 20
_MOST_Z3_WEIGHT = 2**26

Style = Literal["solution", "proof", "clauses"]
# Cuts lead CP-SAT to good solutions, but slow a long proof. Linear programs do not suit orders.
_CP_SAT_STYLES: dict[Style, dict[str, object]] = {
    "solution": {"linearization_level": 2, "add_lp_constraints_lazily": False},
    "proof": {"linearization_level": 2, "max_num_cuts": 0},
    "clauses": {"linearization_level": 0},
}


def solver_for(backend: str) -> str:
    """The solver that a ``backend`` option stands for."""
    if backend not in ("auto", "z3", "cpsat", "none"):
        raise UsageError(f"backend must be 'auto', 'z3', 'cpsat' or 'none', not {backend!r}")
    return "cpsat" if backend == "auto" else backend


class Answer(NamedTuple):
    """The true variables of the best solution found, and a lower bound on the objective."""

    true: set[int] | None
    bound: float  # infinity if there is no solution

    @property
    def impossible(self) -> bool:
        return self.bound == math.inf


class Goal(NamedTuple):
    """What to look for: a solution of at most ``most``, and within ``gap`` of the cheapest."""

    least: int = 0
    """What every solution is known to cost."""
    most: int | None = None
    gap: int = 0
    style: Style = "solution"


def solve(
    model: Model, backend: str, limits: Limits, work: float, goal: Goal | None = None
) -> Answer:
    """Minimize the objective with at most so much work."""
    goal = goal or Goal()
    total = sum(model.objective.values())
    goal = goal._replace(most=total if goal.most is None else min(goal.most, total))
    if goal.most is not None and goal.most < goal.least:
        return Answer(None, math.inf)
    solver = _load(model, backend, limits)
    try:
        return solver.minimize(goal, work) if solver else Answer(None, 0)
    finally:
        limits.interrupt = None


def unsat_core(model: Model, backend: str, limits: Limits, work: float) -> list[int]:
    """Some assumptions that leave the model no solution; all, if the work does not tell."""
    solver = _load(model, backend, limits)
    try:
        core = solver.core(work) if solver else None
    finally:
        limits.interrupt = None
    return [x for x in model.assumptions if core is None or x in core]


def _load(model: Model, backend: str, limits: Limits) -> "_CpSat | _Z3 | None":
    if backend == "none":
        return None
    library = (Z3 if backend == "z3" else CP_SAT).get(limits.stopped)
    limits.spent += _MOVES_PER_CALL + _MOVES_PER_TERM * model.size
    if library is None or limits.stopped():
        return None
    return (_Z3 if backend == "z3" else _CpSat)(library, model, limits)


class _CpSat:
    def __init__(self, cp: Any, model: Model, limits: Limits) -> None:
        self.cp, self.model, self.limits = cp, model, limits
        self.built = cp.CpModel()
        self.solver = new_solver(cp)
        self.proto = proto = self.built.proto
        for _ in range(model.variables):
            proto.variables.add().domain.extend((0, 1))
        for clause in model.clauses:
            proto.constraints.add().bool_or.literals.extend(_references(clause))
            if limits.cancelled:
                return
        for weights, limit in model.reduced_sums():
            self._state_knapsack(weights, limit)
        options = self.solver.parameters
        options.cp_model_probing_level = 0
        options.use_sat_inprocessing = False
        options.max_presolve_iterations = 1
        options.presolve_substitution_level = 0  # It would remove the counts of a knapsack.

    def minimize(self, goal: Goal, work: float) -> Answer:
        cp, model, proto = self.cp, self.model, self.proto
        assert goal.most is not None
        proto.constraints.add().bool_and.literals.extend(_references(model.assumptions))
        offset = self._state_sum(proto.objective, model.objective, goal.least, goal.most)
        hint = {abs(x) - 1: int(x > 0) for x in model.hint}
        if hint:
            proto.solution_hint.vars.extend(list(hint))
            proto.solution_hint.values.extend(list(hint.values()))
        self.solver.parameters.absolute_gap_limit = goal.gap
        for name, value in _CP_SAT_STYLES[goal.style].items():
            setattr(self.solver.parameters, name, value)
        status = self._run(work)
        if status == cp.INFEASIBLE:
            return Answer(None, math.inf)
        if status in (None, cp.MODEL_INVALID):  # The latter for sums beyond its range.
            return Answer(None, 0)
        response = self.solver.response_proto
        if status == cp.UNKNOWN:
            # With no solution the bound may be unset, which reads as 0.
            least = response.inner_objective_lower_bound
            return Answer(None, max(least + offset, 0) if least else 0)
        true = {x for x, value in enumerate(response.solution, start=1) if value}
        if status == cp.OPTIMAL and not goal.gap:
            return Answer(true, model.cost_of(true))
        return Answer(true, max(response.inner_objective_lower_bound + offset, 0))

    def core(self, work: float) -> set[int] | None:
        self.proto.assumptions.extend(_references(self.model.assumptions))
        if self._run(work) != self.cp.INFEASIBLE:
            return None
        return {x + 1 for x in self.solver.sufficient_assumptions_for_infeasibility()}

    def _run(self, work: float) -> Any:
        if self.limits.stopped():
            return None
        options = self.solver.parameters
        options.max_deterministic_time = work / _MOVES_PER_CP_SAT_SECOND
        options.max_time_in_seconds = max(self.limits.seconds_left, 0)
        self.limits.interrupt = self.solver.stop_search
        status = self.solver.solve(self.built)
        seconds = self.solver.response_proto.deterministic_time
        self.limits.spent += int(seconds * _MOVES_PER_CP_SAT_SECOND)
        return status

    def _state_knapsack(self, weights: Mapping[int, int], limit: int) -> None:
        """Count the items of each common size, so that the solver can branch on the counts.

        A network of equal layers has more choices of equal worth than it could try one by one.
        """
        by_weight: dict[int, list[int]] = {}
        for x, weight in weights.items():
            by_weight.setdefault(weight, []).append(x)
        terms = {}
        for weight, items in by_weight.items():
            if len(items) < _LEAST_COUNTED:
                terms.update(dict.fromkeys(items, weight))
                continue
            self.proto.variables.add().domain.extend((0, len(items)))
            counter = len(self.proto.variables)
            equation = dict.fromkeys(items, 1) | {counter: -1}
            self._state_sum(self.proto.constraints.add().linear, equation, 0, 0)
            terms[counter] = weight
        self._state_sum(self.proto.constraints.add().linear, terms, 0, limit)

    @staticmethod
    def _state_sum(target: Any, weights: Mapping[int, int], least: int, most: int) -> int:
        """Write a sum over variables. Return the constant that its negated literals leave."""
        offset = sum(weight for x, weight in weights.items() if x < 0)
        signed: dict[int, int] = {}
        for x, weight in weights.items():
            signed[abs(x) - 1] = signed.get(abs(x) - 1, 0) + (weight if x > 0 else -weight)
        target.vars.extend(list(signed))
        target.coeffs.extend(list(signed.values()))
        target.domain.extend((least - offset, most - offset))
        return offset


def _references(literals: Iterable[int]) -> list[int]:
    """CP-SAT numbers variables from 0, and the negation of i is -i - 1."""
    return [x - 1 if x > 0 else x for x in literals]


class _Z3:
    """Z3 is far quicker on pseudo-Boolean constraints than on arithmetic, but with small weights.

    So each sum is stated with its weights rounded down, which loses no solution, and exactly only
    once a solution has broken it.
    """

    def __init__(self, z3: Any, model: Model, limits: Limits) -> None:
        self.z3, self.model, self.limits = z3, model, limits
        # A context of its own, since contexts may not be shared between threads.
        self.context = z3.Context()
        self.solver = z3.SimpleSolver(ctx=self.context)
        self.solver.set(ctrl_c=False)
        self.text, self.used = SmtText(model), 0
        self.rounded: list[tuple[Mapping[int, int], int, str]] = []
        sums = [self._at_most(weights, limit) for weights, limit in model.reduced_sums()]
        self.solver.from_string("\n".join([*self.text.lines(()), *sums]))
        self.assumptions = [self._variable(x) for x in model.assumptions]
        limits.interrupt = self.context.interrupt

    def minimize(self, goal: Goal, work: float) -> Answer:
        """Ask in turn for any better solution and, to close a wide gap, for one half as far."""
        z3, solver = self.z3, self.solver
        assert goal.most is not None
        for x in self.model.hint:
            solver.set_initial_value(self._variable(abs(x)), z3.BoolVal(x > 0, self.context))
        solver.add(*self.assumptions)
        best, least, most = None, goal.least, goal.most
        for turn in count():
            if least > most or (best is not None and least + goal.gap > most):
                break
            middle, guard = (least + most) // 2 if turn % 2 else most, f"turn{turn}"
            if goal.style != "solution" and 8 * least < 7 * most:
                middle = (3 * least + most) // 4  # A proof first secures what is easy to show.
            limit = self._at_most(self.model.objective, middle, guard)
            solver.from_string(f"(declare-const {guard} Bool){limit}")
            answer, true = self._check(work, z3.Bool(guard, self.context))
            if answer == z3.sat:
                best, most = true, self.model.cost_of(true) - 1
            elif answer == z3.unsat:
                least = middle + 1
            else:
                return Answer(best, least)
            self.rounded = [each for each in self.rounded if each[2] != guard]
            solver.from_string(f"(assert (not {guard}))")
        return Answer(best, math.inf if best is None else min(least, most + 1))

    def core(self, work: float) -> set[int] | None:
        if self._check(work, *self.assumptions)[0] != self.z3.unsat:
            return None
        return {int(x.decl().name()[1:]) for x in self.solver.unsat_core()}

    def _variable(self, x: int) -> Any:
        return self.z3.Bool(f"x{x}", self.context)

    def _at_most(self, weights: Mapping[int, int], limit: int, guard: str = "true") -> str:
        self.rounded.append((weights, limit, guard))
        unit = 1 + sum(weights.values()) // _MOST_Z3_WEIGHT
        small = {x: weight // unit for x, weight in weights.items() if weight >= unit}
        if sum(small.values()) <= limit // unit:
            return ""
        numbers = " ".join(map(str, (limit // unit, *small.values())))
        return (
            f"(assert (=> {guard} ((_ pble {numbers}) {' '.join(map(self.text.literal, small))})))"
        )

    def _check(self, work: float, *assumptions: Any) -> tuple[Any, set[int]]:
        """Z3's answer and, if that is sat, the true variables of a solution of the exact sums."""
        z3, solver = self.z3, self.solver
        while (left := int(min(work / _MOVES_PER_Z3_UNIT, 2**31)) - self.used) > 0:
            if self.limits.stopped():
                break
            solver.set(rlimit=left, timeout=int(1000 * min(self.limits.seconds_left, 1e6)) + 1)
            answer = solver.check(*assumptions)
            used = solver.statistics().get_key_value("rlimit count")
            self.limits.spent += int((used - self.used) * _MOVES_PER_Z3_UNIT)
            self.used = used
            if answer != z3.sat:
                return answer, set()
            found = solver.model()
            names = (each.name() for each in found.decls() if z3.is_true(found[each]))
            true = {TRUE, *(int(name[1:]) for name in names if name.startswith("x"))}
            broken = [
                f"(assert (=> {guard} (<= {self.text.total(weights)} {limit})))"
                for weights, limit, guard in self.rounded
                if sum(weight for x, weight in weights.items() if holds(x, true)) > limit
            ]
            if not broken:
                return answer, true
            solver.from_string("".join(broken))
        return z3.unknown, set()
