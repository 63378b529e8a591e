"""What the autograd engine knows: the running backward pass, saved tensors, hooks and edges."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel


def backward_keeps_graph() -> bool:
    """Whether the running backward pass was started with ``retain_graph=True``."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def backward_has_inputs() -> bool:
    """Whether the running backward pass is asked for the gradients of certain tensors."""
    return not torch.autograd._is_checkpoint_valid()  # type: ignore[no-untyped-call]


def backward_id() -> int:
    """A number that tells the running backward pass from all others."""
    return torch._C._current_graph_task_id()


def inside_backward() -> bool:
    return backward_id() != -1


def after_backward(callback: Callable[[], None]) -> None:
    """Call this once the running backward pass has ended, before it returns."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def take_saved_tensors(context: Any) -> list[torch.Tensor]:
    """The tensors saved on an autograd ``context``, which gives up its own hold on them."""
    saved = list(context.saved_tensors)
    context.maybe_clear_saved_tensors()
    return saved


def version_of(tensor: torch.Tensor) -> int:
    """How often a tensor has been written in place."""
    return tensor._version


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor that autograd knows this one to be a view of."""
    return tensor._base


def hooks_of(tensor: torch.Tensor) -> dict[Any, Callable[..., Any]]:
    """The table of a tensor's gradient hooks, which stays in force after the tensor is gone."""
    tensor.register_hook(lambda gradient: None).remove()  # type: ignore[no-untyped-call]
    hooks: Any = tensor._backward_hooks
    return hooks  # type: ignore[no-any-return]


def absent_gradient(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Zeros that take no memory."""
    return torch._efficientzerotensor(shape, dtype=dtype, device=device)


def is_absent(gradient: torch.Tensor | None) -> bool:
    return gradient is None or gradient._is_zerotensor()


def inside_ddp() -> bool:
    """Whether the forward pass of a ``DistributedDataParallel`` is running."""
    return DistributedDataParallel._get_active_ddp_module() is not None  # type: ignore[no-untyped-call]


def upstream_tensors(tensors: Sequence[Any]) -> dict[int, tuple[int, ...]]:
    """For each of ``tensors``, by position, the others into which its gradient flows."""
    nodes = {n: x.grad_fn for n, x in enumerate(tensors) if torch.is_tensor(x) and x.grad_fn}
    if len(nodes) < 2:
        return {}
    own = {(node, tensors[n].output_nr): frozenset([n]) for n, node in nodes.items()}
    reached: dict[Any, frozenset[int]] = {None: frozenset()}
    stack: list[Any] = list(nodes.values())
    while stack:
        edges = stack[-1].next_functions
        if waiting := [node for node, _ in edges if node not in reached]:
            stack += waiting
        else:
            found = (reached[edge[0]].union(own.get(edge, ())) for edge in edges)
            reached[stack.pop()] = frozenset[int]().union(*found)
    return {n: tuple(sorted(reached[node])) for n, node in nodes.items() if reached[node]}
