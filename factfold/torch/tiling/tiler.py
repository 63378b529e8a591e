"""Planning a training step under the tilings that its graph allows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from factfold.ir import Graph
from factfold.rewrite import Candidates, Tiler, TileRegion
from factfold.solver import BudgetError, GraphBudgetError, MemoryModel, Plan

from ..capture import Step
from ..report import tensor_labels
from .decompositions import decompose
from .gradients import accumulate_in_place, defer_scaling, start_backward_early


class StepTiler(Tiler):
    """``measure`` returns a step's graph with what its kernels really allocate and cost."""

    def __init__(self, step: Step, measure: Callable[[Graph], Graph]) -> None:
        self._measure, self._steps = measure, dict[MemoryModel, Step]()
        self.traced, self._one = step, ""
        super().__init__(self._model_of(step))

    def step_of(self, plan: Plan) -> Step:
        """The step whose graph a plan schedules."""
        return self._steps[plan.model]

    def has_made(self, plan: Plan) -> bool:
        return plan.model in self._steps

    def prepare(self) -> Graph:
        graph, tangents = decompose(self.traced.source), list(self.traced.tangents.values())
        if len(tangents) == 1:
            deferred = defer_scaling(graph, graph.value(tangents[0]), self.described)
            if deferred is not None:
                graph, self._one = deferred[0], deferred[1].name
        return graph

    def lower(self, tiled: Graph) -> MemoryModel:
        count = len(tiled.outputs) - sum(g is not None for g in self.traced.gradients)
        tiled = accumulate_in_place(tiled, tiled.outputs[count:], self.described)
        if self._one:
            (tangent,) = self.traced.tangents.values()
            tiled = start_backward_early(tiled, tiled.outputs[:count], self._one, tangent)
        return self._model_of(self.traced.rebuild(tiled))

    def find_candidates(self) -> Candidates:
        """A gradient is scaled whole and in place, so the unscaled one is no reason to tile."""
        index, tangents = self.index, self.traced.tangents.values()
        makers = (index.producers[index.owners[value.name].name] for value in index.graph.outputs)
        scalings = [n for n in makers if self._one and any(v.name in tangents for v in n.inputs)]
        unscaled = {index.owners[node.inputs[0].name].name for node in scalings}
        return Candidates(index, {node.name for node in scalings}, unscaled)

    def label(self, region: TileRegion) -> str:
        node = self.index.producers[region.seed.name]
        where = node.attributes.get("module") or "(top level)"
        return f"{where} ({node.operator.name.split('.')[1]}, {region.seed.type})"

    def named(self, error: BudgetError, model: MemoryModel) -> GraphBudgetError:
        step = self._steps[model]
        labels = {n.name: n.attributes.get("module") for n in step.graph.nodes}
        labels |= tensor_labels(step)
        steps, values = (
            [f"{name} in {labels[name]}" if labels.get(name) else name for name in names]
            for names in (model.task_names, model.buffer_names)
        )
        return GraphBudgetError.naming(error, steps, values)

    def _model_of(self, step: Step) -> MemoryModel:
        step = replace(step, graph=self._measure(step.graph))
        model = MemoryModel(step.graph, step.parts)
        self._steps[model] = step
        return model
