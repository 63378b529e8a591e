"""The simplifier: normalization, polynomials, proved shrinking and equality saturation."""

from .effort import Effort
from .entry_points import ContradictionError, explain, simplify
from .extraction import EGraphSnapshot
from .steps import Explanation, Step

__all__ = [
    "ContradictionError",
    "EGraphSnapshot",
    "Effort",
    "Explanation",
    "Step",
    "explain",
    "simplify",
]
