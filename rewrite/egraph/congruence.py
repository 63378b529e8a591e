"""Turning the equations that an e-graph applied into a chain of single rewrites."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from factfold.ir import Path, Term, postorder

from ..rules.rule import Rule


class Equation(NamedTuple):
    """Two equal terms: an instance of ``rule``, or two seeds if that is None."""

    left: Term
    right: Term
    rule: Rule | None


class Rewrite(NamedTuple):
    """The subterm at ``path`` becomes ``new``, by ``equation`` read in either direction."""

    path: Path
    new: Term
    equation: Equation


def chain(start: Term, goal: Term, equations: Sequence[Equation]) -> Iterator[Rewrite]:
    """Yield the rewrites that lead from ``start`` to ``goal``, which the equations make equal."""
    forest = _ProofForest([start, goal], equations)
    pending: list[tuple[Path, Term, Term, Equation | None, bool]] = [((), start, goal, None, False)]
    while pending:
        path, old, new, equation, adjacent = pending.pop()
        if equation is not None:
            yield Rewrite(path, new, equation)
        elif adjacent:  # One operator over operands that are equal in pairs.
            pairs = list(enumerate(zip(old.args, new.args, strict=True)))
            pending += [((*path, place), *pair, None, False) for place, pair in reversed(pairs)]
        else:
            pending += [(path, *edge, True) for edge in reversed(forest.route(old, new))]


class _ProofForest:
    """Congruence closure that keeps one edge for each merge, after Nieuwenhuis and Oliveras."""

    def __init__(self, roots: Sequence[Term], equations: Sequence[Equation]) -> None:
        sides = [side for equation in equations for side in (equation.left, equation.right)]
        nodes = list(postorder(*roots, *sides))
        self._classes = {node: [node] for node in nodes}
        self._edges: dict[Term, list[tuple[Term, Equation | None]]] = defaultdict(list)
        self._users: dict[Term, list[Term]] = defaultdict(list)
        self._signatures: dict[Hashable, Term] = {}
        for node in nodes:
            for arg in node.args:
                self._users[arg].append(node)
            self._congruent(node)
        for equation in equations:
            self._merge(equation)

    def _congruent(self, node: Term) -> Term:
        """Return the first node seen with this operator over the same classes."""
        operands = (id(self._classes[arg][0]) for arg in node.args)
        return self._signatures.setdefault((node.op, node.sort, node.payload, *operands), node)

    def _merge(self, first: Equation) -> None:
        pending: list[tuple[Term, Term, Equation | None]] = [(first.left, first.right, first)]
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

    def route(self, start: Term, goal: Term) -> list[tuple[Term, Term, Equation | None]]:
        """Return the one path of edges between two equal terms."""
        towards: dict[Term, tuple[Term, Equation | None]] = {goal: (goal, None)}
        frontier = [goal]
        while start not in towards:
            node = frontier.pop()
            for neighbour, equation in self._edges[node]:
                if neighbour not in towards:
                    towards[neighbour] = (node, equation)
                    frontier.append(neighbour)
        edges = []
        while start is not goal:
            edges.append((start, *towards[start]))
            start = towards[start][0]
        return edges
