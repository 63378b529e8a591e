"""The few operations that a planned step adds to the traced ones."""

from collections.abc import Callable
from typing import Any

import torch


def marker(*_: Any) -> None:
    """Stands in a graph for a moment of the step, such as the end of the forward pass."""


def copy_in_order(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    """A copy without gaps whose dimensions lie in memory in ``order``, outermost first."""
    copy = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return copy.copy_(tensor)


def copy_storage(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and offset, so that every view of the original applies."""
    storage = tensor.untyped_storage().clone()  # type: ignore[no-untyped-call]
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def zeroed_storage(dtype: torch.dtype, device: torch.device, size: int) -> torch.Tensor:
    """Zeros that fill ``size`` bytes."""
    return torch.zeros(size // dtype.itemsize, dtype=dtype, device=device)


def generator_state(device: torch.device) -> torch.Tensor:
    """The state of the default random generator of ``device``."""
    if device.type == "cpu":
        return torch.get_rng_state()
    state: torch.Tensor = torch.get_device_module(device).get_rng_state(device)
    return state


def set_generator_state(device: torch.device, state: torch.Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def draw(
    device: torch.device,
    state: torch.Tensor,
    is_again: bool,
    operator: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Run a random operator from a saved ``state``. Only its first run moves the generator."""
    current = generator_state(device)
    set_generator_state(device, state)
    try:
        return operator(*args, **kwargs)
    finally:
        if is_again:
            set_generator_state(device, current)
