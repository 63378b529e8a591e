"""The pipeline over a graph, and executables that run it a part at a time."""

from .compiler import compile_multi_part
from .executable import MultiPart, Part, PartOrderError
from .pipeline import optimize

__all__ = ["MultiPart", "Part", "PartOrderError", "compile_multi_part", "optimize"]
