"""CP-SAT with the settings that every search needs."""

from typing import Any

from .interrupt import run_interruptibly
from .limits import Limits


def new_solver(cp_model: Any) -> Any:
    """Return a repeatable solver that leaves Ctrl-C to Python."""
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.catch_sigint_signal = False
    # This part of the presolve adds weights in 32 bits, and so cuts off solutions (in 9.15).
    solver.parameters.presolve_inclusion_work_limit = 0
    return solver


def solve_within(solver: Any, model: Any, limits: Limits, seed: int, steps_per_second: int) -> Any:
    """Return the solver's status. Its deterministic time is charged to ``limits`` in steps."""
    solver.parameters.random_seed = seed % 2**31
    solver.parameters.max_time_in_seconds = max(limits.seconds_left, 0)
    solver.parameters.max_deterministic_time = max(limits.work_left, 0) / steps_per_second
    status = run_interruptibly(lambda: solver.solve(model), solver.stop_search)
    limits.spent += solver.deterministic_time * steps_per_second
    return status
