"""Tiling: running a region of a graph on one slice of an axis at a time."""
