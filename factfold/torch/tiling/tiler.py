"""Tiling a training step: its graph is rewritten, tiled, split into its passes and measured."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from factfold.ir import Graph, Term, Value, known, maximum, total
from factfold.rewrite import Candidate, Candidates, TileableModel, Tiler, TileRegion
from factfold.solver import BudgetError, GraphBudgetError, MemoryModel

from ..capture import Step
from ..errors import ViewError
from ..passes import FORWARD_END, copy_before_view
from ..report import tensor_labels
from ..wishes import StepWishes
from .decompositions import decompose
from .gradients import accumulate_in_place, accumulations, defer_scaling, start_backward_early

Measure = Callable[[Graph, Sequence[Term]], Graph]
"""Gives a graph what its kernels really allocate and cost, at the shapes that meet conditions."""

_UNAVAILABLE = 1 << 46  # Bytes.


class StepModel(TileableModel):
    """The memory model of a measured ``step``."""

    def __init__(self, step: Step, tiler: Tiler, wishes: StepWishes) -> None:
        super().__init__(step.graph, step.parts)
        self.step, self.tiler, self.wishes = step, tiler, wishes.for_step(step, self)


def model_of(step: Step, measure: Measure, wishes: StepWishes) -> StepModel:
    """Measure a step, and return a model that the planner can tile."""
    wishes.check(step)
    model = _StepTiler(step, measure, wishes).model
    assert isinstance(model, StepModel)
    return model


def step_in(model: MemoryModel) -> Step:
    assert isinstance(model, StepModel)
    return model.step


class _StepTiler(Tiler):
    def __init__(self, step: Step, measure: Measure, wishes: StepWishes) -> None:
        self._measure, self._wishes, self._one = measure, wishes, ""
        self._traced = self._measured(step, ())
        self._result_count = sum(isinstance(result, Value) for result in step.results)
        super().__init__(StepModel(self._traced, self, wishes))

    def prepare(self) -> Graph:
        graph, tangents = decompose(self._traced.source), list(self._traced.tangents.values())
        if len(tangents) == 1:
            deferred = defer_scaling(graph, graph.value(tangents[0]), self.described)
            if deferred is not None:
                graph, self._one = deferred[0], deferred[1].name
        return graph

    def lower(self, tiled: Graph, candidate: Candidate) -> MemoryModel:
        count = self._result_count
        tiled = accumulate_in_place(tiled, tiled.outputs[count:], self.described)
        if self._one:
            (tangent,) = self._traced.tangents.values()
            tiled = start_backward_early(tiled, tiled.outputs[:count], self._one, tangent)
        extents = ((r.seed.shape[r.dim], tiles * r.least_length) for r, tiles in candidate)
        least = [(extent, tiles) for extent, tiles in extents if known(extent) is None]
        step = self._measured(self._traced.rebuild(tiled), [size >= low for size, low in least])
        step = replace(step, graph=_without_empty_tiles(step.graph, least))
        return StepModel(step, self, self._wishes)

    def candidates(self, shape: Mapping[str, int] | None) -> Candidates:
        """What becomes a gradient in place is no reason to tile, and is scaled whole."""
        index, tangents = self.index(shape), self._traced.tangents.values()
        nodes = accumulations(index.graph, index.graph.outputs[self._result_count :])
        scalings = {n.name for n in nodes if self._one and n.inputs[-1].name in tangents}
        totals = {node.name: index.owners[node.inputs[0].name].name for node in nodes}
        sums = (index.producers[total] for name, total in totals.items() if name not in scalings)
        is_shared = any(node.inputs for node in sums)  # A sum that does not start from zeros.
        return Candidates(index, scalings, totals.values(), may_need_none=is_shared)

    def label(self, region: TileRegion) -> str:
        where = region.index.producers[region.seed.name].attributes.get("module") or "(top level)"
        return f"{region.seed.type} in {where}"

    def named(self, error: BudgetError, model: MemoryModel) -> GraphBudgetError:
        step = step_in(model)
        labels = {n.name: n.attributes.get("module") for n in step.graph.nodes}
        labels |= tensor_labels(step)
        steps, values = (
            [f"{name} in {labels[name]}" if labels.get(name) else name for name in names]
            for names in (model.task_names, model.buffer_names)
        )
        return GraphBudgetError.naming(error, steps, values)

    def _measured(self, step: Step, conditions: Sequence[Term]) -> Step:
        copied = set[str]()
        while True:
            try:
                return replace(step, graph=self._measure(step.graph, conditions))
            except ViewError as error:
                if error.node in copied:
                    raise
                copied.add(error.node)
                step = step.rebuild(copy_before_view(step.source, error.node))


def _without_empty_tiles(graph: Graph, least: Sequence[tuple[Term, int]]) -> Graph:
    """Let no budget hold the step at a shape with empty tiles, on which some kernels crash."""
    if not least:
        return graph
    shortfall = total(maximum(tiles - extent, 0) for extent, tiles in dict.fromkeys(least))
    end = replace(graph.node(FORWARD_END), workspace=shortfall * _UNAVAILABLE)
    return replace(graph, nodes=tuple(end if n.name == end.name else n for n in graph.nodes))
