"""The batch evaluator: terms on NumPy arrays, point for point the same as in ``semantics``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import EvaluationError
from .evaluate import apply_to_columns, look_up
from .library import LIBRARY
from .ops import DIVISIONS, Op
from .semantics import SHARED_MEANINGS, apply_op, undefined
from .sorts import Sort, integer_sort
from .term import Scalar, Term
from .walk import fold

Array = NDArray[Any]

_MEANINGS: dict[Op, Callable[..., Any]] = SHARED_MEANINGS | {
    Op.DIV: np.divide,
    Op.MOD: lambda a, b: a - b * np.floor(a / b),
    Op.MIN: lambda a, b: np.where(a < b, a, b),
    Op.MAX: lambda a, b: np.where(a > b, a, b),
    Op.ABS: np.abs,
    Op.ABSD: lambda a, b: np.abs(a - b) if a.dtype.kind == "f" else np.where(a > b, a - b, b - a),
    Op.NOT: np.logical_not,
    Op.SELECT: np.where,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.ROUND: np.rint,
    Op.TRUNC: np.trunc,
}
_ON_INTEGERS = SHARED_MEANINGS | {Op.MIN: np.minimum, Op.MAX: np.maximum}
_ON_INTEGERS |= {op: _MEANINGS[op] for op in (Op.NOT, Op.SELECT)}
_ON_INTEGERS |= {op: lambda a, b, op=op: _division(op, a, b) for op in DIVISIONS}
_CONST, _UINT64 = Op.CONST, Sort.UINT64  # Enum look-ups are slow.
_BY_A_POSITIVE: dict[Op, Callable[..., Array]] = {
    **dict.fromkeys((Op.DIV, Op.FLOOR_DIV), np.floor_divide),
    **dict.fromkeys((Op.MOD, Op.FLOOR_MOD), np.remainder),
}
_MATH = {"pow": np.power, "atan2": np.arctan2} | {
    name: getattr(np, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh")
}
_LIBRARY: dict[str, Callable[..., Any]] = {
    name + suffix: function for name, function in _MATH.items() for suffix in ("", "_f32", "_f64")
} | {"strict_float": np.asarray}


def evaluate_on_arrays(
    root: Term, values: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
) -> Array:
    """Return the value of a ``let``-free term at every point of the broadcast ``values``."""
    callables = {**functions, **{k: v for k, v in _LIBRARY.items() if k not in functions}}

    def visit(term: Term, args: list[Array]) -> Array:
        if term.op is Op.VAR:
            return _checked(term, look_up(term, values))
        if term.op is Op.CALL and term.payload in LIBRARY and term.payload not in callables:
            return np.vectorize(lambda *row: apply_op(term, row), [term.sort.value])(  # type: ignore[no-any-return]
                *(arg.astype(object) for arg in args)
            )
        if term.op is Op.CALL:
            return _checked(term, look_up(term, callables)(*args))
        result = term.payload if term.op is Op.CONST else _apply(term, args)
        return np.asarray(result).astype(term.sort.value, copy=False)

    with np.errstate(all="ignore"):
        return fold(root, visit)


def as_vector(values: Sequence[Scalar], sort: Sort) -> Array:
    """Return values in the 64-bit form that ``estimate`` takes."""
    dtype = np.float64 if sort.is_float else np.int64 if sort.is_int else np.bool_
    if sort is Sort.UINT64:
        return np.array(values, np.uint64).view(dtype)
    return np.array(values, dtype)


def estimate(term: Term, operands: Sequence[Array]) -> Array:
    """Apply an operator to 64-bit vectors without checks, for values that only filter guesses.

    int32 and int64 wrap at 64 bits, and an undefined result is 0.
    """
    op, sort, last = term.op, term.sort, term.args[-1]
    if op in _BY_A_POSITIVE and last.op is _CONST and last.sort.is_signed and last.payload > 0:
        return _BY_A_POSITIVE[op](operands[0], last.payload)
    if op in _ON_INTEGERS and not sort.is_float and last.sort is not _UINT64:
        values: Array = _ON_INTEGERS[op](*operands)
        return (values - sort.min) % (1 << sort.bits) + sort.min if sort.wraps else values
    if sort.is_float and op in _MEANINGS:
        with np.errstate(all="ignore"):
            args = [v.astype(a.sort.value) for a, v in zip(term.args, operands, strict=True)]
            return np.asarray(_MEANINGS[op](*args), np.float64)
    columns = [
        (vector.view(np.uint64) if arg.sort is Sort.UINT64 else vector).tolist()
        for arg, vector in zip(term.args, operands, strict=True)
    ]
    exact = apply_to_columns(term, columns, "exact", set())
    return as_vector([Sort.INT64.wrap(int(v)) for v in exact] if sort.is_signed else exact, sort)


def _checked(term: Term, value: Any) -> Array:
    array, sort = np.asarray(value), term.sort
    if array.dtype != sort.value and array.size:
        fits = array.dtype.kind in ("iuf" if sort.is_float else "iu") and (
            sort.is_float or (sort.min <= int(array.min()) and int(array.max()) <= sort.max)
        )
        if not fits:
            raise EvaluationError(
                f"{term.payload!r} is {sort}, which cannot hold the {array.dtype} values given"
            )
    return array.astype(sort.value, copy=False)


def _apply(term: Term, args: list[Array]) -> Any:
    op, sort = term.op, term.sort
    if op is Op.CAST:
        return _cast(term, args[0])
    if op is Op.REINTERPRET:
        if term.args[0].sort.is_float and np.isnan(args[0]).any():
            raise undefined(term, "the bits of a NaN are not specified")
        return args[0].view(sort.value)
    if op in DIVISIONS and sort.is_int:
        return _divide(term, *args)
    if op is Op.SHL or op is Op.SHR:
        return _shift(term, *args)
    result = _MEANINGS[op](*args)
    if op in (Op.ADD, Op.SUB, Op.MUL) and sort.is_int:
        _check_overflow(term, result, _MEANINGS[op](*(arg.astype(float) for arg in args)))
    return result


def _check_overflow(term: Term, wrapped: Array, estimate: Array) -> None:
    # Wrapping moves a result by a multiple of 2**bits, far more than the estimate's error.
    if not term.sort.wraps and np.any(np.abs(estimate - wrapped) > term.sort.max):
        raise undefined(term, f"it overflows {term.sort}")


def _cast(term: Term, value: Array) -> Any:
    sort = term.sort
    if term.args[0].sort.is_float and not sort.is_float:
        value = np.trunc(value)
        if not np.all((value >= float(sort.min)) & (value < float(sort.max + 1))):
            raise undefined(term, f"a float is outside the range of {sort}")
    return value % 2 != 0 if sort is Sort.BOOL and value.dtype.kind != "b" else value


def _divide(term: Term, a: Array, b: Array) -> Any:
    result = _division(term.op, a, b)
    if term.op in (Op.DIV, Op.FLOOR_DIV, Op.TRUNC_DIV):
        _check_overflow(term, result, np.where(b == 0, 0, a / b))
    return result


def _division(op: Op, a: Array, b: Array) -> Any:
    divisor = np.where(b == 0, np.ones_like(b), b)
    quotient, remainder = np.divmod(a, divisor)
    rounds_up = np.zeros_like(remainder)
    if op in (Op.DIV, Op.MOD):
        rounds_up = (remainder < 0).astype(a.dtype)
    elif op in (Op.TRUNC_DIV, Op.TRUNC_MOD):
        rounds_up = ((remainder != 0) & (quotient < 0)).astype(a.dtype)
    if op in (Op.MOD, Op.FLOOR_MOD, Op.TRUNC_MOD):
        return remainder - rounds_up * divisor
    return np.where(b == 0, np.zeros_like(a), quotient + rounds_up)


def _shift(term: Term, value: Array, amount: Array) -> Any:
    sort = term.sort
    if np.any(np.abs(amount.astype(float)) >= sort.bits):
        raise undefined(term, f"a shift reaches the width of {sort}")
    leftward = amount.astype(np.int8) * (1 if term.op is Op.SHL else -1)
    left, right = np.maximum(leftward, 0), np.maximum(-leftward, 0)
    unsigned = integer_sort(sort.bits, signed=False).value
    shifted = (value.astype(unsigned) << left.astype(unsigned)).astype(sort.value)
    _check_overflow(term, shifted, value * 2.0 ** left.astype(float))
    return shifted >> right.astype(sort.value)
