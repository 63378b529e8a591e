"""Refusing to show part of a gradient as the whole.

If one output of a step is computed from another, the gradient between them flows inside the step,
where a hook, ``retain_grad`` or ``autograd.grad`` cannot see it. Each dependent output therefore
passes through a gate, which raises if its gradient comes by while any of those is waiting for it.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch

from factfold.ir import UsageError

from .private.autograd import (
    absent_gradient,
    after_backward,
    backward_has_inputs,
    base_of,
    hooks_of,
    is_absent,
)
from .private.tracing import storage_key


def gate_dependent_outputs(outputs: Sequence[Any], upstream: Mapping[int, Sequence[int]]) -> Any:
    """The outputs, gated. ``upstream`` has for each, by position, those that it is made from."""
    if not upstream:
        return outputs
    gated, watches = list(outputs), dict[int, _Watch]()
    storages = [storage_key(output) for output in outputs if torch.is_tensor(output)]
    # An output has more upstream of it than any of those has.
    for position in sorted(upstream, key=lambda position: len(upstream[position])):
        output = outputs[position]
        hidden = [
            n for n in upstream[position] if gated[n].grad_fn and base_of(output) is not gated[n]
        ]
        if hidden and output.requires_grad:
            watches |= {n: _Watch(gated[n]) for n in hidden if n not in watches}
            gated[position] = _Gate.apply(  # type: ignore[no-untyped-call]
                [watches[n] for n in hidden],
                storages.count(storage_key(output)) > 1,
                output,
                *(gated[n] for n in hidden),
            )
    return gated


class _Watch:
    """Finds out who wants the gradient of one output, without keeping that alive."""

    def __init__(self, output: torch.Tensor) -> None:
        self._output, self._hooks = weakref.ref(output), hooks_of(output)
        self._kind = output.shape, output.dtype, output.device
        self._is_baited = False

    def check(self) -> torch.Tensor | None:
        """Raise if the gradient is wanted, now or as the pass ends. Returns what to send to it."""
        if self._is_baited:
            return None
        output = self._output()
        if self._hooks:
            self._refuse("a hook")
        if output is not None and output.retains_grad:
            self._refuse("retain_grad")
        if not backward_has_inputs():
            return None
        # The engine does not tell what `autograd.grad` asks for, but it keeps those gradients.
        self._is_baited, self._hooks[id(self)] = True, self._bait
        return absent_gradient(*self._kind)

    def _bait(self, gradient: torch.Tensor) -> torch.Tensor:
        self._hooks.clear()
        bait = gradient.detach()
        kept = weakref.ref(gradient), weakref.ref(bait)  # It takes one or the other.

        def check() -> None:
            if any(each() is not None for each in kept):
                self._refuse("autograd.grad")

        after_backward(check)
        return bait

    def _refuse(self, wish: str) -> NoReturn:
        raise UsageError(
            f"{wish} on the output of shape {list(self._kind[0])} would miss the gradient that "
            "flows into it from another output, inside the planned step: compile the parts before "
            "and after it as two steps, or call the plain module"
        )


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, watches: list[_Watch], is_aliased: bool, output: torch.Tensor, *_: torch.Tensor
    ) -> torch.Tensor:
        ctx.watches = watches
        ctx.set_materialize_grads(False)
        # Detaching allows writes in place, which autograd must go on seeing between aliases.
        return output if is_aliased else output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        if is_absent(gradient):
            return (None,) * (3 + len(ctx.watches))
        return None, None, gradient, *(watch.check() for watch in ctx.watches)
