"""Running generated code as one node of PyTorch's autograd graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from factfold.ir import UsageError

from . import kernels
from .capture import Step
from .codegen import generate_code
from .private.dynamo import backward_keeps_graph, take_saved_tensors, without_autocast
from .tensors import axis_order, tensor_type_of, torch_dtype


class Executable:
    """A schedule of a step's nodes, ready to run at any shape that the step covers."""

    def __init__(self, step: Step, schedule: Sequence[str]) -> None:
        self.step = step
        self.code = generate_code(step, schedule)
        self.influences = _influences(step)
        kinds = {n: tensor_type_of(step.graph.value(name)) for n, name in step.tangents.items()}
        self.tangent_layouts = {n: (kind, axis_order(kind)) for n, kind in kinds.items()}

    def __call__(self, inputs: Sequence[Any], symbols: Mapping[str, int]) -> list[Any]:
        """Run the forward pass; the results lead autograd to the backward pass."""
        if not self.step.tangents:
            with torch.no_grad():
                return list(self.code.forward(inputs, symbols)[0])
        # As in eager mode, autograd must not visit an input that gets no gradient.
        pairs = zip(inputs, self.step.gradients, strict=True)
        inputs = [_detached(x) if g is None and _wants_gradient(x) else x for x, g in pairs]
        return list(_PlannedStep.apply(self, symbols, *inputs))  # type: ignore[no-untyped-call]


def _influences(step: Step) -> list[frozenset[int]]:
    """For each input, the positions of the results from which its gradient flows."""
    sources = {name: frozenset([position]) for position, name in step.tangents.items()}
    nothing = frozenset[int]()
    for node in step.graph.nodes:
        if merged := nothing.union(*(sources.get(value.name, nothing) for value in node.inputs)):
            sources |= dict.fromkeys((value.name for value in node.outputs), merged)
    # A gradient such as that of `round` is zeros that depend on no tangent.
    every = frozenset(step.tangents)
    return [nothing if g is None else sources.get(g.name, every) for g in step.gradients]


class _PlannedStep(torch.autograd.Function):
    boxed_grads_call = True  # The tangents come as a list, so that a replaced one can be freed.

    @staticmethod
    def forward(ctx: Any, executable: Executable, symbols: Any, *inputs: Any) -> Any:
        results, saved = executable.code.forward(inputs, symbols)
        # Autograd forbids writes to a view that a function returns; a detached view allows them.
        results = [_detached(result) for result in results]
        tangents = executable.step.tangents
        constant = [r for n, r in enumerate(results) if n not in tangents and torch.is_tensor(r)]
        ctx.mark_non_differentiable(*constant)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        ctx.executable, ctx.symbols = executable, symbols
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
            gradients = executable.code.backward(take_saved_tensors(ctx), tangents, ctx.symbols)
        pairs = zip(gradients, executable.influences, strict=True)
        return None, None, *(gradient if used & sources else None for gradient, sources in pairs)


def _take_tangent(ctx: Any, arrived: list[Any], position: int) -> torch.Tensor:
    """The tangent of a result in the layout that was traced; zeros if the loss does not use it."""
    kind, order = ctx.executable.tangent_layouts[position]
    tangent: torch.Tensor | None = arrived[position]
    arrived[position] = None
    if tangent is None:
        shape, dtype = ctx.shapes[position], torch_dtype(kind.dtype)
        return torch.empty_permuted(shape, order, dtype=dtype, device=kind.device).zero_()
    if tangent.storage_offset() == 0 and tangent.permute(order).is_contiguous():
        return tangent
    return kernels.copy_in_order(tangent, order)


def _wants_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value
