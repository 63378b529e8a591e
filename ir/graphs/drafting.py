"""The bookkeeping behind the builder: names, scopes, symbols and the links that they imply."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import LimitError
from ..terms import Op, Sort, Term, var
from .errors import GraphError, outside_block
from .inference import Inferred
from .nodes import MAX_NESTING, Block, Link, Need, Node, Value
from .operators import Operator
from .symbols import declare, symbols_in, terms_in
from .types import ScalarType, TensorType, ValueType, terms_of_type

if TYPE_CHECKING:
    from .builder import GraphBuilder


class Names:
    """Hands out names that no node or value has yet."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        count = self._counts.get(stem, 0)
        while (name := f"{stem}_{count}" if count else stem) in self.taken:
            count += 1
        self._counts[stem] = count + 1
        self.taken.add(name)
        return name

    def claim(self, name: str) -> str:
        if not isinstance(name, str) or not name:
            raise GraphError(f"a name must be text that is not empty, not {name!r}")
        if name in self.taken:
            raise GraphError(f"the name {name!r} is already in use; choose another")
        self.taken.add(name)
        return name

    def of_results(self, node: str, count: int) -> list[str]:
        return [node] if count == 1 else [self.fresh(f"{node}.{index}") for index in range(count)]


class Draft:
    """The nodes made so far, and what the next one may refer to."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.names = Names()
        self.scopes: list[list[Node]] = [[]]
        self.sorts: dict[str, Sort] = {}
        self.declared: list[Term] = []
        self.priority, self.device = 0, "cpu"
        self.after: tuple[Value, ...] = ()
        self._visible: dict[str, Value] = {}
        self._binders: dict[str, Link] = {}
        self._expired: set[str] = set()

    def check(self, values: Iterable[Value]) -> None:
        for value in values:
            if not isinstance(value, Value):
                raise GraphError(f"expected a value, not {value!r}; constant() makes one of data")
            if self._visible.get(value.name) is value:
                continue
            if value.builder is not self.builder:
                raise GraphError(f"the value {value.name!r} belongs to a different graph")
            raise GraphError(
                f"the value {value.name!r} was renamed, or was made in a block that has ended; "
                "return it from the block to use it outside"
            )

    def use(self, terms: Iterable[Term]) -> list[str]:
        """Record the symbols of terms, and return their names."""
        names = []
        for term in terms:
            for name, sort in symbols_in(term):
                if name in self._expired:
                    raise outside_block(name)
                if name not in self.sorts:
                    self.declared.append(var(self.names.claim(name), sort))
                declare(self.sorts, name, sort)
                names.append(name)
        return names

    def add(
        self,
        operator: Operator,
        inputs: tuple[Value, ...],
        attributes: Mapping[str, Any],
        inferred: Inferred,
        name: str | None,
        *,
        links: tuple[Link, ...] = (),
        blocks: tuple[Block, ...] = (),
        output_names: Sequence[str] | None = None,
    ) -> Node:
        if attributes:
            used = (entry for key, entry in attributes.items() if not blocks or key != "counter")
            implied = self._links(self.use(terms_in(used)), inputs)
            links += tuple(link for link in implied if link not in links)
        if operator.shape is None and not blocks:
            stated = self.use(term for kind in inferred.types for term in terms_of_type(kind))
            links += () if operator.external else self._links(stated, inputs)
        if self.after:
            links += tuple(Link(value, Need.ORDER) for value in self.after)
        name = self.names.fresh(operator.name) if name is None else self.names.claim(name)
        if output_names is None or len(inferred.types) == 1:
            names = self.names.of_results(name, len(inferred.types))
        else:
            names = [self.names.claim(output) for output in output_names]
        outputs = tuple(map(self.define, names, inferred.types))
        costs = inferred.cost, inferred.workspace
        node = Node(
            name,
            operator,
            inputs,
            outputs,
            attributes,
            *costs,
            links,
            blocks,
            self.priority,
            self.device,
        )
        self.scopes[-1].append(node)
        return node

    def define(self, name: str, kind: ValueType) -> Value:
        value = self._visible[name] = Value(name, kind, self.builder)
        if type(kind) is ScalarType:
            declare(self.sorts, name, kind.sort)
            self._binders[name] = Link(value, Need.HOST)
        return value

    def bind_sizes(self, value: Value) -> list[Term]:
        """Note that an input's shape tells the symbols that are its extents; return those."""
        symbols = [extent for extent in value.shape if extent.op is Op.VAR]
        for symbol in symbols:
            self._binders.setdefault(str(symbol.payload), Link(value, Need.SHAPE))
        return symbols

    def rename(self, value: Value, name: str) -> Value:
        self.check([value])
        last = self.scopes[-1][-1] if self.scopes[-1] else None
        if last is None or last.outputs != (value,) or last.operator.external or value.is_scalar:
            raise GraphError(
                f"cannot rename {value.name!r}: only the newest computed tensor can be"
            )
        if name == value.name:
            return value
        renamed = self.define(self.names.claim(name), value.type)
        del self._visible[value.name]
        self.scopes[-1][-1] = replace(last, name=name, outputs=(renamed,))
        return renamed

    @contextmanager
    def block(self, parameters: Sequence[Value] = (), counter: str = "") -> Iterator[list[Node]]:
        """Collect nodes in a new scope, whose values and symbols end with it."""
        if len(self.scopes) > MAX_NESTING:
            raise LimitError(f"blocks nest deeper than the limit of {MAX_NESTING}")
        self.scopes.append([])
        try:
            yield self.scopes[-1]
        finally:
            made = [value for node in self.scopes.pop() for value in node.outputs]
            for value in (*parameters, *made):
                del self._visible[value.name]
            self._expired.update([counter], (value.name for value in made if value.is_scalar))

    def _links(self, symbols: Sequence[str], inputs: Sequence[Value]) -> tuple[Link, ...]:
        """Return links to whatever binds these symbols, unless an operand's shape has them."""
        if not symbols:
            return ()
        shapes = (value.type.shape for value in inputs if isinstance(value.type, TensorType))
        at_hand = {extent.payload for shape in shapes for extent in shape if extent.op is Op.VAR}
        binders = ((name, self._binders.get(name)) for name in symbols)
        return tuple(
            dict.fromkeys(
                link
                for name, link in binders
                if link is not None and (link.need is Need.HOST or name not in at_hand)
            )
        )
