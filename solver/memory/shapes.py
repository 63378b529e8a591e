"""Turns a graph's symbolic sizes and costs into numbers at one shape."""

import operator
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from factfold.ir import (
    Graph,
    Op,
    Term,
    UsageError,
    evaluate,
    free_variables,
    global_facts,
    is_built_in,
    maximum,
    substitute,
)

from ..prover.facts import Facts
from .allocations import run_time_symbols
from .errors import PlanError

Shape = Mapping[str, int]

_UNBOUNDED = 2**56  # A bound this large comes from the range of int64, not from any fact.


class Measure:
    """Evaluates terms at a shape. What only a run decides is taken at its largest."""

    def __init__(self, graph: Graph, shape: Shape | None, ceilings: Mapping[str, Term]) -> None:
        self._graph = graph
        self.shape = _checked(graph, shape)
        self._values: dict[str, Any] = dict(self.shape)
        self._known: dict[Term, Any] = {}
        for fact in graph.facts:
            if self.shape.keys() >= set(free_variables(fact)) and not evaluate(fact, self.shape):
                raise UsageError(f"the shape {self.shape} breaks the graph's fact {fact}")
        for name, term in ceilings.items():
            self._values[name] = self.bytes(term, "a value inside a block")

    def bytes(self, term: Term, what: str) -> int:
        amount = self._largest(term)
        if amount is None:
            raise PlanError(
                f"cannot plan {what}: its size, {term}, is decided at run time and nothing "
                "bounds it; give the graph a fact that does, with GraphBuilder.assume"
            )
        if amount < 0:
            raise PlanError(f"{what} has {amount} bytes at the shape {self.shape}: choose another")
        return int(amount)

    def cost(self, term: Term) -> float:
        """Return a cost. One that nothing bounds is taken with its unknown counts at 1."""
        amount = self._largest(term)
        if amount is None:
            amount = evaluate(term, dict.fromkeys(free_variables(term), 1) | self._values)
        return max(amount, 0)

    def _largest(self, term: Term) -> Any:
        if term.op is Op.CONST:
            return term.payload
        if term not in self._known:
            if self._values.keys() >= set(free_variables(term)):
                self._known[term] = evaluate(term, self._values)
            elif missing := set(free_variables(term)) - self._values.keys() - self._run_time:
                raise UsageError(
                    f"the sizes of graph {self._graph.name!r} depend on {sorted(missing)}: give "
                    f"each a value, as in shape={{{min(missing)!r}: 8}}, or use a plan tree"
                )
            else:
                high = self._facts.bounds(self._at_shape(term)).high
                self._known[term] = None if high is None or high >= _UNBOUNDED else high
        return self._known[term]

    def _at_shape(self, term: Term) -> Term:
        known = (name for name in free_variables(term) if name in self._values)
        return substitute(term, {name: self._values[name] for name in known})

    @cached_property
    def _run_time(self) -> set[str]:
        return run_time_symbols(self._graph)

    @cached_property
    def _facts(self) -> Facts:
        facts = list(global_facts(self._graph))
        for node in self._graph.walk():
            if is_built_in(node, "loop"):
                # At least one trip is allowed, or a loop of none would contradict everything.
                counter, count = node.attributes["counter"], node.attributes["count"]
                facts += [counter >= 0, counter < maximum(count, 1)]
        return Facts([self._at_shape(fact) for fact in facts])


def _checked(graph: Graph, shape: Shape | None) -> dict[str, int]:
    if not isinstance(shape, Mapping | None):
        raise UsageError(f"shape is {shape!r}: pass a mapping such as {{'batch': 8}}")
    given = dict(shape or {})
    symbols = set(graph.symbols) - run_time_symbols(graph) if given else set()
    for name, value in given.items():
        if name not in symbols:
            raise UsageError(
                f"shape names {name!r}, but the size symbols of graph {graph.name!r} are "
                f"{sorted(symbols)}"
            )
        if not hasattr(value, "__index__"):
            raise UsageError(f"shape gives {name!r} the value {value!r}: pass a whole number")
    return {name: operator.index(given[name]) for name in sorted(given)}
