"""Values, nodes and blocks. They are immutable and compared by identity; names are unique."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..terms import Term
from .annotations import Annotation
from .operators import Operator, Trait
from .sizes import ZERO, size_label
from .sugar import ValueMethods
from .types import ValueType

if TYPE_CHECKING:
    from .builder import GraphBuilder


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value(ValueMethods):
    """A node's result or a loop's carried variable. Python operators on it add to its builder."""

    name: str
    type: ValueType
    builder: GraphBuilder | None = None

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"

    def __reduce__(self) -> tuple[object, ...]:
        return Value, (self.name, self.type)


ValueRef: TypeAlias = Value | str
MAX_NESTING = 64


class Need(IntEnum):
    """What a node needs of a value. Each need satisfies the smaller ones."""

    ORDER = 0
    SHAPE = 1
    DATA = 2
    HOST = 3


class Link(NamedTuple):
    """A dependency that reads no buffer: on an order, a shape, or a host scalar used in a term."""

    value: Value
    need: Need


class Attributes(Mapping[str, Any]):
    """A node's read-only options: numbers, text, terms, tuples of them, arrays or a Func."""

    __slots__ = ("_entries",)

    def __init__(self, entries: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        self._entries = dict(entries)

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


NO_ATTRIBUTES = Attributes()


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """A branch or a loop body. Its nodes may use any value defined before it, outside it too."""

    parameters: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """One use of an operator. A single result has the node's name.

    An ``if`` has two blocks, and either the term ``attributes["condition"]`` or one input. A
    ``loop`` runs its block for the symbol ``attributes["counter"]`` from 0 to below
    ``attributes["count"]``; its inputs are the first values of the block's parameters.
    """

    name: str
    operator: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any] = field(default_factory=lambda: NO_ATTRIBUTES)
    cost: Term = ZERO
    workspace: Term = ZERO
    links: tuple[Link, ...] = ()
    blocks: tuple[Block, ...] = ()
    priority: int = 0
    device: str = "cpu"
    stream: str | None = None
    """The name whose random draws it repeats, if not its own."""

    def __repr__(self) -> str:
        arguments = [value.name for value in self.inputs]
        arguments += [f"{key}={_brief(entry)}" for key, entry in self.attributes.items()]
        results = ", ".join(map(repr, self.outputs)) or self.name
        return f"{results} = {self.operator.name}({', '.join(arguments)})"

    def has(self, trait: Trait) -> bool:
        """Whether its operator has a trait."""
        return trait in self.operator.traits

    @property
    def annotation(self) -> Annotation:
        """The operator's annotation, less its writes where an attribute turns them off."""
        switch = self.operator.writes_when
        if switch is not None and self.attributes.get(switch) is False:
            return self.operator.annotation.without_writes()
        return self.operator.annotation

    @property
    def written(self) -> tuple[Value, ...]:
        """The inputs that it may write, leaving its blocks aside."""
        argument = self.annotation.argument
        return tuple(value for index, value in enumerate(self.inputs) if argument(index).writes)

    def needs(self) -> list[Link]:
        """Return all that it depends on: inputs, links, and outer values that its blocks use."""
        if not self.blocks:
            return self._own_needs()
        needs: list[Link] = []
        inner: set[str] = set()
        for node in walk([self]):
            needs += node._own_needs()
            inner.update(value.name for value in node.outputs)
            for block in node.blocks:
                inner.update(value.name for value in block.parameters)
                needs += [Link(value, Need.DATA) for value in block.results]
        return [link for link in needs if link.value.name not in inner]

    def _own_needs(self) -> list[Link]:
        need = Need.HOST if self.operator.reads_on_host else Need.DATA
        return [*(Link(value, need) for value in self.inputs), *self.links]


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes in order, each followed by the nodes of its blocks."""
    stack = [iter(nodes)]
    while stack:
        for node in stack[-1]:
            yield node
            if node.blocks:
                stack += [iter(block.nodes) for block in reversed(node.blocks)]
                break
        else:
            stack.pop()


def _brief(entry: object) -> str:
    if isinstance(entry, tuple):
        return f"[{', '.join(map(_brief, entry))}]"
    text = " ".join((size_label(entry) if isinstance(entry, Term) else str(entry)).split())
    return text if len(text) <= 40 else f"{text[:37]}..."
