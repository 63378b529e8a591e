"""The built-in operators: each one's annotation, shape rule, cost and NumPy function."""

from . import containers, dense, elementwise, funcs, sources, views

OPERATORS = (
    *sources.OPERATORS,
    *elementwise.OPERATORS,
    *views.OPERATORS,
    *dense.OPERATORS,
    *containers.OPERATORS,
    *funcs.OPERATORS,
)
