"""The peak of one schedule at every shape of a range."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from factfold.ir import (
    Displayable,
    Sort,
    Term,
    abbreviate,
    all_of,
    const,
    evaluate,
    format_bytes,
    maximum,
)

from ..search.simulator import Lifetime
from .ranges import BOXES, ShapeRange

if TYPE_CHECKING:
    from .polynomials import Polynomials

_SHOWN_STEPS = 4


@dataclass(frozen=True)
class FitProof(Displayable):
    """Whether a plan stays within ``budget`` at every shape of a range.

    When refuted, the plan needs ``peak`` bytes at the shape ``counterexample``.
    """

    status: Literal["proved", "refuted", "unknown"]
    budget: int
    tier: str
    counterexample: dict[str, int] | None = None
    peak: int | None = None
    reason: str = ""

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __str__(self) -> str:
        if self.status == "refuted":
            return f"refuted: {self.peak} bytes at {self.counterexample}, over {self.budget}"
        why = f"by {self.tier}" if self else f"({self.reason})"
        return f"{self.status} {why}: the peak is within {format_bytes(self.budget)}"


@dataclass(frozen=True, eq=False, repr=False)
class SymbolicPeak(Displayable):
    """The memory of the ``steps`` that can be the highest somewhere in ``shapes``.

    ``memory`` holds one expanded polynomial for each, and their maximum is the schedule's peak.
    """

    shapes: ShapeRange
    steps: tuple[int, ...]
    memory: tuple[Term, ...]
    _reduced: tuple[tuple[Term, int, int], ...]  # Each polynomial as term * scale + constant.

    @property
    def term(self) -> Term:
        """The peak in bytes."""
        return maximum(*self.memory)

    def at(self, shape: Mapping[str, int]) -> int:
        """Return the peak at a shape of the range."""
        return int(evaluate(self.term, shape, overflow="exact"))

    def limits(self, budget: int) -> tuple[Term, ...]:
        """Return for each step, in lowest terms, the condition that it is within ``budget``."""
        return tuple(
            term <= min((budget - constant) // scale, Sort.INT64.max)
            if scale
            else const(constant <= budget)
            for term, scale, constant in self._reduced
        )

    def prove_within(self, budget: int, *conditions: Term) -> FitProof:
        """Prove the peak within ``budget`` wherever the conditions hold, or find where not."""
        shapes = self.shapes.assume(*conditions)
        known = {const(True), *shapes.facts}
        claims = [limit for limit in self.limits(budget) if limit not in known]
        if not claims:
            return FitProof("proved", budget, BOXES)
        found = shapes.find(~all_of(claims))
        if found.shape is None:
            return FitProof(found.verdict, budget, found.tier, reason=found.reason)
        peak = self.at(found.shape)
        assert peak > budget, "the evaluator must confirm a counterexample"
        return FitProof("refuted", budget, found.tier, found.shape, peak)

    def __repr__(self) -> str:
        shown = [abbreviate(size, 120, default=Sort.INT64) for size in self.memory[:_SHOWN_STEPS]]
        if len(self.memory) > len(shown):
            shown.append(f"... {len(self.memory) - len(shown)} more")
        return shown[0] if len(shown) == 1 else "max(" + ",\n    ".join(shown) + ")"


def schedule_peak(
    copies: Iterable[Lifetime],
    sizes: Sequence[Term],
    workspaces: Sequence[Term],
    shapes: ShapeRange,
) -> SymbolicPeak:
    """Return a schedule's peak from its copies' lifetimes and the workspace of each step."""
    import numpy as np

    from .polynomials import Polynomials

    algebra = Polynomials(list(dict.fromkeys([*sizes, *workspaces])))
    change = np.zeros((len(workspaces) + 1, len(algebra.monomials)), object)
    for buffer, first, last in copies:
        change[first] += algebra.rows[sizes[buffer]]
        change[last + 1] -= algebra.rows[sizes[buffer]]
    # The row after the last step is zero, which is the peak of a schedule with no steps.
    rows = np.cumsum(change, axis=0)[: len(workspaces) or 1]
    for step, workspace in enumerate(workspaces):
        rows[step] += algebra.rows[workspace]
    steps = algebra.undominated(rows, shapes.box)
    memory = tuple(algebra.term(rows[step]) for step in steps)
    return SymbolicPeak(
        shapes, tuple(steps), memory, tuple(_reduce(algebra, rows[s]) for s in steps)
    )


def _reduce(algebra: Polynomials, row: Sequence[int]) -> tuple[Term, int, int]:
    *varying, constant = row
    scale = math.gcd(*varying)
    return algebra.term([*(c // (scale or 1) for c in varying), 0]), scale, constant
