"""A table that keeps equal objects one, without keeping them alive."""

import threading
import weakref
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")

_LEAST_SWEEP = 1 << 14


class InternTable(Generic[Item]):
    """Dead entries are swept as the table grows, not removed by callbacks.

    Python discards an exception raised in a weak reference's callback, so with callbacks, as in
    ``WeakValueDictionary``, Ctrl-C is lost whenever it arrives while an object is being freed.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, weakref.ref[Item]] = {}
        self._sweep_at = _LEAST_SWEEP
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Item | None:
        entry = self._entries.get(key)
        return None if entry is None else entry()

    def add(self, key: Hashable, item: Item) -> Item:
        """Return ``item``, unless another thread has just added its equal."""
        with self._lock:
            entries = self._entries
            if (entry := entries.get(key)) is not None and (earlier := entry()) is not None:
                return earlier
            if len(entries) >= self._sweep_at:
                entries = self._entries = {k: r for k, r in entries.items() if r() is not None}
                self._sweep_at = max(_LEAST_SWEEP, 2 * len(entries))
            entries[key] = weakref.ref(item)
            return item
