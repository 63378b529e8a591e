"""The order of the stages."""

from collections.abc import Callable
from functools import cached_property

from factfold.ir import Op, Sort, Term, postorder, substitute
from factfold.solver import Facts

from ..egraph.api import EGraph
from ..egraph.costs import Costs
from ..egraph.eclasses import EGraphSnapshot
from ..egraph.explanations import replace_at
from ..rules.rule import Rule
from .census import CHOICE, DIGIT, DIVISION, PRODUCT, SYMBOLIC_DIVISION, may_regroup
from .deciding import decide
from .effort import Effort, as_effort
from .polynomials import equal_forms, polynomial_parts
from .prover_budget import ProverBudget
from .rewriter import Rewriter, is_undefined
from .rulebook import rulebook_for
from .saturation import BudgetedEGraph, cheapest_with_sharing, simplified_regions
from .steps import Journal, Replacement

LARGE = 2_000
"""With more distinct nodes than this, the bottom-up pass does only its cheapest work."""

_FLOORED = (Op.FLOOR_DIV, Op.FLOOR_MOD)
_TRUNCATED = (Op.TRUNC_DIV, Op.TRUNC_MOD)
_MAX_PASSES = 3
_SMALLEST_PIECE = 4


class Pipeline:
    """One simplification, of the last of ``nodes``, which are in postorder.

    With a journal, it records its steps and keeps its last e-graph.
    """

    def __init__(
        self,
        nodes: list[Term],
        prover: ProverBudget,
        effort: Effort,
        rules: tuple[Rule, ...],
        costs: Costs,
        journal: Journal | None,
    ) -> None:
        self.stop_reason = "effort"
        self.snapshot: EGraphSnapshot | None = None
        self._input, self._nodes = nodes[-1], nodes
        self._prover = prover
        self._effort = effort
        self._costs = costs
        self._journal = journal
        sorts = frozenset([Sort.BOOL, *[node.sort for node in nodes]])
        self._is_weighted = not costs.is_uniform
        self._has_own_rules = bool(rules)
        weights = tuple(costs.weights.items()) if self._is_weighted else ()
        used = {node.op for node in nodes if node.sort.is_int}
        kinds = (kind for kind in (_FLOORED, _TRUNCATED) if used.isdisjoint(kind))
        foreign = frozenset(sum(kinds, ()))
        self._rules = rulebook_for(rules, sorts, weights, prover.facts.wrapping, foreign)
        depth = effort.depth if len(nodes) <= LARGE else 0
        self._rewriter = Rewriter(self._rules, costs, prover, depth, used)

    def run(self) -> Term:
        """Return the cheapest term found."""
        effort, term = self._effort, self._normalize(self._input)
        if effort.pieces and (effort.polynomials or effort.failed_guesses or effort.iterations):
            term = self._search_pieces(term)
        if term.sort is Sort.BOOL and term.args and (change := self._decided(term)):
            term = self._record("normalize", change, change.new)
        if self._is_minimal(term):
            self.stop_reason = "minimal"
        elif self._prover.expired():
            self.stop_reason = "time limit"
        return term

    def _decided(self, claim: Term) -> Replacement | None:
        """Try harder to show that the whole is constant, unless shrinking has searched for that."""
        if self._effort.failed_guesses and self._sizes(claim) <= self._effort.piece_size:
            return None
        return None if self._prover.expired() else decide(claim, self._prover.quick, patient=True)

    @cached_property
    def _sizes(self) -> Costs:
        return Costs() if self._is_weighted else self._costs

    def _record(self, stage: str, change: Replacement, term: Term) -> Term:
        if self._journal:
            self._journal.record(stage, change, lambda: term)
        return term

    def _is_minimal(self, term: Term) -> bool:
        leaves = (self._costs.weights[op] for op in (Op.CONST, Op.VAR, Op.CALL))
        return self._costs(term) <= min(*leaves, *self._costs.functions.values())

    def _improves(self, new: Term, old: Term) -> bool:
        """Tell whether ``new`` is cheaper, and has no overflow of constants that ``old`` lacks."""
        if self._costs(new) >= self._costs(old):
            return False
        return set(filter(is_undefined, postorder(new))) <= set(postorder(old))

    def _normalize(self, term: Term) -> Term:
        for _ in range(_MAX_PASSES if self._effort.depth or self._has_own_rules else 1):
            nodes = self._nodes if term is self._input else None
            start, term = term, self._rewriter.rewrite(term, self._journal, nodes)
            if term is start or self._costs(term) == self._costs(start):
                break
        return term

    def _search_pieces(self, term: Term) -> Term:
        """Search the whole of a small term, and the largest small subterms of a large one."""
        sizes, limit = self._sizes, self._effort.piece_size
        if sizes(term) <= limit:
            return self._search(term, self._input if sizes(self._input) <= limit else term)
        operands = (arg for node in postorder(term) if sizes(node) > limit for arg in node.args)
        pieces = dict.fromkeys(arg for arg in operands if _SMALLEST_PIECE <= sizes(arg) <= limit)
        found: dict[Term, Term] = {}
        for piece in sorted(pieces, key=sizes, reverse=True)[: self._effort.pieces]:
            if self._journal:
                self._journal.context = (term, found, piece)
            found[piece] = self._search(piece, piece)
        if self._journal:
            self._journal.context = None
        self.stop_reason = "node limit"
        searched = substitute(term, found)
        return term if searched is term else self._normalize(searched)

    def _search(self, term: Term, original: Term) -> Term:
        term = self._shrink(self._use_sympy(term), original)
        if not self._effort.iterations or self._is_minimal(term) or self._prover.expired():
            return term
        is_usual = self._effort == as_effort("normal") and not self._is_weighted
        if self._has_own_rules or not is_usual or may_regroup(term):
            saturated = self._saturate(term, original)
            if saturated is not term:
                term = self._shrink(self._normalize(saturated), original)
        elif journal := self._journal:  # An explanation still shows the e-graph of its result.
            self._journal = Journal(with_terms=False)
            self._saturate(term, original)
            self._journal = journal
        return term

    def _use_sympy(self, term: Term) -> Term:
        equations = self._prover.premises.equations
        if not equations and not self._rewriter.census(term) & (PRODUCT | SYMBOLIC_DIVISION):
            return term
        tried: set[Term] = set()
        for _ in range(self._effort.polynomials):
            fresh = (found for found in polynomial_parts(term, equations) if found[0] not in tried)
            part, related = next(fresh, (None, []))
            if part is None or self._prover.expired():
                break
            tried.add(part)
            forms = dict.fromkeys(map(self._rewriter.rewrite, equal_forms(part, related)))
            for new in sorted(forms, key=self._costs):
                changed = substitute(term, {part: new})
                if not self._improves(changed, term) or not self._prover.admits(part, new):
                    continue
                if proof := self._prover.equal(part, new):
                    tried.add(new)
                    self._record("sympy", Replacement(part, new, proof=proof), changed)
                    term = self._normalize(changed)
                    break
        return term

    def _may_shrink(self, term: Term) -> bool:
        """Normalization finds all there is in linear sums under one operator, but for facts."""
        kinds, premises = self._rewriter.census(term), self._prover.premises
        if not self._effort.depth or premises.has_equality:
            return True
        if term.sort is Sort.BOOL:
            return bool(kinds) or premises.mentions(term)
        is_one_division = kinds & ~DIGIT == DIVISION
        return premises.mentions(term) if is_one_division else kinds not in (0, CHOICE)

    def _shrink(self, term: Term, original: Term) -> Term:
        if not self._effort.failed_guesses or not term.args or self._prover.expired():
            return term
        if not self._may_shrink(term):
            return term
        from .shrinking import Shrinker

        census, failures = self._rewriter.census, self._effort.failed_guesses
        shrinker = Shrinker([term, original], self._prover, self._costs, census, failures)
        while term.args and (found := shrinker.shrink(term)):
            path, change = found
            changed = replace_at(term, path, change.new)
            if not self._improves(changed, term):
                break
            term = self._normalize(self._record("shrink", change, changed))
        return term

    def _saturate(self, term: Term, original: Term) -> Term:
        graph = BudgetedEGraph(self._rules.instances, self._prover)
        graph.union(term, original, "equal by the steps above")
        self._run(graph)
        best = graph.extract(term, costs=None if self._costs.is_uniform else self._costs)
        if not self._improves(best, term) or not self._prover.admits(term, best):
            return term
        self._explain(graph, term, best)
        return best

    def keep_sharing(self, as_tree: Term, simplify: Callable[[Term, Facts], Term]) -> Term:
        """Return the cheapest form of the input if shared subterms count once.

        ``as_tree`` is what ``run`` gave. The journal starts again from the input.
        """
        term, graph = self._input, BudgetedEGraph(self._rules.instances, self._prover)
        graph.union(term, as_tree, "simplified as a tree")
        forms: dict[Term, Term] = {}
        for old, new in simplified_regions(term, self._prover.facts, simplify):
            graph.union(old, new, "simplified around its shared subterms")
            forms[old] = new
        if self._effort.iterations:
            self._run(graph)
        known = [as_tree, forms.get(term, term)]
        best = cheapest_with_sharing(graph, term, known, self._costs, self._prover)
        if self._journal:
            self._journal.steps.clear()
            if Costs()(term) <= LARGE:
                self._explain(graph, term, best)
            elif best is not term:  # Steps are written at each place in the tree.
                self._record("egglog", Replacement(term, best, reason="extracted"), best)
        return best

    def _run(self, graph: EGraph) -> None:
        effort, time_limit = self._effort, self._prover.limits.time_limit
        reason = graph.run(effort.iterations, effort.nodes, time_limit=time_limit)
        self.stop_reason = reason.replace("_", " ")
        self.snapshot = graph.snapshot(costs=self._costs) if self._journal else None

    def _explain(self, graph: EGraph, term: Term, best: Term) -> None:
        for step in graph.explain(term, best).steps if self._journal else ():
            assert step.term is not None
            change = Replacement(step.old, step.new, step.rule, reason=step.reason)
            self._record("egglog", change, step.term)
