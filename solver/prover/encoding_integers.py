"""The integer operators in SMT-LIB, on ``Int`` and on bit-vectors."""

from factfold.ir import DIVISIONS, Op, Sort, Term

from .script import Script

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
