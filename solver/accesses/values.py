"""A statement's values as scalar terms for the prover, with a symbol for what is not modelled."""

import math
from collections.abc import Container, Iterator
from itertools import combinations

from factfold.ir import (
    COMPARISONS,
    LOAD_SUFFIX,
    ROUNDINGS,
    UNTYPED,
    Lanes,
    Op,
    Sort,
    Span,
    Term,
    abbreviate,
    apply,
    cast,
    const,
    define_intrinsic,
    fold,
    maximum,
    minimum,
    multiply_spans,
    postorder,
    rebuild,
    var,
)

READ = "halide.read"
"""The call ``(buffer, index)``: an element of a buffer that the pipeline never writes."""
UNKNOWN = "halide.unknown"
"""The call ``(symbol, shape)``: a value that is not modelled, with the lanes of ``shape``."""

_PRINTING_ERROR = 1e-6  # Halide prints six decimals. This also covers float32's rounding.
_ANYTHING: Span = (-math.inf, math.inf)


class Scalarizer:
    """Turns one lane of a value into integer and boolean arithmetic on symbols."""

    def __init__(self) -> None:
        self.lanes = Lanes()
        self.unmodelled: dict[Term, str] = {}
        """The symbols that may have been given values that they cannot take, and what they are."""
        self._symbols: dict[Term, Term] = {}
        self._meanings: dict[Term, Term] = {}
        self._names: set[str] = set()
        self._done: dict[Term, Term] = {}

    def fresh(self, name: str, sort: Sort, unmodelled: str | None = None) -> Term:
        """Return a new symbol. Its name has a space or a bracket, as none of Halide's has."""
        while name in self._names:
            name += "'"
        self._names.add(name)
        if unmodelled:
            self.unmodelled[var(name, sort)] = unmodelled
        return var(name, sort)

    def scalar(self, value: Term, lane: Term | int = 0) -> Term:
        root = self.lanes.at(value, lane)
        if root not in self._done:
            nodes = postorder(root)
            if any(node.op is Op.CALL and node.payload == UNTYPED for node in nodes):
                return self._symbol(root, "a load whose type the text does not state")
            for node in nodes:
                if node not in self._done:
                    self._done[node] = self._converted(node, [self._done[a] for a in node.args])
        return self._done[root]

    def true_meanings(self, symbols: Container[Term]) -> Iterator[Term]:
        """Yield what is known of exactly modelled symbols, which proofs do without."""
        reads = []
        for symbol, meaning in self._meanings.items():
            if symbol in symbols and meaning.op is Op.CALL:
                reads.append((symbol, *meaning.args))
            elif symbol in symbols:
                yield symbol == meaning
        for (a, buffer, index), (b, other, place) in combinations(reads, 2):
            if buffer is other:
                yield (index != place) | (a == b)

    def is_float_test(self, name: str) -> bool:
        return var(name, Sort.BOOL) in self._meanings

    def _converted(self, node: Term, args: list[Term]) -> Term:
        op, term = node.op, rebuild(node, args)
        if node.sort.is_float:
            is_strict = op is Op.CALL and term.payload.startswith("strict_")
            meaning = define_intrinsic(term) if is_strict else None
            return term if meaning is None else meaning
        if op is Op.CALL:
            return self._call(term)
        if any(arg.sort.is_float for arg in args):
            return self._from_floats(term)
        return _without_unsigned_abs(term) if op is Op.CAST or op in COMPARISONS else term

    def _call(self, term: Term) -> Term:
        name = term.payload
        if name == READ:
            buffer, index = term.args
            return self._symbol(term, None, f"{buffer.payload}[{abbreviate(index, 40)}]")
        if name == UNKNOWN:
            source = term.args[0]
            return self._symbol(term, self.unmodelled.get(source, "a value"), source.payload)
        if (meaning := define_intrinsic(term)) is not None:
            return self.scalar(meaning)
        return self._symbol(term, f"the value of {name.removesuffix(LOAD_SUFFIX)}")

    def _from_floats(self, term: Term) -> Term:
        """Halide's floats are not IEEE, so only a range is known of what is computed from them."""
        if term.op in COMPARISONS and not any(arg.args for arg in term.args):
            return self._symbol(term, None, f"({abbreviate(term)})")
        value = self._symbol(term, "a value computed with floats")
        if term.op is Op.CAST and term.sort.is_int:
            low, high = fold(term.args[0], _float_span)
            if term.sort.min <= low and high <= term.sort.max:
                return maximum(minimum(value, int(high)), int(low))
        return value

    def _symbol(self, term: Term, unmodelled: str | None, name: str | None = None) -> Term:
        if term not in self._symbols:
            name = name or f"({abbreviate(term, 30)})"
            self._symbols[term] = symbol = self.fresh(name, term.sort, unmodelled)
            if not unmodelled:
                self._meanings[symbol] = term
        return self._symbols[term]


def _without_unsigned_abs(term: Term) -> Term:
    """Keep ``int32(abs(x))`` and ``abs(x) <= c`` in the signed type, where proofs are cheaper."""
    first, last = term.args[0], term.args[-1]
    if first.op not in (Op.ABS, Op.ABSD) or (sort := first.args[0].sort).wraps:
        return term
    a, b = first.args if first.op is Op.ABSD else (first.args[0], const(0, sort))
    size = maximum(a - b, b - a) if first.op is Op.ABSD else maximum(a, b - a)
    if term.op is Op.CAST:
        return cast(term.sort, size) if term.sort.is_signed else term
    is_small = last.op is Op.CONST and last.payload <= sort.max
    return apply(term.op, size, last.payload) if is_small else term


def _float_span(term: Term, spans: list[Span]) -> Span:
    """Bound a float that is not NaN, allowing for rounding. An integer has its type's range."""
    op = term.op
    if not term.sort.is_float:
        return term.sort.min, term.sort.max
    if op is Op.CONST and not math.isnan(term.payload):
        slack = _PRINTING_ERROR if term.payload else 0
        return term.payload - slack, term.payload + slack
    if op is Op.MIN or op is Op.MAX:
        pick = min if op is Op.MIN else max
        return pick(spans[0][0], spans[1][0]), pick(spans[0][1], spans[1][1])
    if op is Op.SELECT:
        return min(spans[1][0], spans[2][0]), max(spans[1][1], spans[2][1])
    if not all(math.isfinite(end) for span in spans for end in span):
        return _ANYTHING
    if op in ROUNDINGS:
        low, high = spans[0]
        return math.floor(low), math.floor(high) if op is Op.FLOOR else math.ceil(high)
    if op is Op.CAST:
        low, high = spans[0]
    elif op is Op.MUL:
        low, high = multiply_spans(*spans)
    elif op is Op.ADD or op is Op.SUB:
        right = spans[1] if op is Op.ADD else (-spans[1][1], -spans[1][0])
        low, high = spans[0][0] + right[0], spans[0][1] + right[1]
    else:
        return _ANYTHING
    slack = _PRINTING_ERROR * max(abs(low), abs(high))
    return low - slack * bool(low), high + slack
