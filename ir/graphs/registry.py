"""Finding an operator by name: built in, registered, or from a library such as PyTorch."""

from __future__ import annotations

import copyreg
import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from .annotations import Annotation
from .axes import AxesRule, TileAxis, parse_signature, pointwise_axes, signature_axes
from .errors import GraphError
from .inference import Inferred, as_attributes, infer, infer_node
from .nodes import Attributes, Node, Value
from .operators import (
    USER_TRAITS,
    CostRule,
    Declaration,
    Operator,
    ShapeRule,
    Trait,
    is_repeatable,
    opaque_operator,
)
from .types import TensorType


class Description(NamedTuple):
    """What a node would be, given its operator's name, its inputs and its attributes."""

    operator: Operator
    attributes: Attributes
    inferred: Inferred


class Library(Protocol):
    """Operators whose aliasing, layouts and costs a library works out for each call."""

    def has_operator(self, name: str) -> bool: ...

    def axes(self, node: Node) -> Sequence[TileAxis]: ...

    def describe(
        self, name: str, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> Description: ...


_registered: dict[str, Operator] = {}
_libraries: list[Library] = []


@cache
def _built_in() -> dict[str, Operator]:
    from .table import OPERATORS

    return {operator.name: operator for operator in OPERATORS}


def operator_table() -> Mapping[str, Operator]:
    """Return every operator, built in or registered, by name."""
    return MappingProxyType({**_built_in(), **_registered})


def find_operator(name: str) -> Operator:
    """Return the operator of that name from the table."""
    found = _in_table(name)
    if found is None:
        close = difflib.get_close_matches(str(name), list(operator_table()), n=1)
        hint = f"did you mean {close[0]!r}?" if close else "add it with register_operator"
        raise GraphError(f"unknown operator {name!r}; {hint}")
    return found


def is_available(name: str) -> bool:
    """Tell whether new nodes of an operator can be made in this process."""
    return bool(_in_table(name) or _library_of(name))


def describe(name: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Description:
    """Apply an operator's rules, or say why these operands do not fit it."""
    if not _in_table(name) and (library := _library_of(name)):
        return library.describe(name, inputs, attributes)
    operator, options = find_operator(name), as_attributes(attributes)
    return Description(operator, options, infer(operator, inputs, options))


def describe_again(node: Node) -> Description:
    """Return what holds of a node whose operands may have changed their layouts."""
    if node.has(Trait.LIBRARY) and (library := _library_of(node.operator.name)):
        return library.describe(node.operator.name, node.inputs, node.attributes)
    return Description(node.operator, Attributes(node.attributes), infer_node(node))


def axes_of(node: Node) -> Sequence[TileAxis]:
    """Return the axes along which a node can run a piece at a time.

    A node that writes, draws at random or has effects has none, nor has an operator that states
    none. A pointwise operator's follow from broadcasting.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> graph = b.build(b.input("x", [2, 3]) @ b.input("w", [3, 4]))
    >>> [axis[:2] for axis in axes_of(graph.node("matmul"))]
    [((0, None), (0,)), ((1, 0), ('sum',)), ((None, 1), (1,))]
    """
    operator, values = node.operator, (*node.inputs, *node.outputs)
    if operator.random or operator.side_effects or node.written or node.blocks:
        return ()
    if not all(isinstance(value.type, TensorType) for value in values):
        return ()
    if node.has(Trait.LIBRARY):
        library = _library_of(operator.name)
        return library.axes(node) if library else ()
    shapes = [value.shape for value in node.inputs], [value.shape for value in node.outputs]
    if operator.axes is None:
        is_pointwise = node.has(Trait.POINTWISE) and not operator.opaque
        return pointwise_axes(*shapes) if is_pointwise else ()
    types = (value.type for value in node.inputs)
    rule = operator.axes
    stated = rule if isinstance(rule, str) else rule(*types, **node.attributes)
    try:
        return signature_axes(stated, *shapes) if isinstance(stated, str) else stated
    except GraphError as error:
        raise GraphError(f"node {node.name!r} ({operator.name}): {error}") from None


def register_library(library: Library) -> None:
    _libraries.append(library)


def restore_operator(declared: Declaration) -> Operator:
    """Return the table's operator of that name, or else an opaque one that stands in for it."""
    return _in_table(declared.name) or opaque_operator(declared)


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
    traits: Iterable[Trait | str] = (),
    in_place: str | None = None,
    functional: str | None = None,
    axes: AxesRule | None = None,
) -> Operator:
    """Add an operator to the table; registering a name again replaces it for later nodes.

    ``shape(*argument_types, **attributes)`` returns the result types, and
    ``function(*arrays, **attributes)`` the results; a ``random`` one also receives ``rng``.
    ``cost`` and ``workspace`` (bytes) take the argument types and the result types. By default the
    cost is the number of elements read and written. A result that aliases an argument must lie
    within it; its layout counts as unknown unless ``declares_layout`` vouches for the shape rule.

    ``traits`` are ``Trait``s or their names. ``in_place`` names the twin that writes the same
    result over the first argument, and that twin's ``functional`` names this one. ``axes`` lets it
    be tiled: a signature such as ``"...k,kj->...j"``, in which ``_`` is a dimension needed whole,
    or a function like ``shape`` that returns one. All are trusted.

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
    stated = _user_traits(name, traits)
    if isinstance(axes, str):
        parse_signature(axes)
    elif axes is not None and not callable(axes):
        raise GraphError(f"cannot register {name!r}: 'axes' must be text such as 'ik,kj->ij'")
    if Trait.VIEW in stated and (parsed.is_fresh(0) or parsed.argument(0).writes):
        raise GraphError(f"cannot register {name!r}: a view is '(Tensor(a)) -> Tensor(a)'")
    if functional is not None and not (parsed.argument(0).writes and 0 in parsed.sources(0, 1)):
        raise GraphError(f"cannot register {name!r}: a twin is '(Tensor(a!)) -> Tensor(a!)'")
    _registered[name] = Operator(
        name,
        parsed,
        shape,
        function,
        cost,
        workspace,
        random,
        side_effects,
        is_repeatable(parsed, side_effects, repeatable),
        declares_layout,
        in_place=in_place,
        functional=functional,
        traits=stated,
        axes=axes,
    )
    return _registered[name]


def _user_traits(name: str, traits: Iterable[Trait | str]) -> frozenset[Trait]:
    allowed: dict[object, Trait] = {key: t for t in USER_TRAITS for key in (t, t.value)}
    listed = [traits] if isinstance(traits, str | Trait) else list(traits)
    if unknown := [trait for trait in listed if trait not in allowed]:
        names = ", ".join(sorted(trait.value for trait in USER_TRAITS))
        raise GraphError(f"cannot register {name!r} with the trait {unknown[0]!r}: use {names}")
    return frozenset(allowed[trait] for trait in listed)


def _in_table(name: str) -> Operator | None:
    return _built_in().get(name) or _registered.get(name)


def _library_of(name: str) -> Library | None:
    known = (library for library in _libraries if library.has_operator(name))
    return next(known, None) if isinstance(name, str) else None


def _reduce(operator: Operator) -> tuple[Callable[[Declaration], Operator], tuple[Declaration]]:
    # Rules and functions stay behind: a process that lacks the operator can still analyse it.
    return (opaque_operator if operator.opaque else restore_operator), (Declaration.of(operator),)


copyreg.pickle(Operator, _reduce)
