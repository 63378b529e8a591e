"""Branch and bound over boxes of shapes."""

from collections.abc import Mapping, Sequence

import numpy as np

from factfold.ir import Array, BoxBounds, Op, Sort, Term, all_of, postorder

Box = Mapping[str, tuple[int, int]]

_MOST_BOXES = 300_000
_BATCH = 2048  # Boxes that are bounded together.
_WORTH_A_BATCH = 128  # Fewer than this cost as much to bound, so they are split further first.
_POWERS = [sign << power for power in range(64) for sign in (1, -1)]


def enclosing_box(facts: Sequence[Term], symbols: Mapping[str, Sort]) -> Box:
    """Return a box that holds every shape that meets the facts. It need not be the smallest."""
    box = {name: (sort.min, sort.max) for name, sort in symbols.items()}
    literals = (t.payload for t in postorder(*facts) if t.op is Op.CONST and t.sort.is_int)
    cuts = sorted({0, *_POWERS, *(literal + step for literal in literals for step in (0, 1))})
    bounds = BoxBounds([all_of(facts)], box)
    for _ in range(len(box) + 1):  # A bound may pass along a chain of all the symbols.
        before = dict(box)
        for column, (name, (low, high)) in enumerate(before.items()):
            starts = [low, *(cut for cut in cuts if low < cut <= high)]
            lows, highs = (np.tile(edge, (len(starts), 1)) for edge in _edges(box, object))
            lows[:, column], highs[:-1, column] = starts, [start - 1 for start in starts[1:]]
            if not len(possible := np.flatnonzero(bounds(lows, highs)[0].high)):
                return dict.fromkeys(box, (0, 0))  # There is no shape, so any box holds them all.
            box[name] = lows[possible[0], column], highs[possible[-1], column]
        if box == before:
            break
    return box


def highest_point(objective: Term, condition: Term, box: Box) -> tuple[dict[str, int] | None, bool]:
    """Return the point that meets the condition with the highest objective, or None.

    The second result says whether the whole box was accounted for. Only then is the point the
    highest, or None a proof that there is none.
    """
    bounds = BoxBounds([objective, condition], box)
    pending = [_edges(box, bounds.dtype)]
    best, best_value = None, bounds.overall[0].low[0] - 1
    budget, complete = _MOST_BOXES, True
    while pending and budget > 0:
        lows, highs = pending.pop()
        count = len(lows)
        budget -= count
        # The upper corners come along as boxes of one point: sizes mostly peak there.
        value, holds = bounds(np.concatenate([lows, highs]), np.concatenate([highs, highs]))
        corners = count + np.flatnonzero(holds.low[count:] & (value.low[count:] > best_value))
        if len(corners):
            corner = corners[value.low[corners].argmax()]
            point = highs[corner - count].tolist()
            best, best_value = dict(zip(box, point, strict=True)), value.low[corner]
        open_ = holds.high[:count] & (value.high[:count] > best_value)
        points = (lows == highs).all(axis=1)
        complete &= not (open_ & points).any()  # An opaque call, or an undefined result.
        lows, highs = _split(lows[open_ & ~points], highs[open_ & ~points])
        pending += [
            (lows[i : i + _BATCH], highs[i : i + _BATCH]) for i in range(0, len(lows), _BATCH)
        ]
    return best, complete and not pending


def _edges(box: Box, dtype: type) -> tuple[Array, Array]:
    edges: Array = np.array(list(box.values()), dtype).reshape(-1, 2).T
    return edges[:1], edges[1:]


def _split(lows: Array, highs: Array) -> tuple[Array, Array]:
    """Halve each box where it is relatively widest, until there are enough to fill a batch."""
    while len(rows := np.flatnonzero((lows < highs).any(axis=1))):
        scale = np.minimum(abs(lows[rows]), abs(highs[rows])).astype(float) + 1
        columns = ((highs[rows] - lows[rows]).astype(float) / scale).argmax(axis=1)
        middles = (lows[rows, columns] + highs[rows, columns]) // 2
        upper_lows, upper_highs = lows[rows], highs[rows]
        upper_lows[np.arange(len(rows)), columns] = middles + 1
        highs[rows, columns] = middles
        lows, highs = np.concatenate([lows, upper_lows]), np.concatenate([highs, upper_highs])
        if len(lows) >= _WORTH_A_BATCH:
            break
    return lows, highs
