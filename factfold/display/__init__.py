"""How objects show themselves in a notebook, and their pictures for use elsewhere."""

from . import expression_pages, graph_pages, plan_pages  # noqa: F401 (they register their pages)
from .diagrams import to_dot
from .latex import to_latex
from .pages import render
from .plots import plot

__all__ = ["plot", "render", "to_dot", "to_latex"]
