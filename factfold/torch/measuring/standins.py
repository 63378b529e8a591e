"""Running single operators on stand-in tensors, which have the real layouts but no real data."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import torch

from ..errors import CaptureError
from ..private.operators import schema_of
from ..programs import runtime
from ..programs.program import Call, Layout, Ref, map_leaves

Layouts: TypeAlias = Mapping[str, Layout]
# Given a function that runs the call and the device that it runs on, finds something out.
Probe: TypeAlias = Callable[[Callable[[], Any], torch.device], Any]


def kernel_settings() -> tuple[object, ...]:
    """The global settings that choose kernels, and with them workspaces."""
    backends = torch.backends
    return (
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        backends.mkldnn.enabled,
        backends.cudnn.enabled,
        backends.cudnn.benchmark,
        backends.cudnn.deterministic,
    )


@contextmanager
def probing(probe: Probe, store: dict[str, Any]) -> Iterator[Callable[[Call, Layouts], Any]]:
    """Yield a function that applies ``probe`` to a call, unless ``store`` has an equal call's."""
    settings = (torch.__version__, kernel_settings())

    def result_for(call: Call, layouts: Layouts) -> Any:
        arguments = _with_tensors(call, lambda name: _cut_out(call, layouts, name))
        key = repr((settings, call.operator_name, arguments, call.generator_state is not None))
        if key not in store:
            store[key] = worker.submit(_try, probe, call, layouts).result()
        return store[key]

    # A thread of its own is free of the caller's profiler, autocast and dispatch modes. It must
    # be told the caller's thread count, since oneDNN allocates scratch space for each thread.
    with ThreadPoolExecutor(max_workers=1, initializer=torch.init_num_threads) as worker:
        yield result_for


def run_without_data(call: Call, layouts: Layouts) -> Any:
    """What a view returns, as tensors that have layouts only."""
    meta = torch.device("meta")
    args, kwargs = _with_tensors(call, lambda name: _filled(replace(layouts[name], device=meta), 0))
    return call.target(*args, **kwargs)


def _with_tensors(call: Call, make: Callable[[str], Any]) -> Any:
    return map_leaves(
        (call.args, call.kwargs), lambda leaf: make(leaf.name) if isinstance(leaf, Ref) else leaf
    )


def _cut_out(call: Call, layouts: Layouts, name: str) -> Layout:
    """An argument's layout without the rest of its storage, unless the call copies all of that."""
    layout = layouts[name]
    has_gaps = any(layouts[r].storage_bytes > layouts[r].element_bytes for r in call.results)
    if has_gaps or "as_strided" in call.operator_name:
        return layout
    last = sum((size - 1) * step for size, step in zip(layout.shape, layout.strides, strict=True))
    extent = 0 if 0 in layout.shape else (last + 1) * layout.dtype.itemsize
    return replace(layout, offset=0, storage_bytes=extent)


def _try(probe: Probe, call: Call, layouts: Layouts) -> Any:
    """Probe with integers of 0, which are valid indices, or else of 1, which are divisors."""
    device, failures = call.device(layouts), []
    for integer in (0, 1):
        try:
            with torch.no_grad():
                return probe(_on_stand_ins(call, layouts, integer), device)
        except Exception as error:
            failures.append(f"{type(error).__name__}: {error}")
    raise CaptureError(
        f"cannot measure the memory of {call.operator_name} in {call.module or 'the module'}, "
        f"because it fails on stand-in tensors ({failures[0]}): if one operator is too large for "
        "the device, use a smaller batch; otherwise move this one out of the compiled module"
    )


def _on_stand_ins(call: Call, layouts: Layouts, integer: int) -> Callable[[], Any]:
    schema = schema_of(call.target, call.args, call.kwargs)
    bag_sizes = schema and schema.arguments.get("bag_size")  # Empty bags would be skipped.
    args, kwargs = _with_tensors(
        call,
        lambda name: _filled(
            _cut_out(call, layouts, name), 1 if Ref(name) == bag_sizes else integer
        ),
    )
    if call.generator_state is None:
        return partial(call.target, *args, **kwargs)
    device = call.device(layouts)
    state = runtime.generator_state(device)
    return partial(runtime.draw, device, state, True, call.target, *args, **kwargs)


def _filled(layout: Layout, integer: int) -> torch.Tensor:
    dtype = layout.dtype
    # A full mask selects the most; 0.5 is a valid probability, variance and divisor.
    is_real = dtype.is_floating_point or dtype.is_complex
    fill = 0.5 if is_real else True if dtype is torch.bool else integer
    count = layout.storage_bytes // dtype.itemsize
    storage = torch.full((count,), fill, dtype=dtype, device=layout.device)
    return storage.as_strided(layout.shape, layout.strides, layout.offset)
