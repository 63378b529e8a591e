"""Expressions for one element of a tensor, in which operators state what they compute.

Indices, extents and conditions are terms. Elements are not, since terms have neither reductions
nor all of a tensor's element types.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeAlias

from ..terms import Sort, Term, const, var
from .types import TensorType

Index: TypeAlias = tuple[Term, ...]

_serials = count()


@dataclass(frozen=True, eq=False)
class Load:
    """An element of a named tensor."""

    dtype: str
    source: str
    index: Index


@dataclass(frozen=True, eq=False)
class Number:
    """A literal or a term, converted to an element."""

    dtype: str
    value: bool | int | float | Term


@dataclass(frozen=True, eq=False)
class Apply:
    """A pointwise operator on elements. ``cast`` converts to ``dtype``."""

    dtype: str
    function: str
    operands: tuple[Formula, ...]


@dataclass(frozen=True, eq=False)
class Reduce:
    """The ``sum`` or ``max`` of ``body`` for ``variable`` from 0 to below ``extent``, in any order.

    The function ``each`` reduces nothing: it hands all the elements to an unknown function.
    """

    dtype: str
    function: str
    variable: Term
    extent: Term
    body: Formula


@dataclass(frozen=True, eq=False)
class Choice:
    """One of two elements, by a condition on indices. The other may lie out of bounds."""

    dtype: str
    condition: Term
    if_true: Formula
    if_false: Formula


@dataclass(frozen=True, eq=False)
class Lookup:
    """``body``, with the integer element ``position`` as the value of the index ``variable``."""

    dtype: str
    variable: Term
    position: Formula
    body: Formula


Formula: TypeAlias = Load | Number | Apply | Reduce | Choice | Lookup


class SymbolicTensor(NamedTuple):
    """A tensor as a function from an index to the formula of that element."""

    type: TensorType
    at: Callable[[Index], Formula]

    @property
    def shape(self) -> tuple[Term, ...]:
        return self.type.shape

    @staticmethod
    def named(name: str, kind: TensorType) -> SymbolicTensor:
        return SymbolicTensor(kind, lambda index: Load(kind.dtype, name, index))


@dataclass
class Site:
    """The element that a definition is asked for: ``index`` of the result at ``position``."""

    type: TensorType
    index: Index
    position: int = 0
    conditions: list[Term] = field(default_factory=list)

    def require(self, *conditions: Term) -> None:
        """State what the sizes must satisfy for the operator to run."""
        self.conditions += [condition for condition in conditions if condition is not const(True)]

    def require_equal(self, left: Term, right: Term) -> None:
        if left is not right:
            self.require(left == right)


def index_variable() -> Term:
    """Return a variable that no formula has yet."""
    return var(f"index {next(_serials)}", Sort.INT64)


def reduce_over(
    function: str, extents: Sequence[Term], body: Callable[[Index], Formula]
) -> Formula:
    variables = tuple(index_variable() for _ in extents)
    formula = body(variables)
    for variable, extent in reversed(list(zip(variables, extents, strict=True))):
        formula = Reduce(formula.dtype, function, variable, extent, formula)
    return formula


def converted(formula: Formula, dtype: str) -> Formula:
    return formula if formula.dtype == dtype else Apply(dtype, "cast", (formula,))
