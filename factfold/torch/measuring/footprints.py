"""Measuring what each operator really allocates, one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf
from typing import Any

import torch

from ..private.operators import allocations_during
from ..programs import runtime
from ..programs.capture import BACKWARD_END
from ..programs.program import Call, Layout, Program, Ref, Size
from ..programs.reader import layout_of
from .standins import probing, run_without_data

_ACCELERATOR_BLOCK = 512  # The caching allocator rounds every request up to this.
_ALWAYS_MEASURED = 256 << 20  # So that an error can name a budget that will work.

_measured: dict[str, tuple[list[Layout | None], int]] = {}


@dataclass(frozen=True)
class Footprint:
    """The bytes of one run: the storage of each tensor returned, and scratch space on top."""

    results: tuple[Size, ...]  # 0 for a tensor that shares a storage.
    workspace: Size


def measure_footprints(program: Program, *, limit: int | None = None) -> dict[str, Footprint]:
    """The footprint of each call that runs a kernel, by name, in a step without symbols.

    Equal calls are measured once in a process. A large call whose tensors alone pass ``limit``
    bytes is left out: no plan can hold it, and trying it could exhaust memory.
    """
    most = inf if limit is None else max(limit, _ALWAYS_MEASURED)
    # Some kernels lay results out otherwise than was traced, which changes what their readers do.
    layouts, footprints = dict(program.layouts), {}
    with probing(_layouts_and_peak, _measured) as measure:
        for call in program.calls:
            fresh = [name for name in call.results if name not in program.bases]
            if program.is_view(call):
                if any(layouts[name] != program.layouts[name] for name in call.inputs):
                    layouts |= _by_name(call, _layouts(run_without_data(call, layouts)), layouts)
            elif call.target is not runtime.marker and _traced_bytes(program, call) <= most:
                returned, peak = measure(call, layouts)
                real = _by_name(call, returned, layouts)
                real = {name: real[name] for name in fresh if name in real}
                sizes = tuple(_allocated_bytes(real.get(name)) for name in call.results)
                footprints[call.name] = Footprint(sizes, max(0, peak - sum(sizes)))
                layouts |= real
    if program.calls[-1].name == BACKWARD_END:
        footprints[BACKWARD_END] = Footprint((), _largest_restrided_output(program, layouts))
    return footprints


def _traced_bytes(program: Program, call: Call) -> int:
    """The bytes of a call's arguments and results, less those that exist before the step."""
    owners = {program.owner(name) for name in call.inputs + call.results}
    return sum(program.layouts[name].storage_bytes for name in owners if name in program.producers)


def _layouts_and_peak(
    run: Callable[[], Any], device: torch.device
) -> tuple[list[Layout | None], int]:
    returned: list[Layout | None] = []
    changes = allocations_during(lambda: returned.extend(_layouts(run())), device)
    return returned, max(accumulate(changes, initial=0))


def _layouts(returned: Any) -> list[Layout | None]:
    results = returned if isinstance(returned, list | tuple) else [returned]
    return [layout_of(result) if torch.is_tensor(result) else None for result in results]


def _by_name(
    call: Call, returned: Sequence[Layout | None], traced: dict[str, Layout]
) -> dict[str, Layout]:
    pairs = zip(call.outputs, returned, strict=False)
    return {n: replace(real, device=traced[n].device) for n, real in pairs if n and real}


def _allocated_bytes(layout: Layout | None) -> int:
    if layout is None:
        return 0
    block = 1 if layout.device.type == "cpu" else _ACCELERATOR_BLOCK
    return int(-(-layout.storage_bytes // block) * block)


def _largest_restrided_output(program: Program, real: dict[str, Layout]) -> int:
    """Autograd copies, one after another, the gradients whose strides are not the traced ones."""
    names = [output.name for output in program.outputs if isinstance(output, Ref)]
    copied = (name for name in names if not real[name].has_strides_of(program.layouts[name]))
    return max((_allocated_bytes(real[name].packed()) for name in copied), default=0)
