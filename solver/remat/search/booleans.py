"""A problem in Booleans, written once and solved by either Z3 or CP-SAT."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from ...limits import Limits
from .loading import CP_SAT, Z3

# A literal is a variable's number, or minus that for its negation.
TRUE, FALSE = 1, -1

# Each solver's own repeatable count of effort, in annealing moves of about equal duration.
_MOVES_PER_CP_SAT_SECOND = 6_000_000
_MOVES_PER_Z3_UNIT = 0.5
_MOVES_PER_TERM = 10
_MOVES_PER_CALL = 10_000


@dataclass
class Model:
    """Clauses and weighted sums over literals, and a weighted sum to minimize."""

    variables: int = TRUE
    clauses: list[list[int]] = field(default_factory=lambda: [[TRUE]])
    sums: list[tuple[dict[int, int], int]] = field(default_factory=list)
    objective: dict[int, int] = field(default_factory=dict)

    def new(self) -> int:
        self.variables += 1
        return self.variables

    def require_any(self, *literals: int) -> None:
        if TRUE not in literals:
            self.clauses.append([x for x in literals if x != FALSE] or [FALSE])

    def implied_by_any(self, a: int, b: int) -> int:
        """A literal that is true whenever either is."""
        if TRUE in (a, b):
            return TRUE
        if FALSE in (a, b):
            return a if b == FALSE else b
        result = self.new()
        self.clauses += [-a, result], [-b, result]
        return result

    def implied_by_both(self, a: int, b: int) -> int:
        """A literal that is true whenever both are."""
        if FALSE in (a, b):
            return FALSE
        if TRUE in (a, b):
            return a if b == TRUE else b
        result = self.new()
        self.require_any(-a, -b, result)
        return result

    def require_at_most(self, terms: Iterable[tuple[int, int]], limit: int) -> None:
        """The weights (each from 0 up) of the true literals add up to at most ``limit``."""
        weights: dict[int, int] = {}
        for literal, weight in terms:
            if weight and literal != FALSE:
                weights[literal] = weights.get(literal, 0) + weight
        room = limit - weights.pop(TRUE, 0)
        if room < 0:
            self.require_any()
        elif sum(weights.values()) > room:
            unit = math.gcd(*weights.values())
            self.sums.append(({x: weight // unit for x, weight in weights.items()}, room // unit))

    @property
    def size(self) -> int:
        return sum(map(len, self.clauses)) + sum(len(weights) for weights, _ in self.sums)


class Answer(NamedTuple):
    """The true variables of the best solution found, and a lower bound on the objective."""

    true: set[int] | None
    bound: float  # infinity if there is no solution

    @property
    def impossible(self) -> bool:
        return self.bound == math.inf


def whole_costs(costs: Sequence[float]) -> tuple[list[int], Fraction]:
    """Costs as whole multiples of one unit, exactly if that is possible and else rounded down."""
    total = sum(costs)
    if total < 2**46 and all(cost == int(cost) for cost in costs):
        divisor = math.gcd(*map(int, costs)) or 1
        return [int(cost) // divisor for cost in costs], Fraction(divisor)
    unit = Fraction(2) ** (math.frexp(total)[1] - 40)
    return [Fraction(cost) // unit for cost in costs], unit


def solve(model: Model, backend: str, limits: Limits, work: float) -> Answer:
    """Minimize the objective with at most so much work."""
    loader, solve_with = BACKENDS[backend]
    library = loader.get(limits.stopped)
    limits.spent += _MOVES_PER_CALL + _MOVES_PER_TERM * model.size
    if library is None or limits.stopped():
        return Answer(None, 0)
    try:
        return solve_with(library, model, limits, work)
    finally:
        limits.interrupt = None


def _solve_with_cp_sat(cp: Any, model: Model, limits: Limits, work: float) -> Answer:
    built = cp.CpModel()
    variables = [built.new_bool_var("") for _ in range(model.variables)]

    def literal(x: int) -> Any:
        return variables[x - 1] if x > 0 else ~variables[-x - 1]

    def total(weights: Mapping[int, int]) -> Any:
        return cp.LinearExpr.weighted_sum([literal(x) for x in weights], list(weights.values()))

    for clause in model.clauses:
        built.add_bool_or([literal(x) for x in clause])
        if limits.cancelled:
            return Answer(None, 0)
    for weights, limit in model.sums:
        built.add(total(weights) <= limit)
    built.minimize(total(model.objective))
    solver = cp.CpSolver()
    options = solver.parameters
    options.num_workers = 1
    options.catch_sigint_signal = False
    options.linearization_level = 2
    options.cp_model_probing_level = 0
    options.add_lp_constraints_lazily = False
    options.max_presolve_iterations = 1
    options.max_deterministic_time = work / _MOVES_PER_CP_SAT_SECOND
    options.max_time_in_seconds = max(limits.seconds_left, 0)
    limits.interrupt = solver.stop_search
    status = solver.solve(built)
    limits.spent += int(solver.response_proto.deterministic_time * _MOVES_PER_CP_SAT_SECOND)
    if status == cp.INFEASIBLE:
        return Answer(None, math.inf)
    if status == cp.MODEL_INVALID:  # sums beyond its range
        return Answer(None, 0)
    least = max(solver.best_objective_bound, 0)
    if status == cp.UNKNOWN:
        return Answer(None, least)
    values = solver.response_proto.solution
    return Answer({x for x, value in enumerate(values, start=1) if value}, least)


def _solve_with_z3(z3: Any, model: Model, limits: Limits, work: float) -> Answer:
    # A context of its own, since contexts may not be shared between threads.
    context = z3.Context()
    solver = z3.SimpleSolver(ctx=context)
    solver.set(ctrl_c=False)
    solver.from_string(_smtlib(model))
    objective = z3.Int("objective", context)
    limits.interrupt = context.interrupt
    best, used = None, 0
    allowed = int(min(work / _MOVES_PER_Z3_UNIT, 2**31))
    answer, value = z3.unknown, math.inf
    while used < allowed and not limits.stopped():
        solver.set(rlimit=allowed - used)
        answer = solver.check()
        used = solver.statistics().get_key_value("rlimit count")
        if answer != z3.sat:
            break
        found = solver.model()
        best = {int(d.name()[1:]) for d in found.decls() if z3.is_true(found[d])}
        value = found.eval(objective, model_completion=True).as_long()
        solver.add(objective < value)
    limits.spent += int(used * _MOVES_PER_Z3_UNIT)
    return Answer(best, value if answer == z3.unsat else 0)


def _smtlib(model: Model) -> str:
    def literal(x: int) -> str:
        return f"x{x}" if x > 0 else f"(not x{-x})"

    def total(weights: Mapping[int, int]) -> str:
        return f"(+ 0 {' '.join(f'(ite {literal(x)} {w} 0)' for x, w in weights.items())})"

    lines = [f"(declare-const x{x} Bool)" for x in range(1, model.variables + 1)]
    lines += [f"(assert (or {' '.join(map(literal, clause))}))" for clause in model.clauses]
    lines += [f"(assert (<= {total(weights)} {limit}))" for weights, limit in model.sums]
    lines.append(f"(declare-const objective Int)(assert (= objective {total(model.objective)}))")
    return "\n".join(lines)


BACKENDS: dict[str, tuple[Any, Callable[[Any, Model, Limits, float], Answer]]] = {
    "cpsat": (CP_SAT, _solve_with_cp_sat),
    "z3": (Z3, _solve_with_z3),
}
