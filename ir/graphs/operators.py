"""Operators, and the traits by which analyses and passes know what each one is."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from .annotations import Annotation
from .axes import AxesRule
from .sizes import Size
from .types import ValueType

ShapeRule: TypeAlias = Callable[..., ValueType | Sequence[ValueType]]
CostRule: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Size | float]


class Trait(enum.Enum):
    """A property of an operator. Passes ask for traits, never for names.

    ``register_operator`` takes the first five. ``VIEW``: every result lies in the storage of the
    one argument, whose contents are not read. ``BROADCAST``: a view that must not be written.
    ``POINTWISE``: each element of the result depends on the same element of each argument alone.
    ``COMMUTATIVE``: swapping the two arguments changes no bit. ``COPY``: the result equals the one
    argument, if their types are equal. The others mark the graph's own constructs.
    """

    VIEW = "view"
    BROADCAST = "broadcast"
    POINTWISE = "pointwise"
    COMMUTATIVE = "commutative"
    COPY = "copy"

    LIBRARY = "library"  # A library's, such as PyTorch's: its attributes say all that it does.
    WHOLE_STORAGE = "whole storage"  # May reach bytes of a storage that lie outside its argument.
    INPUT = "input"
    CONSTANT = "constant"
    PERSISTENT = "persistent"
    UPDATE = "update"
    ASSIGN = "assign"  # Overwrites its first argument without reading it.
    SLICE = "slice"
    BRANCH = "branch"
    LOOP = "loop"
    UNKNOWN_CODE = "unknown code"
    FUNC = "func"
    CONTAINER = "container"  # Makes, reads or changes a list or tuple, and allocates no tensor.
    MAKES_LIST = "makes list"
    GETS_ITEM = "gets item"
    STORES_ITEM = "stores item"

    __hash__ = object.__hash__  # Enum's own is written in Python, and every pass asks for traits.


USER_TRAITS = frozenset(list(Trait)[:5])


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Operator:
    """What a node does. ``register_operator`` describes the fields that it shares with this."""

    name: str
    annotation: Annotation = Annotation()  # noqa: RUF009 (immutable)
    shape: ShapeRule | None = None
    function: Callable[..., Any] | None = None
    cost: CostRule | None = None
    workspace: CostRule | None = None
    random: bool = False
    side_effects: bool = False
    repeatable: bool = True
    declares_layout: bool = False
    opaque: bool = False
    """Not in the table: its node states its own types and cost."""
    external: bool = False
    """The result's storage is the caller's (an input, constant or persistent tensor)."""
    reads_on_host: bool = False
    """The arguments' contents decide shapes or control flow."""
    in_place: str | None = None
    """The operator that writes the same result over the first argument."""
    functional: str | None = None
    """The operator that returns, in fresh storage, what this one writes over its first argument."""
    writes_when: str | None = None
    """The boolean attribute without which nothing is written."""
    traits: frozenset[Trait] = frozenset()
    copies_when: Callable[[str, Mapping[str, Any]], bool] | None = None
    """Given an element type and attributes, whether it acts as a ``COPY``, as ``x * 1`` does."""
    built_in: bool = False
    axes: AxesRule | None = None

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


class Declaration(NamedTuple):
    """What is left of an operator without its rules and code: enough to analyse its nodes."""

    name: str
    annotation: Annotation
    random: bool
    side_effects: bool
    repeatable: bool
    traits: frozenset[Trait] = frozenset()
    in_place: str | None = None
    functional: str | None = None

    @staticmethod
    def of(operator: Operator) -> Declaration:
        return Declaration(*(getattr(operator, field) for field in Declaration._fields))


@cache
def opaque_operator(declared: Declaration) -> Operator:
    is_exact = Trait.LIBRARY in declared.traits
    return Operator(**declared._asdict(), declares_layout=is_exact, opaque=True)


def is_repeatable(annotation: Annotation, side_effects: bool, wanted: bool | None) -> bool:
    """Return ``wanted``; by default an operator may run again if it changes nothing."""
    writes = any(alias.writes for alias in (*annotation.arguments, annotation.more_arguments))
    return not (writes or side_effects) if wanted is None else wanted


def is_neutral(operation: str, scalar: object, dtype: str) -> bool:
    """Tell whether ``x + scalar``, or ``-``, ``*`` or ``/``, gives back every bit of ``x``."""
    if not isinstance(scalar, int | float) or dtype.startswith("complex"):
        return False
    if operation in ("mul", "div"):
        return scalar == 1
    # Among floats -0.0 + 0.0 is 0.0, so only adding -0.0 or subtracting 0.0 changes nothing.
    keeps_zeros = "float" not in dtype or (math.copysign(1, scalar) < 0) == (operation == "add")
    return operation in ("add", "sub") and scalar == 0 and keeps_zeros
