"""An e-graph as read from egglog: its e-classes, their cheapest terms, and their analyses."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from factfold.ir import Displayable, Op, Term, rebuild, unseen

from .costs import MAX_COST
from .egglog_text import head

_MOST_UPDATES = 64  # Around a cycle, a value such as a bound could narrow for ever.


class Row(NamedTuple):
    """One e-node: the operator of ``prototype`` applied to e-classes."""

    owner: Any
    prototype: Term
    operands: Sequence[Any]


class ENode(NamedTuple):
    """An operator, variable or constant, with the indices of its operands' classes."""

    label: str
    operands: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class EGraphSnapshot(Displayable):
    """An e-graph as plain data. Each class lists equal nodes, the cheapest first.

    ``root`` is the class of the first term that was added, and ``other_roots`` those of the rest.
    """

    classes: tuple[tuple[ENode, ...], ...]
    root: int
    other_roots: tuple[int, ...] = ()

    def __repr__(self) -> str:
        nodes = sum(map(len, self.classes))
        return f"EGraphSnapshot({nodes} nodes in {len(self.classes)} classes)"


def label(term: Term) -> str:
    if term.op is Op.CALL:
        return str(term.payload)
    if not term.args:
        return str(term)
    name = term.op.name.lower()
    return f"{name} {term.sort.name.lower()}" if term.op in (Op.CAST, Op.REINTERPRET) else name


def cheapest_rows(
    rows: Sequence[Row],
    weights: Sequence[float],
    combine: Callable[[list[float]], float] = sum,
) -> dict[Any, Row]:
    """Return the top of each e-class's cheapest tree, cheapest first, by Knuth's algorithm.

    Ties go to constants, then by label and by the operands' ranks, so the choice depends neither on
    the order of the rows nor on how egglog numbers its e-classes.
    """
    labels = {t: (t.op is not Op.CONST, label(t), t.sort.value) for t in {r[1] for r in rows}}
    ranks: dict[Any, int] = {}
    chosen: dict[Any, Row] = {}
    totals: list[float] = []
    users: dict[Any, list[int]] = defaultdict(list)
    waiting = [len(row.operands) for row in rows]
    ready: list[tuple[float, object, list[int], int]] = []
    for index, (_, prototype, operands) in enumerate(rows):
        for operand in operands:
            users[operand].append(index)
        if not operands:
            heapq.heappush(ready, (weights[index], labels[prototype], [], index))
    while ready:
        total, _, _, index = heapq.heappop(ready)
        if (eclass := rows[index].owner) in ranks:
            continue
        ranks[eclass], chosen[eclass] = len(totals), rows[index]
        totals.append(min(total, MAX_COST**2))
        for user in users[eclass]:
            waiting[user] -= 1
            owner, prototype, operands = rows[user]
            if not waiting[user] and owner not in ranks:
                order = [ranks[operand] for operand in operands]
                total = weights[user] + combine([totals[rank] for rank in order])
                heapq.heappush(ready, (total, labels[prototype], order, user))
    return chosen


def term_of(chosen: Mapping[int, Row], root: int, built: dict[int, Term]) -> Term:
    """Return the term that some choices spell. Terms are hash-consed, so sharing is kept."""
    stack = [root]
    while root not in built:
        _, prototype, operands = chosen[stack[-1]]
        if missing := [operand for operand in operands if operand not in built]:
            stack += missing
        else:
            built[stack.pop()] = rebuild(prototype, [built[operand] for operand in operands])
    return built[root]


class EClasses:
    """The e-classes at one moment, numbered from the one with the smallest term."""

    def __init__(self, rows: Sequence[Row]) -> None:
        smallest = cheapest_rows(rows, [1] * len(rows))
        numbers = {owner: number for number, owner in enumerate(smallest)}
        self.number: Callable[[Hashable], int] = numbers.__getitem__
        self._unnumbered = rows
        self.smallest = {numbers[owner]: self._numbered(row) for owner, row in smallest.items()}
        self._terms: dict[int, Term] = {}
        self._found: dict[Term, int | None] = {}
        self._counted: set[Term] = set()

    def _numbered(self, row: Row) -> Row:
        return Row(self.number(row.owner), row.prototype, tuple(map(self.number, row.operands)))

    @cached_property
    def members(self) -> list[list[Row]]:
        """Each e-class's nodes, in an order that is the same in every run."""
        members: list[list[Row]] = [[] for _ in self.smallest]
        for row in map(self._numbered, self._unnumbered):
            members[row.owner].append(row)
        for rows in (rows for rows in members if len(rows) > 1):
            rows.sort(key=lambda row: (row.operands, label(row.prototype)))
        return members

    @cached_property
    def _owners(self) -> dict[Hashable, int]:
        heads = {term: head(term) for term in {row.prototype for row in self._unnumbered}}
        rows = map(self._numbered, self._unnumbered)
        return {(heads[row.prototype], row.operands): row.owner for row in rows}

    def term(self, eclass: int) -> Term:
        """Return the smallest term of an e-class."""
        return term_of(self.smallest, eclass, self._terms)

    def spelled(self, row: Row) -> Term:
        """Return an e-node over the smallest terms of its operands."""
        return rebuild(row.prototype, [*map(self.term, row.operands)])

    def find(self, term: Term) -> int | None:
        """Return the e-class that holds a term, if one does."""
        found = self._found
        for node in () if term in found else unseen(term, found):
            found[node] = self._owners.get((head(node), tuple([found[a] for a in node.args])))
        return found[term]

    def are_equal(self, left: Term, right: Term) -> bool:
        eclass = self.find(left)
        return eclass is not None and eclass == self.find(right)

    def count_missing(self, term: Term) -> int:
        """Count the subterms that no e-class holds and that no earlier call has counted."""
        before, pending = len(self._counted), [term]
        for node in pending:
            if node not in self._counted and self.find(node) is None:
                self._counted.add(node)
                pending += node.args
        return len(self._counted) - before

    def constant(self, eclass: int) -> Term | None:
        term = self.smallest[eclass].prototype
        return term if term.op is Op.CONST else None

    def reachable(self, roots: Iterable[int]) -> list[Row]:
        """Return the nodes of the roots and of all the e-classes below them."""
        seen = dict.fromkeys(roots)
        rows = [row for root in seen for row in self.members[root]]
        for row in rows:
            for operand in row.operands:
                if operand not in seen:
                    seen[operand] = None
                    rows += self.members[operand]
        return rows

    def analyze(
        self,
        make: Callable[[Row, list[Any]], Any],
        join: Callable[[Any, Any], Any],
        known: Mapping[int, Any] | None = None,
    ) -> list[Any]:
        """Return for each e-class the join of what its nodes make, or None if none makes any."""
        users: dict[int, list[Row]] = defaultdict(list)
        values: list[Any] = [(known or {}).get(eclass) for eclass in self.smallest]
        updates = Counter[int]()

        def update(row: Row) -> bool:
            new, old = make(row, [values[operand] for operand in row.operands]), values[row.owner]
            if new is None or updates[row.owner] > _MOST_UPDATES + len(self.members[row.owner]):
                return False
            values[row.owner] = new if old is None else join(old, new)
            has_changed = old is None or not (values[row.owner] is old or values[row.owner] == old)
            updates[row.owner] += has_changed
            return has_changed

        for row in self.smallest.values():
            update(row)
        pending = deque(row for rows in self.members for row in rows)
        for row in pending:
            for operand in set(row.operands):
                users[operand].append(row)
        queued = set(map(id, pending))
        while pending:
            queued.remove(id(row := pending.popleft()))
            if update(row):
                waking = [user for user in users[row.owner] if id(user) not in queued]
                queued.update(map(id, waking))
                pending += waking
        return values

    def snapshot(self, roots: Sequence[int], chosen: Mapping[int, Row]) -> EGraphSnapshot:
        """Return the whole e-graph as plain data, with the ``chosen`` nodes first."""

        def shown(row: Row) -> ENode:
            return ENode(label(row.prototype), tuple(row.operands))

        classes = (
            tuple(sorted(map(shown, rows), key=lambda node: (node != shown(chosen[n]), node)))
            for n, rows in enumerate(self.members)
        )
        first, *others = dict.fromkeys(roots)
        return EGraphSnapshot(tuple(classes), first, tuple(others))
