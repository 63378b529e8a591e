"""How names are spelled in text; the parser and the printer agree through this module."""

import math
import re

from .ops import ROUNDINGS, Op
from .sorts import SORT_NAMES, Sort

NAME_PATTERN = r"(?:[^\W\d]|\$)[\w.$]*|`(?:[^`\n]|``)++`"
ABBREVIATION = re.compile(r"\$\d+")

INTRINSICS = {op.value: op for op in Op if op.value[0].isalpha()}
for _op in (Op.CONST, Op.VAR, Op.CALL, Op.LET, Op.CAST, Op.REINTERPRET):
    del INTRINSICS[_op.value]
INTRINSICS |= {f"{op.value}_f{bits}": op for op in ROUNDINGS for bits in (32, 64)}
INTRINSICS |= {"trunc_div": Op.TRUNC_DIV, "trunc_mod": Op.TRUNC_MOD}

SPECIAL_FLOATS = {
    f"{name}_f{sort.bits}": (value, sort)
    for name, value in (("inf", math.inf), ("neg_inf", -math.inf), ("nan", math.nan))
    for sort in (Sort.FLOAT32, Sort.FLOAT64)
}
# How Halide prints constants that are not finite. The float16 ones have no value here.
NON_FINITE = {
    name + suffix: (value, sort)
    for name, value in (("inf", math.inf), ("nan", math.nan))
    for suffix, sort in (("", Sort.FLOAT64), ("f", Sort.FLOAT32), ("h", None))
}
HINTS = frozenset({"likely", "likely_if_innermost"})
KEYWORDS = frozenset({"let", "in", "true", "false", *SORT_NAMES})
BUILT_IN = frozenset({"clamp", "reinterpret", *INTRINSICS, *SPECIAL_FLOATS, *HINTS})

_PLAIN = re.compile(r"(?:[^\W\d]|\$)[\w.$]*")


def quote_name(name: str, *, called: bool = False) -> str:
    """Return ``name`` as text: between backticks if it would otherwise read as something else."""
    reserved = name in KEYWORDS or name == "reinterpret" or (called and name in BUILT_IN)
    if _PLAIN.fullmatch(name) and not reserved and not ABBREVIATION.fullmatch(name):
        return name
    return "`" + name.replace("`", "``") + "`"


def unquote_name(token: str) -> str:
    """Invert ``quote_name``."""
    return token[1:-1].replace("``", "`") if token[0] == "`" else token


def call_key(name: str) -> str:
    """Return the key under which a mapping of types holds a function's result type."""
    return f"{name}()"
