"""Tensor rules, and their instances at one rank and element type."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from factfold.ir import (
    FactfoldError,
    Given,
    Graph,
    GraphBuilder,
    Node,
    Size,
    Sort,
    TensorType,
    Term,
    Trait,
    Value,
    as_facts,
    as_size,
    free_variables,
    known,
    size_conditions,
    size_label,
    tensor_type,
)

from ..rules.rule import RuleError

Side: TypeAlias = Callable[..., Value | Sequence[Value]]
Shapes: TypeAlias = Sequence[Sequence[Size]]

DEFAULT_DTYPE = "float64"
ANY_POINTWISE = "pointwise"
_BATCH = "..."
_BATCH_RANKS = range(3)


class TensorRule:
    """``pattern`` equals ``result`` on tensors of these ``shapes``, wherever ``when`` holds.

    Both are functions of graph values, one for each shape. Names in the shapes stand for any size
    from 0 up, and ``"..."`` for the same 0 to 2 axes wherever it appears. A symbol elsewhere in the
    pattern, as in ``a[:"k"]``, matches any number. Without ``dtypes`` (one, or one for each shape)
    the rule is about float64, and ``optimize`` proves it again for any other type that it meets.

    ``variants`` states a family: each of its dicts goes to both functions as keyword arguments, and
    to ``shapes`` and ``when`` if those are functions.

    >>> print(TensorRule("twice", lambda a: a.T.T, lambda a: a, shapes=[["m", "n"]]))
    twice: transpose(transpose(a, axes=[1, 0]), axes=[1, 0]) => a for a[m, n]
    """

    def __init__(
        self,
        name: str,
        pattern: Side,
        result: Side,
        shapes: Shapes | Callable[..., Shapes],
        *,
        when: Given | Callable[..., Given] = (),
        dtypes: str | Sequence[str | None] | None = None,
        variants: Iterable[Mapping[str, Any]] = ({},),
    ) -> None:
        if not isinstance(name, str) or not name:
            raise RuleError(f"a rule's name is text, not {name!r}")
        self.name, self.pattern, self.result = name, pattern, result
        self.shapes, self.when, self.dtypes = shapes, when, dtypes
        self.variants = tuple(variants)
        if not (callable(pattern) and callable(result)):
            raise RuleError(f"rule {name!r}: both sides are functions, such as lambda a: a.T")
        if not self.variants or not all(isinstance(each, Mapping) for each in self.variants):
            raise RuleError(f"rule {name!r}: variants is a list of dicts, with one at least")
        self._instances: dict[str, tuple[TensorInstance, ...]] = {}
        self.instances()[0].check()

    @staticmethod
    def pointwise(*operands: Value) -> Value:
        """In a rule, any one pointwise operator whose result has its operands' element type."""
        builder = operands[0].builder
        assert builder is not None
        rank = max(len(x.shape) for x in operands)
        axes = zip(*((*[1] * (rank - len(x.shape)), *x.shape) for x in operands), strict=True)
        shape = [next((n for n in axis if known(as_size(n)) != 1), 1) for axis in axes]
        return builder.opaque(ANY_POINTWISE, operands, [tensor_type(shape, operands[0].dtype)])[0]

    def instances(self, dtype: str = DEFAULT_DTYPE) -> tuple[TensorInstance, ...]:
        """The rule for each variant and rank, with ``dtype`` wherever it states no type."""
        if dtype not in self._instances:
            self._instances[dtype] = tuple(
                TensorInstance(self, variant, shapes, dtype)
                for variant in self.variants
                for shapes in self._ranks(_given(self.shapes, variant))
            )
        return self._instances[dtype]

    def _ranks(self, shapes: Any) -> Iterable[tuple[tuple[Size, ...], ...]]:
        if not _is_list(shapes) or not shapes or not all(map(_is_list, shapes)):
            raise RuleError(
                f"rule {self.name!r}: shapes has a list of sizes for each argument, as in "
                f"[['m', 'k'], ['k', 'n']], not {shapes!r}"
            )
        has_batch = any(_is_batch(extent) for shape in shapes for extent in shape)
        for rank in _BATCH_RANKS if has_batch else [0]:
            batch = [f"batch{axis}" for axis in range(rank)]
            spread = ([batch if _is_batch(n) else [n] for n in shape] for shape in shapes)
            yield tuple(tuple(itertools.chain(*shape)) for shape in spread)

    def __str__(self) -> str:
        count = len(self.instances())
        more = f", and {count - 1} more ranks and variants" if count > 1 else ""
        return f"{self.name}: {self.instances()[0]}{more}"

    def __repr__(self) -> str:
        return f"<TensorRule {self}>"


@dataclass(frozen=True, eq=False, repr=False)
class TensorInstance:
    """A rule at fixed ranks and element types. Its sides are graphs with the same inputs."""

    rule: TensorRule
    variant: Mapping[str, Any]
    shapes: tuple[tuple[Size, ...], ...]
    dtype: str

    @cached_property
    def pattern(self) -> Graph:
        return self._trace("pattern", self.rule.pattern)

    @cached_property
    def result(self) -> Graph:
        return self._trace("result", self.rule.result)

    @cached_property
    def symbols(self) -> Mapping[str, Sort]:
        """The symbols of both sides. The rule claims to hold for all their values."""
        return {**self.result.symbols, **self.pattern.symbols}

    @cached_property
    def guard(self) -> tuple[Term, ...]:
        when = _given(self.rule.when, self.variant)
        try:
            return as_facts(when, sorts=self.symbols, default=Sort.INT64)
        except FactfoldError as error:
            raise self._error(f"its guard: {error}") from None

    @cached_property
    def domain(self) -> tuple[Term, ...]:
        """The sizes that the rule is about: the guard holds, and the pattern can run."""
        extents = (n for value in self.pattern.inputs for n in value.shape if known(n) is None)
        needed = (condition for node in self.pattern.nodes for condition in size_conditions(node))
        return tuple(dict.fromkeys([*(n >= 0 for n in extents), *self.guard, *needed]))

    def check(self) -> None:
        """Raise RuleError if it is malformed."""
        counts = len(self.pattern.outputs), len(self.result.outputs)
        if unknown := free_variables(*self.guard).keys() - self.symbols.keys():
            raise self._error(f"its guard mentions {min(unknown)!r}, which neither side does")
        if counts[0] != counts[1] or not counts[0]:
            raise self._error("its pattern gives {} tensors and its result {}".format(*counts))

    def _trace(self, role: str, side: Side) -> Graph:
        builder = GraphBuilder(role)
        stated: Any = self.rule.dtypes
        dtypes = list(stated) if _is_list(stated) else [stated] * len(self.shapes)
        if len(dtypes) != len(self.shapes):
            raise self._error(f"it has {len(self.shapes)} shapes but {len(dtypes)} dtypes")
        try:
            rows = zip(self._argument_names(), self.shapes, dtypes, strict=False)
            inputs = [builder.input(name, shape, kind or self.dtype) for name, shape, kind in rows]
            graph = builder.build(side(*inputs, **self.variant))
        except (FactfoldError, TypeError, AttributeError) as error:
            raise self._error(f"its {role}: {error}") from error
        for node in graph.nodes:
            if not is_pure(node) and not node.has(Trait.INPUT) and not node.has(Trait.CONSTANT):
                raise self._error(f"its {role} uses {node.operator.name}, which is not pure")
        return graph

    def _argument_names(self) -> list[str]:
        parameters = inspect.signature(self.rule.pattern).parameters.values()
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names = [*named, *(f"input{n}" for n in range(len(named), len(self.shapes)))]
        sizes = free_variables(*(as_size(n) for shape in self.shapes for n in shape))
        return [f"{name}_" if name in sizes else name for name in names]

    def _error(self, problem: str) -> RuleError:
        return RuleError(f"rule {self.rule.name!r}: {problem}")

    def __str__(self) -> str:
        sides = (
            ", ".join(_expression(side, value) for value in side.outputs)
            for side in (self.pattern, self.result)
        )
        inputs = (
            f"{value.name}[{', '.join(map(size_label, value.shape))}]"
            for value in self.pattern.inputs
        )
        guard = f" if {' && '.join(map(size_label, self.guard))}" if self.guard else ""
        return f"{' => '.join(sides)} for {', '.join(inputs)}{guard}"

    def __repr__(self) -> str:
        return f"<TensorInstance of {self.rule.name}: {self}>"


def is_pure(node: Node) -> bool:
    """Whether a node gives tensors that depend on its operands alone, and does nothing else."""
    operator = node.operator
    return (
        (operator.repeatable or operator.writes_when is not None)
        and not (operator.random or operator.side_effects or node.blocks or node.written)
        and bool(node.outputs)
        and all(isinstance(value.type, TensorType) for value in (*node.inputs, *node.outputs))
    )


def _expression(graph: Graph, value: Value) -> str:
    node = graph.producer(value)
    if node.operator.external:
        return value.name
    stated = repr(node).partition(f" = {node.operator.name}(")[2][:-1]
    options = stated.split(", ", len(node.inputs))[len(node.inputs) :]
    operands = [_expression(graph, operand) for operand in node.inputs]
    place = f"[{node.outputs.index(value)}]" if len(node.outputs) > 1 else ""
    return f"{node.operator.name}({', '.join([*operands, *options])}){place}"


def _given(stated: Any, variant: Mapping[str, Any]) -> Any:
    return stated(**variant) if inspect.isroutine(stated) else stated


def _is_list(item: object) -> bool:
    return isinstance(item, Sequence) and not isinstance(item, str)


def _is_batch(extent: object) -> bool:
    return extent is ... or (isinstance(extent, str) and extent == _BATCH)
