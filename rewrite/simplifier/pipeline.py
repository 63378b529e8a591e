"""The order of the stages, and the record of their steps."""

from collections.abc import Callable

from factfold.ir import Op, Sort, Term, postorder, substitute
from factfold.solver import Facts

from ..rules import Rule
from .congruence import chain
from .costs import Costs
from .effort import Effort
from .egraph import Limits, Saturation, saturate
from .extraction import EGraphSnapshot
from .judge import Judge
from .polynomials import equal_forms, equations_among, polynomial_parts
from .rewriter import Rewriter, is_undefined
from .rulebook import rulebook_for
from .steps import Change, Step, replace_at, spine, step_for

_LARGE = 2_000  # With more distinct nodes, the bottom-up pass does only its cheapest work.
_MAX_PASSES = 3


class Pipeline:
    """One simplification. With ``trace``, it keeps its steps and its last e-graph."""

    def __init__(
        self,
        term: Term,
        facts: Facts,
        effort: Effort,
        rules: tuple[Rule, ...],
        costs: Costs,
        time_limit: float | None,
        trace: bool,
    ) -> None:
        self.steps: list[Step] = []
        self.stop_reason = "minimal" if effort.iterations else "effort"
        self.snapshot: EGraphSnapshot | None = None
        self._input = term
        self._effort = effort
        self._costs = costs
        self._trace = trace
        self._judge = Judge(term, facts, effort, time_limit)
        nodes = postorder(term)
        self._large = len(nodes) > _LARGE
        divisions = {node.op for node in nodes if node.sort.is_int}
        floor = divisions.isdisjoint((Op.DIV, Op.MOD)) and not divisions.isdisjoint(
            (Op.FLOOR_DIV, Op.FLOOR_MOD)
        )
        sorts = frozenset({Sort.BOOL, *(node.sort for node in nodes)})
        self._rules = rulebook_for(rules, sorts, tuple(costs.weights.items()))
        depth = 0 if self._large else effort.depth
        self._rewriter = Rewriter(self._rules, costs, self._judge, depth, floor)
        self._whole: Callable[[Term], Term] = lambda piece: piece

    def run(self) -> Term:
        """Return the cheapest term found, which is the input itself unless it costs less."""
        term = self._normalize(self._input)
        if self._effort.pieces and (
            self._effort.iterations or self._effort.failed_guesses or self._effort.polynomials
        ):
            term = self._search_pieces(term)
        if (
            term.sort is Sort.BOOL
            and term.args
            and (change := self._judge.decider.decide(term))
        ):
            term = self._record("normalize", change, change.new)
        if self._judge.expired():
            self.stop_reason = "time limit"
        return term

    def _record(self, stage: str, change: Change, piece: Term) -> Term:
        if self._trace:
            self.steps.append(step_for(stage, change, None if self._large else self._whole(piece)))
        return piece

    def _normalize(self, term: Term) -> Term:
        for _ in range(_MAX_PASSES):
            start, done = term, {}

            def log(
                node: Term, change: Change, start: Term = start, done: dict[Term, Term] = done
            ) -> None:
                done[node] = change.new
                self._record("normalize", change, start if self._large else substitute(start, done))

            term = self._rewriter.rewrite(start, log if self._trace else None)
            if self._costs(term) == self._costs(start) or self._judge.expired():
                break
        return term

    def _search_pieces(self, term: Term) -> Term:
        """Search the whole of a small term, and the largest small subterms of a large one."""
        sizes, limit = Costs(), self._effort.piece_size
        if sizes(term) <= limit:
            return self._search(term, self._input if sizes(self._input) <= limit else term)
        parents = [node for node in postorder(term) if sizes(node) > limit]
        pieces = dict.fromkeys(
            arg for node in parents for arg in node.args if 3 < sizes(arg) <= limit
        )
        found: dict[Term, Term] = {}
        for piece in sorted(pieces, key=sizes, reverse=True)[: self._effort.pieces]:
            self._whole = lambda new, piece=piece: substitute(term, found | {piece: new})  # type: ignore[misc]
            found[piece] = self._search(piece, piece)
        self._whole = lambda piece: piece
        self.stop_reason = "node limit" if self._effort.iterations else "effort"
        searched = substitute(term, found)
        return term if searched is term else self._normalize(searched)

    def _search(self, term: Term, original: Term) -> Term:
        effort = self._effort
        if effort.polynomials:
            term = self._use_sympy(term)
        term = self._shrink(term, original)
        if effort.iterations and not self._is_minimal(term):
            saturated = self._saturate(term, original)
            if saturated is not term:
                term = self._shrink(self._normalize(saturated), original)
        return term

    def _is_minimal(self, term: Term) -> bool:
        return not term.args and self._costs(term) <= min(
            self._costs.weights[op] for op in (Op.CONST, Op.VAR, Op.CALL)
        )

    def _improves(self, new: Term, old: Term) -> bool:
        return self._costs(new) < self._costs(old) and not _undefined_parts(new) - _undefined_parts(
            old
        )

    def _use_sympy(self, term: Term) -> Term:
        equations = equations_among(self._judge.conditions)
        tried: set[Term] = set()
        while len(tried) < self._effort.polynomials and not self._judge.expired():
            fresh = (found for found in polynomial_parts(term, equations) if found[0] not in tried)
            part, related = next(fresh, (None, []))
            if part is None:
                break
            tried.add(part)
            forms = sorted(map(self._rewriter.rewrite, equal_forms(part, related)), key=self._costs)
            for new in dict.fromkeys(forms):
                changed = substitute(term, {part: new})
                if self._improves(changed, term) and (proof := self._judge.equal(part, new)):
                    tried.add(new)
                    term = self._normalize(
                        self._record("sympy", Change(part, new, proof=proof), changed)
                    )
                    break
        return term

    def _shrink(self, term: Term, original: Term) -> Term:
        if not self._effort.failed_guesses or not term.args:
            return term
        from .shrinking import Shrinker

        shrinker = Shrinker([term, original], self._judge, self._costs)
        while term.args and (found := shrinker.shrink(term, self._effort.failed_guesses)):
            path, change = found
            changed = replace_at(term, path, change.new)
            if not self._improves(changed, term):
                break
            term = self._normalize(self._record("shrink", change, changed))
        return term

    def _saturate(self, term: Term, original: Term) -> Term:
        judge, effort = self._judge, self._effort
        limits = Limits(effort.iterations, effort.nodes, judge.expired)
        seeds = list(dict.fromkeys([term, original]))
        found = saturate(
            seeds, self._rules.instances, self._costs, judge.holds, limits, trace=self._trace
        )
        self.stop_reason, self.snapshot = found.stop_reason, found.snapshot
        if not self._improves(found.best, term):
            return term
        if self._trace:
            self._record_chain(term, found)
        return found.best

    def _record_chain(self, term: Term, found: Saturation) -> None:
        for path, new, equation in chain(term, found.best, found.equations):
            old, term = spine(term, path)[-1], replace_at(term, path, new)
            self._record(
                "egglog", Change(old, new, equation.rule, reason="equal by the steps above"), term
            )


def _undefined_parts(term: Term) -> set[Term]:
    return set(filter(is_undefined, postorder(term)))
