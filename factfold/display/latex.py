"""Terms as LaTeX."""

import math
from typing import NamedTuple

from factfold.ir import LimitError, Op, Sort, Term, TermLike, as_term, fold, tree_size

from .markup import clip

_MOST_NODES = 10_000
_LET, _OR, _AND, _RELATION, _BITS, _SUM, _PRODUCT, _PREFIX, _ATOM = range(9)
_INFIX = {
    Op.OR: (r"\lor", _OR),
    Op.AND: (r"\land", _AND),
    Op.EQ: ("=", _RELATION),
    Op.NE: (r"\ne", _RELATION),
    Op.LT: ("<", _RELATION),
    Op.LE: (r"\le", _RELATION),
    Op.GT: (">", _RELATION),
    Op.GE: (r"\ge", _RELATION),
    Op.SHL: (r"\ll", _BITS),
    Op.SHR: (r"\gg", _BITS),
    Op.BIT_AND: (r"\mathbin{\&}", _BITS),
    Op.BIT_OR: (r"\mathbin{|}", _BITS),
    Op.BIT_XOR: (r"\oplus", _BITS),
    Op.ADD: ("+", _SUM),
    Op.SUB: ("-", _SUM),
    Op.MUL: (r"\cdot", _PRODUCT),
    Op.MOD: (r"\bmod", _BITS),
}
_CHAINED = frozenset({Op.OR, Op.AND, Op.ADD, Op.SUB, Op.MUL})
_ENCLOSING = {
    Op.ABS: r"\left|{}\right|",
    Op.FLOOR: r"\left\lfloor {} \right\rfloor",
    Op.CEIL: r"\left\lceil {} \right\rceil",
    Op.DIV: r"\frac{{{}}}{{{}}}",
    Op.FLOOR_DIV: r"\left\lfloor \frac{{{}}}{{{}}} \right\rfloor",
}
# Escapes that mean the same in LaTeX, MathJax and KaTeX, none of which agree inside \text.
_ESCAPES = {c: f"\\{c}" for c in "_$#%&{} "}
_ESCAPES |= {"\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}", "'": r"\text{'}"}


class _Formula(NamedTuple):
    text: str
    rank: int = _ATOM

    def within(self, rank: int) -> str:
        return self.text if self.rank >= rank else rf"\left({self.text}\right)"


def to_latex(expr: TermLike) -> str:
    r"""Return an expression as LaTeX for math mode.

    A fraction is Halide's ``/``, which is Euclidean on integers. The types of variables are left
    out. Shared subterms are written out, up to 10,000 nodes.

    >>> print(to_latex("(x*4 + y)/4 <= x"))
    \frac{x \cdot 4 + y}{4} \le x
    """
    term = as_term(expr)
    if tree_size(term) > _MOST_NODES:
        raise LimitError(f"a formula may have {_MOST_NODES:,} nodes at most: use str(term)")
    return fold(term, _formula).text


def _name(name: str, font: str = "mathit") -> str:
    if len(name) == 1 and name.isalpha():
        return name
    letters = (_ESCAPES.get(c, c if c.isalnum() else f"{{{c}}}") for c in clip(name, 80))
    return rf"\{font}{{{''.join(letters)}}}"


def _constant(term: Term) -> _Formula:
    value = term.payload
    if term.sort is Sort.BOOL or math.isnan(value):
        return _Formula(_name(str(value).lower(), "mathrm"))
    shortest = float(f"{value:.7g}") if term.sort is Sort.FLOAT32 else value
    text = str(shortest if term.sort.round(shortest) == value else value).replace("inf", r"\infty")
    digits, _, exponent = text.partition("e")
    if exponent:
        return _Formula(rf"{digits} \times 10^{{{int(exponent)}}}", _SUM)
    return _Formula(text, _SUM if text[0] == "-" else _ATOM)


def _infix(term: Term, left: _Formula, right: _Formula) -> _Formula:
    sign, rank = _INFIX[term.op]
    if rank == _BITS:  # Readers disagree on how tightly these bind.
        return _Formula(f"{left.within(_PREFIX)} {sign} {right.within(_PREFIX)}", rank)
    tighter = _RELATION if rank == _OR else rank + 1
    chains = term.op in _CHAINED and left.rank == rank
    return _Formula(
        f"{left.within(rank if chains else tighter)} {sign} {right.within(tighter)}", rank
    )


def _formula(term: Term, parts: list[_Formula]) -> _Formula:
    op, texts = term.op, [part.text for part in parts]
    if op is Op.CONST:
        return _constant(term)
    if op is Op.VAR:
        return _Formula(_name(term.payload))
    if op in _INFIX:
        return _infix(term, *parts)
    if op in _ENCLOSING:
        return _Formula(_ENCLOSING[op].format(*texts))
    if op is Op.NOT:
        return _Formula(rf"\lnot {parts[0].within(_PREFIX)}", _PREFIX)
    if op is Op.LET:
        binding = f"{_name(term.payload)} = {parts[0].within(_BITS)}"
        return _Formula(rf"\textbf{{let }} {binding} \textbf{{ in }} {texts[1]}", _LET)
    if op is Op.SELECT:
        cases = rf"{texts[1]} & \text{{if }} {texts[0]} \\ {texts[2]} & \text{{otherwise}}"
        return _Formula(rf"\begin{{cases}} {cases} \end{{cases}}", _LET)
    if op is Op.CALL:
        head = _name(term.payload)
    else:
        word = {Op.CAST: str(term.sort), Op.REINTERPRET: f"as_{term.sort}"}.get(op, op.value)
        head = _name(word, "mathrm")
    return _Formula(rf"{head}\left({', '.join(texts)}\right)")
