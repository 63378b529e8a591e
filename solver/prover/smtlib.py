"""SMT-LIB text for each operator: on ``Int`` and bit-vectors, and on IEEE floats or reals."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from factfold.ir import DIVISIONS, Op, Sort, Term

_ORDER = {
    Op.LT: "({lt} {a} {b})",
    Op.GT: "({lt} {b} {a})",
    Op.LE: "(not ({lt} {b} {a}))",
    Op.GE: "(not ({lt} {a} {b}))",
    Op.MIN: "(ite ({lt} {a} {b}) {a} {b})",
    Op.MAX: "(ite ({lt} {b} {a}) {a} {b})",
}
# SMT-LIB's div and mod are Euclidean.
_ON_INT = _ORDER | {
    Op.ADD: "(+ {a} {b})",
    Op.SUB: "(- {a} {b})",
    Op.MUL: "(* {a} {b})",
    Op.DIV: "(div {a} {b})",
    Op.MOD: "(mod {a} {b})",
    Op.FLOOR_DIV: "(ite (< {b} 0) (div (- {a}) (- {b})) (div {a} {b}))",
    Op.FLOOR_MOD: "(ite (< {b} 0) (- (mod (- {a}) (- {b}))) (mod {a} {b}))",
    Op.TRUNC_DIV: "(ite (< {a} 0) (- (div (- {a}) {b})) (div {a} {b}))",
    Op.TRUNC_MOD: "(ite (< {a} 0) (- (mod (- {a}) {b})) (mod {a} {b}))",
    Op.ABS: "(ite (< {a} 0) (- {a}) {a})",
    Op.ABSD: "(ite (< {a} {b}) (- {b} {a}) (- {a} {b}))",
    Op.BIT_NOT: "(- (- {a}) 1)",
}
_ON_BITS = _ORDER | {
    Op.ADD: "(bvadd {a} {b})",
    Op.SUB: "(bvsub {a} {b})",
    Op.MUL: "(bvmul {a} {b})",
    Op.ABS: "(ite ({lt} {a} {zero}) (bvneg {a}) {a})",
    Op.ABSD: "(ite ({lt} {a} {b}) (bvsub {b} {a}) (bvsub {a} {b}))",
    Op.BIT_AND: "(bvand {a} {b})",
    Op.BIT_OR: "(bvor {a} {b})",
    Op.BIT_XOR: "(bvxor {a} {b})",
    Op.BIT_NOT: "(bvnot {a})",
}
_ON_UNSIGNED = (
    _ON_BITS
    | dict.fromkeys([Op.DIV, Op.FLOOR_DIV, Op.TRUNC_DIV], "(bvudiv {a} {b})")
    | dict.fromkeys([Op.MOD, Op.FLOOR_MOD, Op.TRUNC_MOD], "(bvurem {a} {b})")
)
# bvsdiv and bvsrem truncate; bvsmod has the divisor's sign.
_ON_SIGNED = _ON_BITS | {
    Op.DIV: "(bvadd (bvsdiv {a} {b}) (ite (bvslt (bvsrem {a} {b}) {zero})"
    " (ite (bvslt {b} {zero}) {one} (bvneg {one})) {zero}))",
    Op.MOD: "(bvadd (bvsrem {a} {b}) (ite (bvslt (bvsrem {a} {b}) {zero})"
    " (ite (bvslt {b} {zero}) (bvneg {b}) {b}) {zero}))",
    Op.FLOOR_DIV: (
        "(bvsub (bvsdiv {a} {b}) (ite (= (bvsmod {a} {b}) (bvsrem {a} {b})) {zero} {one}))"
    ),
    Op.FLOOR_MOD: "(bvsmod {a} {b})",
    Op.TRUNC_DIV: "(bvsdiv {a} {b})",
    Op.TRUNC_MOD: "(bvsrem {a} {b})",
}
_BY_POSITIVE = {Op.FLOOR_DIV: Op.DIV, Op.FLOOR_MOD: Op.MOD}

_FORMAT = {Sort.FLOAT32: "8 24", Sort.FLOAT64: "11 53"}

_IEEE = {
    Op.ADD: "(fp.add RNE {a} {b})",
    Op.SUB: "(fp.sub RNE {a} {b})",
    Op.MUL: "(fp.mul RNE {a} {b})",
    Op.DIV: "(fp.div RNE {a} {b})",
    Op.MOD: "(fp.sub RNE {a} (fp.mul RNE {b} (fp.roundToIntegral RTN (fp.div RNE {a} {b}))))",
    Op.MIN: "(ite (fp.lt {a} {b}) {a} {b})",
    Op.MAX: "(ite (fp.gt {a} {b}) {a} {b})",
    Op.ABS: "(fp.abs {a})",
    Op.ABSD: "(fp.abs (fp.sub RNE {a} {b}))",
    Op.EQ: "(fp.eq {a} {b})",
    Op.NE: "(not (fp.eq {a} {b}))",
    Op.LT: "(fp.lt {a} {b})",
    Op.LE: "(fp.leq {a} {b})",
    Op.GT: "(fp.gt {a} {b})",
    Op.GE: "(fp.geq {a} {b})",
    Op.FLOOR: "(fp.roundToIntegral RTN {a})",
    Op.CEIL: "(fp.roundToIntegral RTP {a})",
    Op.ROUND: "(fp.roundToIntegral RNE {a})",
    Op.TRUNC: "(fp.roundToIntegral RTZ {a})",
}
_TRUNCATED = "(ite (< {a} 0.0) (- (to_int (- {a}))) (to_int {a}))"
_REAL = {op: f"({op.value} {{a}} {{b}})" for op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV)}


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


def encode_integer(script: Script, node: Term, args: list[str]) -> str:
    op, sort, source = node.op, node.sort, node.args[0].sort
    if op is Op.CAST or op is Op.REINTERPRET:
        return script.convert(args[0], source, sort)
    if op is Op.SHL or op is Op.SHR:
        return _shift(script, node, *args)
    table = _ON_SIGNED if source.is_signed else _ON_UNSIGNED
    if source not in script.widths:
        table = _ON_INT
        if op not in table:
            return _bitwise_on_int(script, node, args)
    divisor = node.args[-1].payload if node.args[-1].op is Op.CONST else 0
    if divisor > 0:
        op = _BY_POSITIVE.get(op, op)
    zero, one = script.literal(0, source), script.literal(1, source)
    text = table[op].format(a=args[0], b=args[-1], lt=script.less(source), zero=zero, one=one)
    if op in DIVISIONS and not divisor:  # SMT-LIB has other ideas about dividing by zero.
        text = f"(ite (= {args[1]} {zero}) {zero} {text})"
    if op is Op.ABS or op is Op.ABSD:
        return script.convert(text, source, sort)
    return script.wrap(text, sort) if script.wraps(sort) and op not in _ORDER else text


def _bitwise_on_int(script: Script, node: Term, args: list[str]) -> str:
    sort = node.sort
    for operand, value in zip(node.args, reversed(args), strict=True):
        is_mask = operand.op is Op.CONST and operand.payload >= 0
        if node.op is Op.BIT_AND and is_mask and (operand.payload + 1).bit_count() == 1:
            return f"(mod {value} {operand.payload + 1})"
    a, b = (script.to_bits(value, sort, sort.bits) for value in args)
    result = script.from_bits(_ON_BITS[node.op].format(a=a, b=b), sort.bits, sort.is_signed, sort)
    fits = " ".join(script.within(value, sort) for value in args)
    return script.where_defined(f"(and {fits})", result, sort)


def _shift(script: Script, node: Term, value: str, amount: str) -> str:
    """One case for each amount that is defined, so that ``Int`` stays linear."""
    sort, by = node.sort, node.args[1]
    amounts = range(max(1 - sort.bits, by.sort.min), sort.bits)
    if by.op is Op.CONST and by.payload in amounts:
        return _shift_by(script, node, value, by.payload)
    tests = {n: f"(= {amount} {script.literal(n, by.sort)})" for n in amounts}
    text = value
    for n, test in tests.items():
        text = f"(ite {test} {_shift_by(script, node, value, n)} {text})"
    return script.where_defined(f"(or {' '.join(tests.values())})", text, sort)


def _shift_by(script: Script, node: Term, value: str, amount: int) -> str:
    sort: Sort = node.sort
    leftwards = (amount >= 0) == (node.op is Op.SHL)
    if sort in script.widths:
        operator = "bvshl" if leftwards else "bvashr" if sort.is_signed else "bvlshr"
        return f"({operator} {value} {script.literal(abs(amount), sort)})"
    text = f"({'*' if leftwards else 'div'} {value} {1 << abs(amount)})"
    return script.wrap(text, sort) if leftwards and script.wraps(sort) else text


_REAL |= {op: f"({op.value} {{a}} {{b}})" for op in (Op.LT, Op.LE, Op.GT, Op.GE)} | {
    Op.MOD: "(- {a} (* {b} (to_real (to_int (/ {a} {b})))))",
    Op.MIN: "(ite (< {a} {b}) {a} {b})",
    Op.MAX: "(ite (> {a} {b}) {a} {b})",
    Op.ABS: "(ite (< {a} 0.0) (- {a}) {a})",
    Op.ABSD: "(ite (< {a} {b}) (- {b} {a}) (- {a} {b}))",
    Op.EQ: "(= {a} {b})",
    Op.NE: "(distinct {a} {b})",
    Op.FLOOR: "(to_real (to_int {a}))",
    Op.CEIL: "(- (to_real (to_int (- {a}))))",
    Op.ROUND: "(let ((up (to_int (+ {a} 0.5))))"
    " (to_real (ite (= (to_real up) (+ {a} 0.5)) (- up (mod up 2)) up)))",
    Op.TRUNC: f"(to_real {_TRUNCATED})",
}


def float_sort(script: Script, sort: Sort) -> str:
    return "Real" if script.real_algebra else f"(_ FloatingPoint {_FORMAT[sort]})"


def encode_float(script: Script, node: Term, args: list[str]) -> str:
    """A node whose result or first operand is a float."""
    real = script.real_algebra
    if node.op is Op.CONST:
        return _real(script, node.payload) if real else _ieee(node.payload, node.sort)
    if node.op is Op.CAST:
        cast = _real_cast if real else _ieee_cast
        return cast(script, args[0], node.args[0].sort, node.sort)
    if node.op is Op.REINTERPRET:
        return _reinterpret(script, args[0], node.args[0].sort, node.sort)
    return (_REAL if real else _IEEE)[node.op].format(a=args[0], b=args[-1])


def _ieee(value: float, sort: Sort) -> str:
    bits = struct.pack(">f" if sort.bits == 32 else ">d", value).hex()
    return f"((_ to_fp {_FORMAT[sort]}) #x{bits})"


def _real(script: Script, value: float) -> str:
    if not math.isfinite(value):
        return script.declare("Real")
    numerator, denominator = value.as_integer_ratio()
    return f"(/ (to_real {integer(numerator)}) {denominator}.0)"


def _ieee_cast(script: Script, value: str, source: Sort, target: Sort) -> str:
    if not target.is_float:
        whole = script.bind(_IEEE[Op.TRUNC].format(a=value))
        low, past = _ieee(target.min, source), _ieee(target.max + 1, source)
        if target is Sort.BOOL:
            result = f"(not (fp.isZero {whole}))"
        else:
            bits = f"((_ fp.to_{'s' if target.is_signed else 'u'}bv {target.bits}) RTZ {whole})"
            result = script.from_bits(bits, target.bits, target.is_signed, target)
        return script.where_defined(
            f"(and (fp.leq {low} {whole}) (fp.lt {whole} {past}))", result, target
        )
    if source is Sort.BOOL:
        return f"(ite {value} {_ieee(1, target)} {_ieee(0, target)})"
    if not source.is_float and source not in script.widths:
        value = f"(to_real {value})"
    unsigned = source in script.widths and not source.is_signed
    return f"((_ to_fp{'_unsigned' if unsigned else ''} {_FORMAT[target]}) RNE {value})"


def _real_cast(script: Script, value: str, source: Sort, target: Sort) -> str:
    """Under real algebra every integer type is ``Int``."""
    if source is Sort.BOOL:
        return f"(ite {value} 1.0 0.0)"
    if target.is_float:
        return value if source.is_float else f"(to_real {value})"
    whole = script.bind(_TRUNCATED.format(a=value))
    fits = f"(<= {integer(target.min)} {whole} {target.max})"
    return script.where_defined(fits, f"(= {whole} 1)" if target is Sort.BOOL else whole, target)


def _reinterpret(script: Script, value: str, source: Sort, target: Sort) -> str:
    if script.real_algebra:  # A real number has no bits.
        return script.declare("Real") if target.is_float else script.arbitrary(target)
    if target.is_float:
        return f"((_ to_fp {_FORMAT[target]}) {script.to_bits(value, source, source.bits)})"
    bits = script.declare(f"(_ BitVec {source.bits})")
    script.axioms.append(f"(= ((_ to_fp {_FORMAT[source]}) {bits}) {value})")
    result = script.from_bits(bits, target.bits, target.is_signed, target)
    return script.where_defined(f"(not (fp.isNaN {value}))", result, target)
