"""A plan's peak as a function of the shape, and proofs about every shape in a range."""

from .peak import FitProof, SymbolicPeak
from .plans import prove_fits, shape_range, symbolic_peak
from .ranges import ShapeRange

__all__ = ["FitProof", "ShapeRange", "SymbolicPeak", "prove_fits", "shape_range", "symbolic_peak"]
