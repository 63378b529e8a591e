"""The way in through Dynamo, which turns Python into graphs and guards what it assumed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from factfold.ir import FactfoldError

from .capture import Capture
from .errors import CaptureError
from .executable import Executable
from .outputs import OutputNames, rebuild, select
from .private.dynamo import (
    CAPTURE_LIMIT,
    CaptureLimitError,
    TracingError,
    backend_error,
    dispatch_modes_lifted,
    dispatch_modes_restored,
    dynamo_settings,
    tracing_whole_graph,
)
from .private.joint import trace_joint
from .report import StepPlan


class Choice(NamedTuple):
    """The report on one call's plan, the code that follows that plan, and its symbols' values."""

    report: Callable[[], StepPlan]
    executable: Executable
    symbols: Mapping[str, int] = {}


# Given a capture, a planner returns the function from its symbols' values to the choice for them.
Planner = Callable[[Capture], Callable[[tuple[int, ...]], Choice]]


class Captured(NamedTuple):
    """What a call would run: its capture, inputs, symbols' values and the way to its plan."""

    capture: Capture
    inputs: tuple[Any, ...]
    sizes: tuple[int, ...]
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
        try:
            trace = trace_joint(graph, example_inputs)
        except NotImplementedError as error:
            raise CaptureError(
                f"cannot plan the step ({error}): move that code out of the compiled module"
            ) from error
        capture = Capture(trace)
        # Planning waits for the first call, when the compiler's fake tensors are out of the way.
        chooser = cache(lambda: self.planner(capture))

        def run(inputs: list[Any]) -> list[Any]:
            sizes, request = capture.sizes(inputs), _request.get()
            if request.stop_before_running:
                raise _Stopped(Captured(capture, (*inputs,), sizes, lambda: chooser()(sizes)))
            choice = self.latest = chooser()(sizes)
            with dispatch_modes_restored(request.dispatch_modes):
                return choice.executable(inputs, choice.symbols)

        return trace.wrap(run)


class Entry:
    """Calls a module through a back end, sharing no state with any other compiled function."""

    def __init__(
        self, module: nn.Module, planner: Planner, outputs: OutputNames | None = None
    ) -> None:
        self.module, self.backend, self.outputs = module, Backend(planner), outputs
        # Dynamo keeps graphs, limits and the shapes seen so far by code object and by its name.
        name = f"planned_step_{next(_entry_numbers)}"
        function = FunctionType(_call.__code__.replace(co_name=name), _call.__globals__)
        self._compiled = torch.compile(function, backend=self.backend, fullgraph=True)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the module."""
        output = self._enter(args, kwargs, stop_before_running=False)
        return rebuild(output, self.outputs) if self.outputs else output

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Choice:
        """Plan this call, and run nothing."""
        choice = self.backend.latest = self.capture(args, kwargs).choose()
        return choice

    def capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Captured:
        """Trace this call unless an earlier trace covers it, and run nothing."""
        try:
            rebuild(self._enter(args, kwargs, stop_before_running=True), self.outputs or ())
        except _Stopped as stopped:
            captured: Captured = stopped.args[0]
            return captured
        raise CaptureError("the module computes no tensor, so there is nothing to plan")

    def _enter(self, args: Any, kwargs: Any, *, stop_before_running: bool) -> Any:
        with dispatch_modes_lifted() as modes, dynamo_settings(), _explained():
            token = _request.set(_Request(modes, stop_before_running))
            try:
                return self._compiled(self.module, args, kwargs, self.outputs)
            finally:
                _request.reset(token)


def _call(module: nn.Module, args: Any, kwargs: Any, outputs: OutputNames | None) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        raise CaptureError(
            "Dynamo is switched off, so the step would run eagerly and outside its budget: unset "
            "TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE and restore torch.compiler.set_stance, "
            "or call the plain module"
        )
    output = module(*args, **kwargs)
    if outputs is None or not torch.is_grad_enabled():
        return output
    return select(output, outputs, module.training)


@contextmanager
def _explained() -> Iterator[None]:
    """Turn Dynamo's failures into errors that say what they mean for the budget."""
    try:
        yield
    except CaptureLimitError as error:
        raise CaptureError(
            f"the step has been traced {CAPTURE_LIMIT} times, because a Python value that "
            "it reads keeps changing (TORCH_LOGS=recompiles names it): hold that value in a tensor"
        ) from error
    except TracingError as error:
        if isinstance(own := backend_error(error), FactfoldError):
            raise own from None
        cause = str(error).split("Set TORCHDYNAMO_VERBOSE")[0].strip()
        raise CaptureError(
            "cannot capture the step as one graph, and budgets do not add up across a graph "
            "break: rewrite the code named below, or move it out of the compiled module (a "
            f"data-dependent branch can often become torch.where)\n\n{cause}"
        ) from error
