"""What one pass over a graph has been given, and the values of its symbols."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import EvaluationError, UsageError
from ..terms import Op, Term, evaluate
from .errors import unknown_name
from .graph import Graph
from .sizes import size_label
from .symbols import symbols_in
from .types import TensorType, ValueType


class Bindings:
    """Binds each symbol when it is first needed, and checks each fact once it can be decided."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.given: dict[str, Any] = {}
        self.symbols: dict[str, Any] = {}
        self._known: dict[Term, Any] = {}
        self._open_facts = list(graph.facts)

    def feed(self, inputs: Mapping[str, Any]) -> None:
        check_input_names(self._graph, inputs)
        self._check_facts({**self.given, **inputs, **self.symbols})
        self.given.update(inputs)

    def evaluate(self, term: Term) -> Any:
        if term not in self._known:
            for name, _ in symbols_in(term):
                if name not in self.symbols:
                    self.bind({name: self._find(name)})
            self._known[term] = evaluate(term, self.symbols)
        return self._known[term]

    def bind(self, symbols: Mapping[str, Any]) -> None:
        if any(name in self.symbols for name in symbols):
            self._known.clear()
        self.symbols.update(symbols)
        if self._open_facts:
            self._check_facts({**self.given, **self.symbols})
            self._open_facts = [f for f in self._open_facts if not _is_decided(f, self.symbols)]

    def bind_extents(self, kind: ValueType, data: Any) -> None:
        """Take the symbols that have no value yet from an input's shape."""
        found = _extents(kind, data).items()
        self.bind({name: self.given.get(name, n) for name, n in found if name not in self.symbols})

    def _find(self, name: str) -> Any:
        if name in self.given:
            return self.given[name]
        for value in self._graph.inputs:
            if value.name in self.given:
                found = _extents(value.type, self.given[value.name])
                if name in found:
                    return found[name]
        raise EvaluationError(f"the symbol {name!r} has no value; pass it among the inputs")

    def _check_facts(self, values: Mapping[str, Any]) -> None:
        for fact in self._open_facts:
            if _is_decided(fact, values) and not evaluate(fact, values):
                where = "".join(f", {name} = {values[name]}" for name, _ in symbols_in(fact))
                raise EvaluationError(
                    f"the graph assumes {size_label(fact)}, which is false{where}"
                )


def check_input_names(graph: Graph, inputs: Mapping[str, Any]) -> None:
    """Raise unless each key is an input or a symbol of the graph."""
    if not isinstance(inputs, Mapping):
        raise UsageError("pass the inputs as a dict from names to arrays and numbers")
    names = {value.name for value in graph.inputs}
    for name in inputs:
        if name not in names and name not in graph.symbols:
            known = [*names, *graph.symbols]
            raise unknown_name(f"graph {graph.name!r}", "input or symbol", name, known)


def _is_decided(fact: Term, values: Mapping[str, Any]) -> bool:
    return all(name in values for name, _ in symbols_in(fact))


def _extents(kind: ValueType, data: Any) -> dict[str, int]:
    import numpy as np

    pairs = zip(kind.shape, np.shape(data), strict=False) if isinstance(kind, TensorType) else ()
    return {term.payload: extent for term, extent in pairs if term.op is Op.VAR}
