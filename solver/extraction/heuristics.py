"""Good programs without a proof: a greedy choice that counts sharing, and local search."""

from __future__ import annotations

import heapq
import math
import random
import statistics
from collections.abc import Iterable, Iterator

from ..limits import Limits
from .and_or import AndOrGraph, Choices

_MOST_SET_ENTRIES = 4_000_000
_COOLING = 0.85
_SWEEPS_PER_COOLING = 24


def greedy(graph: AndOrGraph, limits: Limits) -> Choices | None:
    """Settle e-classes in order of the cost of their whole programs, shared parts counted once.

    Returns None if that takes too much time or memory.
    """
    chosen: Choices = {}
    prices: dict[int, float] = {}
    programs: dict[int, frozenset[int]] = {}
    totals: dict[int, float] = {}
    entries = 0

    def total(node: int) -> float:
        children = sorted(graph.children[node], key=lambda child: -len(programs[child]))
        if not children:
            return graph.costs[node]
        rest = frozenset().union(*(programs[c] for c in children[1:])) - programs[children[0]]
        return graph.costs[node] + totals[children[0]] + math.fsum(map(prices.__getitem__, rest))

    waiting = {node: len(graph.children[node]) for node in graph.nodes}
    ready = sorted((total(node), node) for node, count in waiting.items() if not count)
    while ready:
        if entries > _MOST_SET_ENTRIES or limits.stopped():
            return None
        cost, node = heapq.heappop(ready)
        if (eclass := graph.owners[node]) in chosen:
            continue
        chosen[eclass], prices[eclass], totals[eclass] = node, graph.costs[node], cost
        programs[eclass] = frozenset([eclass]).union(*(programs[c] for c in graph.children[node]))
        entries += len(programs[eclass])
        for user in graph.users.get(eclass, ()):
            waiting[user] -= 1
            if not waiting[user] and graph.owners[user] not in chosen:
                heapq.heappush(ready, (total(user), user))
    return chosen


class LocalSearch:
    """Changes one e-class's node at a time. Reference counts tell what that adds and frees."""

    def __init__(self, graph: AndOrGraph, start: Choices, limits: Limits, seed: int) -> None:
        self._graph, self._limits, self._random = graph, limits, random.Random(seed)
        self._chosen = graph.needed(start)
        self._uses = dict.fromkeys(graph.members, 0)
        self._cost = self._count(graph.roots, 1)
        self._open = [eclass for eclass, nodes in graph.members.items() if len(nodes) > 1]
        self._changes: list[float] = []
        self._choose_unused()

    def descend(self) -> Choices:
        """Take gains until none is left."""
        before = math.inf
        while self._cost < before - 1e-9 * abs(self._cost) and self._limits.has_room():
            before = self._cost
            self._sweep(0)
        return self._graph.needed(self._chosen)

    def anneal(self, coolings: int) -> Iterator[Choices]:
        """Heat and cool, and yield the program that each cooling ends in."""
        self.descend()
        typical = statistics.median(self._changes or [0])
        for _ in range(coolings):
            temperature = typical * self._random.uniform(0.2, 1)
            for _ in range(_SWEEPS_PER_COOLING):
                if not self._limits.has_room():
                    return
                self._sweep(temperature := temperature * _COOLING)
            yield self.descend()

    def _sweep(self, temperature: float) -> None:
        self._changes.clear()
        self._random.shuffle(self._open)
        for eclass in self._open:
            for node in self._graph.members[eclass] if self._uses[eclass] else ():
                old = self._chosen[eclass]
                if node == old or not self._limits.has_room() or self._closes_cycle(node):
                    continue
                change = self._switch(eclass, node)
                if change:
                    self._changes.append(abs(change))
                if change > temperature * self._random.expovariate(1):
                    self._switch(eclass, old)
                else:
                    self._cost += change
        if not all(self._uses[eclass] for eclass in self._open):
            self._choose_unused()

    def _choose_unused(self) -> None:
        """Give each e-class outside the program the node that is cheapest beside the program."""
        used = {eclass: node for eclass, node in self._chosen.items() if self._uses[eclass]}
        self._chosen = self._graph.cheapest_trees(used)
        self._limits.spent += self._graph.size

    def _switch(self, eclass: int, new: int) -> float:
        graph, old = self._graph, self._chosen[eclass]
        self._chosen[eclass] = new
        change = self._count(graph.children[new], 1) - self._count(graph.children[old], -1)
        return change + graph.costs[new] - graph.costs[old]

    def _count(self, eclasses: Iterable[int], step: int) -> float:
        """Add or drop one use of each, and return the cost of all that this adds or frees."""
        uses, chosen, graph = self._uses, self._chosen, self._graph
        pending, cost, threshold = list(eclasses), 0.0, int(step > 0)
        for eclass in pending:
            uses[eclass] += step
            if uses[eclass] == threshold:
                cost += graph.costs[chosen[eclass]]
                pending += graph.children[chosen[eclass]]
        self._limits.spent += 1 + len(pending) / 4
        return cost

    def _closes_cycle(self, node: int) -> bool:
        graph, owner = self._graph, self._graph.owners[node]
        if (component := graph.components.get(owner)) is None:
            return False
        seen: set[int] = set()
        pending = list(graph.children[node])
        while pending and owner not in seen:
            eclass = pending.pop()
            if eclass not in seen and graph.components.get(eclass) == component:
                seen.add(eclass)
                pending += graph.children[self._chosen[eclass]]
        self._limits.spent += len(seen) / 2
        return owner in seen
