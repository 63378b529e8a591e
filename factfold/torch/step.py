"""The module that `compile` returns."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import nn

from factfold.ir import UsageError
from factfold.solver import Frontier

from .by_shape import ShapeByShape
from .errors import warn_of_idle_compile
from .frontend import Entry, Planner
from .private.dynamo import has_global_hooks, has_hooks, tracing_a_step
from .ranges.entry import OverRange, RangeEntry
from .ranges.report import RangePlan
from .report import StepPlan

_OWN_ATTRIBUTES = ("_entry", "_planner")
_CALL_ATTRIBUTES = ("forward", "_original_forward", "_compiled_call_impl")
_SHARED_ATTRIBUTES = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")


class CompiledStep(nn.Module):
    """A module whose forward and backward pass together stay within a byte budget.

    It has the parameters, buffers, children, mode and attributes of the module that it was made
    from, under the same names, so optimizers and checkpoints work with either.
    """

    _entry: Entry
    _planner: Planner | OverRange

    def __init__(
        self,
        module: nn.Module,
        planner: Planner | OverRange,
        forward: Callable[..., Any] | None = None,
    ) -> None:
        entry = (
            RangeEntry(module, planner, forward)
            if isinstance(planner, OverRange)
            else Entry(module, planner, getattr(planner, "outputs", None), forward)
        )
        super().__init__()
        vars(self).update({name: vars(module)[name] for name in _SHARED_ATTRIBUTES})
        vars(self).update(_entry=entry, _planner=planner)
        del vars(self)["training"]

    @property
    def original(self) -> nn.Module:
        """The plain module."""
        return self._entry.module

    @property
    def plan(self) -> StepPlan | None:
        """The plan of the latest call, or None before the first."""
        return self._entry.plan

    @property
    def range_plan(self) -> RangePlan | None:
        """With ``dynamic_shapes``, the plans for the range of the latest call."""
        return self._entry.report if isinstance(self._entry, RangeEntry) else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not has_global_hooks():
            return super().__call__(*args, **kwargs)
        # They run for the original, inside the step, and must not run for this module as well.
        if has_hooks(self):
            raise UsageError(
                "with global module hooks in force, a compiled step cannot have hooks of its own: "
                "register them on its .original, or use factfold.torch.enable"
            )
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module, first planning the step if no earlier plan covers these shapes."""
        if not torch.compiler.is_dynamo_compiling():
            return self._entry.run(args, kwargs)
        if tracing_a_step():  # The outer step's budget covers this one.
            return self.original(*args, **kwargs)
        return self._run_apart(args, kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _run_apart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        warn_of_idle_compile("around the module")
        return self._entry.run(args, kwargs)

    def prepare(self, *args: Any, **kwargs: Any) -> StepPlan:
        """Plan the step for these arguments and return the plan, without running the step."""
        return self._entry.prepare(args, kwargs)

    def frontier(
        self,
        *args: Any,
        budgets: Iterable[int | str] | None = None,
        points: int = 8,
        **kwargs: Any,
    ) -> Frontier:
        """Plan the step for these arguments at many budgets, from one trace, and run nothing.

        ``budgets`` and ``points`` are as in `factfold.frontier`. The step's own budget is unused.
        """
        options = getattr(self._planner, "options", None)
        if options is None:
            raise UsageError("frontier needs a step from factfold.torch.compile or enable")
        captured = self._entry.capture(args, kwargs)
        return ShapeByShape(options).frontier(captured, budgets, points)

    def train(self, mode: bool = True) -> Self:
        self.original.train(mode)
        return self

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        self.original.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.original._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self.original._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _OWN_ATTRIBUTES:
            raise AttributeError(name)
        return getattr(self.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Frameworks wrap a module's `forward`, and the wrapper leads back to this one's.
        if name in vars(self) or name in _CALL_ATTRIBUTES:
            super().__setattr__(name, value)
        else:
            setattr(self.original, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.original, self._planner, self._entry.forward)


def planner_of(step: CompiledStep) -> Planner | OverRange:
    return step._planner
