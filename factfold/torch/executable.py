"""Running generated code as a chain of nodes in PyTorch's autograd graph.

There is one node for each stretch of the backward pass, linked to the next by an empty tensor. So
autograd stores the gradients of a stretch, and fires their hooks, before the next one runs.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from factfold.ir import UsageError

from . import kernels
from .capture import Step
from .codegen import Code
from .private.autograd import (
    backward_keeps_graph,
    inside_backward,
    is_absent,
    take_saved_tensors,
    version_of,
)
from .private.dynamo import without_autocast
from .tensors import axis_order, tensor_type_of


class Executable:
    """A schedule of a step's nodes, ready to run at any shape that the step covers."""

    def __init__(self, step: Step, schedule: Sequence[str]) -> None:
        self.step = step
        self.code = Code(step, schedule)
        tangents = {n: step.graph.value(name) for n, name in step.tangents.items()}
        self.tangent_orders = {n: axis_order(tensor_type_of(v)) for n, v in tangents.items()}

    def __call__(self, inputs: Sequence[Any], symbols: Mapping[str, int]) -> list[Any]:
        """Run the forward pass; the results lead autograd to the backward pass."""
        with torch.no_grad():
            results, saved = self.code.forward(inputs, symbols)
        if not self.code.stretches:
            return list(results)
        backward, link = _BackwardPass(self, inputs, symbols), None
        first, *later = ([inputs[n] for n in stretch.delivers] for stretch in self.code.stretches)
        for sources in reversed(later):
            link = _LaterStretch.apply(backward, link, *sources)  # type: ignore[no-untyped-call]
        made = (backward, results, saved)
        return list(_FirstStretch.apply(made, link, *first))  # type: ignore[no-untyped-call]


class _BackwardPass:
    """The state that the nodes of one call share."""

    def __init__(
        self, executable: Executable, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> None:
        self.executable, self._symbols = executable, symbols
        step, stretches = executable.step, executable.code.stretches
        self._stepped = [inputs[position] for position in step.updated]
        self._is_nested = inside_backward()
        # Autograd checks saved tensors only as the first stretch starts; a hook comes later.
        self._read = deque(
            [(n, inputs[n], version_of(inputs[n])) for n in stretch.reads] for stretch in stretches
        )
        self._stretches: Iterator[list[Any]] = iter(())
        self._links: deque[torch.Tensor | None] = deque([None])

    def link_for(self, source: torch.Tensor) -> torch.Tensor:
        """A tensor that leads to a stretch. Its device keeps that on the thread of the others."""
        link = torch.empty(0, dtype=torch.float32, device=source.device)
        self._links.appendleft(link)
        return link.detach()

    def start(self, saved: list[torch.Tensor], arrived: list[Any]) -> None:
        if torch.is_grad_enabled() or backward_keeps_graph():
            raise UsageError(
                "a planned step frees tensors as its backward pass goes, so retain_graph=True and "
                "create_graph=True would break the budget: add the losses up and call backward "
                "once, or run the step again for each"
            )
        if self._stepped and self._is_nested:
            raise UsageError(
                "under a reentrant checkpoint each call has a backward pass of its own, so "
                "optimizer= could step on part of a gradient: take the checkpoint away, or pass "
                "use_reentrant=False"
            )
        orders = self.executable.tangent_orders
        tangents = {n: _take_tangent(arrived, n, order) for n, order in orders.items()}
        code = self.executable.code.backward(
            frozenset(n for n, tangent in tangents.items() if tangent is not None)
        )
        self._stretches = code(saved, list(tangents.values()), self._symbols)
        if updates := self.executable.step.updates:
            updates.step_during_backward(self._stepped)

    def run_stretch(self) -> tuple[Any, ...]:
        """Return the gradients of the next node's arguments."""
        self._check_unchanged()
        with without_autocast():
            finished = next(self._stretches)
        gradients = (None, self._links.popleft(), *finished)
        finished.clear()
        if not self._links:
            self._stretches = iter(())
        return gradients

    def _check_unchanged(self) -> None:
        for position, tensor, version in self._read.popleft():
            if version_of(tensor) != version:
                raise UsageError(
                    f"{self.executable.step.input_names[position]} was changed in place while the "
                    "backward pass still had to read it: let a gradient hook change only its own "
                    "parameter, or make the change after backward"
                )


class _FirstStretch(torch.autograd.Function):
    boxed_grads_call = True  # The tangents come as a list, so that a replaced one can be freed.

    @staticmethod
    def forward(ctx: Any, made: tuple[_BackwardPass, list[Any], list[Any]], *_: Any) -> Any:
        ctx.backward_pass, results, saved = made
        # Autograd forbids writes to a view that a function returns; a detached view allows them.
        results = [r.detach() if torch.is_tensor(r) else r for r in results]
        tangents = ctx.backward_pass.executable.step.tangents
        constant = [r for n, r in enumerate(results) if n not in tangents and torch.is_tensor(r)]
        ctx.mark_non_differentiable(*constant)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, arrived: list[Any]) -> Any:
        ctx.backward_pass.start(take_saved_tensors(ctx), arrived)
        return ctx.backward_pass.run_stretch()


class _LaterStretch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backward_pass: _BackwardPass, _: Any, *sources: torch.Tensor) -> Any:
        ctx.backward_pass = backward_pass
        return backward_pass.link_for(sources[0])

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, _: Any) -> Any:
        return ctx.backward_pass.run_stretch()


def _take_tangent(arrived: list[Any], position: int, order: tuple[int, ...]) -> torch.Tensor | None:
    """The tangent of a result in the layout that was traced; None if the loss does not use it."""
    tangent: torch.Tensor = arrived[position]
    arrived[position] = None
    if is_absent(tangent):
        return None
    if tangent.storage_offset() == 0 and tangent.permute(order).is_contiguous():
        return tangent.detach()  # A gate takes it as a sign if the one that arrived stays alive.
    return kernels.copy_in_order(tangent, order)
