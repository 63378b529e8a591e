"""The two entry points for training within a budget."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from torch import nn
from torch.optim import Optimizer

from factfold.ir import Given, UsageError, as_facts
from factfold.rewrite import Pass

from .by_shape import ShapeByShape
from .diagnosis import refuse_wrappers
from .frontend import Backend
from .planning import Options
from .ranges.dimensions import DynamicShapes
from .ranges.entry import OverRange
from .step import CompiledStep


def compile(
    module: nn.Module,
    budget: int | str,
    *,
    passes: Sequence[Pass] = (),
    outputs: Sequence[str | int] | None = None,
    optimizer: Optimizer | None = None,
    tile: bool | None = None,
    keep: Sequence[Any] = (),
    discard: Sequence[Any] = (),
    max_runs: int | Mapping[Any, int] | None = None,
    dynamic_shapes: Any = None,
    given: Given = (),
    max_branches: int = 8,
    costs: Literal["model", "measured"] = "model",
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    cache: str | PathLike[str] | None = None,
    progress: Any = None,
) -> CompiledStep:
    """Return ``module`` with a forward and backward pass that allocate at most ``budget``.

    ``budget`` is bytes, text such as ``"2GiB"``, a share of the unplanned peak such as ``"50%"``,
    or ``"min"`` for the lowest peak found. It covers activations, gradients and kernel workspaces,
    but not what exists before the call, such as parameters. The first call at each input shape
    plans the step, and raises `CaptureError` or `BudgetError` rather than run outside the budget.

    ``passes`` rewrite the graph of the forward and backward pass before it is planned, as in
    `factfold.optimize`. ``outputs``, such as ``["loss"]``, names the members of the module's output
    that a call which records gradients keeps; the others need then never exist. An ``optimizer``
    steps each parameter inside the backward pass and frees its gradient, which rules out gradient
    accumulation and clipping by global norm.

    Large tensors are split into tiles if no plan fits otherwise; with ``tile=True`` wherever that
    is cheaper, and with ``tile=False`` never. Tiling reorders sums, which changes the last bits.

    ``keep`` and ``discard`` list module names and operators: what they compute is never
    rematerialized, or never saved for the backward pass. ``max_runs`` caps how often any operator
    runs, or maps such names to caps.

    With ``dynamic_shapes``, as ``torch.export`` takes it, the first call plans the whole range of
    its ``Dim``s and the facts ``given`` about them, with at most ``max_branches`` plans for each
    trace. Later calls only pick a plan, and a share is one of the range's highest unplanned peak.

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
    refuse_wrappers(module)
    options = Options(
        budget=budget,
        passes=passes,
        outputs=outputs,
        optimizer=optimizer,
        tile=tile,
        keep=keep,
        discard=discard,
        max_runs=max_runs,
        costs=costs,
        time_limit=time_limit,
        work_limit=work_limit,
        seed=seed,
        cache=cache,
        progress=progress,
    )
    plain = module.original if isinstance(module, CompiledStep) else module
    if dynamic_shapes is None:
        if as_facts(given):
            raise UsageError("given states facts about Dims: name those in dynamic_shapes")
        return CompiledStep(plain, ShapeByShape(options))
    if costs != "model":
        raise UsageError("measured times hold at one shape only: leave costs out for a range")
    dynamic = DynamicShapes(dynamic_shapes, given)
    return CompiledStep(plain, OverRange(options, dynamic, max_branches))


def backend(budget: int | str, **options: Any) -> Backend:
    """Return a back end for ``torch.compile(..., fullgraph=True)``, which plans shape by shape.

    It takes `compile`'s other options. Its ``plan`` is that of the latest call.
    """
    if options.get("outputs") is not None:
        raise UsageError(
            "a back end never sees the module's output, so it cannot take outputs=: use "
            "factfold.torch.enable, or return only the loss"
        )
    return Backend(ShapeByShape(Options(budget=budget, **options)))
