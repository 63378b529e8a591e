"""Alias analysis: "may alias" can over-approximate, and "no" holds in every execution."""

from .dag import Element, MemoryDAG, MemoryDAGBuilder, PointsToGraph

__all__ = ["Element", "MemoryDAG", "MemoryDAGBuilder", "PointsToGraph"]
