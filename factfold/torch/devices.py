"""What differs between devices: which can be measured, how they round, and what picks kernels."""

import warnings
from collections.abc import Iterable
from functools import cache

import torch

from factfold.ir import Node, Size, Term, as_size, known, times

from .errors import CaptureError

_CUDA_BLOCK = 512  # The caching allocator rounds every request up to this.


def block_size(device: str) -> int:
    """The unit in which the device's allocator hands out bytes."""
    return 1 if device == "cpu" else _CUDA_BLOCK


def allocated_bytes(requested: Size, device: str) -> Term:
    """What a request counts as. The rest of a cached block that serves it is fragmentation."""
    block, size = block_size(device), as_size(requested)
    if (number := known(size)) is not None:
        return as_size(-(-number // block) * block)
    return size if block == 1 else times((size + (block - 1)) // block, block)


def check_devices(nodes: Iterable[Node]) -> None:
    """Raise `CaptureError` unless the allocator's events can be recorded for all these nodes."""
    for node in nodes:
        kind = node.device.partition(":")[0]
        if kind not in ("cpu", "cuda"):
            raise CaptureError(
                f"{node.operator.name} in {node.attributes['module'] or 'the module'} runs on "
                f"{node.device}, whose memory cannot be measured: use the CPU, CUDA or ROCm"
            )
        if (
            kind == "cuda"
            and "convolution" in node.operator.name
            and torch.backends.cudnn.benchmark
        ):
            warnings.warn(
                "with torch.backends.cudnn.benchmark, each thread tries algorithms with scratch "
                "space outside the budget, and may pick one that was not measured: switch it off",
                stacklevel=2,
            )
            return


def kernel_settings() -> tuple[object, ...]:
    """The global settings that choose kernels, and with them workspaces."""
    backends, matmul = torch.backends, torch.backends.cuda.matmul
    precisions = (matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)  # type: ignore[attr-defined]
    return (
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        backends.mkldnn.enabled,
        backends.cudnn.enabled,
        backends.cudnn.benchmark,
        backends.cudnn.deterministic,
        *(each.fp32_precision for each in precisions),
        matmul.allow_fp16_reduced_precision_reduction,
        matmul.allow_bf16_reduced_precision_reduction,
    )


@cache
def hardware(device: str) -> str:
    """What tells one machine's kernels from another's."""
    if device == "cpu":
        return repr(sorted(torch.cpu.get_capabilities().items()))
    return f"{torch.cuda.get_device_name(device)}, cuDNN {torch.backends.cudnn.version()}"  # type: ignore[no-untyped-call]
