"""``torch.export``'s dimensions, and how Dynamo is told which sizes vary."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch._dynamo
from torch.export import Dim
from torch.export.dynamic_shapes import _DerivedDim, _DimHint, _DimHintType
from torch.utils import _pytree

map_tree = _pytree.tree_map

_MARKS = ("_dynamo_weak_dynamic_indices", "_has_dynamo_dim_marking")


@dataclass(frozen=True)
class Dimension:
    """The size ``scale * name + offset``, where ``name`` is within ``low`` and ``high``."""

    name: str
    scale: int
    offset: int
    low: int
    high: int | None


def read_dim(entry: Any, spare_name: str) -> Any:
    """A `Dimension` for any kind of ``Dim``, None for a static one, and else ``entry`` itself."""
    if isinstance(entry, _DimHint):
        is_static = entry.type is _DimHintType.STATIC
        return None if is_static else Dimension(spare_name, 1, 0, entry.min or 0, entry.max)
    if not isinstance(entry, Dim):
        return entry
    root, size = (entry.root, entry.fn) if isinstance(entry, _DerivedDim) else (entry, int)
    high = root.max if isinstance(root.max, int) else None
    return Dimension(root.__name__, size(1) - size(0), size(0), root.min, high)


def children(container: Any) -> list[Any] | None:
    """The members of a class that is registered as a pytree node, in order."""
    if _pytree.tree_is_leaf(container):
        return None
    return _pytree.tree_leaves(container, is_leaf=lambda member: member is not container)


@cache  # One patch serves every call, as in `dynamo_settings`.
def only_marked_sizes_vary() -> AbstractContextManager[Any]:
    """Keep Dynamo from making a size symbolic because it has seen it change."""
    patch: AbstractContextManager[Any] = torch._dynamo.config.patch(
        automatic_dynamic_shapes=False, assume_static_by_default=True
    )
    return patch


@contextmanager
def marked_dynamic(axes: Iterable[tuple[torch.Tensor, int]]) -> Iterator[None]:
    """Ask for symbolic sizes on these axes, and leave the tensors as they were afterwards."""
    before: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
    try:
        for tensor, axis in axes:
            own = vars(tensor)
            if id(tensor) not in before:
                before[id(tensor)] = own, {key: own.pop(key) for key in _MARKS if key in own}
            own.setdefault(_MARKS[0], set()).add(axis)
            own[_MARKS[1]] = True
        yield
    finally:
        for own, marks in before.values():
            for key in _MARKS:
                own.pop(key, None)
            own.update(marks)
