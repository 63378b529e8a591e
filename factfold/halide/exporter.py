"""Terms to Halide's expressions. An operator that Halide defines otherwise is spelled out."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import halide as hl

from factfold.ir import (
    EvaluationError,
    Op,
    Sort,
    SortError,
    Term,
    TermLike,
    UsageError,
    abbreviate,
    as_term,
    define_intrinsic,
    evaluate,
    fold,
    inline_lets,
    is_intrinsic,
    is_mistyped,
)

from .errors import compiling

_SAME: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.MOD: operator.mod,
    Op.MIN: hl.min,
    Op.MAX: hl.max,
    Op.ABS: hl.abs,
    Op.ABSD: hl.absd,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.NOT: hl.logical_not,
    Op.SELECT: hl.select,
    Op.SHL: operator.lshift,
    Op.SHR: operator.rshift,
    Op.BIT_AND: operator.and_,
    Op.BIT_OR: operator.or_,
    Op.BIT_XOR: operator.xor,
    Op.BIT_NOT: operator.invert,
    Op.FLOOR: hl.floor,
    Op.CEIL: hl.ceil,
    Op.ROUND: hl.round,
    Op.TRUNC: hl.trunc,
}
_OTHER_DIVISIONS = (Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNC_DIV, Op.TRUNC_MOD)
_MATH = re.compile(r"(sqrt|exp|log|pow|atan2|a?(?:sin|cos|tan)h?|strict_float)(?:_f32|_f64)?")


def to_expr(
    expr: TermLike, names: Mapping[str, Any] | None = None, *, real_algebra: bool = False
) -> hl.Expr:
    """Return Halide's expression with the same type and value.

    ``names`` holds Halide's objects for variables (a ``Var``, ``Param`` or ``Expr``) and for calls
    (a ``Func``, ``ImageParam`` or ``Buffer``). Any other int32 variable becomes a ``Var``, one of
    another type a ``Param``, and a call an ``ImageParam``. Floats are strict unless
    ``real_algebra``.

    >>> to_expr("min(x + 1, (uint8)a)")
    <halide.Expr of type int32: min(x + 1, int32((uint8)a))>
    """
    known = dict(names or {})

    def symbol(term: Term) -> Any:
        name, kind = term.payload, halide_type(term.sort)
        if name not in known:
            if term.op is Op.CALL:
                known[name] = hl.ImageParam(kind, len(term.args), name)
            else:
                known[name] = hl.Var(name) if term.sort is Sort.INT32 else hl.Param(kind, name)
        return known[name]

    term = as_term(expr)
    with compiling(abbreviate(term)):
        return Exporter(symbol, set(known), real_algebra)(term)


@cache
def halide_type(sort: Sort) -> hl.Type:
    return (hl.Float if sort.is_float else hl.Int if sort.is_signed else hl.UInt)(sort.bits)


def is_built_in(call: Term) -> bool:
    """Tell whether a call is of one of Halide's own functions, unless its name is declared."""
    on_floats = call.sort.is_float and all(arg.sort.is_float for arg in call.args)
    return define_intrinsic(call) is not None or bool(on_floats and _MATH.fullmatch(call.payload))


class Exporter:
    """Converts terms. ``symbol`` gives Halide's object for a variable or a called name.

    Calls of the ``declared`` names are never taken for intrinsics.
    """

    def __init__(
        self, symbol: Callable[[Term], Any], declared: set[str], real_algebra: bool
    ) -> None:
        self._symbol, self._declared, self._real_algebra = symbol, declared, real_algebra

    def __call__(self, term: Term) -> hl.Expr:
        result = fold(inline_lets(term), self._convert)
        return result if self._real_algebra else hl.strict_float(result)

    def _convert(self, term: Term, args: list[hl.Expr]) -> hl.Expr:
        op, sort = term.op, term.sort
        if op is Op.CONST:
            return _constant(term.payload, sort)
        if op is Op.VAR:
            return _checked(term, self._symbol(term))
        if op is Op.CALL:
            return self._call(term, args)
        source = term.args[-1].sort
        if op is Op.CAST and sort is Sort.BOOL:
            return (hl.i32(args[0]) & 1) != 0
        if op is Op.CAST or op is Op.REINTERPRET:
            return (hl.cast if op is Op.CAST else hl.reinterpret)(halide_type(sort), args[0])
        if op is Op.SHL or op is Op.SHR:  # Halide would widen the value to its amount's type.
            amount = (hl.Int if source.is_signed else hl.UInt)(sort.bits)
            return _SAME[op](args[0], hl.cast(amount, args[1]))
        if op in _OTHER_DIVISIONS:
            return _divide(term, *args)
        if op is Op.ABS and source.is_int and not source.is_signed:
            return args[0]
        if op in (Op.DIV, Op.MOD) and sort.is_float:
            return _divide_floats(term, *args)
        if op is Op.ABSD and sort.is_float:
            return hl.abs(args[0] - args[1])
        return _SAME[op](*args)

    def _call(self, term: Term, args: list[hl.Expr]) -> hl.Expr:
        name = term.payload
        if name not in self._declared:
            if is_built_in(term):
                return self._built_in(term, args)
            if is_intrinsic(name) and (is_mistyped(term) or name[0] == "x" or name == "ramp"):
                raise UsageError(
                    f"{abbreviate(term)} has no scalar value to convert: take a vector apart with "
                    "split_lanes, or declare the name if it is an input"
                )
        if not all(arg.sort.is_int for arg in term.args):
            raise SortError(f"{abbreviate(term)}: Halide reads a Func or an input at integers")
        return _checked(term, self._symbol(term)[tuple(map(hl.i32, args))])

    def _built_in(self, term: Term, args: list[hl.Expr]) -> hl.Expr:
        """Call Halide's own function, for which it picks instructions, where Python has it."""
        name, kind, meaning = term.payload, halide_type(term.sort), define_intrinsic(term)
        if meaning is None:
            function = getattr(hl, name.removesuffix("_f32").removesuffix("_f64"))
            return hl.cast(kind, function(*args))
        if name == "saturating_cast":
            return hl.saturating_cast(kind, *args)
        # Halide would widen a call in which a bare literal stands beside a narrower operand.
        if hasattr(hl, name) and len({arg.sort for arg in term.args[name == "mux" :]}) == 1:
            operands = (args[0], args[1:]) if name == "mux" else args
            return hl.cast(kind, getattr(hl, name)(*operands))
        return fold(meaning, self._convert)


def _checked(term: Term, value: Any) -> hl.Expr:
    expr = value if isinstance(value, hl.Expr) else hl.Expr(value)
    if expr.type() != halide_type(term.sort):
        raise SortError(f"{term.payload!r} is {term.sort} here, but {expr.type()} in Halide")
    return expr


def _constant(value: Any, sort: Sort) -> hl.Expr:
    if sort.is_float:
        return hl.cast(halide_type(sort), hl.f64(value))
    return hl.cast(halide_type(sort), hl.Expr(Sort.INT64.wrap(int(value))))


def _divide_floats(term: Term, a: hl.Expr, b: hl.Expr) -> hl.Expr:
    quotient, divisor = a / b, term.args[1]
    with suppress(EvaluationError):  # Halide refuses a divisor that is a constant zero.
        if not divisor.variable_sort_count and (value := evaluate(divisor)) == 0:
            quotient = a * _constant(math.copysign(math.inf, value), term.sort)
    return quotient if term.op is Op.DIV else a - b * hl.floor(quotient)


def _divide(term: Term, a: hl.Expr, b: hl.Expr) -> hl.Expr:
    """Correct Halide's Euclidean division. Unlike ``div_round_to_zero``, it is defined for 0."""
    op, divisor, zero = term.op, term.args[1], _constant(0, term.sort)
    is_quotient = op in (Op.FLOOR_DIV, Op.TRUNC_DIV)
    result = a / b if is_quotient else a % b
    is_floor = op in (Op.FLOOR_DIV, Op.FLOOR_MOD)
    if not term.sort.is_signed or (is_floor and divisor.op is Op.CONST and divisor.payload >= 0):
        return result
    is_off = ((b if is_floor else a) < zero) & (a % b != zero)
    # The quotient moves by one, and the remainder by the divisor, against it.
    step = _constant(1, term.sort) if is_quotient else b
    down, up = (hl.select(is_off & side, step, zero) for side in (b < zero, b > zero))
    return result - down + up if is_quotient else result + down - up
