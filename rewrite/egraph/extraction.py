"""Choosing the cheapest term of each class of an e-graph, and showing the e-graph as plain data."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from factfold.ir import Displayable, Op, Term, rebuild

from .costs import Costs


class Row(NamedTuple):
    """One node of an e-graph: the operator of ``prototype`` applied to classes."""

    owner: Hashable
    prototype: Term
    operands: Sequence[Hashable]


class ENode(NamedTuple):
    """An operator, variable or constant, with the indices of its operands' classes."""

    label: str
    operands: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class EGraphSnapshot(Displayable):
    """An e-graph as plain data. Each class lists equal nodes, the cheapest first."""

    classes: tuple[tuple[ENode, ...], ...]
    root: int

    def __repr__(self) -> str:
        nodes = sum(map(len, self.classes))
        return f"EGraphSnapshot({nodes} nodes in {len(self.classes)} classes)"


def _label(term: Term) -> str:
    if not term.args:
        return str(term)
    if term.op is Op.CALL:
        return str(term.payload)
    name = term.op.name.lower()
    return f"{name} {term.sort.name.lower()}" if term.op in (Op.CAST, Op.REINTERPRET) else name


class Extraction:
    """The cheapest term of every class, by Knuth's extension of Dijkstra's algorithm.

    Ties go by label and then by the operands' ranks, so the choice does not depend on the order of
    the rows or on how egglog numbers its classes. Terms are interned, so sharing is kept.
    """

    def __init__(self, rows: Sequence[Row], costs: Costs) -> None:
        self._rows = rows
        self._labels = {term: _label(term) for term in {row.prototype for row in rows}}
        self._ranks: dict[Hashable, int] = {}
        self._chosen: list[Row] = []
        self._terms: list[Term] = []
        self._choose(costs)

    def _choose(self, costs: Costs) -> None:
        rows, ranks, labels = self._rows, self._ranks, self._labels
        totals: list[float] = []
        users: dict[Hashable, list[int]] = defaultdict(list)
        waiting = [len(row.operands) for row in rows]
        ready: list[tuple[float, str, list[int], int]] = []
        for index, (_, prototype, operands) in enumerate(rows):
            for operand in operands:
                users[operand].append(index)
            if not operands:
                heapq.heappush(ready, (costs.weights[prototype.op], labels[prototype], [], index))
        while ready:
            total, _, _, index = heapq.heappop(ready)
            if rows[index].owner in ranks:
                continue
            ranks[rows[index].owner] = len(totals)
            totals.append(total)
            self._chosen.append(rows[index])
            for user in users[rows[index].owner]:
                waiting[user] -= 1
                owner, prototype, operands = rows[user]
                if not waiting[user] and owner not in ranks:
                    order = [ranks[operand] for operand in operands]
                    total = costs.weights[prototype.op] + sum([totals[rank] for rank in order])
                    heapq.heappush(ready, (total, labels[prototype], order, user))

    def rank(self, owner: Hashable) -> int:
        """Return a class's place among the classes, cheapest first."""
        return self._ranks[owner]

    def term(self, owner: Hashable) -> Term:
        """Return the cheapest term of a class."""
        for row in self._chosen[len(self._terms) : self._ranks[owner] + 1]:
            operands = [self._terms[self._ranks[operand]] for operand in row.operands]
            self._terms.append(rebuild(row.prototype, operands) if operands else row.prototype)
        return self._terms[self._ranks[owner]]

    def snapshot(self, root: Hashable) -> EGraphSnapshot:
        """Return the whole e-graph as plain data."""
        classes: list[list[tuple[bool, ENode]]] = [[] for _ in self._chosen]
        for row in self._rows:
            rank = self._ranks[row.owner]
            node = ENode(self._labels[row.prototype], tuple(map(self.rank, row.operands)))
            classes[rank].append((row is not self._chosen[rank], node))
        ordered = tuple(tuple(node for _, node in sorted(nodes)) for nodes in classes)
        return EGraphSnapshot(ordered, self._ranks[root])
