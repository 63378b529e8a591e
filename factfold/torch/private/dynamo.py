"""Dynamo's settings and errors, its marks for sizes that vary, and the running thread's modes."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._dynamo import exc as dynamo_errors
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext
from torch.export import Dim
from torch.export.dynamic_shapes import _DerivedDim, _DimHint, _DimHintType
from torch.utils import _python_dispatch, _pytree
from torch.utils.module_tracker import ModuleTracker

CAPTURE_LIMIT = 64
CaptureLimitError = dynamo_errors.FailOnRecompileLimitHit
TracingError = dynamo_errors.TorchDynamoException

_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
_ADDED_BY_TRANSFORMERS = ("info_once", "warning_once", "warning_advice")

map_tree = _pytree.tree_map

_MARKS = ("_dynamo_weak_dynamic_indices", "_has_dynamo_dim_marking")


def tracing_whole_graph() -> bool:
    """Whether the running compilation was started with ``fullgraph=True``."""
    return TracingContext.try_get() is not None and InstructionTranslator.current_tx().one_graph


def dynamo_settings() -> Any:
    """Settings under which a compiled step follows its module; they hold in this thread only."""
    return _settings(frozenset(torch._dynamo.config.ignore_logging_functions | _messengers()))


@cache  # Each patch leaves a context variable behind for good, and one can be entered many times.
def _settings(ignored: frozenset[Any]) -> Any:
    return torch._dynamo.config.patch(
        recompile_limit=CAPTURE_LIMIT,
        accumulated_recompile_limit=1 << 30,
        suppress_errors=False,
        skip_nnmodule_hook_guards=False,
        specialize_float=True,
        allow_rnn=True,
        ignore_logging_functions=set(ignored),
    )


def _messengers() -> set[Any]:
    """Functions that only log or warn. Library models call them, and each would break the graph."""
    methods = vars(logging.Logger)
    return {
        warnings.warn,
        *(getattr(logging, name) for name in _LOGGING),
        *(methods[name] for name in _LOGGING + _ADDED_BY_TRANSFORMERS if name in methods),
    }


def backend_error(error: Exception) -> Exception | None:
    """What a back end raised, if ``error`` is Dynamo's wrapper around that."""
    wraps = isinstance(error, dynamo_errors.BackendCompilerFailed)
    return getattr(error, "inner_exception", None) if wraps else None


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
