"""What Halide's intrinsics mean, each defined once in terms of the primitive operators.

A term keeps an intrinsic as a call. The evaluators and the prover put its definition in its place.
No definition overflows where the intrinsic itself does not.
"""

import math
import operator
from collections.abc import Callable, Container
from functools import lru_cache, partial, reduce

from ..errors import SortError
from .names import BFLOAT16, FLOAT16, FROM_HALF
from .ops import Op
from .sorts import Sort, integer_sort
from .term import Term, apply, cast, const, has_intrinsic, maximum, minimum, rebuild, reinterpret
from .term import select as choose
from .walk import fold

_FLOAT16_OVERFLOW = 65520.0


def lower_intrinsics(term: Term, keep: Container[str] = ()) -> Term:
    """Replace each intrinsic by its definition, except calls of the names to ``keep``."""

    def visit(node: Term, args: list[Term]) -> Term:
        node = rebuild(node, args)
        meaning = (
            define_intrinsic(node) if node.op is Op.CALL and node.payload not in keep else None
        )
        return node if meaning is None else meaning

    return fold(term, visit) if has_intrinsic(term) else term


@lru_cache(maxsize=4096)
def define_intrinsic(call: Term) -> Term | None:
    """Return what a call means, or None unless its name and types are those of an intrinsic."""
    try:
        if call.payload in _CONVERSIONS:
            return _CONVERSIONS[call.payload](call.sort, *call.args)
        meaning = _DEFINITIONS[call.payload](*call.args) if call.payload in _DEFINITIONS else None
    except TypeError:  # The wrong number of operands, or a SortError.
        return None
    if meaning is None or meaning.sort is call.sort:
        return meaning
    # A call without a type mark is int32, which holds any narrower result.
    is_widened = call.sort is Sort.INT32 and meaning.sort.is_int and meaning.sort.bits < 32
    return cast(call.sort, meaning) if is_widened else None


def _require(condition: bool) -> None:
    if not condition:
        raise SortError("these are not the operands of the intrinsic")


def _like(value: Term, sort: Sort) -> Term:
    """Give a bare literal the type that its place calls for."""
    return (
        const(value.payload, sort) if value.op is Op.CONST and value.sort is Sort.INT32 else value
    )


def _on_equals(meaning: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    def checked(a: Term, b: Term) -> Term:
        b = _like(b, a.sort)
        _require(a.sort is b.sort and a.sort.is_int)
        return meaning(a, b)

    return checked


def _widen(value: Term, *, signed: bool = False) -> Term:
    sort = value.sort
    _require(sort is not Sort.BOOL and sort.bits < 64)
    if sort.is_float:
        return cast(Sort.FLOAT64, value)
    return cast(integer_sort(2 * sort.bits, signed=signed or sort.is_signed), value)


def _widening(op: Op, a: Term, b: Term) -> Term:
    b = _like(b, a.sort)
    signed = op is Op.SUB or a.sort.is_signed or b.sort.is_signed
    _require(a.sort is b.sort or (op is Op.MUL and a.sort.bits == b.sort.bits and signed))
    return apply(op, _widen(a, signed=signed), _widen(b, signed=signed))


def _widen_right(op: Op, a: Term, b: Term) -> Term:
    _require(_widen(b).sort is a.sort)
    return apply(op, a, _widen(b))


def _saturating_add(a: Term, b: Term) -> Term:
    if a.sort is Sort.INT32:  # The prover lets int32 operands leave their range.
        return _saturating_cast(a.sort, _widen(a) + _widen(b))
    if not a.sort.is_signed:
        return a + minimum(b, a.sort.max - a)
    return a + maximum(minimum(b, a.sort.max - maximum(a, 0)), a.sort.min - minimum(a, 0))


def _saturating_sub(a: Term, b: Term) -> Term:
    if a.sort is Sort.INT32:
        return _saturating_cast(a.sort, _widen(a) - _widen(b))
    if not a.sort.is_signed:
        return a - minimum(a, b)
    return a - maximum(minimum(b, minimum(a, -1) - a.sort.min), maximum(a, -1) - a.sort.max)


def _saturating_cast(sort: Sort, value: Term) -> Term:
    source = value.sort
    _require(sort is not Sort.BOOL)
    if sort.is_float or source is Sort.BOOL:
        return cast(sort, value)
    if source.is_float:
        # The maximum itself may not be a float, but one more is. A NaN stays undefined.
        is_over = value >= float(sort.max + 1)
        return choose(is_over, sort.max, cast(sort, choose(is_over, 0, maximum(sort.min, value))))
    value = minimum(value, sort.max) if sort.max < source.max else value
    return cast(sort, maximum(value, sort.min) if sort.min > source.min else value)


def _odd(value: Term) -> Term:
    return apply(Op.MOD, value, 2)


def _rounding_shift(op: Op, value: Term, amount: Term) -> Term:
    """Shift, and add the last bit that a shift to the right has dropped."""
    _require(value.sort.is_int and amount.sort.is_int)
    if op is Op.SHL and not amount.sort.is_signed:
        return apply(op, value, amount)
    if op is Op.SHR and amount.op is Op.CONST and 0 < amount.payload < value.sort.bits - 1:
        divisor: int = 1 << amount.payload
        return value / divisor + _odd(value / (divisor // 2))
    drops = amount > 0 if op is Op.SHR else amount < 0
    shorter = maximum(amount, 1) - 1 if op is Op.SHR else minimum(amount, -1) + 1
    return apply(op, value, amount) + choose(drops, _odd(apply(op, value, shorter)), 0)


def _mul_shift_right(shift: Callable[[Term, Term], Term], a: Term, b: Term, amount: Term) -> Term:
    b = _like(b, a.sort)
    _require(a.sort is b.sort and a.sort.is_int)
    return _saturating_cast(a.sort, shift(_widening(Op.MUL, a, b), amount))


def _count(digit: Callable[[Term, int], Term], value: Term) -> Term:
    """Sum a digit over the place values of an integer's bits."""
    sort = value.sort
    _require(sort.is_int)
    bits = cast(integer_sort(sort.bits, signed=False), value)
    return reduce(operator.add, (cast(sort, digit(bits, 1 << n)) for n in range(sort.bits)))


def _mux(index: Term, first: Term, second: Term, *others: Term) -> Term:
    *earlier, result = list[Term]((first, second, *others))
    _require(index.sort.is_int and all(value.sort is result.sort for value in earlier))
    for place, value in reversed(list(enumerate(earlier))):
        result = choose(index == place, value, result)
    return result


def _lerp(zero: Term, one: Term, weight: Term) -> Term:
    sort, by = zero.sort, weight.sort
    _require(one.sort is sort and (by.is_float or (by.is_int and not by.is_signed)))
    if sort.is_float:
        _require(by is sort or by.is_int)
        share = weight if by.is_float else cast(sort, weight) / by.max
        return zero * (1 - share) + one * share
    _require(sort.is_int and sort.bits < 64 and (by.is_float or by.bits < 64))
    unsigned, wide = (integer_sort(bits, signed=False) for bits in (sort.bits, 2 * sort.bits))
    full = unsigned.max
    if by.is_float:
        share = cast(unsigned, (cast(Sort.FLOAT64, weight) if sort.bits == 32 else weight) * full)
    elif by.bits <= sort.bits:
        share = cast(unsigned, weight) * (full // by.max)
    else:
        share = cast(unsigned, weight / (by.max // full))
    low, high = (cast(wide, cast(unsigned, end) + -sort.min) for end in (zero, one))
    total = low * cast(wide, full - share) + high * cast(wide, share)
    return cast(sort, cast(unsigned, (total + full // 2) / full) + -sort.min)


def _round_to_half(name: str, value: Term) -> Term:
    """Return, as a float32, the nearest 16-bit float. Halide rounds a float64 to float32 first."""
    value = cast(Sort.FLOAT32, value)
    is_nan = value != value
    bits = reinterpret(Sort.UINT32, choose(is_nan, 0, value))
    if name == BFLOAT16:
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
        return choose(is_nan, value, reinterpret(Sort.FLOAT32, nearest))
    # Beside 2**13 times the value's own power of two, float32 keeps just float16's digits.
    size = abs(value)
    beside = maximum(reinterpret(Sort.FLOAT32, bits & 0x7F800000), 2.0**-14) * 2.0**13
    rounded = choose(size >= _FLOAT16_OVERFLOW, math.inf, size + beside - beside)
    return choose(bits >= 1 << 31, -rounded, rounded)


def _on_floats(meaning: Callable[..., Term], *operands: Term) -> Term:
    _require(all(each.sort is operands[0].sort and each.sort.is_float for each in operands))
    return meaning(*operands)


def _if_then_else(condition: Term, a: Term, b: Term) -> Term:
    _require(a.sort is b.sort)
    return choose(condition, a, b)


_ARITHMETIC = {"add": Op.ADD, "sub": Op.SUB, "mul": Op.MUL}
_STRICT = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX, Op.LT, Op.LE, Op.EQ)
_FLOAT_TESTS: dict[str, Callable[[Term], Term]] = {
    "is_nan": lambda x: x != x,
    "is_inf": lambda x: abs(x) == math.inf,
    "is_finite": lambda x: abs(x) < math.inf,
    "abs": abs,
}

_DEFINITIONS: dict[str, Callable[..., Term]] = {
    **{f"widening_{name}": partial(_widening, op) for name, op in _ARITHMETIC.items()},
    **{f"widen_right_{name}": partial(_widen_right, op) for name, op in _ARITHMETIC.items()},
    "widening_shift_left": lambda a, n: _widen(a) << n,
    "widening_shift_right": lambda a, n: _widen(a) >> n,
    "saturating_add": _on_equals(_saturating_add),
    "saturating_sub": _on_equals(_saturating_sub),
    "halving_add": _on_equals(lambda a, b: a / 2 + b / 2 + minimum(_odd(a), _odd(b))),
    "halving_sub": _on_equals(lambda a, b: a / 2 - b / 2 - minimum(1 - _odd(a), _odd(b))),
    "rounding_halving_add": _on_equals(lambda a, b: a / 2 + b / 2 + maximum(_odd(a), _odd(b))),
    "sorted_avg": _on_equals(lambda a, b: a + (b - a) / 2),
    "rounding_shift_left": partial(_rounding_shift, Op.SHL),
    "rounding_shift_right": partial(_rounding_shift, Op.SHR),
    "mul_shift_right": partial(_mul_shift_right, operator.rshift),
    "rounding_mul_shift_right": partial(_mul_shift_right, partial(_rounding_shift, Op.SHR)),
    "popcount": partial(_count, lambda bits, place: _odd(bits / place)),
    "count_leading_zeros": partial(_count, lambda bits, place: bits < place),
    "count_trailing_zeros": partial(_count, lambda bits, place: bits & 2 * place - 1 == 0),
    "mux": _mux,
    "lerp": _lerp,
    "if_then_else": _if_then_else,
    "return_second": lambda _, second: second,
    FLOAT16: partial(_round_to_half, FLOAT16),
    BFLOAT16: partial(_round_to_half, BFLOAT16),
    FROM_HALF: lambda value: value,
    **{f"strict_{op.name.lower()}": partial(_on_floats, partial(apply, op)) for op in _STRICT},
    **{
        f"{name}_f{bits}": partial(_on_floats, test)
        for name, test in _FLOAT_TESTS.items()
        for bits in (32, 64)
    },
}
_CONVERSIONS: dict[str, Callable[..., Term]] = {
    "saturating_cast": _saturating_cast,
    "strict_cast": cast,
}
