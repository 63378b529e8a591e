"""One pass over a graph that turns its annotations and blocks into a points-to graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from factfold.ir import (
    Annotation,
    Graph,
    ListType,
    Node,
    ObjectType,
    TensorType,
    Trait,
    TupleType,
    Value,
    ValueType,
)

from .dag import Element, MemoryDAGBuilder, bit_set

if TYPE_CHECKING:
    from pyroaring import FrozenBitMap

TENSOR = "tensor"
_PLAIN = Annotation()


class BlockScope(NamedTuple):
    """The block at position ``branch`` of ``node``, which lies in ``outer``."""

    node: Node
    branch: int
    outer: BlockScope | None


class _Effects(NamedTuple):
    """What an annotation says of a node with so many inputs and outputs, by their positions."""

    writes: bool
    escaping: list[int]
    may_alias_wildcard: list[int]
    sources: list[tuple[int, tuple[int, ...]]]

    @staticmethod
    def of(annotation: Annotation, inputs: int, outputs: int) -> _Effects:
        return _Effects(
            any(annotation.argument(at).writes for at in range(inputs)),
            [at for at in range(inputs) if annotation.argument(at).escapes],
            [at for at in range(outputs) if annotation.result(at).escapes],
            [(at, found) for at in range(outputs) if (found := annotation.sources(at, inputs))],
        )


def enclosing(scope: BlockScope | None) -> Iterator[BlockScope]:
    """Yield a scope and those around it, innermost first."""
    while scope is not None:
        yield scope
        scope = scope.outer


def kind_of(type_: ValueType) -> str | None:
    """The wildcard kind of a type, or None if nothing in it is mutable.

    Shapes and element types are left out, since a view can change both.
    """
    if isinstance(type_, TensorType):
        return TENSOR
    if isinstance(type_, ListType):
        return f"list[{kind_of(type_.item) or 'scalar'}]"
    if isinstance(type_, TupleType):
        items = [kind_of(item) for item in type_.items]
        return f"tuple[{', '.join(item or 'scalar' for item in items)}]" if any(items) else None
    return "object" if isinstance(type_, ObjectType) else None


class Flow:
    """Where each value of a graph may come from. Every table is keyed by name."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.elements: dict[str, Element] = {}
        self.sources: dict[str, tuple[Value, ...]] = {}
        """What a value points to: first and second branch, or initial and next for a loop."""
        self.may_alias_wildcard: set[str] = set()
        """The values that may be any escaped value of their kind."""
        self.scopes: dict[str, BlockScope] = {}
        """The block of each node that is not at the top level."""
        self.writers: list[Node] = []
        self.escapers: list[Node] = []
        self.wildcards: dict[str, Element] = {}
        self._builder = MemoryDAGBuilder()
        self._escaping: list[Element] = []
        self._effects: dict[tuple[int, int, int], tuple[Annotation, _Effects]] = {}
        self._outputs = {value.name for value in graph.outputs}
        self._scan()
        if "object" in self.wildcards:
            for kind, wildcard in self.wildcards.items():
                if kind != "object":
                    self._builder.contain(wildcard, self.wildcards["object"])
        self.dag = self._builder.build()
        self.dag.escape(*self._escaping)
        self.wildcard_bits = bit_set(wildcard.index for wildcard in self.wildcards.values())

    def locations(self, name: str) -> FrozenBitMap:
        element = self.elements.get(name)
        return bit_set(()) if element is None else self.dag.location_bits(element.index)

    def reach(self, name: str) -> FrozenBitMap:
        element = self.elements.get(name)
        return bit_set(()) if element is None else self.dag.reach_bits(element.index)

    def escapes(self, name: str) -> bool:
        return self.locations(name).intersect(self.wildcard_bits)

    def writes(
        self, nodes: Sequence[Node], targets_of: Callable[[Node], Sequence[Value]]
    ) -> FrozenBitMap:
        """The locations that some nodes may write, leaving their blocks aside."""
        shallow: list[Value] = []
        deep: list[Value] = []
        for node in nodes:
            stores = node.has(Trait.STORES_ITEM)
            for value in targets_of(node):
                # Any other operator that writes a container may write its items.
                (shallow if stores or isinstance(value.type, TensorType) else deep).append(value)
        dag = self.dag
        written = dag.locations_of_all(self.indices(shallow)) | dag.reach_of_all(self.indices(deep))
        # All that unknown code can reach has escaped, also what it kept from an earlier call.
        is_unknown = any(node.has(Trait.UNKNOWN_CODE) for node in nodes)
        return written | self.wildcard_bits if is_unknown else written

    def indices(self, values: Sequence[Value]) -> list[int]:
        """The positions in the points-to graph of those values that are tracked."""
        elements = self.elements
        return [elements[value.name].index for value in values if value.name in elements]

    def _scan(self) -> None:
        self._wildcard(TensorType("bool", ()))
        compound = []
        for node in self.graph.walk():
            for value in node.outputs:
                self._define(value)
            if node.blocks:
                self._enter(node)
                compound.append(node)
            elif node.operator.external:
                if node.has(Trait.INPUT):
                    self._stray(node.outputs[0])
            else:
                self._annotate(node)
        # A block's results are defined after its node is met, so these edges come last.
        for node in compound:
            self._join(node)

    def _define(self, value: Value) -> None:
        if type(value.type) is TensorType:
            self.elements[value.name] = self._builder.fresh(value.name)
        elif kind := kind_of(value.type):
            element = self.elements[value.name] = self._builder.fresh(value.name, kind=kind)
            self._wildcard(value.type)
            if not self._is_passing_list(value):
                self._fill(element, value.type)

    def _wildcard(self, type_: ValueType) -> Element | None:
        kind = kind_of(type_)
        if kind is not None and kind not in self.wildcards:
            self.wildcards[kind] = self._builder.wildcard(kind)
            if not isinstance(type_, ObjectType):
                self._fill(self.wildcards[kind], type_)
        return None if kind is None else self.wildcards[kind]

    def _fill(self, container: Element, type_: ValueType) -> None:
        """Let a container hold the wildcard of each type that it can hold."""
        items: Sequence[ValueType] = ()
        if isinstance(type_, TupleType):
            items = type_.items
        elif isinstance(type_, ListType):
            items = [type_.item]
        elif isinstance(type_, ObjectType):
            items = [type_]
        for item in items:
            if wildcard := self._wildcard(item):
                self._builder.contain(wildcard, container)

    def _is_passing_list(self, value: Value) -> bool:
        """Whether a list is made only to hand its items to one operator that just reads them."""
        producer, users = self.graph.producer(value), self.graph.users(value)
        return (
            producer.has(Trait.MAKES_LIST)
            and len(users) == 1
            and users[0].operator.annotation == _PLAIN
            and not (users[0].blocks or users[0].operator.side_effects)
            and all(isinstance(result.type, TensorType) for result in users[0].outputs)
            and value.name not in self._outputs
        )

    def _annotate(self, node: Node) -> None:
        if node.has(Trait.MAKES_LIST) and self._is_passing_list(node.outputs[0]):
            self.escapers.append(node)
            for item in node.inputs:
                if item.name in self.elements:
                    self._builder.contain(
                        self.elements[item.name], self.elements[node.outputs[0].name]
                    )
            return
        (writes, escaping, may_alias_wildcard, sources), escapes = (
            self._effects_of(node),
            len(self._escaping),
        )
        for position in escaping:
            self._escape(node.inputs[position])
        for position in may_alias_wildcard:
            self._stray(node.outputs[position])
        for position, origins in sources:
            self._point(node.outputs[position], tuple([node.inputs[at] for at in origins]))
        if writes or node.has(Trait.UNKNOWN_CODE):
            self.writers.append(node)
        if len(self._escaping) > escapes:
            self.escapers.append(node)

    def _effects_of(self, node: Node) -> _Effects:
        # Hashing an annotation is slow. The entry keeps it alive, so that its id stays its own.
        annotation = node.annotation
        key = id(annotation), len(node.inputs), len(node.outputs)
        if key not in self._effects:
            self._effects[key] = annotation, _Effects.of(annotation, *key[1:])
        return self._effects[key][1]

    def _enter(self, node: Node) -> None:
        for branch, block in enumerate(node.blocks):
            scope = BlockScope(node, branch, self.scopes.get(node.name))
            self.scopes.update((inner.name, scope) for inner in block.nodes)
            for parameter in block.parameters:
                self._define(parameter)

    def _join(self, node: Node) -> None:
        if node.has(Trait.LOOP):
            # The initial value is the result after zero trips, and the body's result comes back.
            body = node.blocks[0]
            pairs = list(zip(node.inputs, body.results, strict=True))
            targets = [*body.parameters, *node.outputs]
            pairs += pairs
        else:
            pairs = list(zip(node.blocks[0].results, node.blocks[1].results, strict=True))
            targets = list(node.outputs)
        for target, pair in zip(targets, pairs, strict=True):
            self._point(target, pair)

    def _point(self, value: Value, sources: tuple[Value, ...]) -> None:
        element = self.elements.get(value.name)
        if element is None:
            return
        for source in sources:
            target = self.elements.get(source.name)
            if target is not None and target.kind == element.kind:
                self._builder.point_to(element, target)
            elif target is not None:  # Such as a list of views: one side holds the other.
                self._escape(source)
                self._stray(value)
        self.sources[value.name] = sources

    def _escape(self, value: Value) -> None:
        if value.name in self.elements:
            self._escaping.append(self.elements[value.name])

    def _stray(self, value: Value) -> None:
        self.may_alias_wildcard.add(value.name)
        self._escape(value)
