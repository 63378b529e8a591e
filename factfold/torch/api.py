"""The two entry points for training within a budget."""

from os import PathLike
from typing import Any, Literal

from torch import nn

from factfold.ir import UsageError

from .frontend import Backend
from .planning.by_shape import Options, ShapeByShape
from .step import CompiledStep


def compile(
    module: nn.Module,
    budget: int | str,
    *,
    costs: Literal["model", "measured"] = "model",
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    cache: str | PathLike[str] | None = None,
    progress: Any = None,
) -> CompiledStep:
    """Return ``module`` with a forward and backward pass that allocate at most ``budget``.

    ``budget`` is bytes, text such as ``"2GiB"``, or a share of the unplanned peak such as
    ``"50%"``. It covers activations, gradients and kernel workspaces, but not what exists before
    the call, such as parameters. The first call at each input shape plans the step, and raises
    `CaptureError` or `BudgetError` rather than run outside the budget.

    ``costs="measured"`` times each operator instead of modelling it. ``cache`` is a folder that
    keeps plans between runs. ``time_limit``, ``work_limit``, ``seed`` and ``progress`` go to
    `factfold.plan`.

    >>> import torch
    >>> layers = [layer for _ in range(8) for layer in (nn.Linear(16, 16), nn.Tanh())]
    >>> step = compile(nn.Sequential(*layers), budget="80%")
    >>> step(torch.ones(512, 16)).sum().backward()
    >>> step.plan.peak <= 0.8 * step.plan.unplanned_peak
    True
    """
    if not isinstance(module, nn.Module):
        raise UsageError(
            f"expected a torch.nn.Module, not {type(module).__name__}: wrap a function in one, or "
            "use torch.compile with factfold.torch.backend"
        )
    options = Options(
        budget=budget,
        costs=costs,
        time_limit=time_limit,
        work_limit=work_limit,
        seed=seed,
        cache=cache,
        progress=progress,
    )
    plain = module.original if isinstance(module, CompiledStep) else module
    return CompiledStep(plain, ShapeByShape(options))


def backend(budget: int | str, **options: Any) -> Backend:
    """Return a back end for ``torch.compile(..., fullgraph=True)``, with `compile`'s options.

    Its ``plan`` is that of the latest call.
    """
    return Backend(ShapeByShape(Options(budget=budget, **options)))
