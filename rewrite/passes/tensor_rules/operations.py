"""Tensor programs as terms, so that the e-graph can hold them.

A tensor is a call whose first operand names an ``Operation``, and whose others are tensors. The
terms say what the elements are and nothing of memory, so a copy equals its source.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from factfold.ir import (
    Node,
    Operator,
    TensorType,
    Term,
    Trait,
    as_attributes,
    call,
    reduced_axes,
    same_shape,
    tensor_type,
    var,
)

from ..cse import LIBRARY_NOTES, exact_key

POINTWISE = "any pointwise operator"
"""The function of every pointwise call, so that one pattern can match them all."""


@dataclass(frozen=True, eq=False)
class Operation:
    """What a node does to give its result at ``position``, which has this dense ``type``."""

    operator: Operator
    attributes: Mapping[str, Any]
    type: TensorType
    position: int = 0
    is_pointwise: bool = False

    @staticmethod
    def of(node: Node, position: int = 0, *, is_pointwise: bool | None = None) -> Operation:
        result = node.outputs[position]
        pointwise = node.has(Trait.POINTWISE) if is_pointwise is None else is_pointwise
        kind = tensor_type(result.shape, result.dtype)
        return Operation(node.operator, _spelled(node), kind, position, pointwise)

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def head(self) -> Hashable:
        """An opaque operator goes by its name, since the object also says how one call aliased."""
        return self.name if self.operator.opaque else self.operator, self.position

    @cached_property
    def function(self) -> Hashable:
        """Equal for two that do the same to operands of the same types."""
        options = tuple((key, exact_key(self.attributes[key])) for key in sorted(self.attributes))
        return self.head, options

    def giving(self, kind: TensorType) -> Operation:
        return replace(self, type=kind)


def is_copy(node: Node) -> bool:
    if not node.has(Trait.COPY) or len(node.inputs) != 1:
        return False
    source, result = node.inputs[0].type, node.outputs[0].type
    return isinstance(source, TensorType) and same_shape(source, result)  # type: ignore[arg-type]


def _spelled(node: Node) -> Mapping[str, Any]:
    """Return a node's attributes in the one spelling that patterns are matched in."""
    stated = dict(node.attributes)
    if node.has(Trait.LIBRARY):
        return {key: entry for key, entry in stated.items() if key not in LIBRARY_NOTES}
    if not node.operator.built_in:
        return stated
    name, result = node.operator.name, node.outputs[0]
    rank = len(node.inputs[0].shape) if node.inputs else 0
    if name in ("sum", "mean", "max"):
        stated = {"axis": reduced_axes(stated.get("axis"), rank)}
        stated["keepdims"] = bool(node.attributes.get("keepdims"))
    elif "axis" in stated:
        stated["axis"] %= rank
    if name == "transpose":
        stated["axes"] = tuple(axis % rank for axis in stated["axes"])
    if name in ("reshape", "broadcast_to"):
        stated["shape"] = result.shape
    if name in ("full", "arange", "one_hot"):
        stated["dtype"] = result.dtype
    if "left" in stated and node.has(Trait.COMMUTATIVE):
        stated["right"] = stated.pop("left")
    return as_attributes(stated)


def tensor_term(name: str, is_pointwise: bool, tag: Term, operands: Sequence[Term]) -> Term:
    if is_pointwise:
        return call(POINTWISE, call(name, tag), *operands)
    return call(name, tag, *operands)


class Encoding:
    """The meanings of the names in one e-graph's terms."""

    def __init__(self) -> None:
        self.operations: dict[Term, Operation] = {}
        self._tags: dict[Hashable, Term] = {}
        self._leaves: dict[Term, TensorType] = {}

    def leaf(self, kind: TensorType) -> Term:
        term = var(f"tensor {len(self._leaves)}")
        self._leaves[term] = tensor_type(kind.shape, kind.dtype)
        return term

    def term(self, operation: Operation, operands: Sequence[Term]) -> Term:
        key = operation.function, operation.type, operation.is_pointwise
        if (tag := self._tags.get(key)) is None:
            tag = self._tags[key] = var(f"operation {len(self._tags)}")
            self.operations[tag] = operation
            if operation.is_pointwise:
                self.operations[call(operation.name, tag)] = operation
        return tensor_term(operation.name, operation.is_pointwise, tag, operands)

    def type_of(self, term: Term) -> TensorType:
        return self.operations[term.args[0]].type if term.args else self._leaves[term]
