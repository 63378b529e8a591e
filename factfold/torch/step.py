"""The module that `compile` returns."""

from collections.abc import Callable
from typing import Any, Self

from torch import nn

from .frontend import Entry, Planner
from .ranges.entry import OverRange, RangeEntry
from .ranges.report import RangePlan
from .report import StepPlan

_OWN_ATTRIBUTES = ("_entry", "_planner")
_SHARED_ATTRIBUTES = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")


class CompiledStep(nn.Module):
    """A module whose forward and backward pass together stay within a byte budget.

    It has the parameters, buffers, children, mode and attributes of the module that it was made
    from, under the same names, so optimizers and checkpoints work with either.
    """

    _entry: Entry
    _planner: Planner | OverRange

    def __init__(self, module: nn.Module, planner: Planner | OverRange) -> None:
        entry = (
            RangeEntry(module, planner)
            if isinstance(planner, OverRange)
            else Entry(module, planner, getattr(planner, "outputs", None))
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
        return self._entry.backend.plan

    @property
    def range_plan(self) -> RangePlan | None:
        """With ``dynamic_shapes``, the plans for the range of the latest call."""
        return self._entry.report if isinstance(self._entry, RangeEntry) else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module, first planning the step if no earlier plan covers these shapes."""
        return self._entry.run(args, kwargs)

    def prepare(self, *args: Any, **kwargs: Any) -> StepPlan:
        """Plan the step for these arguments and return the plan, without running the step."""
        return self._entry.prepare(args, kwargs).report()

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
        if name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self.original, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.original, self._planner)
