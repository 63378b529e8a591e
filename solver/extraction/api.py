"""The entry point of extraction, and the order of its searches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from factfold.ir import NotFoundError, UsageError, check_seed

from ..limits import Limits, StopReason
from .and_or import AndOrGraph, Choices
from .exact import decimal_scale, solve
from .heuristics import LocalSearch, greedy
from .landmarks import cuts
from .problem import ExtractionProblem, is_usable
from .reduction import reduce, useful

DEFAULT_WORK = 10_000_000
_TOLERANCE = 1e-9
_MOST_COOLINGS = 40


@dataclass(frozen=True, repr=False)
class Extraction:
    """A node for each e-class that the roots need, by their ids, and what those nodes cost.

    No program costs less than ``lower_bound``. ``status`` is ``"optimal"`` if the two agree, and
    else ``"feasible"``. Costs that are neither whole nor short decimals count to nine digits.
    """

    choices: dict[str, str]
    cost: float
    lower_bound: float
    stop_reason: StopReason

    @property
    def status(self) -> str:
        return "optimal" if self.stop_reason == "optimal" else "feasible"

    def __repr__(self) -> str:
        quality = "optimal" if self.status == "optimal" else f"at least {self.lower_bound:.10g}"
        return f"<Extraction of {len(self.choices)} e-classes: cost {self.cost:.10g}, {quality}>"


def extract(
    egraph: ExtractionProblem,
    *,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    start: Mapping[str, str] | None = None,
) -> Extraction:
    """Choose the cheapest acyclic program for the roots, paying once for each shared e-class.

    A greedy choice is improved by local search and then by CP-SAT. At a limit, or on Ctrl-C, the
    best so far is returned. ``work_limit`` counts steps, about a million a second, and gives the
    same result on every machine; 0 leaves only the greedy choice. With neither limit it is ten
    million. The result costs no more than the choices ``start``.

    >>> nodes = {"x": {"eclass": "x", "cost": 3}, "y": {"eclass": "a", "cost": 2},
    ...          "f": {"eclass": "a", "children": ["x"]}}
    >>> best = extract(ExtractionProblem(nodes, ["a", "x"]))
    >>> best.choices["a"], best.cost, best.status
    ('f', 4.0, 'optimal')
    """
    if not isinstance(egraph, ExtractionProblem):
        raise UsageError(
            f"expected an ExtractionProblem, not {type(egraph).__name__}: get one from "
            "load_egraph(path) or EGraph.extraction_problem(expr)"
        )
    if not egraph.roots:
        raise UsageError(
            "the e-graph has no roots: name some, as in load_egraph(path, roots=[...])"
        )
    check_seed(seed)
    is_unlimited = time_limit is None and work_limit is None
    limits = Limits.start(time_limit, DEFAULT_WORK if is_unlimited else work_limit)
    names, classes, graph = _numbered(egraph)
    trees = graph.cheapest_trees()
    if endless := [classes[root] for root in graph.roots if root not in trees]:
        raise NotFoundError(f"the e-class {endless[0]!r} has no finite term of usable nodes")
    search = _Search(graph, trees, limits, seed)
    reason: StopReason = "work_limit" if time_limit is None else "time_limit"
    if start is not None:
        egraph.cost(start)
        places = {name: place for place, name in enumerate(names)}
        search.offer({c: places[start[name]] for c, name in enumerate(classes) if name in start})
    try:
        search.run()
    except KeyboardInterrupt:
        reason = "interrupted"
    choices = {classes[eclass]: names[node] for eclass, node in search.best.items()}
    cost = egraph.cost(choices)
    assert search.bound <= cost + _TOLERANCE * search.magnitude, "the lower bound is wrong"
    if search.meets_bound(cost):
        return Extraction(choices, cost, cost, "optimal")
    if reason != "interrupted" and limits.work_left <= 0:
        reason = "work_limit"
    return Extraction(choices, cost, search.bound, reason)


def _numbered(egraph: ExtractionProblem) -> tuple[list[str], list[str], AndOrGraph]:
    nodes, numbers = egraph.nodes, dict[str, int]()
    owners = {n: numbers.setdefault(node["eclass"], len(numbers)) for n, node in nodes.items()}
    graph = AndOrGraph(
        list(owners.values()),
        [tuple({owners[child]: None for child in node["children"]}) for node in nodes.values()],
        [node["cost"] or 0.0 for node in nodes.values()],
        list({numbers[root]: None for root in egraph.roots}),
        (place for place, node in enumerate(nodes.values()) if is_usable(node)),
    )
    return list(nodes), list(numbers), graph


class _Search:
    """``best`` and ``bound`` are valid at every moment, so that it can be interrupted."""

    def __init__(self, graph: AndOrGraph, first: Choices, limits: Limits, seed: int) -> None:
        self._graph, self._limits, self._seed = graph, limits, seed
        self.best, self._cost = graph.needed(first), graph.cost(first)
        self.bound = math.fsum(
            min(0, *(graph.costs[node] for node in nodes)) for nodes in graph.members.values()
        )
        self.magnitude = abs(self._cost) - self.bound
        self._free: Choices = {}
        self._scale = decimal_scale([graph.costs[node] for node in graph.nodes])

    def run(self) -> None:
        with self._share(0.3) as limits:
            graph, self._free, forced = reduce(self._graph, limits)
        found = [graph.cheapest_trees(), greedy(graph, self._limits)]
        start = self.offer(min(filter(None, found), key=graph.cost, default={}))
        if all(len(nodes) == 1 for nodes in graph.members.values()):
            self.bound = self._cost
            return
        with self._share(0.2) as limits:
            hint = self.offer(LocalSearch(graph, start, limits, self._seed).descend())
        landmarks = self._cut(graph)
        with self._share(0.12) as limits:
            coolings = 0 if self._is_done() else min(_MOST_COOLINGS, graph.size // 100)
            for cooled in LocalSearch(graph, hint, limits, self._seed).anneal(coolings):
                hint = min(hint, self.offer(cooled), key=graph.cost)
                if self._is_done():
                    break
        if self._is_done():
            return
        if not graph.has_negative_costs:  # Dear nodes would spoil the precision of the others.
            ceiling = graph.cost(hint)
            graph = useful(graph.keeping(n for n in graph.nodes if graph.costs[n] <= ceiling))
            kept = set(graph.nodes)
            landmarks = [[node for node in cut if node in kept] for cut in landmarks]
        for by_cores, share in ((False, 0.3), (True, 1)):
            with self._share(share) as limits:
                solved, bound = solve(graph, forced, landmarks, hint, limits, self._seed, by_cores)
            self.bound = max(self.bound, bound)
            if solved is not None:
                hint = min(hint, graph.needed(self.offer(solved)), key=graph.cost)
            if self._is_done():
                return

    def _cut(self, graph: AndOrGraph) -> list[list[int]]:
        landmarks = []
        with self._share(0.2) as limits:
            for share, cut in () if graph.has_negative_costs else cuts(graph, limits):
                self.bound += share
                landmarks.append(cut)
        return landmarks

    def offer(self, choices: Choices) -> Choices:
        whole = self._graph.needed(choices | self._free)
        if (cost := self._graph.cost(whole)) < self._cost:
            self.best, self._cost = whole, cost
        return choices

    def meets_bound(self, cost: float) -> bool:
        """With a scale, the costs of two programs are equal or differ by a whole unit."""
        return cost - self.bound <= (0.5 / self._scale if self._scale else _TOLERANCE * abs(cost))

    def _is_done(self) -> bool:
        return self.meets_bound(self._cost) or not self._limits.has_room()

    @contextmanager
    def _share(self, share: float) -> Iterator[Limits]:
        """Lend a share of what is left."""
        left = self._limits.time_limit
        part = Limits.start(left and left * share, max(self._limits.work_left, 0) * share)
        yield part
        self._limits.spent += part.spent
