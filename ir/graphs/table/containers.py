"""Lists and tuples, and the operators whose code lies elsewhere: blocks and unknown calls."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import GraphError
from ..operators import Operator, ShapeRule, Trait
from ..sizes import Size, size
from ..types import ListType, TensorType, TupleType, ValueType, tensor_type, without_layout
from .common import axis_of, built_in, free, tensor

_COLLECTS = "(Any(a -> *)...) -> Any"
_STORES = "(List(a!), Any(b -> *)) -> ()"
_EXTRACTS = "(Any) -> Any(*)"


def _list(kind: ValueType) -> ListType:
    if not isinstance(kind, ListType):
        raise GraphError(f"it needs a list, not {kind}")
    return kind


def _require_item(container: ListType, item: ValueType) -> None:
    expected = container.item
    if isinstance(expected, TensorType) and isinstance(item, TensorType):
        fits = expected.dtype == item.dtype and len(expected.shape) == len(item.shape)
    else:
        fits = expected == without_layout(item)
    if not fits:
        raise GraphError(f"a {container} cannot hold {item}")


def _list_shape(*items: ValueType, shape: Any = None, dtype: str = "float32") -> ListType:
    if shape is None and not items:
        raise GraphError("an empty list needs the 'shape' and 'dtype' of its items")
    result = ListType(without_layout(items[0]) if shape is None else TensorType(dtype, shape))
    for item in items:
        _require_item(result, item)
    return result


def _get_shape(kind: ValueType, *, index: Size, shape: Any = None) -> ValueType:
    size(index)
    item = _list(kind).item
    return item if shape is None else TensorType(tensor(item).dtype, shape)


def _store_shape(kind: ValueType, item: ValueType, *, index: Size = 0) -> tuple[()]:
    size(index)
    _require_item(_list(kind), item)
    return ()


def _tuple_get_shape(kind: ValueType, *, index: int) -> ValueType:
    if not isinstance(kind, TupleType) or type(index) is not int:
        raise GraphError("it needs a tuple and a constant index")
    return kind.items[index]


def _concat_shape(kind: ValueType, *, axis: int, extent: Size) -> TensorType:
    item = tensor(_list(kind).item)
    shape = list(item.shape)
    shape[axis_of(item, axis)] = size(extent)
    return tensor_type(shape, item.dtype)


def _set(items: list[Any], item: Any, *, index: int) -> None:
    items[index] = item


def _container(
    name: str, shape: ShapeRule, function: Callable[..., Any], annotation: str, *traits: Trait
) -> Operator:
    return built_in(name, shape, function, annotation, Trait.CONTAINER, *traits, cost=free)


def _get(items: Any, *, index: int, **_: Any) -> Any:
    return items[index]


def _tuple_shape(*items: ValueType) -> TupleType:
    return TupleType(tuple(map(without_layout, items)))


OPERATORS = (
    _container("list", _list_shape, lambda *items, **_: list(items), _COLLECTS, Trait.MAKES_LIST),
    _container("list_get", _get_shape, _get, _EXTRACTS, Trait.GETS_ITEM),
    _container("list_set", _store_shape, _set, _STORES, Trait.STORES_ITEM),
    _container("list_append", _store_shape, lambda xs, x: xs.append(x), _STORES, Trait.STORES_ITEM),
    built_in("concat_list", _concat_shape, lambda xs, *, axis, extent: np.concatenate(xs, axis)),
    _container("tuple", _tuple_shape, lambda *items: items, _COLLECTS),
    _container("tuple_get", _tuple_get_shape, _get, _EXTRACTS, Trait.GETS_ITEM),
    built_in(
        "call", None, None, "(Any(a! -> *)...) -> Any(*)...", Trait.UNKNOWN_CODE, side_effects=True
    ),
    # What these two alias, write and allow is in their blocks; the entries are the cautious view.
    built_in(
        "if", None, None, "() -> Any(*)...", Trait.BRANCH, repeatable=False, reads_on_host=True
    ),
    built_in("loop", None, None, "(Any(a -> *)...) -> Any(*)...", Trait.LOOP, repeatable=False),
)
