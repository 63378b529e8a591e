"""Running generated code as one node of PyTorch's autograd graph."""

from collections.abc import Sequence
from typing import Any

import torch

from factfold.ir import UsageError

from ..private.modes import backward_keeps_graph, take_saved_tensors, without_autocast
from ..programs import runtime
from ..programs.capture import Capture
from ..programs.program import Ref
from .codegen import generate_code


class Executable:
    """A schedule of a capture's calls, ready to run at any shape that the capture covers."""

    def __init__(self, capture: Capture, schedule: Sequence[str]) -> None:
        self.capture = capture
        self.code = generate_code(capture, schedule)
        self.influences = _influences(capture)

    def __call__(self, inputs: Sequence[Any], sizes: tuple[int, ...]) -> list[Any]:
        """Run the forward pass; the results lead autograd to the backward pass."""
        if not self.capture.tangents:
            with torch.no_grad():
                return list(self.code.forward(inputs, sizes)[0])
        # As in eager mode, autograd must not visit an input that gets no gradient.
        pairs = zip(inputs, self.capture.gradients, strict=True)
        inputs = [_detached(x) if g is None and _wants_gradient(x) else x for x, g in pairs]
        return list(_PlannedStep.apply(self, sizes, *inputs))  # type: ignore[no-untyped-call]


def _influences(capture: Capture) -> list[frozenset[int]]:
    """For each input, the positions of the results from which its gradient flows."""
    sources = {name: frozenset([position]) for position, name in capture.tangents.items()}
    nothing = frozenset[int]()
    for call in capture.program.calls:
        if merged := nothing.union(*(sources.get(name, nothing) for name in call.inputs)):
            sources |= dict.fromkeys(call.results, merged)
    # A gradient such as that of `round` is zeros that depend on no tangent.
    every = frozenset(capture.tangents)
    return [
        sources.get(g.name, every) if isinstance(g, Ref) else nothing for g in capture.gradients
    ]


class _PlannedStep(torch.autograd.Function):
    boxed_grads_call = True  # The tangents come as a list, so that a replaced one can be freed.

    @staticmethod
    def forward(ctx: Any, executable: Executable, sizes: tuple[int, ...], *inputs: Any) -> Any:
        results, saved = executable.code.forward(inputs, sizes)
        # Autograd forbids writes to a view that a function returns; a detached view allows them.
        results = [_detached(result) for result in results]
        tangents = executable.capture.tangents
        constant = [r for n, r in enumerate(results) if n not in tangents and torch.is_tensor(r)]
        ctx.mark_non_differentiable(*constant)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.executable, ctx.sizes = executable, sizes
        ctx.shapes = {position: results[position].shape for position in tangents}
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, arrived: list[Any]) -> Any:
        if torch.is_grad_enabled() or backward_keeps_graph():
            raise UsageError(
                "a planned step frees tensors as its backward pass goes, so retain_graph=True and "
                "create_graph=True would break the budget: add the losses up and call backward "
                "once, or run the step again for each"
            )
        executable: Executable = ctx.executable
        used = {position for position in ctx.shapes if arrived[position] is not None}
        with without_autocast():
            tangents = [_take_tangent(ctx, arrived, position) for position in ctx.shapes]
            gradients = executable.code.backward(take_saved_tensors(ctx), tangents, ctx.sizes)
        pairs = zip(gradients, executable.influences, strict=True)
        return None, None, *(gradient if used & sources else None for gradient, sources in pairs)


def _take_tangent(ctx: Any, arrived: list[Any], position: int) -> torch.Tensor:
    """The tangent of a result in the layout that was traced; zeros if the loss does not use it."""
    capture: Capture = ctx.executable.capture
    layout = capture.program.layouts[capture.tangents[position]]
    tangent: torch.Tensor | None = arrived[position]
    arrived[position] = None
    if tangent is None:
        shape, order = ctx.shapes[position], layout.order
        return torch.empty_permuted(shape, order, dtype=layout.dtype, device=layout.device).zero_()
    if tangent.storage_offset() == 0 and tangent.permute(layout.order).is_contiguous():
        return tangent
    return runtime.copy_in_order(tangent, layout.order)


def _wants_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value
