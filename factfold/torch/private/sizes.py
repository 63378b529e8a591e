"""Symbolic sizes, and what a trace assumed about them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import symbolic_shapes
from torch.utils._sympy.printers import PythonPrinter

SIZE_NAMESPACE = {"math": math, "torch": torch}  # What the text of `size_source` refers to.


def plain_size(size: Any) -> Any:
    """A number or a SymPy expression for a size that may be a SymInt, SymFloat or SymBool."""
    if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
        return size
    expression = size.node.expr
    return expression if expression.free_symbols else size.node.pytype(expression)


def example_size(size: Any) -> int:
    """The value that a size had in the traced example, read without adding a guard."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)


def size_source(size: sympy.Basic) -> str:
    """Python source that computes ``size`` from variables named after its symbols."""
    return str(PythonPrinter().doprint(size))


def evaluate_size(size: sympy.Basic, values: Mapping[sympy.Symbol, int]) -> Any:
    """The value of ``size``, computed exactly as generated code computes it."""
    names = {symbol.name: value for symbol, value in values.items()}
    return eval(size_source(size), SIZE_NAMESPACE | names)


def depends_on_data(value: Any) -> bool:
    """Whether a traced value has a size, or is a number, that comes from a tensor's contents."""
    return bool(symbolic_shapes.free_unbacked_symbols(value))


def shape_environment(values: Sequence[Any]) -> Any:
    """The ShapeEnv under which ``values`` were traced, or None."""
    modes = (value.fake_mode for value in values if isinstance(value, FakeTensor))
    return next((mode.shape_env for mode in modes), None)


def adding_no_guards(environment: Any) -> AbstractContextManager[Any]:
    """Let code compare traced sizes without narrowing the shapes that the trace covers."""
    return nullcontext() if environment is None else environment.suppress_guards()


def shape_conditions(environment: Any, symbols: Sequence[sympy.Symbol]) -> tuple[sympy.Basic, ...]:
    """What the trace assumed about ``symbols``: their ranges, then its guards."""
    conditions = []
    for symbol in symbols:
        limits = environment.var_to_range[symbol]
        if isinstance(limits.lower, sympy.Integer):
            conditions.append(sympy.Ge(symbol, limits.lower))
        if isinstance(limits.upper, sympy.Integer):
            conditions.append(sympy.Le(symbol, limits.upper))
    if symbols:
        conditions += [environment.replace(guard.expr) for guard in environment.guards]
    known = set(symbols)
    return tuple(dict.fromkeys(c for c in conditions if known >= c.free_symbols > set()))
