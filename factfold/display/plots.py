"""Plans, frontiers, arenas and regions as Matplotlib plots."""

from __future__ import annotations

from itertools import accumulate
from typing import TYPE_CHECKING, Any

from factfold.ir import UsageError, format_bytes
from factfold.solver import Frontier, Placement, Plan

from ..runtime import PlanTree, Regions
from .markup import clip

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_SIZE = (7.5, 3.2)
_BLUE, _ORANGE, _GREEN, _RED, _GREY = "#1f77b4", "#ff7f0e", "#2ca02c", "#cf222e", "#8c959f"
_MOST_LABELS = 60


def plot(shown: object, ax: Axes | None = None) -> Axes:
    """Draw a Plan, Frontier, Placement, PlanTree or its regions on ``ax``, or on a new figure.

    Returns the axes; ``plot(plan).figure.savefig("plan.pdf")`` saves the picture.
    """
    draw = _DRAWINGS.get(type(shown))
    if draw is None:
        raise UsageError(
            f"plot takes a Plan, Frontier, Placement or PlanTree, not {type(shown).__name__}"
        )
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=FIGURE_SIZE, layout="constrained")
    draw(shown, ax)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _unit(largest: int) -> tuple[str, int]:
    name = format_bytes(largest).split()[1]
    return name, 1024 ** "BKMGTP".index(name[0])


def _legend(ax: Axes, *handles: Any) -> None:
    ax.legend(*handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def _memory(plan: Plan, ax: Axes) -> None:
    name, unit = _unit(max(plan.budget, plan.unplanned_peak))
    memory = [held / unit for held in plan.memory]
    edges = [step - 0.5 for step in range(len(memory) + 1)]
    if memory:
        ax.fill_between(edges, [*memory, 0], step="post", color=_BLUE, alpha=0.25, linewidth=0)
        ax.step(edges, [*memory, memory[-1]], where="post", color=_BLUE, lw=1, label="in use")
    if tiled := _tiled_steps(plan):
        shaded = [held if step in tiled else 0 for step, held in enumerate(memory)]
        options = {"step": "post", "color": _GREEN, "alpha": 0.45, "linewidth": 0}
        ax.fill_between(edges, [*shaded, 0], label="tiled", **options)  # type: ignore[arg-type]
    if plan.repeats:
        heights = [memory[step] for step in plan.repeats]
        size = 4 if len(heights) < 200 else 1.5
        ax.plot(plan.repeats, heights, "o", color=_ORANGE, markersize=size, label="recomputed")
    ax.axhline(plan.budget / unit, color=_RED, linestyle="--", label="budget")
    ax.axhline(plan.unplanned_peak / unit, color=_GREY, linestyle=":", label="unplanned peak")
    for index, start in enumerate(accumulate(map(len, plan.part_schedules[:-1]))):
        ax.axvline(start - 0.5, color="black", lw=0.6, label=None if index else "next part")
    ax.set(xlabel="step", ylabel=f"memory ({name})", ylim=(0, None))
    ax.locator_params(axis="x", integer=True)
    _legend(ax)


def _tiled_steps(plan: Plan) -> set[int]:
    """A tile's nodes are named after the node that they stand for, as in ``scores[3]``."""
    nodes = {name for region in plan.tiled_regions for name in region.nodes}
    return {n for n, name in enumerate(plan.schedule) if name.rpartition("[")[0] in nodes}


def _frontier(frontier: Frontier, ax: Axes) -> None:
    name, unit = _unit(max(plan.budget for plan in frontier))
    budgets = [plan.budget / unit for plan in frontier]
    found = [100 * plan.overhead for plan in frontier]
    bounds = [100 * plan.lower_bound for plan in frontier]
    ax.fill_between(budgets, bounds, found, color=_GREY, alpha=0.2, linewidth=0)
    ax.plot(budgets, found, "o-", color=_BLUE, label="plan")
    ax.plot(budgets, bounds, ".--", color=_ORANGE, label="lower bound")
    if tiled := [n for n, plan in enumerate(frontier) if plan.tiled_regions]:
        places = [budgets[n] for n in tiled], [found[n] for n in tiled]
        ax.plot(*places, "s", color=_GREEN, label="tiled")
    for index, budget in enumerate(frontier.unmet):
        ax.axvline(budget / unit, color=_RED, linestyle=":", label=None if index else "no plan")
    ax.set(xlabel=f"budget ({name})", ylabel="extra compute (%)")
    _legend(ax)


def _arena(placement: Placement, ax: Axes) -> None:
    from matplotlib import colormaps
    from matplotlib.collections import PolyCollection

    name, unit = _unit(placement.capacity)
    buffers = placement.buffers
    spans = [(placement.offsets[b.id] / unit, b.size / unit) for b in buffers]
    boxes = [
        [(b.lower, low), (b.upper, low), (b.upper, low + size), (b.lower, low + size)]
        for b, (low, size) in zip(buffers, spans, strict=True)
    ]
    colours = [colormaps["Set3"](index % 12) for index in range(len(boxes))]
    is_small = len(buffers) <= _MOST_LABELS
    ax.add_collection(
        PolyCollection(boxes, facecolors=colours, edgecolors=_GREY, lw=0.6 if is_small else 0.1)
    )
    duration = max((b.upper for b in buffers), default=0) - min(
        (b.lower for b in buffers), default=0
    )
    for buffer, (low, size) in zip(buffers if is_small else (), spans, strict=False):
        text = clip(buffer.id[0] if isinstance(buffer.id, tuple) and buffer.id else buffer.id, 16)
        is_wide = (buffer.upper - buffer.lower) / duration > len(text) / 85 if duration else False
        if is_wide and size * unit > placement.capacity / 22:
            middle = (buffer.lower + buffer.upper) / 2, low + size / 2
            ax.text(*middle, text, ha="center", va="center", fontsize=7, parse_math=False)
    ax.axhline(placement.capacity / unit, color=_RED, linestyle="--", label="capacity")
    ax.autoscale_view()
    ax.set(xlabel="time", ylabel=f"offset ({name})", ylim=(0, None))
    ax.locator_params(axis="x", integer=True)
    _legend(ax)


def _regions(regions: Regions, ax: Axes) -> None:
    import numpy as np
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    count = len(regions.labels)
    colours = colormaps["viridis_r"](np.linspace(0.05, 0.85, count))
    grid = np.ma.masked_less(np.array(regions.grid), 0)
    xs, ys = (
        [ticks[0] - 0.5, *np.add(ticks[1:], ticks[:-1]) / 2, ticks[-1] + 0.5]
        for ticks in (np.array(regions.xs, float), np.array(regions.ys, float))
    )
    ax.pcolormesh(xs, ys, grid, cmap=ListedColormap(colours), vmin=-0.5, vmax=count - 0.5)
    ax.locator_params(integer=True)
    ax.set_xlabel(clip(regions.x, 40), parse_math=False)
    ax.set_ylabel(clip(regions.y or "", 40), parse_math=False)
    if regions.y is None:
        ax.set_yticks([])
    if regions.at:
        held = ", ".join(f"{name} = {value}" for name, value in regions.at.items())
        ax.set_title(clip(f"at {held}", 80), fontsize="small", parse_math=False)
    _legend(
        ax, [Patch(color=colour) for colour in colours], [f"branch {s}" for s in regions.labels]
    )


_DRAWINGS: dict[type, Any] = {
    Plan: _memory,
    Frontier: _frontier,
    Placement: _arena,
    Regions: _regions,
    PlanTree: lambda tree, ax: _regions(tree.regions(), ax),
}
