"""Terms to SymPy, with functions for the operators that SymPy lacks or folds wrongly.

They evaluate on numbers and are otherwise inert. SymPy 1.14's own ``Mod`` is wrong on
construction, as in ``Mod(6*Mod(n, 5), 14)``, and its ``Piecewise`` rewrites nested conditions.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import sympy

from ..errors import LimitError, UsageError
from .ops import Op
from .printer import abbreviate
from .semantics import MEANINGS
from .sorts import Sort, integer_sort
from .term import Term
from .walk import fold


class IntegerOperator(sympy.Function):  # type: ignore[misc]
    """A binary operator on unbounded integers, with the meaning of ``op``."""

    op: ClassVar[Op]
    is_integer = True

    @classmethod
    def eval(cls, a: Any, b: Any) -> Any:
        return (
            sympy.Integer(MEANINGS[cls.op](int(a), int(b)))
            if a.is_Integer and b.is_Integer
            else None
        )


class EuclideanDiv(IntegerOperator):
    op = Op.DIV


class EuclideanMod(IntegerOperator):
    op = Op.MOD


class FloorQuotient(IntegerOperator):
    op = Op.FLOOR_DIV


class FloorRemainder(IntegerOperator):
    op = Op.FLOOR_MOD


class TruncQuotient(IntegerOperator):
    op = Op.TRUNC_DIV


class TruncRemainder(IntegerOperator):
    op = Op.TRUNC_MOD


class BitAnd(IntegerOperator):
    op = Op.BIT_AND


class BitOr(IntegerOperator):
    op = Op.BIT_OR


class BitXor(IntegerOperator):
    op = Op.BIT_XOR


class ShiftLeft(IntegerOperator):
    op = Op.SHL


class ShiftRight(IntegerOperator):
    op = Op.SHR


class Select(sympy.Function):  # type: ignore[misc]
    """``Select(condition, if_true, if_false)`` on numbers."""

    @classmethod
    def eval(cls, condition: Any, if_true: Any, if_false: Any) -> Any:
        return (
            if_true if condition is sympy.true else if_false if condition is sympy.false else None
        )

    def _eval_is_integer(self) -> bool | None:
        return all(arm.is_integer for arm in self.args[1:]) or None

    def _eval_is_commutative(self) -> bool:
        return True

    def _eval_is_real(self) -> bool:
        return True

    def _eval_evalf(self, _precision: int) -> None:
        return None  # SymPy's default would try to evaluate the condition as a number.


class Wrap(sympy.Function):  # type: ignore[misc]
    """``Wrap(value, bits, signed)``: the integer of that type with the low bits of ``value``."""

    is_integer = True

    @classmethod
    def eval(cls, value: Any, bits: Any, signed: Any) -> Any:
        if not value.is_Integer:
            return None
        return sympy.Integer(integer_sort(int(bits), signed=bool(signed)).wrap(int(value)))


INTEGER_OPERATORS = {function.op: function for function in IntegerOperator.__subclasses__()}


_SHARED: dict[Op, Callable[..., Any]] = {
    Op.ADD: sympy.Add,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: sympy.Mul,
    Op.MIN: lambda a, b: sympy.Min(a, b, evaluate=a.is_Number and b.is_Number),
    Op.MAX: lambda a, b: sympy.Max(a, b, evaluate=a.is_Number and b.is_Number),
    Op.ABS: sympy.Abs,
    Op.ABSD: lambda a, b: sympy.Abs(a - b),
    Op.BIT_NOT: lambda a: -1 - a,
    Op.EQ: sympy.Eq,
    Op.NE: sympy.Ne,
    Op.LT: sympy.Lt,
    Op.LE: sympy.Le,
    Op.GT: sympy.Gt,
    Op.GE: sympy.Ge,
    Op.SELECT: Select,
}
_ON_BOOLEANS: dict[Op, Callable[..., Any]] = {
    Op.AND: sympy.And,
    Op.OR: sympy.Or,
    Op.NOT: sympy.Not,
    Op.EQ: sympy.Equivalent,
    Op.NE: sympy.Xor,
    Op.SELECT: lambda c, a, b: sympy.Or(sympy.And(c, a), sympy.And(sympy.Not(c), b)),
}
_TRUTHS = {True: sympy.true, False: sympy.false}
_ON_INTEGERS = _SHARED | INTEGER_OPERATORS
_ON_REALS: dict[Op, Callable[..., Any]] = _SHARED | {
    Op.DIV: lambda a, b: a / b,
    Op.MOD: lambda a, b: a - b * sympy.floor(a / b),
    Op.FLOOR: sympy.floor,
    Op.CEIL: sympy.ceiling,
    Op.TRUNC: lambda a: Select(a < 0, sympy.ceiling(a), sympy.floor(a)),
    Op.ROUND: lambda a: sympy.floor((a + sympy.S.Half) / 2) + sympy.ceiling((a - sympy.S.Half) / 2),
}
_STAY_IN_RANGE = frozenset({Op.MIN, Op.MAX, Op.SELECT, Op.ABS, Op.ABSD, Op.MOD, Op.FLOOR_MOD})


def export_sympy(root: Term, *, real_algebra: bool) -> Any:
    """Return the SymPy expression for a ``let``-free term."""

    def visit(term: Term, args: list[Any]) -> Any:
        if term.sort.is_float and not real_algebra:
            raise UsageError(
                f"{abbreviate(term)} is a float, and SymPy would treat it as a real number: "
                "pass real_algebra=True to accept that"
            )
        return convert_node(term, args)

    try:
        return fold(root, visit)
    except RecursionError:
        raise LimitError("the term nests too deeply for SymPy, which works recursively") from None


def convert_node(term: Term, args: list[Any]) -> Any:
    op, sort = term.op, term.sort
    if op in (Op.CONST, Op.VAR, Op.CALL):
        return _atom(term, args)
    source = term.args[-1].sort
    if op is Op.CAST or (op is Op.REINTERPRET and sort.is_int and source.is_int):
        return _cast(args[0], source, sort)
    if op is Op.REINTERPRET:
        raise UsageError(f"SymPy has no form for {abbreviate(term)}: real numbers have no bits")
    table = _ON_BOOLEANS if source is Sort.BOOL else _ON_REALS if source.is_float else _ON_INTEGERS
    result = table[op](*args)
    return _wrapped(result, sort) if sort.wraps and op not in _STAY_IN_RANGE else result


def _atom(term: Term, args: list[Any]) -> Any:
    sort = term.sort
    if term.op is Op.CONST:
        if sort.is_float and not math.isfinite(term.payload):
            raise UsageError(f"{term} is not a real number, so SymPy has no form for it")
        return _TRUTHS[term.payload] if sort is Sort.BOOL else sympy.Rational(term.payload)
    assumptions = {"real": True} if sort.is_float else {"integer": True}
    if term.op is Op.VAR:
        return sympy.Symbol(term.payload, **({} if sort is Sort.BOOL else assumptions))
    result = sympy.Function(term.payload, **assumptions)(*args)
    return sympy.Ne(result, 0) if sort is Sort.BOOL else result


def _wrapped(value: Any, sort: Sort) -> Any:
    return Wrap(value, sort.bits, int(sort.is_signed))


def _cast(value: Any, source: Sort, sort: Sort) -> Any:
    if source is Sort.BOOL:
        return Select(value, 1, 0)
    if sort.is_float:
        return value
    if source.is_float:
        value = _ON_REALS[Op.TRUNC](value)
    if sort is Sort.BOOL:
        return sympy.Ne(INTEGER_OPERATORS[Op.MOD](value, 2), 0)
    fits = source.is_float or (sort.min <= source.min and source.max <= sort.max)
    return value if fits else _wrapped(value, sort)
