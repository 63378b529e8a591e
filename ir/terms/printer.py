"""Terms as text, in Halide's syntax."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from .names import NON_FINITE, quote_name
from .ops import Op
from .sorts import Sort
from .walk import postorder, tree_size

if TYPE_CHECKING:
    from .term import Term

_WRITE_OUT_UP_TO = 10_000
_UNPREFIXED = frozenset({Op.MIN, Op.MAX, Op.SELECT})

# Text to emit, or a term with whether it stands directly as an argument.
_Piece: TypeAlias = "str | tuple[Term, bool]"


def format_term(term: Term, *, default: Sort = Sort.INT32) -> str:
    """Return text that ``parse(text, default=default)`` turns back into the same term.

    Names and integers of the ``default`` type are bare. Where writing out shared subterms would
    make the text huge, they are bound once, by ``let``, to ``$0``, ``$1``, ...
    """
    nodes = postorder(term)
    if tree_size(term) <= max(_WRITE_OUT_UP_TO, 4 * len(nodes)):
        return "".join(_pieces(term, default, {}))
    uses = Counter(arg for node in nodes for arg in node.args)
    shared: dict[Term, str] = {}
    text: list[str] = []
    for node in nodes:
        if node.args and uses[node] > 1:
            text += [f"(let ${len(shared)} = ", *_pieces(node, default, shared), " in "]
            shared[node] = f"${len(shared)}"
    return "".join([*text, *_pieces(term, default, shared), ")" * len(shared)])


def abbreviate(term: Term, width: int = 80, *, default: Sort = Sort.INT32) -> str:
    """Return the term's text, cut to about ``width`` characters, for messages and tables."""
    text = ""
    for piece in _pieces(term, default, {}):
        if len(text) > width:
            return text[:width] + "..."
        text += piece
    return text


def _pieces(root: Term, default: Sort, shared: Mapping[Term, str]) -> Iterator[str]:
    stack: list[_Piece] = [(root, False)]
    while stack:
        piece = stack.pop()
        if isinstance(piece, str):
            yield piece
        elif piece[0] in shared:
            yield shared[piece[0]]
        else:
            stack += reversed(_layout(*piece, default))


def _sort_name(sort: Sort) -> str:
    return "uint1" if sort is Sort.BOOL else str(sort)


def _layout(term: Term, is_argument: bool, default: Sort) -> list[_Piece]:
    op, args = term.op, term.args
    prefix = "" if term.sort is default else f"({_sort_name(term.sort)})"
    if op is Op.CONST:
        return [_float(term) if term.sort.is_float else f"{prefix}{int(term.payload)}"]
    if op is Op.VAR:
        reads_as_float = not prefix and default is not Sort.INT64 and term.payload in NON_FINITE
        return [f"`{term.payload}`" if reads_as_float else prefix + quote_name(term.payload)]
    if op is Op.LET:
        return [
            f"(let {quote_name(term.payload)} = ",
            (args[0], False),
            " in ",
            (args[1], False),
            ")",
        ]
    if op is Op.NOT:
        return ["!", (args[0], False)]
    if not op.value[0].isalpha():
        sign = op.value if op in (Op.MUL, Op.DIV) else f" {op.value} "
        bare: list[_Piece] = [(args[0], False), sign, (args[1], False)]
        return bare if is_argument else ["(", *bare, ")"]
    if op is Op.CAST:
        head = _sort_name(term.sort)
    elif op is Op.CALL:
        head = prefix + quote_name(term.payload, called=True)
    elif op is Op.REINTERPRET:
        head = f"({_sort_name(term.sort)})reinterpret"
    else:
        head = op.value if op in _UNPREFIXED else prefix + op.value
    listed = [piece for arg in args for piece in (", ", (arg, True))]
    return [f"{head}(", *listed[1:], ")"]


def _float(term: Term) -> str:
    value, sort = term.payload, term.sort
    if not math.isfinite(value):
        name = "nan" if math.isnan(value) else "inf" if value > 0 else "neg_inf"
        return f"{name}_f{sort.bits}()"
    # Halide prints six decimals; more are used only where those would lose the value.
    candidates = [f"{value:f}"] if abs(value) < 1e15 else []
    candidates += (f"{value:.{digits}e}" for digits in range(17))
    text = next(text for text in candidates if sort.round(float(text)) == value)
    return text + "f" if sort is Sort.FLOAT32 else text
