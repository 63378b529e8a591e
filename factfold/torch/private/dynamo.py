"""Dynamo's settings and errors, its marks for sizes that vary, and the running thread's modes."""

from __future__ import annotations

import logging
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._dynamo import exc as dynamo_errors
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator, InstructionTranslatorBase
from torch._dynamo.variables.functions import (
    SkipFunctionVariable,
    UserFunctionVariable,
    WrapperUserFunctionVariable,
)
from torch._dynamo.variables.higher_order_ops import CheckpointHigherOrderVariable
from torch._guards import TracingContext
from torch._higher_order_ops.wrap import TagActivationCheckpoint
from torch.export import Dim
from torch.export.dynamic_shapes import _DerivedDim, _DimHint, _DimHintType
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _python_dispatch, _pytree
from torch.utils.checkpoint import checkpoint_sequential
from torch.utils.module_tracker import ModuleTracker

from ..errors import warn_of_idle_compile

CAPTURE_LIMIT = 64
CaptureLimitError = dynamo_errors.FailOnRecompileLimitHit
TracingError = dynamo_errors.TorchDynamoException

_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
_ADDED_BY_TRANSFORMERS = ("info_once", "warning_once", "warning_advice")

map_tree = _pytree.tree_map

_MARKS = ("_dynamo_weak_dynamic_indices", "_has_dynamo_dim_marking")
_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")

_in_step = ContextVar("in_step", default=False)


def tracing_whole_graph() -> bool:
    """Whether the running compilation was started with ``fullgraph=True``."""
    return TracingContext.try_get() is not None and InstructionTranslator.current_tx().one_graph


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def tracing_a_step() -> bool:
    """In traced code, whether the trace is that of a planned step."""
    return _in_step.get()


@contextmanager
def dynamo_settings() -> Iterator[None]:
    """Settings under which a compiled step follows its module; they hold in this thread only."""
    _adapt_dynamo()
    token = _in_step.set(True)
    try:
        with _settings(frozenset(torch._dynamo.config.ignore_logging_functions | _messengers())):
            yield
    finally:
        _in_step.reset(token)


@cache
def _adapt_dynamo() -> None:
    """Change what Dynamo has no setting for. Outside a step, each method stays as it is."""
    _in_steps(CheckpointHigherOrderVariable, "call_function", _call_without_checkpoint)
    _in_steps(SkipFunctionVariable, "call_function", _call_skipped)
    _in_steps(WrapperUserFunctionVariable, "call_function", _call_wrapped)
    _in_steps(InstructionTranslatorBase, "inline_user_function_return", _inline_traceable)
    # A leaf made in the step changes no parameter's gradient. `trace_joint` refuses to return it.
    _in_steps(OutputGraph, "_check_requires_grad_intermediate_outputs", lambda *_: None)


def _in_steps(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    """Inside a step, call ``replacement`` with the original method and its arguments."""
    original = getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        if _in_step.get():
            return replacement(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, method)


def _call_without_checkpoint(_: Any, __: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """The planner decides what to rematerialize, and a plain call may have side effects."""
    own = TagActivationCheckpoint.divide_kwargs(kwargs)[1]  # type: ignore[no-untyped-call]
    return args[0].call_function(tx, list(args[1:]), own)


def _call_skipped(original: Any, function: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    if function.value is checkpoint_sequential:
        return _traced(_call_in_sequence).call_function(tx, args, kwargs)
    return original(function, tx, args, kwargs)


def _call_wrapped(original: Any, function: Any, *rest: Any) -> Any:
    if _is_compiled_function(function.wrapper_obj):
        warn_of_idle_compile(f"on {function.wrapper_obj.__name__}")
    return original(function, *rest)


def _inline_traceable(original: Any, tx: Any, function: Any, args: Any, *a: Any, **k: Any) -> Any:
    is_norm = getattr(function, "fn", None) is _BatchNorm.forward
    if is_norm and _averages_cumulatively(args[0].value):
        function = _traced(_cumulative_batch_norm)
    return original(tx, function, args, *a, **k)


def _traced(function: Any) -> Any:
    return UserFunctionVariable(function)


def _call_in_sequence(functions: Any, segments: int, input: Any, *_: Any, **__: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def _averages_cumulatively(norm: Any) -> bool:
    return bool(norm.momentum is None and norm.training and norm.track_running_stats)


def _cumulative_batch_norm(norm: Any, input: torch.Tensor) -> torch.Tensor:
    """Batch norm with ``momentum=None``, which keeps its count of batches in a tensor."""
    assert _averages_cumulatively(norm)  # Tracing this makes the guards.
    norm._check_input_dim(input)
    mean, variance = torch.zeros_like(norm.running_mean), torch.zeros_like(norm.running_var)
    output = torch.nn.functional.batch_norm(
        input, mean, variance, norm.weight, norm.bias, True, 1.0, norm.eps
    )
    share = norm.num_batches_tracked.add_(1).to(mean.dtype).reciprocal()
    norm.running_mean.lerp_(mean, share)
    norm.running_var.lerp_(variance, share)
    return output


def guard_global_hooks() -> None:
    """Have the running compilation trace again once the hooks on all modules change."""
    name = "torch.nn.modules.module"
    owner = InstructionTranslator.current_tx().import_source(name)
    for hooks in _HOOKS:
        install_guard(
            AttrSource(owner, f"_global_{hooks}").make_guard(GuardBuilder.SEQUENCE_LENGTH)
        )


def has_backward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks)


def has_hooks(module: torch.nn.Module) -> bool:
    return any(getattr(module, f"_{hooks}") for hooks in _HOOKS)


def has_global_hooks() -> bool:
    """Whether every module has hooks, other than those that `FlopCounterMode` adds."""
    tables = [getattr(torch.nn.modules.module, f"_global_{hooks}") for hooks in _HOOKS]
    return any(not _is_tracker(hook) for table in tables for hook in table.values())


def _is_tracker(hook: Any) -> bool:
    return isinstance(getattr(hook, "__self__", None), ModuleTracker)


def is_compiled(module: torch.nn.Module) -> bool:
    """Whether ``torch.compile`` has wrapped a module, or been applied to it in place."""
    is_wrapper = isinstance(module, torch._dynamo.eval_frame.OptimizedModule)
    return is_wrapper or module._compiled_call_impl is not None


def _is_compiled_function(function: Any) -> bool:
    return hasattr(function, "get_compiler_config")


def traced_frames(error: Exception) -> list[traceback.FrameSummary]:
    """The stack of the traced code at the place where Dynamo failed."""
    return list(getattr(error, "real_stack", None) or ())


@cache  # Each patch leaves a context variable behind for good, and one can be entered many times.
def _settings(ignored: frozenset[Any]) -> Any:
    return torch._dynamo.config.patch(
        recompile_limit=CAPTURE_LIMIT,
        accumulated_recompile_limit=1 << 30,
        suppress_errors=False,
        skip_nnmodule_hook_guards=False,
        specialize_float=True,
        allow_rnn=True,
        trace_autograd_ops=True,
        optimize_ddp=False,  # It would split the step into one graph for each bucket.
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
            kept = {key: hook for key, hook in hooks.items() if not _is_tracker(hook)}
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
