"""Turning the equations that an e-graph applied into a chain of single rewrites."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from factfold.ir import Path, Term, unseen

from ..rules.rule import Rule


class Equation(NamedTuple):
    """Two equal terms, and why: the name of a rule, or whatever else made them so."""

    left: Term
    right: Term
    reason: str
    rule: Rule | None = None


class Rewrite(NamedTuple):
    """The subterm at ``path`` becomes ``new``, by ``equation`` read in either direction."""

    path: Path
    new: Term
    equation: Equation


class ProofForest:
    """Congruence closure that keeps one edge for each merge, after Nieuwenhuis and Oliveras.

    It shares nothing with egglog, so each explanation also checks what egglog found.
    """

    def __init__(self, equations: Sequence[Equation]) -> None:
        self._classes: dict[Term, list[Term]] = {}
        self._edges: dict[Term, list[tuple[Term, Equation | None]]] = defaultdict(list)
        self._users: dict[Term, list[Term]] = defaultdict(list)
        self._signatures: dict[Hashable, Term] = {}
        for equation in equations:
            self._add(equation.left, equation.right)
        for equation in equations:
            self._merge(equation.left, equation.right, equation)

    def chain(self, start: Term, goal: Term) -> Iterator[Rewrite]:
        """Yield the rewrites that lead from ``start`` to ``goal``, which must be equal."""
        self._add(start, goal)
        pending: list[tuple[Path, Term, Term, Equation | None, bool]]
        pending = [((), start, goal, None, False)]
        while pending:
            path, old, new, equation, adjacent = pending.pop()
            if equation is not None:
                yield Rewrite(path, new, equation)
            elif adjacent:  # One operator over operands that are equal in pairs.
                pairs = list(enumerate(zip(old.args, new.args, strict=True)))
                pending += [((*path, place), *pair, None, False) for place, pair in reversed(pairs)]
            else:
                pending += [(path, *edge, True) for edge in reversed(self._route(old, new))]

    def used(self, start: Term, goal: Term, done: set[tuple[Term, Term]]) -> Iterator[Equation]:
        """Yield the equations in that chain, but not those between pairs that are ``done``.

        Unlike the chain, this takes a time that sharing cannot make exponential.
        """
        self._add(start, goal)
        pending = [(start, goal)]
        for pair in pending:
            if pair not in done:
                done.update([pair, pair[::-1]])
                for old, new, equation in self._route(*pair):
                    if equation is None:
                        pending += zip(old.args, new.args, strict=True)
                    else:
                        yield equation

    def _add(self, *terms: Term) -> None:
        for term in terms:
            for node in () if term in self._classes else unseen(term, self._classes):
                self._classes[node] = [node]
                for arg in node.args:
                    self._users[arg].append(node)
                self._merge(node, self._congruent(node), None)

    def _congruent(self, node: Term) -> Term:
        """Return the first node seen with this operator over the same classes."""
        operands = (id(self._classes[arg][0]) for arg in node.args)
        key = (node.op, node.sort, node.payload, *operands) if node.args else node
        return self._signatures.setdefault(key, node)

    def _merge(self, first: Term, second: Term, reason: Equation | None) -> None:
        pending = [(first, second, reason)]
        while pending:
            left, right, equation = pending.pop()
            small, large = sorted((self._classes[left], self._classes[right]), key=len)
            if small is large:
                continue
            self._edges[left].append((right, equation))
            self._edges[right].append((left, equation))
            large += small
            self._classes.update(dict.fromkeys(small, large))
            users = (user for member in small for user in self._users[member])
            pending += [(user, self._congruent(user), None) for user in users]

    def _route(self, start: Term, goal: Term) -> list[tuple[Term, Term, Equation | None]]:
        """Return the one path of edges between two equal terms."""
        towards: dict[Term, tuple[Term, Equation | None]] = {goal: (goal, None)}
        frontier = deque([goal])
        assert self._classes[start] is self._classes[goal], "the equations do not show the equality"
        while start not in towards:
            node = frontier.popleft()
            for neighbour, equation in self._edges[node]:
                if neighbour not in towards:
                    towards[neighbour] = (node, equation)
                    frontier.append(neighbour)
        edges = []
        while start is not goal:
            edges.append((start, *towards[start]))
            start = towards[start][0]
        return edges
