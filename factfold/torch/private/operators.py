"""What operators declare, and what they allocate."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

FUNCTIONAL_BATCH_NORM = torch.ops.aten._native_batch_norm_legit_functional.default
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default


@dataclass(frozen=True)
class Schema:
    """What an operator's declaration says about one call of it."""

    arguments: Mapping[str, Any]
    written: tuple[Any, ...]
    random: bool


def schema_of(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Schema | None:
    """The declaration of ``target`` bound to these arguments, or None if it has none."""
    if not isinstance(target, torch._ops.OpOverload):
        return None
    declared = target._schema.arguments
    bound = {a.name: a.default_value for a in declared if a.has_default_value()}
    bound |= {a.name: value for a, value in zip(declared, args, strict=False)} | dict(kwargs)
    written = tuple(bound.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write)
    return Schema(bound, written, torch.Tag.nondeterministic_seeded in target.tags)


def storage_key(tensor: torch.Tensor) -> int:
    """A number that two live tensors, real or traced, share exactly if they share a storage."""
    return int(tensor.untyped_storage()._cdata)


def allocations_during(run: Callable[[], object], device: torch.device) -> list[int]:
    """The sizes that ``run`` allocates (positive) and frees (negative) on ``device``, in order.

    The legacy profiler belongs to one thread, so in a fresh thread it works even while the
    caller is being profiled.
    """
    state = torch._C._profiler.ProfilerState.CPU
    extras = torch._C._profiler._ExperimentalConfig()
    config = torch._C._profiler.ProfilerConfig(state, False, True, False, False, False, extras)
    was_collecting = gc.isenabled()
    gc.disable()  # Garbage freed meanwhile would hide part of the peak.
    torch._C._autograd._enable_profiler_legacy(config)
    try:
        run()
    finally:
        threads: Any = torch._C._autograd._disable_profiler_legacy()
        if was_collecting:
            gc.enable()
    return [
        event.cpu_memory_usage() if device.type == "cpu" else event.cuda_memory_usage()
        for events in threads
        for event in events
        if event.kind() == "memory_alloc"
    ]
