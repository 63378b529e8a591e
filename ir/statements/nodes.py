"""The statements of a lowered Halide pipeline. Each knows the line on which it starts.

A ``Let`` or an ``Allocate`` holds for the rest of its block. In the terms, a load is a call of the
buffer's name followed by ``[]``, and a vector has the type of its elements.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..terms import HalideType, Term


@dataclass(eq=False)
class Statement:
    line: int


@dataclass(eq=False)
class Let(Statement):
    name: str
    value: Term


@dataclass(eq=False)
class Assert(Statement):
    condition: Term
    message: Term


@dataclass(eq=False)
class Evaluate(Statement):
    value: Term


@dataclass(eq=False)
class Store(Statement):
    buffer: str
    index: Term
    value: Term
    predicate: Term


@dataclass(eq=False)
class Allocate(Statement):
    """Room for the product of ``extents`` and ``padding`` more elements, if ``condition`` holds."""

    buffer: str
    element: HalideType
    extents: tuple[Term, ...]
    padding: int
    condition: Term


@dataclass(eq=False)
class Free(Statement):
    buffer: str


@dataclass(eq=False)
class Group(Statement):
    """A block that only marks its ``body``: produce, consume, atomic, acquire, or a fork's task."""

    kind: str
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class For(Statement):
    """A loop; ``kind`` is its keyword, such as ``for`` or ``parallel``."""

    kind: str
    variable: str
    min: Term
    extent: Term
    body: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class If(Statement):
    condition: Term
    body: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)
    else_line: int | None = None


@dataclass(eq=False)
class LoweredFunc(Statement):
    """An entry point or, if ``is_internal``, the body of a parallel loop or of a task."""

    name: str
    arguments: tuple[str, ...]
    is_internal: bool
    body: list[Statement] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class HalideModule:
    """The functions of a Halide statement file. ``element_types`` are its buffers', by name."""

    source: str
    functions: tuple[LoweredFunc, ...]
    element_types: dict[str, HalideType]

    def statements(self) -> Iterator[Statement]:
        """Yield every statement, in the order of the text."""
        pending: list[Statement] = list(reversed(self.functions))
        while pending:
            yield (statement := pending.pop())
            pending += reversed(statement.otherwise) if isinstance(statement, If) else ()
            if isinstance(statement, Group | For | If | LoweredFunc):
                pending += reversed(statement.body)

    def __repr__(self) -> str:
        names = ", ".join(function.name for function in self.functions)
        return f"<HalideModule {self.source}: {names}>"
