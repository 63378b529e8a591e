"""Result types, cost and workspace of a node, from the operator table."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import FactfoldError
from ..terms import Op, Term, apply, substitute
from .errors import GraphError
from .nodes import NO_ATTRIBUTES, Attributes, Block, Node, Value, walk
from .operators import Operator, Trait
from .sizes import ONE, ZERO, as_cost, differ, larger, same_size, size, times, total
from .symbols import symbols_in
from .types import TensorType, ValueType, tensor_type, terms_of_type, without_layout

_SIMPLE = (int, float, bool, str, type(None), Term)


class Inferred(NamedTuple):
    types: tuple[ValueType, ...]
    cost: Term
    workspace: Term


def as_attributes(entries: Mapping[str, Any]) -> Attributes:
    """Return attributes in their one spelling: tuples for lists, Python numbers for constants."""
    if not entries:
        return NO_ATTRIBUTES
    return Attributes([(key, _plain(entry)) for key, entry in entries.items()])


def _plain(entry: Any) -> Any:
    if isinstance(entry, Term):
        return entry.payload if entry.op is Op.CONST else entry
    if type(entry) in _SIMPLE:
        return entry
    if isinstance(entry, list | tuple):
        return tuple(map(_plain, entry))
    if isinstance(entry, Value):
        raise GraphError(f"pass the value {entry.name!r} as an argument, not as an attribute")
    is_numpy_scalar = isinstance(entry, numbers.Real) or type(entry).__name__ == "bool"
    return entry.item() if is_numpy_scalar and hasattr(entry, "item") else entry


def infer(operator: Operator, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Inferred:
    """Apply an operator's rules, or say why these operands do not fit it."""
    types = tuple([value.type for value in inputs])
    # The kinds keep 1, 1.0 and True apart.
    entries: tuple[tuple[str, Any, Any], ...] = tuple(
        [(key, type(entry), entry) for key, entry in attributes.items()]
    )
    try:
        if all(_is_simple(entry) for _, _, entry in entries):
            return _infer_cached(operator, types, entries)
        return _infer(operator, types, entries)
    except (
        FactfoldError,
        TypeError,
        ValueError,
        LookupError,
        AttributeError,
        ArithmeticError,
    ) as e:
        raise GraphError(f"{operator.name}({', '.join(map(repr, inputs))}): {e}") from e


def _is_simple(entry: Any) -> bool:
    return type(entry) in _SIMPLE or (type(entry) is tuple and all(map(_is_simple, entry)))


def _infer(
    operator: Operator, types: tuple[ValueType, ...], entries: tuple[tuple[str, type, Any], ...]
) -> Inferred:
    if operator.shape is None:
        raise GraphError("it has no shape rule; use the builder's own method for it")
    answer = operator.shape(*types, **{key: entry for key, _, entry in entries})
    listed = answer if isinstance(answer, Sequence) else (answer,)
    results = tuple(_placed(operator, index, kind) for index, kind in enumerate(listed))
    if operator.functional is not None:  # An in-place twin returns its first argument.
        results = types[:1]
    cost = (operator.cost or elements_moved)(types, results)
    workspace = ZERO if operator.workspace is None else size(operator.workspace(types, results))
    return Inferred(results, as_cost(cost), workspace)


_infer_cached = lru_cache(maxsize=1 << 14)(_infer)


def _placed(operator: Operator, index: int, kind: object) -> ValueType:
    """Return a result's type with the layout that the interpreter will really give it."""
    if not isinstance(kind, ValueType):
        raise GraphError(
            f"its shape rule returned {kind!r}; return types, such as tensor_type(...)"
        )
    if isinstance(kind, TensorType) and operator.annotation.is_fresh(index):
        return tensor_type(kind.shape, kind.dtype)
    return kind if operator.declares_layout else without_layout(kind)


def infer_node(node: Node) -> Inferred:
    """Return what holds of a node whose operands may have changed their layouts."""
    if node.has(Trait.BRANCH):
        return infer_if(node.inputs, node.blocks, node.attributes.get("condition"))
    if node.has(Trait.LOOP):
        counter, count = node.attributes["counter"], node.attributes["count"]
        return infer_loop(node.inputs, node.blocks[0], counter, count)
    if node.operator.shape is not None:
        return infer(node.operator, node.inputs, node.attributes)
    # Without a rule, the place of a result that is not fresh can no longer be told.
    is_fresh = node.annotation.is_fresh
    types = (v.type if is_fresh(i) else without_layout(v.type) for i, v in enumerate(node.outputs))
    return Inferred(tuple(types), node.cost, node.workspace)


def elements_moved(inputs: Sequence[ValueType], outputs: Sequence[ValueType]) -> Term:
    return total(kind.elements for kind in (*inputs, *outputs) if isinstance(kind, TensorType))


def infer_if(inputs: Sequence[Value], blocks: Sequence[Block], condition: Term | None) -> Inferred:
    """Return the types that describe both branches' results, and the dearer branch's cost."""
    for value in inputs:
        if not isinstance(value.type, TensorType) or differ(value.type.elements, ONE):
            raise GraphError(f"a condition must be a term or a one-element tensor, not ({value})")
    first, second = (block.results for block in blocks)
    if len(first) != len(second):
        raise GraphError(f"the branches return {len(first)} and {len(second)} values")
    local = _local_symbols(blocks)
    types = tuple(_join(a, b, condition, local) for a, b in zip(first, second, strict=True))
    costs = [_cost(block, local) for block in blocks]
    return Inferred(types, larger(*costs), ZERO)


def infer_loop(inputs: Sequence[Value], body: Block, counter: Term, count: Term) -> Inferred:
    """Check that a loop's body returns what it carries; its results have the carried types."""
    if not len(inputs) == len(body.parameters) == len(body.results):
        counts = f"{len(inputs)} values, but its body returns {len(body.results)}"
        raise GraphError(f"the loop carries {counts}")
    for first, carried, result in zip(inputs, body.parameters, body.results, strict=True):
        if carried.is_scalar:
            raise GraphError(f"a loop cannot carry the host scalar {first.name!r}; carry a tensor")
        _require_alike(carried, first)
        _require_alike(carried, result)
    cost = _cost(body, _local_symbols([body]) | {str(counter.payload)})
    types = tuple(value.type for value in body.parameters)
    return Inferred(types, times(cost, larger(count, ZERO)), ZERO)


def _local_symbols(blocks: Sequence[Block]) -> set[str]:
    nodes = walk(node for block in blocks for node in block.nodes)
    return {value.name for node in nodes for value in node.outputs if value.is_scalar}


def _cost(block: Block, local: set[str]) -> Term:
    """Estimate one run of a block, rounded up, taking the symbols that only it knows as 1."""
    costs = [node.cost for node in block.nodes]
    fractions = math.ceil(sum(cost.payload for cost in costs if cost.sort.is_float))
    cost = total([*(cost for cost in costs if not cost.sort.is_float), fractions])
    unknown = {name: ONE for name, _ in symbols_in(cost) if name in local}
    return substitute(cost, unknown) if unknown else cost


def _require_alike(first: Value, second: Value, *, shapes: bool = True) -> None:
    a, b = first.type, second.type
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        alike = a.dtype == b.dtype and len(a.shape) == len(b.shape)
        alike = alike and not (shapes and any(map(differ, a.shape, b.shape)))
    else:
        alike = without_layout(a) == without_layout(b)
    if not alike:
        raise GraphError(f"({first}) and ({second}) become one value, so their types must agree")


def _join(first: Value, second: Value, condition: Term | None, local: set[str]) -> ValueType:
    def is_visible(kind: ValueType) -> bool:
        return not any(name in local for t in terms_of_type(kind) for name, _ in symbols_in(t))

    _require_alike(first, second, shapes=condition is None)
    a, b = first.type, second.type
    if a == b and is_visible(a):
        return a
    joined = without_layout(a)
    if isinstance(a, TensorType) and isinstance(b, TensorType) and condition is not None:
        shape = (
            x if same_size(x, y) else apply(Op.SELECT, condition, x, y)
            for x, y in zip(a.shape, b.shape, strict=True)
        )
        joined = TensorType(a.dtype, shape)
    if not is_visible(joined):
        raise GraphError(f"the shape of ({first}) or ({second}) is only known inside its branch")
    return joined
