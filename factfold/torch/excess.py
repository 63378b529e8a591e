"""What the kernels of a symbolic step allocate beyond the trace, as further symbols."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from factfold.ir import Graph, Sort, Term, as_size, total, var

from .capture import Step
from .devices import kernel_settings
from .measuring import AtShape, KernelMemory, Meter, with_measurements
from .passes import BACKWARD_END
from .tensors import number, placement, tensor_type_of


class Excess:
    """Gives a symbol to each workspace, and each result that is larger than traced, once seen.

    Equal nodes share their symbols. On the CPU, a kernel whose excess has been the same at every
    shape so far is not measured again between a smaller and a larger one of those shapes.
    """

    def __init__(self, step: Step, limit: int | None, file: Callable[[str], Path] | None) -> None:
        self._step, self._meter = step, Meter(step.graph, limit, file)
        self._kinds = self._meter.kinds
        self._is_on_cpu = all(node.device == "cpu" for node in step.graph.nodes)
        self._shapes: list[tuple[object, Mapping[str, int]]] = []  # Where all was measured.
        self._first: dict[str, int] = {}
        self._varying: set[int] = set()
        self.symbols: set[str] = set()

    def at(self, shape: Mapping[str, int], inputs: Sequence[Any]) -> dict[str, int]:
        """The value of each symbol at a shape, whose call has these inputs. It may add symbols."""
        at, is_between = AtShape(shape), self._is_between(shape)
        real = dict(zip(self._step.inputs, inputs, strict=True))
        memory = self._meter.memory(at, real, self._varying if is_between else None)
        values: dict[str, int] = {}
        for name in {(self._kinds.get(n), id(found)): n for n, found in memory.items()}.values():
            sizes = map(as_size, (*memory[name].results, memory[name].workspace))
            for symbol, size, traced in zip(
                self._names(name), sizes, self._traced(name), strict=True
            ):
                amount = values[symbol] = max(number(size) - at.size(traced), values.get(symbol, 0))
                if self._first.setdefault(symbol, amount) != amount and name in self._kinds:
                    self._varying.add(self._kinds[name])
        self.symbols.update(symbol for symbol, amount in values.items() if amount)
        if not is_between and memory.keys() >= self._kinds.keys():
            self._shapes.append((kernel_settings(), shape))
        return {symbol: values.get(symbol, self._first[symbol]) for symbol in self.symbols}

    def graph(self, values: Mapping[str, int] | None = None) -> Graph:
        """The step's graph with the symbols so far in its sizes, or with their ``values``."""
        amounts = {s: var(s, Sort.INT64) if values is None else values[s] for s in self.symbols}
        memory = {}
        for name in (*self._kinds, *[BACKWARD_END] * bool(self._step.tangents)):
            pairs = zip(self._traced(name), self._names(name), strict=True)
            *results, workspace = (total([size, amounts.get(symbol, 0)]) for size, symbol in pairs)
            memory[name] = KernelMemory(tuple(results), workspace)
        return with_measurements(self._step.graph, memory)

    def _is_between(self, shape: Mapping[str, int]) -> bool:
        def is_within(inner: Mapping[str, int], outer: Mapping[str, int]) -> bool:
            return all(inner[name] <= outer[name] for name in shape)

        now = kernel_settings()
        seen = [other for settings, other in self._shapes if settings == now]
        has_smaller = any(is_within(other, shape) for other in seen)
        return self._is_on_cpu and has_smaller and any(is_within(shape, other) for other in seen)

    def _traced(self, name: str) -> Iterable[Term]:
        """The bytes of each of a node's results according to the trace, and of its workspace."""
        for value in self._step.graph.node(name).outputs:
            is_own = self._step.owners[value.name] == value.name
            yield placement(tensor_type_of(value))[2] if is_own else as_size(0)
        yield as_size(0)

    def _names(self, name: str) -> list[str]:
        """The symbol for each of a node's results, and for its workspace."""
        kind, count = self._kinds.get(name, "end"), len(self._step.graph.node(name).outputs)
        return [*(f"result_{kind}_{n}" for n in range(count)), f"workspace_{kind}"]
