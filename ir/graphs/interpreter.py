"""The NumPy interpreter, which says what a graph means."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from ..errors import EvaluationError, UsageError
from ..terms import Op, Term, evaluate
from .errors import unknown_name
from .graph import Graph, is_built_in
from .nodes import Block, Node, Value
from .operators import is_in_built_in_table
from .ordering import check_updates
from .sizes import size_text
from .symbols import change_terms, symbols_in
from .types import ListType, TensorType, TupleType, ValueType

Functions = Mapping[str, Callable[..., Any]]


class Interpreter:
    """One pass over a graph, a node at a time, in whatever order the caller chooses.

    ``inputs`` holds arrays and symbols by name; a symbol that is an extent of an input may be left
    out. ``state`` holds the persistent tensors and is updated in place. ``functions`` has the code
    of unknown calls and opaque operators. A random node's draws depend only on ``seed``, its name
    and the counters of the loops around it, so running it again repeats them.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Any] | None = None,
        *,
        state: MutableMapping[str, Any] | None = None,
        seed: int = 0,
        functions: Functions | None = None,
    ) -> None:
        if not hasattr(seed, "__index__") or seed < 0:
            raise UsageError(f"the seed must be a whole number from 0 up, not {seed!r}")
        check_updates(graph.nodes)
        self.graph = graph
        self.state = {} if state is None else state
        self.symbols: dict[str, Any] = {}
        self._inputs: dict[str, Any] = {}
        self._seed, self._functions = seed, functions or {}
        self._counters: list[int] = []
        self._known: dict[Term, Any] = {}
        self._open_facts = list(graph.facts)
        self.feed(inputs or {})

    def feed(self, inputs: Mapping[str, Any]) -> None:
        """Supply more inputs. Each is read when a node first needs it."""
        if not isinstance(inputs, Mapping):
            raise UsageError("pass the inputs as a dict from names to arrays and numbers")
        names = {value.name for value in self.graph.inputs}
        for name in inputs:
            if name not in names and name not in self.graph.symbols:
                known = [*names, *self.graph.symbols]
                raise unknown_name(f"graph {self.graph.name!r}", "input or symbol", name, known)
        self._inputs.update(inputs)

    def evaluate(self, term: Term) -> Any:
        """Return a term's value under this pass's symbols."""
        if term not in self._known:
            for name, _ in symbols_in(term):
                if name not in self.symbols:
                    self._bind({name: self._find_symbol(name)})
            self._known[term] = evaluate(term, self.symbols)
        return self._known[term]

    def run_node(self, node: Node, values: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return a node's results, given by name the values that it and its blocks read.

        A fresh result is a row-major array that shares memory with nothing else.
        """
        try:
            results = self._compute(node, [values[value.name] for value in node.inputs], values)
            if len(results) != len(node.outputs):
                raise EvaluationError(f"it gave {len(results)} results, not {len(node.outputs)}")
            return tuple(self._accept(node, *numbered) for numbered in enumerate(results))
        except Exception as error:
            raise EvaluationError(f"node {node.name!r} ({node.operator.name}): {error}") from error

    def run_nodes(self, nodes: Iterable[Node], values: MutableMapping[str, Any]) -> None:
        """Run nodes in order, adding their results to ``values``."""
        for node in nodes:
            for value, result in zip(node.outputs, self.run_node(node, values), strict=True):
                values[value.name] = result

    def _compute(
        self, node: Node, arguments: list[Any], values: Mapping[str, Any]
    ) -> Sequence[Any]:
        operator = node.operator
        if operator.external:
            return [self._external(node)]
        if is_built_in(node, "if"):
            is_true = (
                arguments[0].item() if arguments else self.evaluate(node.attributes["condition"])
            )
            return self._run_block(node.blocks[0 if is_true else 1], (), values)
        if is_built_in(node, "loop"):
            return self._run_loop(node, arguments, values)
        options = {
            key: change_terms(entry, self.evaluate) for key, entry in node.attributes.items()
        }
        if operator.random:
            options["rng"] = self._generator(node)
        function = options.pop("function") if is_built_in(node, "call") else operator.function
        if not callable(function):
            name = function or operator.name
            if name not in self._functions:
                raise EvaluationError(f"its code is unknown; pass functions={{{name!r}: ...}}")
            function = self._functions[name]
        answer = function(*arguments, **options)
        return () if not node.outputs else [answer] if len(node.outputs) == 1 else answer

    def _run_loop(
        self, node: Node, carried: Sequence[Any], values: Mapping[str, Any]
    ) -> Sequence[Any]:
        for trip in range(self.evaluate(node.attributes["count"])):
            self._bind({node.attributes["counter"].payload: trip})
            self._counters.append(trip)
            try:
                carried = self._run_block(node.blocks[0], carried, values)
            finally:
                self._counters.pop()
        return carried

    def _run_block(self, block: Block, arguments: Sequence[Any], outer: Any) -> list[Any]:
        values = ChainMap({}, outer)
        for parameter, argument in zip(block.parameters, arguments, strict=True):
            self._check(parameter.type, argument)
            values[parameter.name] = argument
        self.run_nodes(block.nodes, values)
        return [values[value.name] for value in block.results]

    def _external(self, node: Node) -> Any:
        if node.operator.name == "constant":
            constant = node.attributes["value"].view()
            constant.flags.writeable = False
            return constant
        if node.operator.name == "input":
            return self._read_input(node.outputs[0])
        if node.name not in self.state:
            self.state[node.name] = node.attributes["value"].copy()
        self.state[node.name] = self._convert(node.outputs[0].type, self.state[node.name])
        return self.state[node.name]

    def _read_input(self, value: Value) -> Any:
        if value.name not in self._inputs:
            raise EvaluationError(f"the input ({value}) was not given")
        data = self._convert(value.type, self._inputs[value.name])
        if isinstance(value.type, TensorType):
            extents = zip(value.type.shape, data.shape, strict=False)
            found = {str(term.payload): n for term, n in extents if term.op is Op.VAR}
            new = {name: n for name, n in found.items() if name not in self.symbols}
            self._bind({name: self._inputs.get(name, n) for name, n in new.items()})
        return data

    def _convert(self, kind: ValueType, data: Any) -> Any:
        from .arrays import input_array

        return input_array(data, kind) if isinstance(kind, TensorType) else data

    def _find_symbol(self, name: str) -> Any:
        if name in self._inputs:
            return self._inputs[name]
        for value in self.graph.inputs:
            if isinstance(value.type, TensorType) and value.name in self._inputs:
                for axis, extent in enumerate(value.type.shape):
                    if extent.op is Op.VAR and extent.payload == name:
                        return self._convert(value.type, self._inputs[value.name]).shape[axis]
        raise EvaluationError(f"the symbol {name!r} has no value; pass it among the inputs")

    def _bind(self, symbols: Mapping[str, Any]) -> None:
        """Give symbols their values, and check each fact that they complete."""
        if any(name in self.symbols for name in symbols):
            self._known.clear()
        self.symbols.update({n: v.item() if hasattr(v, "item") else v for n, v in symbols.items()})
        for fact in self._open_facts:
            names = [name for name, _ in symbols_in(fact)]
            if all(name in self.symbols for name in names) and not evaluate(fact, self.symbols):
                where = ", ".join(f"{name} = {self.symbols[name]}" for name in names)
                raise EvaluationError(f"the graph assumes {size_text(fact)}, but {where}")
        self._open_facts = [
            fact
            for fact in self._open_facts
            if any(name not in self.symbols for name, _ in symbols_in(fact))
        ]

    def _generator(self, node: Node) -> Any:
        import numpy as np

        key = hashlib.sha256(repr((int(self._seed), node.name, self._counters)).encode()).digest()
        return np.random.default_rng(int.from_bytes(key))

    def _accept(self, node: Node, index: int, result: Any) -> Any:
        """Hold a result to what its node declares."""
        import numpy as np

        value, operator = node.outputs[index], node.operator
        if value.is_scalar:
            self._bind({value.name: result})
        elif isinstance(value.type, TensorType):
            result = np.asarray(result)
            if operator.annotation.is_fresh(index) and not operator.external:
                # Code from outside the table may return an argument, or an array that it keeps.
                is_own = is_in_built_in_table(operator) and result.base is None
                result = result if is_own and result.flags.c_contiguous else result.copy()
        self._check(value.type, result)
        return result

    def _check(self, kind: ValueType, data: Any) -> None:
        if isinstance(kind, ListType | TupleType):
            if not isinstance(data, list if isinstance(kind, ListType) else tuple):
                raise EvaluationError(f"expected a {kind}, not a {type(data).__name__}")
        elif isinstance(kind, TensorType):
            shape = tuple(map(self.evaluate, kind.shape))
            if data.shape != shape or data.dtype != kind.dtype:
                wanted = f"{kind}, here {kind.dtype}{list(shape)}"
                raise EvaluationError(f"expected {wanted}, not {data.dtype}{list(data.shape)}")


def run(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    *,
    state: MutableMapping[str, Any] | None = None,
    seed: int = 0,
    functions: Functions | None = None,
) -> list[Any]:
    """Run every node in order and return the outputs. The options are those of ``Interpreter``.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> x = b.input("x", ["n"], "int64")
    >>> run(b.build(x[b.symbol("k") :] * 2), {"x": [1, 2, 3], "k": 1})
    [array([4, 6])]
    """
    check_updates(graph.nodes, graph.outputs)
    values: dict[str, Any] = {}
    interpreter = Interpreter(graph, inputs, state=state, seed=seed, functions=functions)
    interpreter.run_nodes(graph.nodes, values)
    return [values[value.name] for value in graph.outputs]
