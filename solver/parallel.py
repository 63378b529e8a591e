"""Spreading independent questions over the workers of any ``Executor``."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

from factfold.ir import UsageError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MAX_CHUNK = 64
_MIN_CHUNKS = 32


class _Chunk(Generic[Item, Answer]):
    """Work that Dask does not look into: it would search a plain list for keys and tasks."""

    def __init__(self, answer: Callable[[Item], Answer], items: Sequence[Item]) -> None:
        self._answer, self._items = answer, items

    def __call__(self) -> list[Answer]:
        return list(map(self._answer, self._items))


def answer_each(
    answer: Callable[[Item], Answer], items: Sequence[Item], executor: Executor | None
) -> Iterator[Answer]:
    """Yield the answers in order. Close the iterator to withdraw the work that is still queued."""
    if executor is None:
        yield from map(answer, items)
        return
    if not hasattr(executor, "submit"):
        raise UsageError(f"executor must be an Executor, such as a process pool, not {executor!r}")
    size = max(1, min(_MAX_CHUNK, len(items) // _MIN_CHUNKS))
    futures = []
    try:
        for start in range(0, len(items), size):
            futures.append(executor.submit(_Chunk(answer, items[start : start + size])))
        for future in futures:
            yield from future.result()
    finally:
        for future in futures:  # After Ctrl-C or an error, leave no work queued.
            future.cancel()
