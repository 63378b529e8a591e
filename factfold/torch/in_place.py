"""`enable` and `disable`: a budget for a module that stays the same object."""

from functools import partial, update_wrapper
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import nn

from factfold.ir import UsageError

from .api import compile
from .private.dynamo import tracing_a_step
from .step import CompiledStep, planner_of

Module = TypeVar("Module", bound=nn.Module)

_ATTRIBUTE = "_factfold_forward"
_ABSTRACT = (nn.Module.__module__, "lightning.pytorch.core.module", "pytorch_lightning.core.module")


def enable(module: Module, budget: int | str, **options: Any) -> Module:
    """Make ``module`` itself train within ``budget``, and return it. The options are `compile`'s.

    Its class and the signature of its ``forward`` stay, so training frameworks see no difference.
    Calls that record no gradients, such as evaluation and ``generate``, run as they did before.

    >>> model = enable(nn.Linear(16, 16), "1MiB")
    >>> model(torch.ones(8, 16)).sum().backward()
    >>> step_of(model).plan.peak <= 2**20
    True
    """
    if isinstance(module, CompiledStep):
        raise UsageError("this module is compiled already: enable its .original instead")
    planner = planner_of(compile(module, budget, **options))
    if type(module).forward.__module__ in _ABSTRACT and "forward" not in vars(module):
        raise UsageError(
            f"{type(module).__name__} has no forward of its own: enable the module inside it that "
            "the training step calls"
        )
    disable(module)
    planned = _PlannedForward(module, vars(module).get("forward"), planner)
    vars(module).update({"forward": planned, _ATTRIBUTE: planned})
    return module


def disable(module: Module) -> Module:
    """Undo `enable`, if the module is enabled, and return the module."""
    if not isinstance(module, nn.Module):
        raise UsageError(f"expected a torch.nn.Module, not {type(module).__name__}")
    planned = vars(module).pop(_ATTRIBUTE, None)
    if planned is not None:
        planned.step = None  # A framework may have wrapped it since, and will go on calling it.
        if vars(module).get("forward") is planned:
            del vars(module)["forward"]
            vars(module).update({} if planned.replaced is None else {"forward": planned.replaced})
    return module


def step_of(module: nn.Module) -> CompiledStep:
    """Return the step of an enabled module, for its ``plan``, ``prepare`` and ``frontier``."""
    planned = getattr(module, "__dict__", {}).get(_ATTRIBUTE)
    if planned is None:
        raise UsageError(f"this {type(module).__name__} is not enabled: call factfold.torch.enable")
    step: CompiledStep = planned.step
    return step


class _PlannedForward:
    """Stands in a module for its ``forward``. ``replaced`` is what stood there before, if anything.

    It is no method, since Accelerate would take a method's function and bind that anew.
    """

    def __init__(self, module: nn.Module, replaced: Any, planner: Any) -> None:
        self.__setstate__((module, replaced, planner))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_inside_step = torch.compiler.is_dynamo_compiling() and tracing_a_step()
        if is_inside_step or not torch.is_grad_enabled() or self.step is None:
            return self.plain(self.module, *args, **kwargs)
        return self.step.forward(*args, **kwargs)

    @property
    def step(self) -> CompiledStep | None:
        # Made on first use: while this is being copied or unpickled, the module is still empty.
        if self._step is None and self._planner is not None:
            self._step = CompiledStep(self.module, self._planner, self.plain)
        return self._step

    @step.setter
    def step(self, step: None) -> None:
        self._step, self._planner = step, None

    def __getstate__(self) -> tuple[Any, ...]:
        return self.module, self.replaced, self._planner

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        module, replaced, planner = state
        own = MethodType(type(module).forward, module) if replaced is None else replaced
        update_wrapper(self, own, updated=())
        self.module, self.replaced, self._planner = module, replaced, planner
        is_method = isinstance(own, MethodType) and own.__self__ is module
        self.plain: Any = own.__func__ if is_method else partial(_without_module, own)
        self._step: CompiledStep | None = None


def _without_module(forward: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return forward(*args, **kwargs)
