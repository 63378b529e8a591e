"""What a user would write instead of factfold's prover: z3py, tuned Z3 and SymPy.

Each takes a claim over + - * / % min max, comparisons and && || !, with unbounded integers and
x/0 == x%0 == 0, and answers "proved", "refuted" or "unknown". All have a limit on each query.
"""

import operator
import signal

import sympy
import z3

from factfold.ir import Op, Sort, Term, fold, postorder, to_sympy

Z3_WORK = 300_000
SYMPY_SECONDS = 0.5

_STATUS = {"unsat": "proved", "sat": "refuted", "unknown": "unknown"}
_Z3PY = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: lambda a, b: a / b if z3.is_int_value(b) else z3.If(b == 0, 0, a / b),
    Op.MOD: lambda a, b: a % b if z3.is_int_value(b) else z3.If(b == 0, 0, a % b),
    Op.MIN: lambda a, b: z3.If(a < b, a, b),
    Op.MAX: lambda a, b: z3.If(a > b, a, b),
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.AND: z3.And,
    Op.OR: z3.Or,
    Op.NOT: z3.Not,
}
_TEXT = {op: f"({op.value} {{0}} {{1}})" for op in _Z3PY} | {
    Op.DIV: "(div {0} {1})",
    Op.MOD: "(mod {0} {1})",
    Op.MIN: "(ite (< {0} {1}) {0} {1})",
    Op.MAX: "(ite (> {0} {1}) {0} {1})",
    Op.EQ: "(= {0} {1})",
    Op.NE: "(distinct {0} {1})",
    Op.AND: "(and {0} {1})",
    Op.OR: "(or {0} {1})",
    Op.NOT: "(not {0})",
}


def plain_z3(claim: Term) -> str:
    """A fresh solver for each query, through the Python API."""

    def build(node: Term, args: list[z3.ExprRef]) -> z3.ExprRef:
        if node.op is Op.CONST:
            return z3.BoolVal(node.payload) if node.sort is Sort.BOOL else z3.IntVal(node.payload)
        return z3.Int(node.payload) if node.op is Op.VAR else _Z3PY[node.op](*args)

    solver = z3.Solver()
    solver.set("rlimit", Z3_WORK)
    solver.add(z3.Not(fold(claim, build)))
    return _STATUS[str(solver.check())]


class TunedZ3:
    """Reused solvers, SMT-LIB text with shared subterms, and two arithmetic engines in turn."""

    def __init__(self) -> None:
        context = z3.Context()
        self._solvers = [z3.SimpleSolver(ctx=context) for _ in range(2)]
        for solver, engine in zip(self._solvers, (6, 2), strict=True):
            solver.set("arith.solver", engine, "rlimit", Z3_WORK, "relevancy", 0)
        self._declared = [set(), set()]

    def __call__(self, claim: Term) -> str:
        text, variables = _smtlib(claim)
        for solver, declared in zip(self._solvers, self._declared, strict=True):
            declarations = "".join(f"(declare-const {name} Int)" for name in variables - declared)
            declared |= variables
            solver.push()
            solver.from_string(declarations + text)
            status = _STATUS[str(solver.check())]
            solver.pop()
            if status != "unknown":
                break
        return status


def _smtlib(claim: Term) -> tuple[str, set[str]]:
    names, lets, variables = {}, [], set()
    for node in postorder(claim):
        if node.args:
            args = [names[arg] for arg in node.args]
            text = _TEXT[node.op].format(*args)
            if node.op in (Op.DIV, Op.MOD) and node.args[1].op is not Op.CONST:
                text = f"(ite (= {args[1]} 0) 0 {text})"
            names[node] = f"t{len(lets)}"
            lets.append(f"(let (({names[node]} {text}))")
        elif node.op is Op.VAR:
            names[node] = node.payload
            variables.add(node.payload)
        else:
            names[node] = str(node.payload).lower() if node.payload >= 0 else f"(- {-node.payload})"
    return f"(assert {''.join(lets)}(not {names[claim]}){')' * len(lets)})", variables


class _OutOfTime(BaseException):
    """Not an Exception, which SymPy would catch."""


def with_sympy(claim: Term) -> str:
    """`sympy.simplify`, which decides a claim if it returns a truth value."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, SYMPY_SECONDS)
        try:
            result = sympy.simplify(to_sympy(claim))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _OutOfTime:
        return "unknown"
    return {sympy.true: "proved", sympy.false: "refuted"}.get(result, "unknown")
