"""The switch that has Inductor's index expressions simplified further."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import sympy

from factfold.ir import FactfoldError, Sort, from_sympy
from factfold.rewrite import count_divisions, simplify_for_kernel

from .private.inductor import improving_indices


@dataclass(repr=False)
class IndexingReport:
    """What ``simplify_indexing`` has saved so far, over the indices that have a division.

    ``changes`` holds Inductor's form and ours, for each index that was replaced. Inductor asks
    about an index at several stages, so these count more than the kernels hold.
    """

    indices: int = 0
    divisions_before: int = 0
    divisions_after: int = 0
    seconds: float = 0
    changes: list[tuple[Any, Any]] = field(default_factory=list)

    def __repr__(self) -> str:
        return (
            f"simplified {len(self.changes)} of {self.indices} indices in {self.seconds:.2f} s: "
            f"{self.divisions_before} divisions and remainders became {self.divisions_after}"
        )


@contextmanager
def simplify_indexing() -> Iterator[IndexingReport]:
    """While it is open, what Inductor compiles has its indexing simplified by factfold too.

    Inductor's own result stays unless ours is cheaper and is proved to add no overflow. Inductor's
    graph caches are off meanwhile. On leaving, everything is as it was.
    """
    report = IndexingReport()

    def improve(index: Any, extents: Mapping[Any, Any], sizes: Mapping[Any, Any]) -> Any:
        start, result = time.perf_counter(), index
        with suppress(FactfoldError):  # Such as a float symbol, or a loop that never runs
            if before := count_divisions(from_sympy(index)):
                report.indices += 1
                report.divisions_before += before
                report.divisions_after += before
                result = simplify_for_kernel(index, _facts(index, extents, sizes))
                if result is not index:
                    report.divisions_after += count_divisions(from_sympy(result)) - before
                    report.changes.append((index, result))
        report.seconds += time.perf_counter() - start
        return result

    with improving_indices(improve):
        yield report


def _facts(index: Any, extents: Mapping[Any, Any], sizes: Mapping[Any, Any]) -> list[Any]:
    """Return the facts that bear on an index."""
    loops = {v: sympy.S(extent) for v, extent in extents.items() if v in index.free_symbols}
    facts = [sympy.Ge(v, 0, evaluate=False) for v in loops if not v.is_nonnegative]
    facts += [sympy.Lt(v, extent, evaluate=False) for v, extent in loops.items()]
    symbols = index.free_symbols.union(*(extent.free_symbols for extent in loops.values()))
    for size in sorted(symbols & sizes.keys(), key=str):
        for relation, end in zip((sympy.Ge, sympy.Le), sizes[size], strict=True):
            if isinstance(end, sympy.Integer) and abs(end) < Sort.INT64.max:
                facts.append(relation(size, end, evaluate=False))
    return facts
