"""The NumPy interpreter, which says what a graph means."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, cast

from ..errors import EvaluationError, UsageError
from ..options import check_seed
from ..terms import Op, Term, evaluate
from .errors import unknown_name
from .graph import Graph, require_graph
from .nodes import Block, Node, Value
from .operators import Trait
from .ordering import check_updates
from .sizes import size_label
from .symbols import change_terms, symbols_in
from .types import TensorType, ValueType

Functions = Mapping[str, Callable[..., Any]]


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
        require_graph(graph)
        check_seed(seed)
        check_updates(graph.nodes)
        self.graph = graph
        self.state = {} if state is None else state
        self._bindings = Bindings(graph)
        self._seed, self._functions = seed, functions or {}
        self._counters: list[int] = []
        self.feed({} if inputs is None else inputs)
        if state:
            from .arrays import check_apart

            check_apart(state)

    @property
    def symbols(self) -> Mapping[str, Any]:
        """The values of the symbols that have been needed so far."""
        return self._bindings.symbols

    def feed(self, inputs: Mapping[str, Any]) -> None:
        """Supply more inputs. Each is read when a node first needs it."""
        self._bindings.feed(inputs)

    def evaluate(self, term: Term) -> Any:
        """Return a term's value under this pass's symbols."""
        return self._bindings.evaluate(term)

    def run_node(self, node: Node, values: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return a node's results, given by name the values that it and its blocks read.

        A fresh result shares memory with nothing else, and every result is as its type states.
        """
        try:
            arguments = [values[value.name] for value in node.inputs]
            results = self._compute(node, arguments, values)
            if len(results) != len(node.outputs):
                raise EvaluationError(f"it gave {len(results)} results, not {len(node.outputs)}")
            return tuple(self._accept(node, *pair, arguments) for pair in enumerate(results))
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
        if node.has(Trait.BRANCH):
            is_true = (
                arguments[0].item() if arguments else self.evaluate(node.attributes["condition"])
            )
            return self._run_block(node.blocks[0 if is_true else 1], (), values)
        if node.has(Trait.LOOP):
            return self._run_loop(node, arguments, values)
        options = {
            key: change_terms(entry, self.evaluate) for key, entry in node.attributes.items()
        }
        if node.has(Trait.LIBRARY):  # Its function is the caller's, and takes what it always has.
            options = {key: options[key] for key in ("call", "module")}
        if operator.random:
            options["rng"] = self._generator(node)
        function = options.pop("function") if node.has(Trait.UNKNOWN_CODE) else operator.function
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
            self._bindings.bind({node.attributes["counter"].payload: trip})
            self._counters.append(trip)
            try:
                carried = self._run_block(node.blocks[0], carried, values)
            finally:
                self._counters.pop()
        return carried

    def _run_block(self, block: Block, arguments: Sequence[Any], outer: Any) -> list[Any]:
        from .arrays import check_type

        values = ChainMap({}, outer)
        for parameter, argument in zip(block.parameters, arguments, strict=True):
            check_type(parameter.type, argument, self.evaluate)
            values[parameter.name] = argument
        self.run_nodes(block.nodes, values)
        return [values[value.name] for value in block.results]

    def _external(self, node: Node) -> Any:
        from .arrays import read_only

        (value,) = node.outputs
        if node.has(Trait.CONSTANT):
            return read_only(node.attributes["value"])
        if node.has(Trait.INPUT):
            return self._read_input(value)
        if node.name not in self.state:
            self.state[node.name] = node.attributes["value"].copy()
        self.state[node.name] = self._admit(value, self.state[node.name])
        return self.state[node.name]

    def _read_input(self, value: Value) -> Any:
        import numpy as np

        from .arrays import arrays_in, read_only

        if value.name not in self._bindings.given:
            raise EvaluationError(f"the input ({value}) was not given")
        given = self._bindings.given[value.name]
        self._bindings.bind_extents(value.type, given)
        data = self._admit(value, given)
        for name, stored in self.state.items():
            if any(np.may_share_memory(array, stored) for array in arrays_in(data)):
                raise EvaluationError(f"it shares memory with the persistent {name!r}; pass a copy")
        # A write to a copy would not reach the caller's array, so it must fail.
        is_copy = (
            isinstance(given, np.ndarray) and given.size and not np.may_share_memory(data, given)
        )
        return read_only(data) if is_copy else data

    def _admit(self, value: Value, data: Any) -> Any:
        """Return the caller's data, copied if it is not laid out as the value's type states."""
        from .arrays import as_array, check_type, copy_as, has_strides

        if not isinstance(kind := value.type, TensorType):
            return data
        array = as_array(data, kind.dtype)
        check_type(kind, array, self.evaluate)
        fits = has_strides(array, kind, self.evaluate)
        return array if fits else copy_as(array, kind, self.evaluate)

    def _generator(self, node: Node) -> Any:
        import numpy as np

        key = repr((int(self._seed), node.stream or node.name, self._counters))
        return np.random.default_rng(int.from_bytes(hashlib.sha256(key.encode()).digest()))

    def _accept(self, node: Node, index: int, result: Any, arguments: Sequence[Any]) -> Any:
        """Hold a result to what its node declares."""
        import numpy as np

        from .arrays import check_type, copy_as

        value, operator = node.outputs[index], node.operator
        if value.is_scalar:
            self._bindings.bind({value.name: np.asarray(result).item()})
        if not isinstance(value.type, TensorType):
            check_type(value.type, result, self.evaluate)
            return result
        array = np.asarray(result)
        check_type(value.type, array, self.evaluate)
        is_trusted = operator.built_in
        if operator.annotation.is_fresh(index) and not operator.external:
            # Code from outside the table may return an argument, or an array that it keeps.
            is_own = is_trusted and array.base is None and array.flags.c_contiguous
            return array if is_own else copy_as(array, value.type, self.evaluate)
        if not is_trusted and not self._lies_as_stated(node, index, array, arguments):
            raise EvaluationError(f"the result {value.name!r} is not the view that it declares")
        return array

    def _lies_as_stated(self, node: Node, index: int, array: Any, arguments: Sequence[Any]) -> bool:
        """Whether a view from outside the table has its stated place in one of its sources."""
        from .arrays import has_strides, storage_address

        kind = cast(TensorType, node.outputs[index].type)
        start = storage_address(array, kind, self.evaluate)
        starts = [
            storage_address(arguments[i], source, self.evaluate)
            for i in node.annotation.sources(index, len(arguments))
            if isinstance(source := node.inputs[i].type, TensorType)
        ]
        is_placed = start is None or not starts or None in starts or start in starts
        return is_placed and has_strides(array, kind, self.evaluate)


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
    interpreter = Interpreter(graph, inputs, state=state, seed=seed, functions=functions)
    check_updates(graph.nodes, graph.outputs)
    values: dict[str, Any] = {}
    interpreter.run_nodes(graph.nodes, values)
    return [values[value.name] for value in graph.outputs]
