"""Terms as SMT-LIB text, in which every compound node is bound once by ``let``."""

from collections.abc import Sequence
from urllib.parse import quote

from factfold.ir import MAX_MAGNITUDE, Op, Sort, Term, magnitudes

from .results import Query
from .smtlib import Script, encode_float, encode_integer, float_sort

_LOGIC = {
    Op.AND: "(and {} {})",
    Op.OR: "(or {} {})",
    Op.NOT: "(not {})",
    Op.SELECT: "(ite {} {} {})",
}
_EQUALITY = {Op.EQ: "(= {} {})", Op.NE: "(distinct {} {})"}
_BITWISE = frozenset({Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR})
_MAX_WIDTH = 260


class Encoding(Script):
    """A query in one representation of integers. If ``unbounded``, names have no range."""

    def __init__(self, query: Query, widths: dict[Sort, int], *, unbounded: bool = False) -> None:
        super().__init__(widths, wrapping=query.wrapping, real_algebra=query.real_algebra)
        self.query = query
        self.names: dict[Term, str] = {}
        self.unknowns: dict[Term, str] = {}  # The constants that hold variables and calls.
        self.abstracted = False
        self._unbounded = unbounded
        self._functions: dict[tuple[object, ...], str] = {}
        self._sizes = magnitudes(query.nodes, query.wrapping)
        for node in query.nodes:
            text = self._encode(node, [self.names[arg] for arg in node.args])
            self.names[node] = name = self.bind(text) if node.args else text
            if node.args and node.sort.is_int and not self.wraps(node.sort):
                self.no_overflow.append(self.within(name, node.sort))

    def _encode(self, node: Term, args: list[str]) -> str:
        op, sort = node.op, node.sort
        if op is Op.VAR or op is Op.CALL:
            return self._unknown(node, args)
        if op in _LOGIC:
            return _LOGIC[op].format(*args)
        if sort.is_float or (args and node.args[0].sort.is_float):
            return encode_float(self, node, args)
        if op is Op.CONST:
            return self.literal(node.payload, sort)
        if op in _EQUALITY:
            return _EQUALITY[op].format(*args)
        if op is Op.MUL and min(self._sizes[arg] for arg in node.args) >= MAX_MAGNITUDE:
            self.abstracted = True  # Z3 would multiply out a tower of squares without limit.
            return self.declare(self.sort_text(sort))
        return encode_integer(self, node, args)

    def _unknown(self, node: Term, args: list[str]) -> str:
        sort = node.sort
        width = self.widths.get(sort)
        if sort.is_float:
            declared = float_sort(self, sort)
        else:
            declared = f"(_ BitVec {sort.bits})" if width else self.sort_text(sort)
        if node.op is Op.VAR:
            name = self.declare(declared, f"${_symbol(node.payload)}")
        else:
            name = self.declare(declared)
            function = self._function(node, declared)
            self.axioms.append(
                f"(= {name} {f'({function} {_joined(args)})' if args else function})"
            )
        self.unknowns[node] = name
        if width:
            return self.from_bits(name, sort.bits, sort.is_signed, sort)
        if sort.is_int and not self._unbounded:
            self.axioms.append(self.within(name, sort))
        return name

    def _function(self, call: Term, result: str) -> str:
        sorts = [arg.sort for arg in call.args]
        key = (call.payload, call.sort, *sorts)
        if key not in self._functions:
            name = self._functions[key] = f"call{len(self._functions)}${_symbol(call.payload)}"
            texts = [float_sort(self, s) if s.is_float else self.sort_text(s) for s in sorts]
            self.declarations.append(f"(declare-fun {name} ({_joined(texts)}) {result})")
        return self._functions[key]

    def refutation(self, extra: Sequence[str] = ()) -> str:
        """A script that is satisfiable exactly where the facts hold and the claim does not."""
        facts = [self.names[fact] for fact in self.query.facts]
        return self.text([*facts, f"(not {self.names[self.query.claim]})", *extra])


def representations(query: Query) -> list[dict[Sort, int]]:
    """The widths under which the query may be encoded, the most promising first.

    Types that wrap are bit-vectors and the others ``Int``. Z3 is poor at converting between the
    two, so a query that needs it is also given all in one or all in the other.
    """
    sorts = {node.sort for node in query.nodes}
    has_floats = any(sort.is_float for sort in sorts)
    if has_floats and query.real_algebra:
        return [{}]
    integers = [sort for sort in Sort if sort.is_int and sort in sorts]
    usual = {sort: sort.bits for sort in integers if sort.wraps or query.wrapping}
    needs_bits = has_floats or any(node.op in _BITWISE for node in query.nodes)
    if len(usual) == len(integers):
        return [usual] if needs_bits or not usual else [usual, {}]
    if not usual and not needs_bits:
        return [{}]
    sizes = magnitudes(query.nodes, query.wrapping)
    exact = [sort for sort in integers if sort not in usual]
    largest = max(size for node, size in sizes.items() if node.sort in exact)
    width = max((2 * largest).bit_length(), *(sort.bits for sort in exact)) + 1  # For absd.
    if width > _MAX_WIDTH:
        return [usual, {}] if usual else [{}]
    wide = usual | dict.fromkeys(exact, width)
    return [wide, usual] if needs_bits else [{}, wide]


def _symbol(name: str) -> str:
    """Percent-encode a name, so that it cannot be read as anything but one symbol."""
    return quote(name, safe="$")


def _joined(words: Sequence[str]) -> str:
    return " ".join(words)
