"""A lower bound by LM-cut (Helmert and Domshlak, ICAPS 2009).

Extraction with sharing is planning without deletes: nodes are actions, and e-classes are facts. A
cut is a set of nodes of which every program has one. Cycles do not weaken it, as they do the
linear relaxation.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator

from ..limits import Limits
from .and_or import AndOrGraph


def cuts(graph: AndOrGraph, limits: Limits) -> Iterator[tuple[float, list[int]]]:
    """Yield cuts, each with a share of its nodes' costs. The shares add up to a lower bound."""
    paths = _CriticalPaths(graph, limits)
    while limits.has_room():
        goal = max(graph.roots, key=paths.heights.__getitem__)
        if paths.heights[goal] <= 0:
            return
        cut = paths.cut_below(goal)
        share = min(paths.costs[node] for node in cut)
        for node in cut:
            paths.costs[node] -= share
        paths.lower(cut)
        yield share, cut


class _CriticalPaths:
    """``heights`` has each e-class's least cost, if a node paid for its dearest child alone."""

    def __init__(self, graph: AndOrGraph, limits: Limits) -> None:
        self._graph, self._limits = graph, limits
        self.costs = list(graph.costs)
        self.heights = dict.fromkeys(graph.members, math.inf)
        self._dearest = {n: graph.children[n][0] for n in graph.nodes if graph.children[n]}
        self.lower(node for node in graph.nodes if not graph.children[node])

    def lower(self, cheaper: Iterable[int]) -> None:
        """Update the heights after some nodes have become cheaper."""
        graph, heights, dearest = self._graph, self.heights, self._dearest
        ready: list[tuple[float, int]] = []

        def relax(node: int) -> None:
            height = self.costs[node]
            if node in dearest:
                dearest[node] = max(graph.children[node], key=heights.__getitem__)
                height += heights[dearest[node]]
            if height < heights[owner := graph.owners[node]]:
                heights[owner] = height
                heapq.heappush(ready, (height, owner))

        for node in cheaper:
            relax(node)
        while ready:
            height, eclass = heapq.heappop(ready)
            users = graph.users.get(eclass, ()) if height == heights[eclass] else ()
            self._limits.spent += 1 + len(users) / 2
            for user in users:
                if dearest[user] == eclass:
                    relax(user)

    def cut_below(self, goal: int) -> list[int]:
        """Return the nodes that enter the zone from which the goal now costs nothing."""
        members, dearest = self._graph.members, self._dearest
        zone, inside = [goal], {goal}
        for eclass in zone:
            for node in members[eclass]:
                if not self.costs[node] and dearest[node] not in inside:
                    inside.add(dearest[node])
                    zone.append(dearest[node])
        nodes = [node for eclass in zone for node in members[eclass]]
        self._limits.spent += len(nodes) / 2
        return [node for node in nodes if inside.isdisjoint(self._graph.children[node])]
