"""Compiles a tree's conditions into one flat function, so that choosing a branch is quick."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from factfold.ir import COMPARISONS, Op, Sort, Term, all_of, apply_op, inline_lets, postorder
from factfold.solver import ShapeRange

OUTSIDE = -1

_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL)
_BY_A_POSITIVE = {Op.DIV: "//", Op.FLOOR_DIV: "//", Op.MOD: "%", Op.FLOOR_MOD: "%"}
_LOGIC = {Op.AND: "and", Op.OR: "or"}


def compile_dispatch(
    shapes: ShapeRange, conditions: Sequence[Term]
) -> Callable[[Mapping[str, int]], int]:
    """Return the function from a shape to the number of its first true condition, or OUTSIDE.

    Its source holds only operators and names made here: the user's names and numbers are data.
    """
    writer = _Writer()
    for name, sort in shapes.symbols.items():
        value = writer.variables[name] = writer.assign(f"index(shape[{writer.data(name)}])")
        low, high = writer.data(sort.min), writer.data(sort.max)
        writer.lines.append(f"if not {low} <= {value} <= {high}: return {OUTSIDE}")
    writer.return_if(~all_of(shapes.facts), OUTSIDE)
    for number, condition in enumerate(conditions):
        writer.return_if(condition, number)
    source = "\n    ".join(["def select(shape):", *writer.lines, f"return {OUTSIDE}"])
    exec(compile(source, "<plan tree>", "exec"), writer.namespace)
    select: Callable[[Mapping[str, int]], int] = writer.namespace["select"]
    return select


class _Writer:
    """Writes one assignment for each distinct subterm, just before its first use."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"index": operator.index, "apply_op": apply_op}
        self.lines: list[str] = []
        self.variables: dict[str, str] = {}
        self._names: dict[Term, str] = {}

    def data(self, value: object) -> str:
        name = f"d{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def assign(self, expression: str) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def return_if(self, condition: Term, result: int) -> None:
        root = inline_lets(condition)
        for term in postorder(root):
            if term not in self._names:
                self._names[term] = self._name(term)
        self.lines.append(f"if {self._names[root]}: return {result}")

    def _name(self, term: Term) -> str:
        op, operands = term.op, [self._names[arg] for arg in term.args]
        if op is Op.CONST:
            return self.data(term.payload)
        if op is Op.VAR:
            return self.variables[term.payload]
        if op is Op.NOT:
            return self.assign(f"not {operands[0]}")
        if sign := _python_operator(term):
            return self.assign(f" {sign} ".join(operands))
        return self.assign(f"apply_op({self.data(term)}, [{', '.join(operands)}], 'exact')")


def _python_operator(term: Term) -> str | None:
    """Return the Python operator that means exactly what this term's does, if there is one."""
    is_exact = term.sort in (Sort.INT32, Sort.INT64)
    if term.op in COMPARISONS or (term.op in _ARITHMETIC and is_exact):
        return str(term.op.value)
    divisor = term.args[-1]
    if is_exact and divisor.op is Op.CONST and divisor.payload > 0:
        return _BY_A_POSITIVE.get(term.op)
    return _LOGIC.get(term.op)
