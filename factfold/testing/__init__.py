"""Hypothesis strategies and an equivalence assertion, for property-testing passes."""

try:
    import hypothesis as _hypothesis  # noqa: F401
except ImportError as error:
    raise ImportError("factfold.testing needs Hypothesis: pip install hypothesis") from error

from .equivalence import assert_equivalent
from .funcs import funcs
from .graphs import Program, graphs
from .terms import points, terms, values

__all__ = ["Program", "assert_equivalent", "funcs", "graphs", "points", "terms", "values"]
