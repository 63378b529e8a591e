"""`enable` and `disable`: a budget for a module that stays the same object."""

import warnings
from functools import cached_property, partial, update_wrapper
from itertools import islice
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.parameter import is_lazy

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
    planned.warn_if_bypassed()
    return module


def disable(module: Module) -> Module:
    """Undo `enable`, if the module is enabled, and return the module."""
    if not isinstance(module, nn.Module):
        raise UsageError(f"expected a torch.nn.Module, not {type(module).__name__}")
    if _ATTRIBUTE not in vars(module):
        return module
    planned: _PlannedForward = vars(module).pop(_ATTRIBUTE)
    if vars(module).get("forward") is planned:
        del vars(module)["forward"]
        if planned.replaced is not None:
            vars(module)["forward"] = planned.replaced
    if planned.module is module:  # A shallow copy shares it with its original.
        planned.planner = None  # A framework may have wrapped it since, and will go on calling it.
        planned.stop_watching()
        vars(planned).pop("step", None)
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

    module: nn.Module
    replaced: Any
    planner: Any  # None once the module is disabled.
    plain: Any  # Takes the module, and then the arguments of its ``forward``.

    def __init__(self, module: nn.Module, replaced: Any, planner: Any) -> None:
        self.__setstate__((module, replaced, planner))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = torch.compiler.is_dynamo_compiling()
        if self.planner is None or not torch.is_grad_enabled() or (is_traced and tracing_a_step()):
            return self.plain(self.module, *args, **kwargs)
        return (self._step_apart() if is_traced else self.step).forward(*args, **kwargs)

    def warn_if_bypassed(self) -> None:
        """Warn if a gradient arrives before the step is first used."""
        name = type(self.module).__name__

        def warn(_: torch.Tensor) -> None:
            warnings.warn(
                f"{name} is being trained without a call of its own step, so its budget does "
                "nothing: enable the module that is called",
                stacklevel=1,
            )

        trained = (p for p in self.module.parameters() if not is_lazy(p) and p.requires_grad)
        self._watches = [p.register_post_accumulate_grad_hook(warn) for p in islice(trained, 1)]  # type: ignore[no-untyped-call]

    def stop_watching(self) -> None:
        for handle in vars(self).pop("_watches", ()):
            handle.remove()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _step_apart(self) -> CompiledStep:
        return self.step

    @cached_property
    def step(self) -> CompiledStep:
        self.stop_watching()
        # Made on first use: while this is being copied or unpickled, the module is still empty.
        return CompiledStep(self.module, self.planner, self.plain)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.module, self.replaced, self.planner

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        module, replaced, planner = state
        own = MethodType(type(module).forward, module) if replaced is None else replaced
        update_wrapper(self, own, updated=())
        self.module, self.replaced, self.planner = module, replaced, planner
        is_method = isinstance(own, MethodType) and own.__self__ is module
        self.plain = own.__func__ if is_method else partial(_without_module, own)


def _without_module(forward: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return forward(*args, **kwargs)
