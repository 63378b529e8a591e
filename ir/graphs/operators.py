"""Operators, and the one table that states what each means."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import Any, TypeAlias

from .aliasing import Annotation
from .errors import GraphError
from .sizes import Size
from .types import ValueType

ShapeRule: TypeAlias = Callable[..., "ValueType | Sequence[ValueType]"]
CostRule: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Size | float]

_registered: dict[str, Operator] = {}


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
    """Not in the table: its node states its own types and cost, and is never merged."""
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

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __reduce__(self) -> tuple[object, ...]:
        # Rules and functions stay behind: a process that lacks the operator can still analyse it.
        bare = (self.name, self.annotation, self.random, self.side_effects, self.repeatable)
        return (opaque_operator if self.opaque else restore_operator), bare


def restore_operator(
    name: str, annotation: Annotation, random: bool, side_effects: bool, repeatable: bool
) -> Operator:
    """Return the table's operator of that name, or else an opaque one that stands in for it."""
    found = _built_in().get(name) or _registered.get(name)
    return found or opaque_operator(name, annotation, random, side_effects, repeatable)


@cache
def opaque_operator(
    name: str, annotation: Annotation, random: bool, side_effects: bool, repeatable: bool
) -> Operator:
    return Operator(
        name,
        annotation,
        random=random,
        side_effects=side_effects,
        repeatable=repeatable,
        opaque=True,
    )


@cache
def _built_in() -> dict[str, Operator]:
    from .table import OPERATORS  # The table imports NumPy.

    return {operator.name: operator for operator in OPERATORS}


def operator_table() -> Mapping[str, Operator]:
    """Return every operator, built in or registered, by name."""
    return MappingProxyType({**_built_in(), **_registered})


def find_operator(name: str) -> Operator:
    """Return the operator of that name from the table."""
    found = _built_in().get(name) or _registered.get(name)
    if found is None:
        close = difflib.get_close_matches(str(name), list(operator_table()), n=1)
        hint = f"did you mean {close[0]!r}?" if close else "add it with register_operator"
        raise GraphError(f"unknown operator {name!r}; {hint}")
    return found


def is_in_built_in_table(operator: Operator) -> bool:
    return _built_in().get(operator.name) is operator


def is_repeatable(annotation: Annotation, side_effects: bool, wanted: bool | None) -> bool:
    """Return ``wanted``; by default an operator may run again if it changes nothing."""
    writes = any(alias.writes for alias in (*annotation.arguments, annotation.more_arguments))
    return not (writes or side_effects) if wanted is None else wanted


def register_operator(
    name: str,
    *,
    shape: ShapeRule,
    function: Callable[..., Any],
    annotation: Annotation | str = "",
    cost: CostRule | None = None,
    workspace: CostRule | None = None,
    random: bool = False,
    side_effects: bool = False,
    repeatable: bool | None = None,
    declares_layout: bool = False,
) -> Operator:
    """Add an operator to the table; registering a name again replaces it for later nodes.

    ``shape(*argument_types, **attributes)`` returns the result types, and
    ``function(*arrays, **attributes)`` the results; a ``random`` one also receives ``rng``.
    ``cost`` and ``workspace`` (bytes) take the argument types and the result types. By default the
    cost is the number of elements read and written. A result that aliases an argument must lie
    within it; its layout counts as unknown unless ``declares_layout`` vouches for the shape rule.

    >>> from factfold.ir import GraphBuilder, run
    >>> _ = register_operator("cube", shape=lambda x: x, function=lambda x: x**3)
    >>> b = GraphBuilder()
    >>> run(b.build(b.apply("cube", b.input("x", [2]))), {"x": [1, 2]})
    [array([1., 8.], dtype=float32)]
    """
    if not isinstance(name, str) or not name or name in _built_in():
        raise GraphError(f"cannot register {name!r}: choose a name that is not built in")
    if not callable(shape) or not callable(function):
        raise GraphError(f"cannot register {name!r}: 'shape' and 'function' must be callable")
    parsed = Annotation.parse(annotation) if isinstance(annotation, str) else annotation
    repeats = is_repeatable(parsed, side_effects, repeatable)
    operator = Operator(
        name,
        parsed,
        shape,
        function,
        cost,
        workspace,
        random,
        side_effects,
        repeats,
        declares_layout,
    )
    _registered[name] = operator
    return operator
