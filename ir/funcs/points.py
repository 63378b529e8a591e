"""Sets of integer points, which say where a Func is needed and where its values are stored."""

import math
from collections.abc import Sequence

import numpy as np

from ..terms.arrays import Array

_DENSE_SHARE = 16  # A set that fills this much of its box is deduplicated by a mask, not a sort.


class PointSet:
    """The distinct points of some groups, each of which is one coordinate array for each axis."""

    def __init__(self, groups: Sequence[Sequence[Array]]) -> None:
        self.box = [
            range(min(int(a.min()) for a in axis), max(int(a.max()) for a in axis) + 1)
            for axis in zip(*groups, strict=True)
        ]
        self._volume = math.prod(r.stop - r.start for r in self.box)
        keys = [self._keys_of(group).ravel() for group in groups]
        if self._volume <= _DENSE_SHARE * sum(map(len, keys)):
            mask = np.zeros(self._volume, np.bool_)
            for each in keys:
                mask[each] = True
            self._keys: Array = np.flatnonzero(mask)
        else:
            self._keys = np.unique(np.concatenate(keys))

    def __len__(self) -> int:
        return len(self._keys)

    def coordinates(self) -> list[Array]:
        """Return the points, in the order in which ``find`` numbers them."""
        axes, rest = [], self._keys
        for r in reversed(self.box):
            axes.append((rest % (r.stop - r.start) + r.start).astype(np.int64))
            rest = rest // (r.stop - r.start)
        return axes[::-1]

    def find(self, points: Sequence[Array]) -> tuple[Array, Array]:
        """Return each point's number, and whether it is in the set at all."""
        pairs = zip(points, self.box, strict=True)
        inside = np.asarray(np.all([(a >= r.start) & (a < r.stop) for a, r in pairs], axis=0))
        keys = np.where(inside, self._keys_of(points), 0)
        if len(self) == self._volume:
            return keys, inside
        numbers = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        return numbers, inside & (self._keys[numbers] == keys)

    def _keys_of(self, points: Sequence[Array]) -> Array:
        """Number the points of the box in row-major order."""
        keys: Array = np.zeros((), np.int64 if self._volume < 1 << 62 else object)
        for axis, r in zip(points, self.box, strict=True):
            offsets = axis.astype(keys.dtype) - r.start
            keys = np.asarray(keys * (r.stop - r.start) + offsets, keys.dtype)
        return keys
