"""The place where Inductor simplifies an index with its loops' ranges."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._sympy.functions import Identity

Improver = Callable[[Any, Mapping[Any, Any], Mapping[Any, tuple[Any, Any]]], Any]
"""Takes Inductor's result, each loop variable's extent, and each size's bounds."""


@contextmanager
def improving_indices(improve: Improver) -> Iterator[None]:
    """Pass each of Inductor's simplified indices through ``improve``."""
    from torch._inductor.sizevars import SizeVarAllocator

    own = SizeVarAllocator._simplify_with_ranges
    is_nested = ContextVar("is_nested", default=False)  # It calls itself until nothing changes.

    def simplify(allocator: Any, expr: Any, extents: Any) -> Any:
        if is_nested.get():
            return own(allocator, expr, extents)
        token = is_nested.set(True)
        try:
            index = own(allocator, expr, extents)
        finally:
            is_nested.reset(token)
        if index.has(Identity):  # Inductor groups terms with it, to keep them from overflowing.
            return index
        sizes = allocator.shape_env.var_to_range.items()
        return improve(index, extents, {size: (r.lower, r.upper) for size, r in sizes})

    # The caches' keys know nothing of this, so they would mix kernels made with and without it.
    with (
        patch.object(SizeVarAllocator, "_simplify_with_ranges", simplify),
        torch._inductor.config.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
        torch._functorch.config.patch(
            enable_autograd_cache=False, enable_remote_autograd_cache=False
        ),
    ):
        yield
