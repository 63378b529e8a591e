"""An e-graph as the searches see it: numbered nodes, each an alternative for its e-class."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

Choices: TypeAlias = dict[int, int]
"""A node for each of some e-classes."""


class AndOrGraph:
    """Node ``n`` computes ``owners[n]`` from ``children[n]``. Only the ``kept`` nodes are used."""

    def __init__(
        self,
        owners: Sequence[int],
        children: Sequence[Sequence[int]],
        costs: Sequence[float],
        roots: Sequence[int],
        kept: Iterable[int],
    ) -> None:
        self.owners, self.children, self.costs, self.roots = owners, children, costs, roots
        self.nodes = list(kept)
        self.members: dict[int, list[int]] = {}
        self.users: dict[int, list[int]] = {}
        for node in self.nodes:
            self.members.setdefault(owners[node], []).append(node)
            for child in children[node]:
                self.users.setdefault(child, []).append(node)

    def keeping(self, nodes: Iterable[int]) -> AndOrGraph:
        return AndOrGraph(self.owners, self.children, self.costs, self.roots, nodes)

    @cached_property
    def has_negative_costs(self) -> bool:
        return any(self.costs[node] < 0 for node in self.nodes)

    @cached_property
    def size(self) -> int:
        return len(self.nodes) + sum(map(len, self.users.values()))

    def needed(self, choices: Mapping[int, int]) -> Choices:
        """Return the choices that the roots reach."""
        reached: Choices = {}
        pending = list(self.roots)
        while pending:
            if (eclass := pending.pop()) not in reached:
                reached[eclass] = choices[eclass]
                pending += self.children[choices[eclass]]
        return reached

    def cost(self, choices: Mapping[int, int]) -> float:
        return math.fsum(self.costs[node] for node in self.needed(choices).values())

    def cheapest_trees(self, given: Mapping[int, int] | None = None) -> Choices:
        """Choose by tree cost, operands first, with Knuth's extension of Dijkstra's algorithm.

        The ``given`` choices stand and cost nothing. An e-class with no finite term is left out.
        """
        chosen = dict(given or {})
        totals = dict.fromkeys(chosen, 0.0)
        waiting = {
            node: sum(child not in chosen for child in self.children[node])
            for node in self.nodes
            if self.owners[node] not in chosen
        }
        ready = [(self.costs[node], node) for node, count in waiting.items() if not count]
        heapq.heapify(ready)
        while ready:
            total, node = heapq.heappop(ready)
            if (eclass := self.owners[node]) in chosen:
                continue
            chosen[eclass], totals[eclass] = node, max(min(total, 1e250), -1e250)
            for user in self.users.get(eclass, ()):
                if self.owners[user] not in chosen:
                    waiting[user] -= 1
                    if not waiting[user]:
                        below = sum([totals[child] for child in self.children[user]])
                        heapq.heappush(ready, (self.costs[user] + below, user))
        return chosen

    @cached_property
    def components(self) -> dict[int, int]:
        """For each e-class on a cycle, its strongly connected component, by Kosaraju's method."""
        finished: list[int] = []
        seen: set[int] = set()
        stack = [(-1, iter(self.members))]
        while stack:
            if (eclass := next((c for c in stack[-1][1] if c not in seen), None)) is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(eclass)
                stack.append((eclass, self._operands(eclass)))
        components: dict[int, int] = {}
        for first in reversed(finished[:-1]):
            group = [first] if first in seen else []
            seen.discard(first)
            for eclass in group:
                parents = dict.fromkeys(self.owners[user] for user in self.users.get(eclass, ()))
                group += (parent for parent in parents if parent in seen)
                seen.difference_update(parents)
            components |= dict.fromkeys(group if len(group) > 1 else (), first)
        return components

    def _operands(self, eclass: int) -> Iterator[int]:
        return (child for node in self.members.get(eclass, ()) for child in self.children[node])
