"""Which allocations a value may keep alive.

Wildcards would make every graph input, and everything ever put in a list, one storage. This second
points-to graph follows references instead: into containers, and out of them again.
"""

from factfold.ir import Node, TensorType, Trait, Value

from .dag import Element, MemoryDAGBuilder
from .flow import Flow


class Storages:
    """The allocations behind each value, by the name of the value that made them."""

    def __init__(self, flow: Flow) -> None:
        self._builder = MemoryDAGBuilder()
        self._holders = {name: self._builder.fresh(name) for name in flow.elements}
        self._outside = self._builder.fresh()  # What unknown code holds on to.
        self._steps: dict[str, int] = {}
        self._allocations: set[Element] = set()
        step = 0
        for node in flow.graph.walk():
            step += node.name not in flow.scopes
            for value in (*node.outputs, *(v for block in node.blocks for v in block.parameters)):
                if value.name in self._holders:
                    self._steps[value.name] = step
                    self._define(value, node, flow)
        for node in flow.escapers:
            self._pass_on(node)
        self._dag = self._builder.build()

    def of(self, value: Value) -> frozenset[str]:
        if value.name not in self._holders:
            return frozenset()
        found = self._dag.locations(self._holders[value.name]) & self._allocations
        # A container can gain items later, but a tensor never changes its storage.
        fixed, step = isinstance(value.type, TensorType), self._steps[value.name]
        return frozenset(e.name for e in found if not fixed or self._steps[e.name] <= step)

    def _define(self, value: Value, node: Node, flow: Flow) -> None:
        holder, sources = self._holders[value.name], flow.sources.get(value.name, ())
        for source in sources:
            self._keep(value, source)
        if node.has(Trait.GETS_ITEM):
            self._keep(value, node.inputs[0])
        elif not sources or (value.name in flow.may_alias_wildcard and not node.blocks):
            allocation = self._builder.fresh(value.name)
            self._allocations.add(allocation)
            self._builder.point_to(holder, allocation)

    def _pass_on(self, node: Node) -> None:
        """Follow the arguments that a node stores, and the results that it takes from a store."""
        annotation = node.annotation
        stored = [v for at, v in enumerate(node.inputs) if annotation.argument(at).escapes]
        if node.has(Trait.CONTAINER):
            for container in node.written or node.outputs:
                for item in stored:
                    self._keep(container, item)
            return
        fetched = [v for at, v in enumerate(node.outputs) if annotation.result(at).escapes]
        open_ = [v for v in (*node.inputs, *node.outputs) if not isinstance(v.type, TensorType)]
        for holder in self._tracked([*stored, *fetched, *open_]):
            self._builder.point_to(self._outside, holder)
        for holder in self._tracked([*fetched, *open_]):
            self._builder.point_to(holder, self._outside)

    def _keep(self, keeper: Value, kept: Value) -> None:
        if len(pair := self._tracked([keeper, kept])) == 2:
            self._builder.point_to(*pair)
            # What is put in a container shows through all its names, and in those that hold it.
            if not isinstance(keeper.type, TensorType) and not isinstance(kept.type, TensorType):
                self._builder.point_to(*reversed(pair))

    def _tracked(self, values: list[Value]) -> list[Element]:
        return [self._holders[value.name] for value in values if value.name in self._holders]
