"""The workbench's progress bars."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def with_progress(
    items: Iterable[Item], label: str, total: int | None, shown: bool
) -> Iterable[Item]:
    if not shown:
        return items
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=0.5)
