"""What each operator means on Python numbers: the reference for every other interpretation."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ..errors import EvaluationError
from .library import LIBRARY
from .ops import Op
from .printer import abbreviate
from .sorts import Sort
from .term import Scalar, Term, const

Overflow = Literal["error", "exact", "wrap"]


def _euclidean_div(a: int, b: int) -> int:
    return (a - a % abs(b)) // b if b else 0


def _trunc_div(a: int, b: int) -> int:
    return _euclidean_div(a, b) if a >= 0 else -_euclidean_div(-a, b)


def _float_div(a: float, b: float) -> float:
    if b:
        return a / b
    return math.nan if a == 0 or math.isnan(a) else math.copysign(math.inf, a) * math.copysign(1, b)


def _rounding(to_integer: Callable[[float], int]) -> Callable[[float], float]:
    return lambda a: math.copysign(to_integer(a), a) if math.isfinite(a) else a


# The operators that mean the same, before wrapping or rounding, for every type.
SHARED_MEANINGS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.BIT_AND: operator.and_,
    Op.BIT_OR: operator.or_,
    Op.BIT_XOR: operator.xor,
    Op.BIT_NOT: operator.invert,
}

# Every integer division and remainder by zero is 0.
MEANINGS: dict[Op, Callable[..., Any]] = SHARED_MEANINGS | {
    Op.DIV: _euclidean_div,
    Op.MOD: lambda a, b: a % abs(b) if b else 0,
    Op.FLOOR_DIV: lambda a, b: a // b if b else 0,
    Op.FLOOR_MOD: lambda a, b: a % b if b else 0,
    Op.TRUNC_DIV: _trunc_div,
    Op.TRUNC_MOD: lambda a, b: a - b * _trunc_div(a, b) if b else 0,
    Op.MIN: lambda a, b: a if a < b else b,  # So with a NaN, or 0.0 and -0.0, the second wins.
    Op.MAX: lambda a, b: a if a > b else b,
    Op.ABS: abs,
    Op.ABSD: lambda a, b: abs(a - b),
    Op.NOT: operator.not_,
    Op.SELECT: lambda condition, a, b: a if condition else b,
    Op.SHL: lambda a, n: a << n if n >= 0 else a >> -n,
    Op.SHR: lambda a, n: a >> n if n >= 0 else a << -n,
    Op.FLOOR: _rounding(math.floor),
    Op.CEIL: _rounding(math.ceil),
    Op.ROUND: _rounding(round),
    Op.TRUNC: _rounding(math.trunc),
}


def apply_op(term: Term, values: Sequence[Any], overflow: Overflow = "error") -> Scalar:
    """Return the value of ``term``'s operator on its operands' values.

    When an int32 or int64 result leaves its range, ``overflow`` raises an error, keeps the
    ``"exact"`` integer or makes it ``"wrap"``. An undefined result always raises.
    """
    op, sort = term.op, term.sort
    if op is Op.CALL:
        return _library_call(term, values)
    if op is Op.CAST:
        return _cast(term, values[0], overflow)
    if op is Op.REINTERPRET:
        return _reinterpret(term, values[0])
    if sort.is_float:
        return _on_floats(op, sort, values)
    if (op is Op.SHL or op is Op.SHR) and abs(values[1]) >= sort.bits:
        raise undefined(term, f"a shift by {values[1]} reaches the width of {sort}")
    result: int = MEANINGS[op](*values)
    if sort.min <= result <= sort.max or (overflow == "exact" and not sort.wraps):
        return result
    if sort.wraps or overflow == "wrap":
        return sort.wrap(result)
    raise undefined(term, f"{result} overflows {sort}")


def undefined(term: Term, reason: str) -> EvaluationError:
    """Return the error for a term that has no value."""
    return EvaluationError(f"{abbreviate(term)} is undefined: {reason}")


def _library_call(term: Term, values: Sequence[Any]) -> Scalar:
    if term.payload not in LIBRARY:
        raise undefined(term, "the function has no definition")
    try:
        return const(LIBRARY[term.payload](*values), term.sort).payload  # type: ignore[no-any-return]
    except (ValueError, OverflowError, TypeError) as error:
        raise undefined(term, str(error)) from None


def _on_floats(op: Op, sort: Sort, values: Sequence[Any]) -> float:
    if op is Op.MOD:
        a, b = values
        quotient = MEANINGS[Op.FLOOR](sort.round(_float_div(a, b)))
        return sort.round(a - sort.round(b * quotient))
    return sort.round(_float_div(*values) if op is Op.DIV else MEANINGS[op](*values))


def _cast(term: Term, value: Any, overflow: Overflow) -> Scalar:
    sort, source = term.sort, term.args[0].sort
    if sort.is_float:
        return sort.round(value)
    if source.is_float and not (math.isfinite(value) and sort.min <= int(value) <= sort.max):
        raise undefined(term, f"{value} is outside the range of {sort}")
    if overflow == "exact" and source is Sort.INT32 and sort is Sort.INT64:
        return int(value)
    wrapped = sort.wrap(int(value))
    return bool(wrapped) if sort is Sort.BOOL else wrapped


def _reinterpret(term: Term, value: Any) -> Scalar:
    sort = term.sort
    as_float, as_bits = ("<f", "<I") if sort.bits == 32 else ("<d", "<Q")
    if term.args[0].sort.is_float:
        if math.isnan(value):
            raise undefined(term, "the bits of a NaN are not specified")
        value = struct.unpack(as_bits, struct.pack(as_float, value))[0]
    if sort.is_float:
        return float(struct.unpack(as_float, struct.pack(as_bits, value % (1 << sort.bits)))[0])
    return sort.wrap(value)
