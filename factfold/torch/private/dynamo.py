"""Dynamo's settings, errors and state."""

import logging
import warnings
from functools import cache
from typing import Any

import torch
import torch._dynamo
from torch._dynamo import exc as dynamo_errors
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext

CAPTURE_LIMIT = 64
CaptureLimitError = dynamo_errors.FailOnRecompileLimitHit
TracingError = dynamo_errors.TorchDynamoException

_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
_ADDED_BY_TRANSFORMERS = ("info_once", "warning_once", "warning_advice")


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
