"""The modes of the running thread: dispatch, autocast and autograd."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch.utils import _python_dispatch
from torch.utils.module_tracker import ModuleTracker


def real_tensors() -> AbstractContextManager[Any]:
    """Make real tensors for a while, though a trace is being recorded."""
    return _python_dispatch._disable_current_modes()


def without_autocast() -> AbstractContextManager[Any]:
    """Turn autocast off on every device: a captured graph already holds its casts."""
    return torch._C._DisableAutocast()


def backward_keeps_graph() -> bool:
    """Whether the running backward pass was started with ``retain_graph=True``."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def take_saved_tensors(context: Any) -> list[torch.Tensor]:
    """The tensors saved on an autograd ``context``, which gives up its own hold on them."""
    saved = list(context.saved_tensors)
    context.maybe_clear_saved_tensors()
    return saved


@contextmanager
def dispatch_modes_lifted() -> Iterator[list[Any]]:
    """Take the caller's dispatch modes off the stack: under one, Dynamo would run eagerly."""
    modes = [_python_dispatch._pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())]
    try:
        with _without_module_trackers() if modes else nullcontext():
            yield modes[::-1]
    finally:
        for mode in reversed(modes):
            _python_dispatch._push_mode(mode)


@contextmanager
def _without_module_trackers() -> Iterator[None]:
    """Set aside the global hooks of `FlopCounterMode`, which cannot be traced."""
    module = torch.nn.modules.module
    with ExitStack() as stack:
        for hooks in (module._global_forward_pre_hooks, module._global_forward_hooks):
            owners = {key: getattr(hook, "__self__", None) for key, hook in hooks.items()}
            kept = {key: hooks[key] for key in hooks if not isinstance(owners[key], ModuleTracker)}
            stack.enter_context(mock.patch.dict(hooks, kept, clear=True))
        yield


@contextmanager
def dispatch_modes_restored(modes: Sequence[Any]) -> Iterator[None]:
    """Put back, for a while, the modes that `dispatch_modes_lifted` took off."""
    for mode in modes:
        _python_dispatch._push_mode(mode)
    try:
        yield
    finally:
        for _ in modes:
            _python_dispatch._pop_mode()
