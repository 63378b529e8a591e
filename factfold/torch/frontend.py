"""The way in through Dynamo, which turns Python into graphs and guards what it assumed."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from .capture import Capture
from .dependent_outputs import gate_dependent_outputs
from .diagnosis import explained, warn_if_compiled_inside
from .errors import CaptureError
from .executable import Executable
from .outputs import OutputNames, rebuild, select
from .private.dynamo import (
    dispatch_modes_lifted,
    dispatch_modes_restored,
    dynamo_settings,
    guard_global_hooks,
    tracing_whole_graph,
)
from .private.joint import trace_joint
from .report import StepPlan, with_footprint_of
from .saved_traces import SavedTrace


class Choice(NamedTuple):
    """The report on one call's plan, the code that follows that plan, and its symbols' values."""

    report: Callable[[], StepPlan]
    executable: Executable
    symbols: Mapping[str, int] = {}


# Given a capture, a planner returns the function from a call's inputs to the choice for that call.
Planner = Callable[[Capture], Callable[[Sequence[Any]], Choice]]


class Captured(NamedTuple):
    """What a call would run: its capture, its inputs and the way to its plan."""

    capture: Capture
    inputs: tuple[Any, ...]
    choose: Callable[[], Choice]


@dataclass(frozen=True)
class _Request:
    """What the caller of a compiled function wants of the graph that runs inside it."""

    dispatch_modes: Sequence[Any] = ()
    stop_before_running: bool = False


class _Stopped(BaseException):
    """Carries a `Captured` out of a compiled function before that has had any effect."""


_request = ContextVar("request", default=_Request())  # noqa: B039 (immutable)
_entry_numbers = count()


class Backend:
    """A ``torch.compile`` back end that plans each graph. ``plan`` is that of the latest call."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.latest: Choice | None = None
        self.__name__ = "factfold"

    @property
    def plan(self) -> StepPlan | None:
        return self.latest and self.latest.report()

    def __call__(self, graph: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        if not tracing_whole_graph():
            raise CaptureError(
                "a graph break would split the step into pieces whose budgets do not add up: "
                "pass fullgraph=True to torch.compile, or use factfold.torch.compile"
            )
        guard_global_hooks()
        saved = SavedTrace.of(graph, example_inputs, getattr(self.planner, "files", None))
        try:
            trace = trace_joint(graph, example_inputs, saved.signature if saved else None)
        except NotImplementedError as error:
            raise CaptureError(
                f"cannot plan the step ({error}): move that code out of the compiled module"
            ) from error
        capture = Capture(trace, saved)
        # Planning waits for the first call, when the compiler's fake tensors are out of the way.
        chooser = cache(lambda: self.planner(capture))

        def run(inputs: list[Any]) -> list[Any]:
            request = _request.get()
            if request.stop_before_running:
                kept = tuple(inputs)
                raise _Stopped(Captured(capture, kept, lambda: chooser()(kept)))
            choice = self.latest = chooser()(inputs)
            with dispatch_modes_restored(request.dispatch_modes):
                return choice.executable(inputs, choice.symbols)

        call = trace.wrap(run)
        return lambda *inputs: gate_dependent_outputs(call(*inputs), trace.upstream)


class Entry:
    """Calls a module through a back end, sharing no state with any other compiled function.

    With ``forward``, it calls that function on the module instead.
    """

    def __init__(
        self,
        module: nn.Module,
        planner: Planner,
        outputs: OutputNames | None = None,
        forward: Callable[..., Any] | None = None,
    ) -> None:
        self.module, self.backend = module, Backend(planner)
        self.outputs, self.forward = outputs, forward
        # Dynamo keeps graphs, limits and the shapes seen so far by code object and by its name.
        name = f"planned_step_{next(_entry_numbers)}"
        function = FunctionType(_call.__code__.replace(co_name=name), _call.__globals__)
        self._compiled = torch.compile(function, backend=self.backend, fullgraph=True)

    @property
    def plan(self) -> StepPlan | None:
        """The plan of the latest call."""
        plan = self.backend.plan
        return plan and with_footprint_of(self.module, plan)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the module."""
        output = self._enter(args, kwargs, stop_before_running=False)
        return rebuild(output, self.outputs) if self.outputs else output

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepPlan:
        """Plan this call, and run nothing."""
        choice = self.backend.latest = self.capture(args, kwargs).choose()
        return with_footprint_of(self.module, choice.report())

    def capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Captured:
        """Trace this call unless an earlier trace covers it, and run nothing."""
        try:
            rebuild(self._enter(args, kwargs, stop_before_running=True), self.outputs or ())
        except _Stopped as stopped:
            captured: Captured = stopped.args[0]
            return captured
        raise CaptureError("the module computes no tensor, so there is nothing to plan")

    def _enter(self, args: Any, kwargs: Any, *, stop_before_running: bool) -> Any:
        if self.backend.latest is None:
            warn_if_compiled_inside(self.module)
        with dispatch_modes_lifted() as modes, dynamo_settings(), explained(self.module):
            token = _request.set(_Request(modes, stop_before_running))
            try:
                return self._compiled(self.module, args, kwargs, self.outputs, self.forward)
            finally:
                _request.reset(token)


def _call(
    module: nn.Module, args: Any, kwargs: Any, outputs: OutputNames | None, forward: Any
) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        raise CaptureError(
            "Dynamo is switched off, so the step would run eagerly and outside its budget: unset "
            "TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE and restore torch.compiler.set_stance, "
            "or call the plain module"
        )
    output = module(*args, **kwargs) if forward is None else forward(module, *args, **kwargs)
    if outputs is None or not torch.is_grad_enabled():
        return output
    return select(output, outputs, module.training)
