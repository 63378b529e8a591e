"""How objects show themselves in a notebook, and their pictures for use elsewhere."""

from . import (  # noqa: F401 (they register their pages)
    constraint_pages,
    expression_pages,
    graph_pages,
    plan_pages,
    rule_pages,
)
from .diagrams import to_dot
from .latex import to_latex
from .pages import render
from .plots import plot

__all__ = ["plot", "render", "to_dot", "to_latex"]
