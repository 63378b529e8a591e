"""The cheapest program as a problem for CP-SAT."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

from ..cp_sat import new_solver, solve_within
from ..limits import Limits
from .and_or import AndOrGraph, Choices

_STEPS_PER_SECOND = 1_000_000
_MOST_WHOLE_TOTAL = 2.0**53  # Floats hold every sum of whole costs below this exactly.
_MOST_TOTAL = 2.0**46  # Of scaled costs, which leaves room for rounding in the sums before scaling.


def solve(
    graph: AndOrGraph,
    forced: Sequence[int],
    cuts: Sequence[Sequence[int]],
    hint: Choices,
    limits: Limits,
    seed: int,
    by_cores: bool,
) -> tuple[Choices | None, float]:
    """Return the cheapest program found, if any, and a lower bound.

    The bound comes from the linear relaxation, or else from unsatisfiable cores.
    """
    from ortools.sat.python import cp_model

    model = _Model(cp_model.CpModel(), graph, hint)
    for eclass in graph.members:
        if limits.stopped():
            return None, -math.inf
        model.constrain(eclass)
    model.require(forced, cuts)
    scale, weights = _whole_costs([graph.costs[node] for node in graph.nodes])
    model.model.minimize(cp_model.LinearExpr.weighted_sum([*model.picked.values()], weights))

    solver = new_solver(cp_model)
    options = solver.parameters
    options.optimize_with_core, options.linearization_level = by_cores, 0 if by_cores else 2
    options.cp_model_probing_level, options.add_lp_constraints_lazily = 0, False
    status = solve_within(solver, model.model, limits, seed, _STEPS_PER_SECOND)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return None, -math.inf
    found = {graph.owners[n]: n for n, is_picked in model.picked.items() if solver.value(is_picked)}
    return found, solver.best_objective_bound / scale


class _Model:
    """A Boolean for each node and e-class, and levels against cycles where there can be any."""

    def __init__(self, model: Any, graph: AndOrGraph, hint: Choices) -> None:
        self.model, self._graph, self._hint = model, graph, hint
        self._used = {eclass: self._boolean(eclass in hint) for eclass in graph.members}
        self.picked = {
            node: self._used[owner]
            if len(graph.members[owner := graph.owners[node]]) == 1
            else self._boolean(hint.get(owner) == node)
            for node in graph.nodes
        }
        sizes, placed = Counter(graph.components.values()), Counter[int]()
        order = TopologicalSorter({c: graph.children[node] for c, node in hint.items()})
        self._levels = {}
        for eclass in dict.fromkeys([*order.static_order(), *graph.components]):
            if (component := graph.components.get(eclass)) is not None:
                self._levels[eclass] = model.new_int_var(0, sizes[component] - 1, "")
                model.add_hint(self._levels[eclass], placed[component])
                placed[component] += 1

    def _boolean(self, hint: bool) -> Any:
        variable = self.model.new_bool_var("")
        self.model.add_hint(variable, hint)
        return variable

    def constrain(self, eclass: int) -> None:
        model, graph, used = self.model, self._graph, self._used[eclass]
        nodes, component = graph.members[eclass], graph.components.get(eclass)
        if len(nodes) > 1:
            model.add_exactly_one([~used, *(self.picked[node] for node in nodes)])
        readers = defaultdict(list)
        for node in nodes:
            for child in graph.children[node]:
                readers[child].append(self.picked[node])
        for child, picks in readers.items():
            reasons = [used] if len(picks) == len(nodes) else picks
            model.add_at_most_one([*reasons, ~self._used[child]])
            if component is not None and graph.components.get(child) == component:
                for reason in reasons:
                    model.add(self._levels[child] < self._levels[eclass]).only_enforce_if(reason)
        # Otherwise the solver would collect negative costs from nodes that nothing needs.
        if graph.has_negative_costs and eclass not in graph.roots:
            model.add_bool_or([~used, *(self.picked[user] for user in graph.users[eclass])])

    def require(self, forced: Sequence[int], cuts: Sequence[Sequence[int]]) -> None:
        self.model.add_bool_and([self._used[eclass] for eclass in forced])
        for cut in cuts:
            self.model.add_bool_or([self.picked[node] for node in cut])


def decimal_scale(costs: Sequence[float]) -> int | None:
    """Return the power of ten that makes all the costs whole, if they are short enough for one."""
    total, distinct = math.fsum(map(abs, costs)), set(costs)
    for scale in (int(10**digits) for digits in range(10)):
        is_short = total * scale < (_MOST_WHOLE_TOTAL if scale == 1 else _MOST_TOTAL)
        if is_short and all(round(cost * scale) / scale == cost for cost in distinct):
            return scale
    return None


def _whole_costs(costs: Sequence[float]) -> tuple[float, list[int]]:
    """Return a scale and the scaled costs: exact if they are short decimals, else rounded down."""
    if (scale := decimal_scale(costs)) is not None:
        return scale, [round(cost * scale) for cost in costs]
    total = math.fsum(map(abs, costs))
    binary = 2.0 ** min(math.floor(math.log2(_MOST_TOTAL) - math.log2(total)), 1000)
    return binary, [math.floor(cost * binary) for cost in costs]
