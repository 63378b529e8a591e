"""The simplifier's entry points."""

from functools import lru_cache
from itertools import count

from factfold.ir import (
    DIVISIONS,
    EvaluationError,
    Given,
    Op,
    Term,
    TermLike,
    apply_op,
    check_limits,
    inline_lets,
    is_mistyped,
    postorder,
)
from factfold.solver import Facts, with_facts

from ..egraph.costs import MAX_COST, Costs, OperatorCosts, functions_in
from ..egraph.explanations import Explanation
from ..rules.rule import Rule, Rules, RuleSet
from ..rules.shipped import shipped_rules
from ..rules.verification import ContradictionError, require_consistent, require_proofs
from .effort import Effort, as_effort
from .pipeline import LARGE, Pipeline
from .premises import premises_of
from .prover_budget import ProverBudget
from .steps import Journal

_CONST, _ARITHMETIC = Op.CONST, DIVISIONS | {Op.ADD, Op.SUB, Op.MUL}


def simplify(
    expr: TermLike,
    given: Given = (),
    *,
    effort: Effort | str = "normal",
    rules: Rules = (),
    trusted: Rules = (),
    costs: OperatorCosts | None = None,
    wrapping: bool = False,
    time_limit: float | None = None,
    sharing: bool = False,
) -> Term:
    """Return a term of the same type that equals ``expr`` wherever the facts hold.

    The result never costs more than ``expr``, and is ``expr`` itself if nothing simpler is found.
    The cost is the number of nodes as a tree; ``costs`` gives operators and functions other weights
    than 1. With ``sharing`` a repeated subterm counts once, and no distinct operation is added.
    ``effort`` is ``"fast"``, ``"normal"``, ``"thorough"`` or an ``Effort``. ``rules`` are used
    beside the shipped ones once Z3 has proved them, and ``trusted`` ones without a proof. After
    ``time_limit`` seconds the best term so far is returned. Contradictory facts raise
    ``ContradictionError``.

    int32 and int64 are mathematical integers, so the result may overflow where ``expr`` did not,
    though never by moving to a narrower type. With ``wrapping`` they wrap, and the result is equal
    in machine arithmetic.

    >>> print(simplify("(x*4 + y)/4", given=["0 <= y", "y < 4"]))
    x
    """
    return _simplified(expr, given, effort, rules, trusted, costs, wrapping, time_limit, sharing)


def simplify_safely(term: Term, facts: Facts, effort: Effort | str = "normal") -> Term:
    """Simplify a term of a program: the result adds no overflow, no variable and no read."""
    try:
        return _simplified(term, facts, effort, (), (), None, False, None, safe=True)
    except (ContradictionError, EvaluationError):
        return term  # It may never run, and if it does it must fail as it did.


def explain(
    expr: TermLike,
    given: Given = (),
    *,
    effort: Effort | str = "normal",
    rules: Rules = (),
    trusted: Rules = (),
    costs: OperatorCosts | None = None,
    wrapping: bool = False,
    time_limit: float | None = None,
    sharing: bool = False,
) -> Explanation:
    """Do what ``simplify`` does, and return the result with its steps and the last e-graph.

    >>> print(explain("min(x + 0, 9)", given="x < 5"))
    min(x + 0, 9)
      normalize: x + 0 => x  [add-zero]
      normalize: min(x, 9) => x  [proved by normal form]
    = x
    cost 5 -> 1; stopped: minimal
    """
    written, facts = _read(expr, given, wrapping)
    extra = _usable(rules, trusted, facts.wrapping)
    return _run(written, facts, as_effort(effort), extra, costs, time_limit, sharing, trace=True)


def _simplified(
    expr: TermLike,
    given: Given,
    effort: Effort | str,
    rules: Rules,
    trusted: Rules,
    weights: OperatorCosts | None,
    wrapping: bool,
    time_limit: float | None,
    sharing: bool = False,
    *,
    safe: bool = False,
) -> Term:
    written, facts = _read(expr, given, wrapping)
    limits, extra = as_effort(effort), _usable(rules, trusted, facts.wrapping)
    is_usual = weights is None and time_limit is None and not extra
    premises, question = premises_of(facts), (written, limits, sharing, safe)
    if is_usual and (known := premises.results.get(question)) is not None:
        return known
    story = _run(written, facts, limits, extra, weights, time_limit, sharing, safe=safe)
    if is_usual and facts.terms and story.input_cost <= LARGE:
        premises.remember(question, story.result)
    return story.result


def _run(
    written: Term,
    facts: Facts,
    limits: Effort,
    extra: tuple[Rule, ...],
    weights: OperatorCosts | None,
    time_limit: float | None,
    sharing: bool,
    *,
    trace: bool = False,
    safe: bool = False,
) -> Explanation:
    check_limits(time_limit)
    sides = (side for rule in extra for side in (rule.pattern, rule.result))
    costs = Costs(weights, () if weights is None else functions_in(written, *sides))
    term = inline_lets(written)
    if is_mistyped(term):  # No rule is known to hold at its real type.
        return Explanation(
            written, facts.terms, written, (), "unknown type", costs(term), costs(term)
        )
    nodes = postorder(term)
    if not facts.wrapping:
        _check_constants(nodes)
    journal = Journal(with_terms=len(nodes) <= LARGE) if trace else None
    prover = ProverBudget(facts, limits, time_limit, safe)
    pipeline = Pipeline(nodes, prover, limits, extra, costs, journal)
    result = pipeline.run()
    if sharing:
        regions = count()

        def simplify_region(region: Term, known: Facts) -> Term:
            # Like the pieces of a large term, only so many get more than normalization.
            own = limits if next(regions) < limits.pieces else as_effort("fast")
            budget = ProverBudget(known, own, prover.limits.time_limit, safe)
            return Pipeline(postorder(region), budget, own, extra, costs, None).run()

        result = pipeline.keep_sharing(result, simplify_region)
    elif not _is_simpler(result, term, costs):
        result, journal = term, None
    return Explanation(
        input=written,
        given=facts.terms,
        result=written if result is term else result,
        steps=tuple(journal.steps) if journal else (),
        stop_reason=pipeline.stop_reason,
        input_cost=costs.with_sharing(term) if sharing else costs(term),
        result_cost=costs.with_sharing(result) if sharing else costs(result),
        egraph=pipeline.snapshot,
    )


def _is_simpler(new: Term, old: Term, costs: Costs) -> bool:
    """Tell whether ``new`` costs less, or as much with constants in the place of variables."""
    if new is old or costs(new) != costs(old):
        return costs(new) < costs(old)
    by_variables = Costs({Op.VAR: 2, Op.CALL: 2})
    # Above MAX_COST the totals say nothing, but there only steps that must gain are taken.
    return costs(old) == MAX_COST or by_variables(new) < by_variables(old)


def _usable(rules: Rules, trusted: Rules, wrapping: bool) -> tuple[Rule, ...]:
    """Return the caller's rules, having proved those that are neither shipped nor trusted."""
    if rules == () == trusted:
        return ()
    return _checked_rules(RuleSet(rules), RuleSet(trusted), wrapping)


@lru_cache(maxsize=16)
def _checked_rules(rules: RuleSet, trusted: RuleSet, wrapping: bool) -> tuple[Rule, ...]:
    shipped, unproved = set(shipped_rules()), set(trusted)
    extra = tuple(rule for rule in RuleSet(rules, trusted) if rule not in shipped)
    require_proofs((rule for rule in extra if rule not in unproved), wrapping)
    return extra


def _read(expr: TermLike, given: Given, wrapping: bool) -> tuple[Term, Facts]:
    # Reading the facts together with the term gives each bare name the type that it has there.
    term, facts = with_facts(expr, given, wrapping)
    return term, require_consistent(facts)


def _check_constants(nodes: list[Term]) -> None:
    """Raise EvaluationError if arithmetic on the input's own constants overflows."""
    values = {}
    for node in nodes:
        if node.op is _CONST:
            values[node] = node.payload
        elif node.op in _ARITHMETIC and node.args[0] in values and node.args[1] in values:
            values[node] = apply_op(node, [values[arg] for arg in node.args])
