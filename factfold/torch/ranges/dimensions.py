"""Which sizes of a call's arguments vary, and over what range."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import nn

from factfold.ir import Given, Sort, UsageError, free_variables, var
from factfold.solver import ShapeRange

from ...runtime import range_check
from ..private.dynamo import Dimension, children, map_tree, read_dim


class Axis(NamedTuple):
    """An axis of an argument whose size varies."""

    tensor: torch.Tensor
    position: int
    dimension: Dimension


class DynamicShapes:
    """``dynamic_shapes`` as ``torch.export`` takes it, with further facts about its ``Dim``s."""

    def __init__(self, specification: Any, given: Given) -> None:
        if not isinstance(specification, tuple | list | dict):
            raise UsageError(
                "dynamic_shapes must be a tuple with an entry for each argument, or a dict by "
                f"argument name, as in ({{0: Dim('batch', max=64)}},); not {specification!r}"
            )
        numbers, dimensions = count(), []

        def read(entry: Any) -> Any:
            entry = read_dim(entry, f"dim{next(numbers)}")
            if isinstance(entry, Dimension):
                dimensions.append(entry)
            elif not isinstance(entry, int | None):
                raise UsageError(f"dynamic_shapes holds {entry!r}: expected a Dim, an int or None")
            return entry

        self._specification = map_tree(read, specification)
        self.shapes = _range_of(dimensions, given)

    def axes(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Axis]:
        """The axes that vary in this call."""
        found: list[Axis] = []
        specification = self._specification
        if not kwargs and not isinstance(specification, dict):
            _collect(specification, args, "args", found)
            return found
        signature = inspect.signature(module.forward)
        bound = signature.bind(*args, **kwargs).arguments
        if not isinstance(specification, dict):
            _collect(specification, list(bound.values()), "args", found)
            return found
        for name, entry in specification.items():
            if name not in signature.parameters and name not in kwargs:
                raise UsageError(
                    f"dynamic_shapes names {name!r}, but the module's arguments are "
                    f"{list(signature.parameters)}"
                )
            _collect(entry, bound.get(name, kwargs.get(name)), name, found)
        return found

    def shape(self, axes: Sequence[Axis]) -> dict[str, int]:
        """The value of each ``Dim``, which all of its axes must agree on and the range allow."""
        shape: dict[str, int] = {}
        for tensor, position, dimension in axes:
            name, scale, offset = dimension.name, dimension.scale, dimension.offset
            value, rest = divmod(tensor.shape[position] - offset, scale)
            if rest or shape.setdefault(name, value) != value:
                known = f", with {name} = {shape[name]}" if name in shape else ""
                size = name if (scale, offset) == (1, 0) else f"{scale}*{name} + {offset}"
                raise UsageError(
                    f"axis {position} of the argument of shape {list(tensor.shape)} must be "
                    f"{size}{known}, as dynamic_shapes says"
                )
        if len(shape) < len(self.shapes.symbols):
            missing = min(self.shapes.symbols.keys() - shape.keys())
            raise UsageError(f"no argument of this call has the dimension {missing!r}")
        self._require_in_range(shape)
        return shape

    def __getstate__(self) -> dict[str, Any]:
        return {"_specification": self._specification, "shapes": self.shapes}

    @cached_property
    def _require_in_range(self) -> Callable[[Mapping[str, int]], None]:
        return range_check(self.shapes)


def _range_of(dimensions: Sequence[Dimension], given: Given) -> ShapeRange:
    sorts = {dimension.name: Sort.INT64 for dimension in dimensions}
    if not sorts:
        raise UsageError("dynamic_shapes holds no Dim: leave it out to plan shape by shape")
    stated = ShapeRange.read(given, sorts)
    if unknown := free_variables(*stated).keys() - sorts.keys():
        raise UsageError(f"the facts mention {min(unknown)!r}, but the Dims are {sorted(sorts)}")
    facts = []
    for name, scale, offset, low, high in map(astuple, dimensions):
        # An empty tensor is never in the range, though a Dim starts from 0 by default.
        facts.append(var(name, Sort.INT64) >= max(low, -((offset - 1) // scale)))
        facts += [] if high is None else [var(name, Sort.INT64) <= high]
    shapes = ShapeRange.of([*facts, *stated], sorts)
    shapes.require_shapes()
    shapes.require_bounds()
    return shapes


def _collect(entry: Any, value: Any, where: str, found: list[Axis]) -> None:
    if entry is None or value is None:
        return
    if isinstance(value, torch.Tensor):
        found += _axes_of(entry, value, where)
    elif isinstance(value, dict) and isinstance(entry, dict) and entry.keys() <= value.keys():
        for key, member in entry.items():
            _collect(member, value[key], f"{where}[{key!r}]", found)
    else:
        members = value if isinstance(value, list | tuple) else children(value)
        if members is None or type(entry) not in (list, tuple) or len(entry) != len(members):
            count = "" if members is None else f" of {len(members)}"
            raise UsageError(
                f"dynamic_shapes does not match {where}, a {type(value).__name__}{count}: give "
                "an entry for each member, None where nothing varies; only tensor sizes can vary"
            )
        for position, pair in enumerate(zip(entry, members, strict=True)):
            _collect(*pair, f"{where}[{position}]", found)


def _axes_of(entry: Any, tensor: torch.Tensor, where: str) -> list[Axis]:
    rank = tensor.ndim
    if type(entry) in (list, tuple) and len(entry) == rank:
        entry = dict(enumerate(entry))
    if not isinstance(entry, dict) or not all(type(a) is int and -rank <= a < rank for a in entry):
        raise UsageError(
            f"dynamic_shapes does not match {where}, a tensor with {rank} axes: expected a dict "
            "from axis to Dim, or a tuple with an entry for each axis"
        )
    return [Axis(tensor, a % rank, d) for a, d in entry.items() if isinstance(d, Dimension)]


def arguments_at(shape: Mapping[str, int], axes: Sequence[Axis], arguments: Any) -> Any:
    """``arguments`` with each tensor that varies resized to ``shape``."""
    resized = resized_tensors(shape, axes)
    return map_tree(lambda leaf: resized.get(id(leaf), leaf), arguments)


def resized_tensors(
    shape: Mapping[str, int], axes: Sequence[Axis], device: str | None = None
) -> dict[int, torch.Tensor]:
    """A tensor of the same kind at ``shape`` for each that varies, by the original's ``id``."""
    tensors = {id(axis.tensor): axis.tensor for axis in axes}
    sizes = {key: list(tensor.shape) for key, tensor in tensors.items()}
    for tensor, position, dimension in axes:
        sizes[id(tensor)][position] = dimension.scale * shape[dimension.name] + dimension.offset
    return {key: _like(tensor, sizes[key], device) for key, tensor in tensors.items()}


def _like(tensor: torch.Tensor, sizes: list[int], device: str | None) -> torch.Tensor:
    """Keep the order of the axes, and any gaps or offset, since a trace depends on them."""
    strides, extent, old_extent = [0] * tensor.ndim, 1, 1
    for axis in sorted(range(tensor.ndim), key=lambda axis: (tensor.stride(axis), -axis)):
        if old := tensor.stride(axis):
            is_dense = old == old_extent or tensor.shape[axis] == 1
            strides[axis] = extent if is_dense else max(old, extent + 1)
            extent = strides[axis] * sizes[axis]
            old_extent = (old_extent if is_dense else old) * tensor.shape[axis]
    offset = int(tensor.storage_offset())
    storage = torch.empty(offset + extent, dtype=tensor.dtype, device=device or tensor.device)
    example = storage.new_empty(0).set_(storage.untyped_storage(), offset, sizes, strides)
    return example.requires_grad_(tensor.requires_grad)
