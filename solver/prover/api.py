"""The prover's entry points."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial

from factfold.ir import (
    Given,
    Op,
    Sort,
    Term,
    TermLike,
    UsageError,
    as_query,
    has_intrinsic,
    is_sympy,
    warn_if_python_bool,
)

from ..parallel import answer_each
from .encoding import Encoding, representations
from .facts import Facts, boolean
from .results import Interval, Proof
from .scope import Scope, scope_of, start_limits


def prove(
    claim: TermLike,
    given: Given = (),
    *,
    check: bool = False,
    wrapping: bool = False,
    real_algebra: bool = False,
    work_limit: int | None = None,
    time_limit: float | None = None,
) -> Proof:
    """Decide whether the facts in ``given`` imply ``claim``, for all values of their names.

    A claim or fact is text, a term or SymPy; ``given`` is one fact, several, or a ``Facts``. The
    status is ``"proved"``, ``"refuted"`` with a counterexample that the evaluator has confirmed, or
    ``"unknown"`` with a reason.

    int32 and int64 are mathematical integers unless ``wrapping``, and floats are IEEE unless
    ``real_algebra``. With ``check``, Z3 confirms an answer of the cheap tiers. ``work_limit``
    counts Z3's resource units (default 10,000,000; 0 leaves only the cheap tiers), so the answer is
    the same on every machine unless a ``time_limit`` in seconds cuts it short.

    >>> prove("x/4 <= x", given=["x >= 0"]).status
    'proved'
    >>> prove("x/4 <= x", given=["x >= -2"]).counterexample
    {'x': -2}
    """
    limits = start_limits(work_limit, time_limit)
    scope, term = resolve(claim, given, wrapping, real_algebra)
    return scope.prove(boolean(term), limits, check)


def can_prove(
    claim: TermLike,
    given: Given = (),
    *,
    wrapping: bool = False,
    real_algebra: bool = False,
    work_limit: int | None = None,
    time_limit: float | None = None,
) -> bool:
    """Tell whether ``prove`` proves the claim. False does not mean that the claim is false.

    >>> can_prove("(a*b) % 8 == 0", given="a % 8 == 0")
    True
    """
    limits = start_limits(work_limit, time_limit)
    scope, term = resolve(claim, given, wrapping, real_algebra)
    return scope.prove(boolean(term), limits, False).status == "proved"


def prove_all(
    claims: Iterable[TermLike],
    given: Given = (),
    *,
    executor: Executor | None = None,
    check: bool = False,
    wrapping: bool = False,
    real_algebra: bool = False,
    work_limit: int | None = None,
    time_limit: float | None = None,
) -> list[Proof]:
    """``prove`` each claim under the same facts, in order. The limits apply to each claim.

    With an ``executor`` (threads, processes, or Dask's ``client.get_executor()``) the claims are
    spread over its workers, and the results are the same.

    >>> [proof.status for proof in prove_all(["n >= 1", "n >= 2"], given="n > 0")]
    ['proved', 'refuted']
    """
    if isinstance(claims, str | Term) or is_sympy(claims) or not isinstance(claims, Iterable):
        raise UsageError("prove_all takes a list of claims: for one claim, call prove")
    start_limits(work_limit, time_limit)
    facts = Facts(given, wrapping=wrapping, real_algebra=real_algebra)
    decide = partial(facts.prove, check=check, work_limit=work_limit, time_limit=time_limit)
    return list(answer_each(decide, list(claims), executor))


def bounds(expr: TermLike, given: Given = (), *, wrapping: bool = False) -> Interval:
    """Return proved constant bounds on an integer expression. They may not be the tightest.

    >>> bounds("min(x + 7, y) - x", given="y >= x - 2")
    Interval(low=-2, high=7)
    """
    return Facts(given, wrapping=wrapping).bounds(expr)


def to_smtlib(
    claim: TermLike, given: Given = (), *, wrapping: bool = False, real_algebra: bool = False
) -> str:
    """Return an SMT-LIB script that is ``unsat`` exactly if the facts imply the claim.

    The variable ``x`` is declared as ``$x``, with unusual characters percent-encoded.

    >>> print(to_smtlib("(uint8)x/2 <= x"))
    (set-logic ALL)
    (declare-const $x (_ BitVec 8))
    (assert
    (let ((t0 (bvudiv $x (_ bv2 8))))
    (let ((t1 (not (bvult $x t0))))
    (and true
      (not t1)))))
    (check-sat)
    """
    scope, term = resolve(claim, given, wrapping, real_algebra)
    query = scope.query(boolean(term))
    script = Encoding(query, representations(query)[0]).refutation()
    return f"(set-logic ALL)\n{script}\n(check-sat)"


def holds_at_every_width(claim: Term, given: Term, work_limit: int | None = None) -> bool:
    """Tell whether a claim is proved with an integer type of any width in the place of its one."""
    from . import smt

    query = scope_of((given,), False, False).query(claim)
    if len({node.sort for node in query.nodes} - {Sort.BOOL}) != 1:
        return False
    # An intrinsic is defined for one type, and 255 is -1 only in eight bits.
    literals = (node for node in query.nodes if node.op is Op.CONST and node.sort.is_int)
    if has_intrinsic(claim & given) or any(n.payload >= 1 << (n.sort.bits - 1) for n in literals):
        return False
    return smt.holds_at_every_width(query, start_limits(work_limit, None))


def resolve(expr: TermLike, given: Given, wrapping: bool, real_algebra: bool) -> tuple[Scope, Term]:
    """Read an expression with its facts, so that each name has one type."""
    if type(given) is tuple and not given and type(expr) is Term and expr.variable_sort_count < 2:
        return scope_of((), wrapping, real_algebra), expr  # Nothing to reconcile.
    warn_if_python_bool(expr, "claim")
    if isinstance(given, Facts):
        if wrapping > given.wrapping or real_algebra > given.real_algebra:
            given = Facts(given, wrapping=wrapping, real_algebra=real_algebra)
        return given.resolve(expr)
    term, facts = as_query(expr, given)
    return scope_of(facts, wrapping, real_algebra), term
