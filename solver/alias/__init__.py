"""Alias analysis: "may alias" can over-approximate, and "no" holds in every execution."""

from .dag import Element, MemoryDAG, MemoryDAGBuilder, PointsToGraph
from .db import AliasDb
from .intersection import overlap
from .moves import Move
from .views import Overlap, View

__all__ = [
    "AliasDb",
    "Element",
    "MemoryDAG",
    "MemoryDAGBuilder",
    "Move",
    "Overlap",
    "PointsToGraph",
    "View",
    "overlap",
]
