"""Arguments like those of one call, at another shape of the range. Their data is never read."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..private.dims import map_tree
from .dimensions import Axis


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
