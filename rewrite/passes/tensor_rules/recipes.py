"""The nodes that compute an operation from operands in given layouts, and their modelled cost."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from factfold.ir import (
    FactfoldError,
    GraphBuilder,
    Node,
    TensorType,
    Term,
    Value,
    same_shape,
    total,
)

from .dialects import Dialect
from .operations import Operation
from .segments import base_of


class Recipe(NamedTuple):
    """``result`` lies in the memory of the operand at ``source``, or in new memory if None."""

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    result: Value
    source: int | None
    cost: Term

    @staticmethod
    def of(nodes: Sequence[Node], inputs: Sequence[Value], result: Value) -> Recipe:
        names = [value.name for value in inputs]
        bases: dict[str, str | None] = {name: name for name in names}
        for node in nodes:
            operands = [bases[value.name] for value in node.inputs]
            bases |= {v.name: base_of(node, n, operands) for n, v in enumerate(node.outputs)}
        source = None if (base := bases[result.name]) is None else names.index(base)
        return Recipe(tuple(nodes), tuple(inputs), result, source, total(n.cost for n in nodes))

    @property
    def type(self) -> TensorType:
        return cast("TensorType", self.result.type)


class Cookbook:
    """Makes recipes for one device, in the graph's dialect if it has one, and remembers them."""

    def __init__(self, dialect: Dialect | None, device: str) -> None:
        self._dialect, self._device = dialect, device
        self._recipes: dict[Hashable, Recipe | None] = {}

    def recipe(self, operation: Operation, types: tuple[TensorType, ...]) -> Recipe | None:
        """Return None if the operator cannot take these layouts, as a reshape often cannot."""
        if (key := (operation.function, operation.type, types)) not in self._recipes:
            try:
                self._recipes[key] = self._make(operation, types)
            except FactfoldError:
                self._recipes[key] = None
        return self._recipes[key]

    def _make(self, operation: Operation, types: Sequence[TensorType]) -> Recipe | None:
        builder = GraphBuilder("recipe")
        inputs = [builder.typed_input(f"operand {n}", kind) for n, kind in enumerate(types)]
        with builder.options(device=self._device):
            results = builder.apply_all(operation.name, *inputs, **operation.attributes)
        graph = builder.build(results[operation.position])
        graph = graph if self._dialect is None else self._dialect.lower(graph)
        nodes = graph.nodes[len(inputs) :]
        if any(node.cost.sort.is_float or node.written for node in nodes):
            return None
        recipe = Recipe.of(nodes, inputs, graph.outputs[0])
        return recipe if same_shape(recipe.type, operation.type) else None
