"""The last tier: Z3, tried in several ways until one decides or the work is spent.

Every call has a context of its own. That costs a few milliseconds, and in return no answer depends
on earlier queries, no thread shares anything, and nobody else's use of Z3 is touched.
"""

import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import z3

from factfold.ir import Op, Scalar, Sort, Term, postorder

from ..interrupt import run_interruptibly
from ..limits import Limits
from ..sampling.values import Point, zero
from .any_width import without_width
from .encoding import Encoding, representations
from .results import Query

_MAX_UNSIGNED = 2**32 - 1  # Z3's limits are 32 bits wide.
_SHORT_TURNS = (64, 8)
_FIRST_SHARE = 5  # A simpler query that implies the real one may take a fifth of the work.
# The default solver picks tactics that run on timers, so its answers vary by machine.
_SOLVING_EQUATIONS = ("simplify", "propagate-values", "solve-eqs", "simplify", "smt")
_MULTIPLYING_OUT = ("blast-term-ite", "expand", "smt")

_Outcome = tuple[Any, dict[Term, Scalar]]  # Z3's answer, and the model if it is "sat".


class Z3Answer(NamedTuple):
    """``holds`` is None if Z3 did not decide; if it is False there is a confirmed ``point``."""

    holds: bool | None
    reason: str
    point: Point | None = None


class _Method(NamedTuple):
    encoding: Encoding
    tactics: tuple[str, ...] = ()
    arithmetic: int = 6


def decide(query: Query, limits: Limits) -> Z3Answer:
    """Search for a point that satisfies the query's facts and not its claim."""
    allowed = int(min(limits.allowed, sys.maxsize))
    first = Limits(allowed // _FIRST_SHARE, limits.deadline)
    if first.has_room() and (verdict := _by_simpler_query(query, first)):
        return verdict
    methods = list(_methods(query))
    share = allowed // len(methods)
    # One method often needs a thousandth of another's work, so each first gets short turns.
    turns = [share // part for part in _SHORT_TURNS] if len(methods) > 1 else []
    for work in filter(None, (*turns, share - sum(turns))):
        for method in methods:
            if limits.stopped():
                return Z3Answer(None, "the time limit was reached")
            if verdict := _attempt(query, method, Limits(work, limits.deadline)):
                return verdict
    if limits.stopped():
        return Z3Answer(None, "the time limit was reached")
    return Z3Answer(None, f"Z3 did not decide it within the work limit of {allowed:,}")


def holds_at_every_width(query: Query, limits: Limits) -> bool:
    """Whether Z3 proves the query with an integer type of any width in the place of its own."""
    if (lifted := without_width(query)) is None:
        return False
    encoding = Encoding(lifted, {}, unbounded=True)
    return bool(
        _check(_Method(encoding, _MULTIPLYING_OUT), encoding.refutation(), limits)[0] == z3.unsat
    )


def _by_simpler_query(query: Query, limits: Limits) -> Z3Answer | None:
    """Nonlinear queries are slow, so first try one without its width or its side conditions."""
    if not query.is_nonlinear or any(node.sort.is_float for node in query.nodes):
        return None
    own = {node.sort for node in query.claim_nodes} | {Sort.BOOL}
    own |= {node.sort for node in query.nodes if node.op is Op.VAR}
    if query.wrapping or any(sort.wraps for sort in own):
        if holds_at_every_width(query, Limits(limits.allowed // 8 + 1, limits.deadline)):
            return Z3Answer(True, "Z3 found that it holds at every width")
        return None
    if not query.facts:
        return None
    # Facts that compute in other types, such as checks for overflow, seldom matter.
    facts = tuple(f for f in query.facts if all(node.sort in own for node in postorder(f)))
    relaxed = Query(query.claim, facts, False, False)
    encoding = Encoding(relaxed, representations(relaxed)[0])
    outcome, values = _check(_Method(encoding, _SOLVING_EQUATIONS), encoding.refutation(), limits)
    if outcome == z3.unsat:
        return Z3Answer(True, "Z3 found that no counterexample exists")
    if outcome == z3.sat:
        unknowns = (node for node in query.nodes if node.op is Op.VAR or node.op is Op.CALL)
        point = query.point_from({node: values.get(node, zero(node.sort)) for node in unknowns})
        if query.is_refuted_by(point):
            return Z3Answer(False, "Z3 found this counterexample", point)
    return None


def _methods(query: Query) -> Iterator[_Method]:
    has_calls = any(node.op is Op.CALL for node in query.nodes)
    has_floats = any(node.sort.is_float for node in query.nodes)
    for widths in representations(query):
        encoding = Encoding(query, widths)
        if has_floats and query.real_algebra:
            yield _Method(encoding)
        elif any(node.sort.is_int and node.sort not in widths for node in query.nodes):
            yield from (_Method(encoding), _Method(encoding, arithmetic=2))
        else:
            yield _Method(encoding, () if has_calls else ("qffp" if has_floats else "qfbv",))


def _attempt(query: Query, method: _Method, limits: Limits) -> Z3Answer | None:
    encoding = method.encoding
    outcome, values = _check(method, encoding.refutation(), limits)
    if outcome != z3.sat:
        return (
            Z3Answer(True, "Z3 found that no counterexample exists")
            if outcome == z3.unsat
            else None
        )
    if query.is_refuted_by(point := query.point_from(values)):
        return Z3Answer(False, "Z3 found this counterexample", point)
    # The model overflows or leans on an undefined result: ask for one that does not.
    if clean := encoding.defined + encoding.no_overflow:
        outcome, better = _check(method, encoding.refutation(clean), limits)
        if outcome == z3.sat and query.is_refuted_by(found := query.point_from(better)):
            return Z3Answer(False, "Z3 found this counterexample", found)
    if encoding.no_overflow and not encoding.abstracted:
        if encoding.defined:
            values = _check(method, encoding.refutation(encoding.defined), limits)[1] or values
        if query.is_refuted_by(point := query.point_from(values, exact=True), exact=True):
            reason = "it fails over unbounded integers, but only points that overflow were found"
            return Z3Answer(False, reason, point)
    if outcome == z3.unknown:
        return None
    if encoding.defined and outcome == z3.unsat:
        return Z3Answer(None, "it depends on an undefined shift or float conversion")
    return Z3Answer(None, "the evaluator does not confirm Z3's counterexample")


def _check(method: _Method, text: str, limits: Limits) -> _Outcome:
    running: list[z3.Context] = []

    def solve() -> _Outcome:
        running.append(z3.Context())
        try:
            return _check_in(running[0], method, text, limits)
        finally:
            running.clear()

    def stop() -> None:
        for context in running:
            context.interrupt()

    return run_interruptibly(solve, stop)


def _check_in(context: z3.Context, method: _Method, text: str, limits: Limits) -> _Outcome:
    if method.tactics:
        steps = [
            z3.With("simplify", som=True, ctx=context)
            if name == "expand"
            else z3.Tactic(name, context)
            for name in method.tactics
        ]
        solver = (z3.Then(*steps, ctx=context) if steps[1:] else steps[0]).solver()
    else:
        solver = z3.SimpleSolver(ctx=context)
        solver.set("arith.solver", method.arithmetic, "relevancy", 0, "random_seed", 0)
    milliseconds = min(max(limits.seconds_left * 1000, 1), _MAX_UNSIGNED)
    work = int(min(limits.allowed, _MAX_UNSIGNED))
    solver.set("rlimit", work, "timeout", int(milliseconds), "ctrl_c", False, "model", True)
    try:
        solver.from_string(text)
        outcome = solver.check()
    except z3.Z3Exception as error:
        if not _ran_out(str(error)):
            raise
        outcome = z3.unknown
    if outcome != z3.sat:
        return outcome, {}
    model = solver.model()
    found = {constant.name(): model[constant] for constant in model if constant.arity() == 0}
    unknowns = method.encoding.unknowns.items()
    return outcome, {node: _value(found.get(name), node.sort) for node, name in unknowns}


def _ran_out(message: str, signs: Sequence[str] = ("cancel", "resource", "memory")) -> bool:
    return any(sign in message for sign in signs)


def _value(value: Any, sort: Sort) -> Scalar:
    """A model's value as a Python number. Z3 leaves out constants that do not matter."""
    if sort is Sort.BOOL:
        return value is not None and z3.is_true(value)
    if sort.is_int:
        return 0 if value is None else sort.wrap(value.as_long())
    if value is None:
        return 0.0
    if not z3.is_fp(value):
        rational = value.approx(30) if z3.is_algebraic_value(value) else value
        return sort.round(rational.as_fraction())
    if value.isNaN():
        return float("nan")
    bits = z3.simplify(z3.fpToIEEEBV(value, value.ctx)).as_long().to_bytes(sort.bits // 8)
    return float(struct.unpack(">f" if sort.bits == 32 else ">d", bits)[0])
