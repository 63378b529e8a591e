"""The float operators in SMT-LIB: IEEE 754, or real numbers where the caller asks for them."""

import math
import struct

from factfold.ir import Op, Sort, Term

from .script import Script, integer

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
