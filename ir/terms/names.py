"""How names are spelled in text; the parser and the printer agree through this module.

Halide's intrinsics are read as calls, since users may have functions of the same names. The prover
must not take one for an arbitrary function, nor trust a type that it does not really have.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from .ops import ROUNDINGS, Op
from .sorts import SORT_NAMES, Sort

NAME_PATTERN = r"(?:[^\W\d]|\$)[\w.$]*|`(?:[^`\n]|``)++`"
ABBREVIATION = re.compile(r"\$\d+")

INTRINSICS = {op.value: op for op in Op if op.value[0].isalpha()}

# A Halide type, whether or not ``Sort`` has it.
TYPE_PATTERN = r"(?:u?int|b?float)[0-9]+(?:x[0-9]+)?"
IS_PRIME, POWER = "sympy.isprime", "sympy.power"
ROUND_DECIMAL, IS_DENSE = "sympy.round", "sympy.is_dense"
# A 16-bit float is a float32 under a call that rounds it. FROM_HALF makes it a plain float32.
FLOAT16, BFLOAT16, FROM_HALF = "halide.float16", "halide.bfloat16", "halide.float32"
VECTOR = "halide.vector"  # (variable, lanes)
REGROUPED = "halide.reinterpret"  # (value, lanes): the same bits, in lanes of another width
UNTYPED = "halide.untyped"  # A value that depends on a load whose type the text does not give
LOAD_SUFFIX = "[]"  # ``f[i]`` is the call ``f[](i)``; a predicate is a second operand.

# Halide prints the result type on each call of these, and none for int32.
_TYPED_PER_CALL = re.compile(
    r"(?:widening|widen_right|saturating|halving|rounding|rounding_halving)_[a-z_]+"
    r"|mul_shift_right|sorted_avg|lerp|mux|popcount|count_(?:leading|trailing)_zeros"
    r"|if_then_else|require|return_second|(?:unsafe_)?promise_clamped|strict_[a-z]+|memoize_expr"
    r"|halide\.b?float(?:16|32)"
)
_MATH = re.compile(
    r"(?:sqrt|exp|log2?|pow|a?(?:sin|cos|tan)h?|atan2|abs|floor|ceil|round|trunc|(?:neg_)?inf|nan"
    r"|fast_inverse(?:_sqrt)?|(is_(?:nan|inf|finite)))_f(16|32|64)"
)
BROADCAST = re.compile(r"x([2-9]|[1-9][0-9]{1,8})")
_LANEWISE = re.compile(rf"ramp|broadcast|{BROADCAST.pattern}|halide\.vector")
_SHUFFLE = re.compile(r"(?:slice|concat|interleave)_vectors|shuffle|extract_element")
# Values of a type that we lack, lanes that come from other lanes, and calls that are not pure.
_NO_SCALAR_FUNCTION = re.compile(
    rf"{TYPE_PATTERN}|{_SHUFFLE.pattern}|dynamic_shuffle|halide\.(?:reinterpret|untyped)"
    r"|vector_reduce(?:_[a-z_]+)?|(?:extract|concat)_bits|random(?:_float|_u?int)?|undef"
)
_FAMILIES = (_TYPED_PER_CALL, _MATH, _LANEWISE, _NO_SCALAR_FUNCTION)


for _op in (Op.CONST, Op.VAR, Op.CALL, Op.LET, Op.CAST, Op.REINTERPRET):
    del INTRINSICS[_op.value]
INTRINSICS |= {f"{op.value}_f{bits}": op for op in ROUNDINGS for bits in (32, 64)}
INTRINSICS |= {"trunc_div": Op.TRUNC_DIV, "trunc_mod": Op.TRUNC_MOD}

SPECIAL_FLOATS = {
    f"{name}_f{sort.bits}": (value, sort)
    for name, value in (("inf", math.inf), ("neg_inf", -math.inf), ("nan", math.nan))
    for sort in (Sort.FLOAT32, Sort.FLOAT64)
}
# How Halide prints constants that are not finite.
NON_FINITE = {
    name + suffix: (value, sort)
    for name, value in (("inf", math.inf), ("nan", math.nan))
    for suffix, sort in (("", Sort.FLOAT64), ("f", Sort.FLOAT32), ("h", Sort.FLOAT32))
}
HINTS = frozenset({"likely", "likely_if_innermost"})
KEYWORDS = frozenset({"let", "in", "true", "false", *SORT_NAMES})
BUILT_IN = frozenset({"clamp", "reinterpret", *INTRINSICS, *SPECIAL_FLOATS, *HINTS})

_TYPE = re.compile(r"b?float16|(?:u?int|b?float)[0-9]+x[0-9]+")
_PLAIN = re.compile(r"(?:[^\W\d]|\$)[\w.$]*")


def quote_name(name: str, *, called: bool = False) -> str:
    """Return ``name`` as text: between backticks if it would otherwise read as something else."""
    reserved = name in KEYWORDS or name == "reinterpret"
    reserved |= called and (name in BUILT_IN or bool(_TYPE.fullmatch(name)))
    if _PLAIN.fullmatch(name) and not reserved and not ABBREVIATION.fullmatch(name):
        return name
    return "`" + name.replace("`", "``") + "`"


def unquote_name(token: str) -> str:
    """Invert ``quote_name``."""
    return token[1:-1].replace("``", "`") if token[0] == "`" else token


def call_key(name: str) -> str:
    """Return the key under which a mapping of types holds a function's result type."""
    return f"{name}()"


def is_intrinsic(name: str) -> bool:
    """Tell whether a call of this name may have a meaning of its own."""
    is_sympys = name in (IS_PRIME, POWER, ROUND_DECIMAL, IS_DENSE)
    return is_sympys or any(family.fullmatch(name) for family in _FAMILIES)


def is_typed_per_call(name: str) -> bool:
    """Tell whether calls of this name may differ in type within one expression."""
    return bool(
        (_TYPED_PER_CALL.fullmatch(name) and name != "strict_float")
        or _LANEWISE.fullmatch(name)
        or _NO_SCALAR_FUNCTION.fullmatch(name)
    )


def takes_operand_type(name: str, operands: int) -> bool:
    """Tell whether this is a ramp, a broadcast or a shuffle, on which Halide prints no type."""
    if BROADCAST.fullmatch(name):
        return operands == 1
    return operands == 3 if name == "ramp" else operands > 1 and bool(_SHUFFLE.fullmatch(name))


def is_scalar_function(name: str, sort: Sort, operands: Sequence[Sort]) -> bool:
    """Tell whether a call is some pure function of its operands, with the result type ``sort``."""
    if math := _MATH.fullmatch(name):
        return sort.value == ("bool" if math[1] else f"float{math[2]}")
    if _LANEWISE.fullmatch(name):
        return bool(operands) and operands[0] is sort
    return not _NO_SCALAR_FUNCTION.fullmatch(name)
