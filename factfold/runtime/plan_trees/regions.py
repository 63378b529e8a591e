"""Which branch each shape takes, as a grid for pictures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from factfold.ir import Displayable, UsageError
from factfold.solver import ShapeRange


@dataclass(frozen=True)
class Regions(Displayable):
    """``grid[j][i]`` is the branch for ``x = xs[i]`` and ``y = ys[j]``, or -1 outside the range.

    Any other symbols have the values in ``at``. With one symbol, ``y`` is None and there is one
    row. ``labels`` describes each branch in a few words.
    """

    x: str
    y: str | None
    xs: tuple[int, ...] = field(repr=False)
    ys: tuple[int, ...] = field(repr=False)
    grid: tuple[tuple[int, ...], ...] = field(repr=False)
    at: dict[str, int]
    labels: tuple[str, ...]


def map_regions(
    shapes: ShapeRange,
    select: Callable[[Mapping[str, int]], int],
    labels: tuple[str, ...],
    axes: tuple[str | None, str | None],
    at: Mapping[str, int],
    resolution: int,
) -> Regions:
    """Return the grid over two symbols; an axis left as None takes the widest that remains."""
    for name in (*filter(None, axes), *at):
        if name not in shapes.symbols:
            raise UsageError(f"{name!r} is not among the tree's symbols, {list(shapes.symbols)}")
    if not shapes.symbols or resolution < 2 or (axes[0] and axes[0] == axes[1]):
        raise UsageError("regions need one or two distinct symbols, and a resolution from 2 up")
    ticks = {name: _ticks(*shapes.extent(name), resolution) for name in shapes.symbols}
    spare = iter(sorted((name for name in ticks if name not in axes), key=lambda n: -len(ticks[n])))
    x, y = (axis or next(spare, None) for axis in axes)
    if x is None:
        x, y = str(y), None
    fixed = {name: at[name] for name in shapes.symbols if name not in (x, y)}
    rows = [fixed | {y: value} for value in ticks[y]] if y else [fixed]
    grid = tuple(tuple(select(row | {x: value}) for value in ticks[x]) for row in rows)
    return Regions(x, y, ticks[x], ticks[y] if y else (0,), grid, fixed, labels)


def _ticks(low: int, high: int, most: int) -> tuple[int, ...]:
    return tuple(dict.fromkeys(low + (high - low) * step // (most - 1) for step in range(most)))
