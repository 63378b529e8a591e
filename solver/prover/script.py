"""An SMT-LIB script under construction, and how it represents each type of integer."""

from collections.abc import Sequence

from factfold.ir import Sort


class Script:
    """``widths`` gives the types that are bit-vectors; every other integer type is ``Int``.

    A type that wraps has its own width. One that does not may be a bit-vector too, if that is wide
    enough for every value that occurs.
    """

    def __init__(self, widths: dict[Sort, int], *, wrapping: bool, real_algebra: bool) -> None:
        self.widths = widths
        self.wrapping = wrapping
        self.real_algebra = real_algebra
        self.declarations: list[str] = []
        self.axioms: list[str] = []
        # A proof does without these two lists; a counterexample should satisfy them.
        self.defined: list[str] = []
        self.no_overflow: list[str] = []
        self._lets: list[str] = []

    def text(self, assertions: Sequence[str]) -> str:
        body = "\n  ".join(["(and true", *self.axioms, *assertions])
        closing = ")" * (len(self._lets) + 2)
        return "\n".join([*self.declarations, "(assert", *self._lets, body + closing])

    def bind(self, text: str) -> str:
        name = f"t{len(self._lets)}"
        self._lets.append(f"(let (({name} {text}))")
        return name

    def declare(self, sort_text: str, name: str = "") -> str:
        name = name or f"any{len(self.declarations)}"
        self.declarations.append(f"(declare-const {name} {sort_text})")
        return name

    def where_defined(self, condition: str, value: str, sort: Sort) -> str:
        """``value`` where the condition holds, and elsewhere a value of which nothing is known."""
        self.defined.append(condition := self.bind(condition))
        return f"(ite {condition} {value} {self.arbitrary(sort)})"

    def arbitrary(self, sort: Sort) -> str:
        name = self.declare(self.sort_text(sort))
        return self.wrap(name, sort) if self.wraps(sort) else name

    def wraps(self, sort: Sort) -> bool:
        return sort.is_int and (sort.wraps or self.wrapping)

    def sort_text(self, sort: Sort) -> str:
        if sort is Sort.BOOL:
            return "Bool"
        return f"(_ BitVec {self.widths[sort]})" if sort in self.widths else "Int"

    def literal(self, value: int, sort: Sort) -> str:
        if sort is Sort.BOOL:
            return "true" if value else "false"
        if width := self.widths.get(sort):
            return f"(_ bv{value % (1 << width)} {width})"
        return integer(value)

    def less(self, sort: Sort, *, or_equal: bool = False) -> str:
        if sort not in self.widths:
            return "<=" if or_equal else "<"
        return f"bv{'s' if sort.is_signed else 'u'}{'le' if or_equal else 'lt'}"

    def within(self, value: str, sort: Sort) -> str:
        at_most = self.less(sort, or_equal=True)
        low, high = self.literal(sort.min, sort), self.literal(sort.max, sort)
        return f"(and ({at_most} {low} {value}) ({at_most} {value} {high}))"

    def wrap(self, value: str, sort: Sort) -> str:
        """Bring an ``Int`` into the type's range. A bit-vector of a wrapping type already is."""
        if sort in self.widths:
            return value
        wrapped = f"(mod (+ {value} {-sort.min}) {1 << sort.bits})"
        return f"(- {wrapped} {-sort.min})" if sort.min else wrapped

    def to_bits(self, value: str, sort: Sort, bits: int) -> str:
        """The low bits of a value."""
        if width := self.widths.get(sort):
            return _resize(value, width, sort.is_signed, bits)
        return f"((_ int2bv {bits}) {value})"

    def from_bits(self, value: str, bits: int, signed: bool, sort: Sort) -> str:
        """The value of a bit-vector, as a type that holds it."""
        if width := self.widths.get(sort):
            return _resize(value, bits, signed, width)
        if not signed:
            return f"(bv2nat {value})"
        half = 1 << (bits - 1)
        return f"(- (bv2nat (bvxor {value} (_ bv{half} {bits}))) {half})"

    def convert(self, value: str, source: Sort, target: Sort) -> str:
        """An integer cast, which wraps."""
        if source is Sort.BOOL:
            return f"(ite {value} {self.literal(1, target)} {self.literal(0, target)})"
        if target is Sort.BOOL:
            if source in self.widths:
                return f"(= ((_ extract 0 0) {value}) #b1)"
            return f"(= (mod {value} 2) 1)"
        if target.min <= source.min and source.max <= target.max:
            if width := self.widths.get(source):
                return self.from_bits(value, width, source.is_signed, target)
            return (
                self.to_bits(value, source, self.widths[target]) if target in self.widths else value
            )
        if source not in self.widths and target not in self.widths:
            return self.wrap(value, target)
        low_bits = self.to_bits(value, source, target.bits)
        return self.from_bits(low_bits, target.bits, target.is_signed, target)


def integer(value: int) -> str:
    return str(int(value)) if value >= 0 else f"(- {-value})"


def _resize(value: str, width: int, signed: bool, wanted: int) -> str:
    if wanted < width:
        return f"((_ extract {wanted - 1} 0) {value})"
    extend = "sign_extend" if signed else "zero_extend"
    return f"((_ {extend} {wanted - width}) {value})" if wanted > width else value
