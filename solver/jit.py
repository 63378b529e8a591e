"""Compiling with numba, through its disk cache where that works."""

from collections.abc import Callable
from typing import TypeVar

Compiled = TypeVar("Compiled")


def with_cache_if_possible(compile_kernel: Callable[[bool], Compiled]) -> Compiled:
    """Return ``compile_kernel(cache)``, which must compile at once and not on first use."""
    try:
        return compile_kernel(True)
    except Exception:
        # No cache folder is writable, or the cached file is damaged. Any other fault recurs here.
        return compile_kernel(False)
