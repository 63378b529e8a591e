"""Saying in a few lines why a module cannot be captured, where, and what to do about it."""

import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from factfold.ir import FactfoldError

from .errors import CaptureError, warn_of_idle_compile
from .private.dynamo import (
    CAPTURE_LIMIT,
    CaptureLimitError,
    TracingError,
    backend_error,
    has_backward_hooks,
    is_compiled,
    traced_frames,
)

_MACHINERY = (Path(torch.__file__).parent, Path(__file__).parents[1])
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_LONGEST_REASON = 200

_ANY_BREAK = (
    "Rewrite that line, move it out of the module, or give the budget to a submodule that does "
    "not contain it."
)
# By a phrase of Dynamo's message.
_WAYS_OUT = {
    "observed exception": "The module raises here: call the plain module to see why.",
    "fake tensor call": "Call the plain module: if it fails too, the mistake is in this call.",
    "data-dependent": (
        "Compute both sides and choose with torch.where, or make the decision before the call. In "
        "a Hugging Face model, set any layerdrop of its config to 0."
    ),
    "`lock`": (
        "If this only sets something up on first use, as output_hidden_states does, call the plain "
        "module once with the same arguments beforehand."
    ),
    "generator": "Draw from the default generator, or draw before the call and pass the result in.",
    "`print`": "Remove the call, or return the value and print it after the step.",
    "retain_grad": "Call the plain module when you need that gradient.",
}


def refuse_wrappers(module: nn.Module) -> None:
    """Raise `CaptureError` if the module runs communication between its layers."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    sharded = (fsdp.FSDPModule, fsdp.FullyShardedDataParallel) if fsdp else ()
    for name, part in module.named_modules():
        if isinstance(part, DistributedDataParallel):
            reason = "is a DistributedDataParallel, whose communication cannot be traced"
            way_out = "Swap the two: DistributedDataParallel(factfold.torch.enable(model, budget))."
        elif isinstance(part, nn.DataParallel):
            reason = "is a DataParallel, which copies it to other devices on every call"
            way_out = "Use DistributedDataParallel(factfold.torch.enable(model, budget))."
        elif isinstance(part, sharded):
            reason = "is sharded by FSDP, which gathers parameters in hooks that cannot be traced"
            way_out = (
                "Leave FSDP out and use DistributedDataParallel(factfold.torch.enable(model, "
                "budget)), with ZeroRedundancyOptimizer to shard the optimizer's state."
            )
        else:
            continue
        raise _refusal(f"{name or 'the module'} {reason}", traceback.extract_stack(), way_out)


def warn_if_compiled_inside(module: nn.Module) -> None:
    if compiled := [name or "the module" for name, m in module.named_modules() if is_compiled(m)]:
        warn_of_idle_compile(f"on {compiled[0]}")


@contextmanager
def explained(module: nn.Module) -> Iterator[None]:
    """Turn Dynamo's failures into errors that say what they mean for the budget."""
    try:
        yield
    except CaptureLimitError as error:
        raise CaptureError(
            f"the step has been traced {CAPTURE_LIMIT} times, because a Python value that "
            "it reads keeps changing (TORCH_LOGS=recompiles names it): hold that value in a tensor"
        ) from error
    except (TracingError, RecursionError) as error:
        if isinstance(own := backend_error(error), FactfoldError):
            raise own from own.__cause__
        try:
            refuse_wrappers(module)
        except CaptureError as refusal:
            raise refusal from error
        raise _graph_break(module, error) from error


def _graph_break(module: nn.Module, error: Exception) -> CaptureError:
    text = str(backend_error(error) or error).strip() or repr(error)
    title, _, rest = text.partition("\n")
    if rest.lstrip().startswith("Explanation: "):
        title += ": " + rest.lstrip().removeprefix("Explanation: ").partition("\n")[0]
    said = text.partition("Hint:")[0].lower() + text.partition("debug context:")[2][:300].lower()
    way_out = next((way for phrase, way in _WAYS_OUT.items() if phrase in said), _ANY_BREAK)
    hooked = [name or "the module" for name, m in module.named_modules() if has_backward_hooks(m)]
    if "backward" in said and "hook" in said:
        title = f"{hooked[0] if hooked else 'every module'} has a backward hook"
        way_out = "Remove it. Hooks on parameters, from Tensor.register_hook, work."
    reason = "budgets do not add up across a graph break, and there is one here.\n  "
    reason += textwrap.shorten(title, _LONGEST_REASON)
    return _refusal(reason, [*traceback.extract_stack(), *traced_frames(error)], way_out)


def _refusal(reason: str, frames: Iterable[traceback.FrameSummary], way_out: str) -> CaptureError:
    return CaptureError(f"cannot capture the step: {reason}\n{located(frames)}{way_out}")


def located(frames: Iterable[traceback.FrameSummary]) -> str:
    """The innermost line of the user's own, and then that of a library if the fault lies there."""
    foreign = [frame for frame in frames if not _is_machinery(frame.filename)]
    own = [frame for frame in foreign if not _is_installed(frame.filename)]
    shown = {(f.filename, f.lineno): f for f in own[-1:] + foreign[-1:]}.values()
    return "".join(
        f'  File "{f.filename}", line {f.lineno}, in {f.name}\n'
        + (f"    {f.line.splitlines()[0]}\n" if f.line else "")
        for f in shown
    )


def _is_installed(file: str) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(Path(file).parts)


def _is_machinery(file: str) -> bool:
    """Whether a file is generated, or belongs to Python, PyTorch or factfold."""
    if file.startswith("<"):
        return not file.startswith(("<stdin", "<ipython", "<python-input"))
    is_standard = Path(file).is_relative_to(sysconfig.get_path("stdlib")) and not _is_installed(
        file
    )
    return is_standard or any(map(Path(file).is_relative_to, _MACHINERY))
