"""The built-in operators: each one's annotation, shape rule, cost and NumPy function."""

from . import containers, dense, elementwise, sources, views

OPERATORS = (
    *sources.OPERATORS,
    *elementwise.OPERATORS,
    *views.OPERATORS,
    *dense.OPERATORS,
    *containers.OPERATORS,
)
