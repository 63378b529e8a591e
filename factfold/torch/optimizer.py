"""Stepping each parameter inside the backward pass, as soon as its gradient is finished."""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import Parameter, signature
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from factfold.ir import UsageError

from .private.autograd import after_backward, backward_id, inside_ddp
from .private.tracing import allocations_during, measuring_thread, storage_key

# Some optimizers, such as RAdam, take another path once they have warmed up.
_LATE_STEP = 1000


class UpdateMemory(NamedTuple):
    """The bytes of one parameter's update: scratch space, and the state that stays."""

    workspace: int
    state: int


_measured: dict[tuple[Any, ...], UpdateMemory] = {}


@dataclass(frozen=True)
class Updates:
    """The inputs of a step, by position, that an optimizer updates, and what each update needs."""

    optimizer: Optimizer
    memory: tuple[tuple[int, UpdateMemory], ...]

    def step_during_backward(self, parameters: Sequence[torch.Tensor]) -> None:
        """In the running backward pass, step each of these once autograd has its whole gradient."""
        groups, running = _groups(self.optimizer), backward_id()

        def step(parameter: torch.Tensor) -> None:
            if backward_id() != running:  # That pass failed, and never removed its hooks.
                remove_hooks()
            elif parameter.grad is not None:
                _step_alone(self.optimizer, groups[id(parameter)], parameter)
                parameter.grad = None
                # A fused update, or one through `.data`, would go unseen by a later reader.
                torch.autograd.graph.increment_version(parameter)

        def remove_hooks() -> None:
            while handles:
                handles.pop().remove()

        trained = (p for p in parameters if p.requires_grad)  # Some may have been frozen since.
        handles = [p.register_post_accumulate_grad_hook(step) for p in trained]  # type: ignore[no-untyped-call]
        after_backward(remove_hooks)


def check_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise UsageError(f"optimizer must be a torch.optim.Optimizer, not {optimizer!r}")
    if isinstance(getattr(optimizer, "optimizer", None), Optimizer):
        raise UsageError(
            f"a {type(optimizer).__name__} cannot step one parameter at a time: pass the "
            "optimizer that it wraps, its .optimizer"
        )
    closure = signature(type(optimizer).step).parameters.get("closure")
    if closure is not None and closure.default is Parameter.empty:
        raise UsageError(
            f"{type(optimizer).__name__} needs all the gradients at once: leave optimizer= out"
        )


def find_updates(
    optimizer: Optimizer, inputs: Sequence[Any], positions: Sequence[int], has_float16: bool
) -> Updates:
    """The updates of a call with these inputs, of which those at ``positions`` get gradients."""
    if inside_ddp():
        raise UsageError(
            "optimizer= would step each parameter before DistributedDataParallel has averaged its "
            "gradient: leave it out, and call optimizer.step() after backward"
        )
    groups = _groups(optimizer)
    owned = [n for n in positions if id(inputs[n]) in groups]
    if not owned:
        raise UsageError(
            "optimizer= holds none of the parameters that this call trains: make it from the "
            "module's parameters as they are now"
        )
    if has_float16 and any(inputs[n].dtype is not torch.float16 for n in owned):
        raise UsageError(
            "with mixed float16, optimizer= would step on gradients before a GradScaler can "
            "unscale them: use bfloat16, or leave it out"
        )
    _refuse_aliases(inputs, owned)
    paths = {id(group): _code_path(group) for group in optimizer.param_groups}
    memory = []
    for position in owned:
        parameter = inputs[position]
        group = groups[id(parameter)]
        kind = (parameter.shape, parameter.stride(), parameter.dtype, parameter.device)
        key = (type(optimizer), paths[id(group)], kind)
        if key not in _measured:
            with measuring_thread() as worker:
                _measured[key] = worker.submit(_measure, optimizer, group, parameter).result()
        memory.append((position, _measured[key]))
    return Updates(optimizer, tuple(memory))


def _refuse_aliases(inputs: Sequence[Any], stepped: Sequence[int]) -> None:
    """An update waits for the readers of its parameter, but not of another tensor in its memory."""
    sharing = defaultdict[int, list[torch.Tensor]](list)
    for tensor in filter(torch.is_tensor, inputs):
        sharing[storage_key(tensor)].append(tensor)
    updated = {id(inputs[position]) for position in stepped}
    for tensors in (group for group in sharing.values() if len(group) > 1):
        end = updated_end = 0
        for tensor in sorted(tensors, key=_byte_span):
            start, stop = _byte_span(tensor)
            if start < min(stop, end if id(tensor) in updated else updated_end):
                raise UsageError(
                    f"a tensor of shape {list(tensor.shape)} shares memory with another, so "
                    "optimizer= would change one while the backward pass still reads the other: "
                    "tie weights by using one Parameter twice, not through .data, and take views "
                    "of it inside the module"
                )
            end = max(end, stop)
            if id(tensor) in updated:
                updated_end = max(updated_end, stop)


def _byte_span(tensor: torch.Tensor) -> tuple[int, int]:
    """Where in its storage a tensor starts and stops."""
    start, steps = int(tensor.storage_offset()), zip(tensor.shape, tensor.stride(), strict=True)
    count = tensor.numel() and 1 + sum((extent - 1) * stride for extent, stride in steps)
    return start * tensor.itemsize, (start + count) * tensor.itemsize


def _groups(optimizer: Optimizer) -> dict[int, dict[str, Any]]:
    return {id(p): group for group in optimizer.param_groups for p in group["params"]}


def _code_path(group: dict[str, Any]) -> tuple[object, ...]:
    """What in a group's options can change which tensors an update makes."""
    switches = ((k, v) for k, v in group.items() if isinstance(v, int | float | str | None))
    return tuple((k, bool(v) if isinstance(v, float) else v) for k, v in switches)


def _step_alone(optimizer: Optimizer, group: dict[str, Any], parameter: torch.Tensor) -> None:
    groups, parameters = optimizer.param_groups, group["params"]
    optimizer.param_groups, group["params"] = [group], [parameter]
    try:
        optimizer.step()
    finally:
        optimizer.param_groups, group["params"] = groups, parameters


def _measure(optimizer: Optimizer, group: dict[str, Any], like: torch.Tensor) -> UpdateMemory:
    """Step a stand-in twice, by a twin of the optimizer that has none of its state and hooks."""
    twin = object.__new__(type(optimizer))
    for name, value in vars(optimizer).items():
        if name != "step":  # A scheduler puts a wrapper there, which leads to the original.
            vars(twin)[name] = OrderedDict() if name.endswith("_hooks") else value
    twin.state = defaultdict(dict)
    parameter = torch.full_like(like, 0.5, requires_grad=True)
    parameter.grad = torch.full_like(like, 0.5)

    def levels() -> list[int]:
        changes = allocations_during(lambda: _step_alone(twin, dict(group), parameter), like.device)
        return list(accumulate(changes, initial=0))

    first, state = levels(), twin.state[parameter]
    if "step" in state:
        state["step"] += _LATE_STEP
    state_bytes = sum(value.nbytes for value in state.values() if torch.is_tensor(value))
    return UpdateMemory(max(max(first) - first[-1], *levels()), state_bytes)
