"""Capturing a training step: one graph that holds the forward and the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy
from torch import fx

from factfold.ir import Graph, Term, Value
from factfold.rewrite import Pass, optimize

from . import passes
from .arguments import arguments_of
from .aten import storage_owners
from .errors import CaptureError
from .exporter import lower_to_aten
from .importer import Imported, read_fx, refuse_data_dependence
from .optimizer import Updates
from .private.joint import Trace
from .private.tracing import evaluate_size, plain_size, shape_conditions
from .saved_traces import SavedTrace
from .tensors import Resolver

_TENSOR = object()


@dataclass(frozen=True, eq=False)
class Step:
    """A training step as a graph, and how a call's arguments and results map to its values.

    The graph runs the forward pass up to the marker ``FORWARD_END``. If there is a backward pass,
    the marker ``BACKWARD_START`` follows and brings the tangents. Its outputs are the results that
    are tensors, then the gradients, then the markers and the tangents. In the place of a gradient
    that an optimizer consumes stands the marker of that update.
    """

    graph: Graph
    inputs: tuple[str | None, ...]  # For each input of the trace that is a tensor, its value.
    input_names: tuple[str, ...]  # As the caller would write them: "args[0]", "head.weight".
    tangents: Mapping[int, str]  # By the position of the result that each belongs to.
    result_count: int
    template: tuple[Any, ...]  # The results, then the gradients, with `_TENSOR` for each output.
    source: Graph  # As traced and rewritten: no markers, and the tangents are inputs.
    rebuild: Callable[[Graph], Step]  # Makes the step of a graph that is equal to the source.
    updates: Updates | None = None

    @cached_property
    def results(self) -> tuple[Any, ...]:
        """What the forward pass returns: values, sizes and constants."""
        return self._returned[: self.result_count]

    @cached_property
    def gradients(self) -> tuple[Value | None, ...]:
        """One for each input; empty without a backward pass."""
        gradients = list(self._returned[self.result_count :])
        for position in self.updated:
            gradients[position] = self.graph.producer(gradients[position]).inputs[0]
        return tuple(gradients)

    @cached_property
    def updated(self) -> tuple[int, ...]:
        """The positions of the inputs that an optimizer steps inside the backward pass."""
        return tuple(position for position, _ in self.updates.memory) if self.updates else ()

    @cached_property
    def owners(self) -> dict[str, str]:
        """For each value, by name, the one whose allocation holds its elements."""
        return storage_owners(self.graph.nodes)

    @cached_property
    def written(self) -> frozenset[str]:
        """The allocations that may change after they are made: by a node, or as gradients."""
        values = [*self.gradients, *(v for node in self.graph.nodes for v in node.written)]
        return frozenset(self.owners[name] for name in _names(values))

    @cached_property
    def parts(self) -> list[list[str]]:
        """What the forward pass and the backward pass deliver, as ``MemoryModel`` takes it."""
        forward = [*_names(self.results), passes.FORWARD_END]
        if not self.tangents:
            return [forward]
        # Autograd or the caller may hold the tangents until the backward pass returns.
        held = [*self.tangents.values(), passes.SCALARS, passes.BACKWARD_END]
        return [forward, [*_names(self._returned[self.result_count :]), *held]]

    @cached_property
    def _returned(self) -> tuple[Any, ...]:
        outputs = iter(self.graph.outputs)
        return tuple(next(outputs) if entry is _TENSOR else entry for entry in self.template)


class Capture:
    """A step, traced once for all the input shapes that meet its ``conditions``."""

    def __init__(self, trace: Trace, saved: SavedTrace | None = None) -> None:
        self.signature, self._graph, self._saved = trace.signature, trace.graph, saved
        self.examples = []
        """For each input, a fake tensor, a symbol or a constant; none if the trace was saved."""
        if trace.graph is not None:
            refuse_data_dependence(trace.graph)
            inputs = trace.graph.graph.find_nodes(op="placeholder")[: len(self.signature.roles)]
            self.examples = [plain_size(node.meta.get("val")) for node in inputs]
        self._positions = {x: n for n, x in enumerate(self.examples) if isinstance(x, sympy.Symbol)}
        self.symbols = tuple(self._positions)
        self.conditions = shape_conditions(trace.environment, self.symbols)

    def sizes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """The value of each symbol in a call with these inputs."""
        return tuple([inputs[position] for position in self._positions.values()])

    def symbol_values(self, sizes: Sequence[int]) -> dict[str, int]:
        return {symbol.name: size for symbol, size in zip(self.symbols, sizes, strict=True)}

    def at(
        self, sizes: Sequence[int], user_passes: Sequence[Pass] = (), updates: Updates | None = None
    ) -> Step:
        """The step with ``sizes`` in place of the symbols."""
        values = self.symbol_values(sizes)
        return self.step(lambda size: evaluate_size(size, values), user_passes, updates=updates)

    def step(
        self,
        resolve: Resolver,
        user_passes: Sequence[Pass] = (),
        facts: Iterable[Term] = (),
        updates: Updates | None = None,
    ) -> Step:
        """Import the trace, run the user's passes on it, and prepare it for rematerialization."""
        trace, count = self.signature, len(self.signature.input_names)
        graph, inputs, returned = self._read(resolve, facts)
        _refuse_unplannable(graph)
        # A step gets its sizes from the caller, and needs no input in order to know them.
        graph = replace(graph, name="step", nodes=tuple(replace(n, links=()) for n in graph.nodes))
        results = sum(isinstance(x, Value) for x in returned[: trace.result_count])
        gradients = zip(inputs, returned[trace.result_count :], strict=False)
        parameters = [source for source, gradient in gradients if gradient is not None]
        tangents = _names(inputs[count:])

        graph = passes.drop_needless_copies(graph, results)
        if user_passes:
            graph = lower_to_aten(optimize(graph, passes=user_passes).graph)

        def build(source: Graph) -> Step:
            graph = passes.update_statistics_once(source)
            graph = passes.isolate_writes(graph)
            early: set[str] = set()
            if tangents:
                roles = {x.name: role for x, role in zip(inputs, trace.roles, strict=False) if role}
                late = set(trace.backward_nodes)
                graph, early = passes.isolate_inputs(graph, roles, late, tangents)
            graph = passes.save_generator_states(graph)
            graph = passes.copy_scalar_results(graph, results)
            graph = passes.copy_unfit_gradients(graph, parameters)
            graph = passes.split_at_backward(graph, results, tangents, early)
            if updates:
                places = {position: n for n, position in enumerate(trace.trained, results)}
                stepped = {
                    places[n]: (inputs[n].name, each.workspace) for n, each in updates.memory
                }
                graph = passes.update_in_backward(graph, stepped)
            return Step(
                graph=graph,
                inputs=tuple(x.name if isinstance(x, Value) else None for x in inputs[:count]),
                input_names=tuple(trace.input_names),
                tangents=dict(zip(trace.differentiable, tangents, strict=True)),
                result_count=trace.result_count,
                template=tuple(_TENSOR if isinstance(x, Value) else x for x in returned),
                source=source,
                rebuild=build,
                updates=updates,
            )

        return build(graph)

    def _read(self, resolve: Resolver, facts: Iterable[Term]) -> Imported:
        if self._graph is None:
            assert self._saved is not None and self._saved.imported is not None
            return self._saved.imported
        imported = read_fx(self._graph, resolve, facts)
        if self._saved is not None:
            self._saved.save(self.signature, imported)
        return imported


def _names(entries: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(entry.name for entry in entries if isinstance(entry, Value)))


def _refuse_unplannable(graph: Graph) -> None:
    for node in graph.nodes:
        if node.operator.name.partition(".")[0].endswith(("c10d", "c10d_functional")):
            raise CaptureError(
                f"{node.operator.name} in {node.attributes['module'] or 'the module'} communicates "
                "with other processes, so it cannot be measured or rematerialized alone: move it "
                "out of the module"
            )
        args = arguments_of(node).args if "args" in node.attributes else ()
        if any(isinstance(argument, fx.GraphModule) for argument in args):
            raise CaptureError(
                f"{node.operator.name} in {node.attributes['module'] or 'the module'} runs a graph "
                "of its own, whose memory cannot be planned: write it with ordinary operators "
                "(torch.where for a condition)"
            )
