"""Notebook pages of proofs, rules, rewrite steps and specialization trees."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from markupsafe import Markup

from factfold.ir import Branching, Func, Stage, const
from factfold.rewrite import (
    EGraph,
    EGraphSnapshot,
    Explanation,
    Rule,
    RuleSet,
    SpecializationReport,
    Step,
)
from factfold.solver import AccessCheck, Facts, Proof, StatementReport

from .markup import (
    MOST_ROWS,
    clip,
    code,
    fields,
    folded,
    heading,
    listing,
    preformatted,
    stack,
    table,
    term,
    verdict,
)
from .pages import diagram, page

_MOST_DRAWN_ENODES = 40
_STEP_COLUMNS = ("stage", "from", "to", "by")
_LINE = Markup('<div style="margin-left:{}em">{}</div>')


def assignments(point: Mapping[str, object] | None) -> Markup:
    """Return a counterexample or a witness."""
    return listing(f"{clip(name, 80)} = {value}" for name, value in (point or {}).items())


@page.register
def _proof(proof: Proof) -> Markup:
    tier = proof.tier and proof.tier + ", confirmed by Z3" * (proof.checked and proof.tier != "z3")
    return fields(
        {
            "claim": term(proof.claim),
            "given": listing(proof.given, term),
            "status": verdict(proof.status),
            "counterexample": assignments(proof.counterexample),
            "decided by": tier,
            "reason": clip(proof.reason),
        }
    )


@page.register
def _facts(facts: Facts) -> Markup:
    return table(["facts"], facts.terms, lambda fact: [term(fact)]) or heading("No facts")


@page.register
def _rules(rules: RuleSet) -> Markup:
    def cells(rule: Rule) -> list[object]:
        guard = "" if rule.when is const(True) else term(rule.when)
        sorts = ", ".join(map(str, rule.sorts)) or "as written"
        return [clip(rule.name), term(rule.pattern), term(rule.result), guard, sorts]

    columns = ("rule", "pattern", "result", "when", "types")
    return table(columns, rules.rules, cells) or heading("No rules")


@page.register
def _rule(rule: Rule) -> Markup:
    return _rules(RuleSet(rule))


def _step_cells(step: Step) -> list[object]:
    return [step.stage, term(step.old), term(step.new), clip(step.reason)]


@page.register
def _step(step: Step) -> Markup:
    return table(_STEP_COLUMNS, [step], _step_cells)


@page.register
def _explanation(story: Explanation) -> Markup:
    summary: dict[str, object] = {
        "input": term(story.input),
        "given": listing(story.given, term),
        "result": term(story.result),
        "cost": f"{story.input_cost:g} → {story.result_cost:g}",
        "stopped": story.stop_reason,
    }
    egraph = story.egraph and folded("e-graph", _egraph(story.egraph))
    return stack(fields(summary), table(_STEP_COLUMNS, story.steps, _step_cells), egraph)


@page.register
def _egraph(egraph: EGraphSnapshot) -> Markup:
    def cells(owner: int) -> list[object]:
        members = egraph.classes[owner]
        nodes = (" ".join([n.label, *(f"#{each}" for each in n.operands)]) for n in members)
        return [f"#{owner}", listing(nodes)]

    size = f"{sum(map(len, egraph.classes)):,} nodes in {len(egraph.classes):,} classes"
    fallback = table(("class", "equal nodes"), range(len(egraph.classes)), cells)
    return stack(heading("E-graph", f"of {size}"), diagram(egraph, fallback, _MOST_DRAWN_ENODES))


@page.register
def _live_egraph(egraph: EGraph) -> Markup:
    return _egraph(egraph.snapshot()) if egraph.node_count else heading("An empty e-graph")


def _body(body: object) -> Markup:
    if not isinstance(body, Stage):
        return code(repr(body))
    values = listing(body.values, term)
    if body.predicate is not const(True):
        values += Markup(" where {}").format(term(body.predicate))
    schedule = clip("; ".join(map(str, body.schedule.directives)))
    return values + Markup(" <small><i>{}</i></small>").format(schedule)


def _tree_lines(tree: Branching[Any], depth: int) -> Iterator[Markup]:
    indent = 1.5 * depth
    for index, branch in enumerate(tree.specializations):
        if branch.failure is not None:
            failure = Markup("<b>{}fail:</b> {}").format(
                "else " * (index > 0), clip(branch.failure)
            )
            yield _LINE.format(indent, failure)
            return
        condition = term(branch.condition, tree.scope.default)
        yield _LINE.format(indent, heading("else if" if index else "if", condition))
        yield from _tree_lines(branch.definition, depth + 1)
    if tree.specializations:
        yield _LINE.format(indent, heading("else"))
    yield _LINE.format(indent + 1.5 * bool(tree.specializations), _body(tree.body))


def _func_lines(func: Func) -> Iterator[Markup]:
    for stage in func.stages:
        arguments = listing(stage.args, term)
        yield _LINE.format(0, Markup("<b>{}</b>({}) =").format(clip(func.name), arguments))
        yield from _tree_lines(stage, 1)
    if not func.stages:
        yield preformatted(func)


@page.register(Func)
@page.register(Branching)
def _program(program: Func | Branching[Any] | Mapping[str, Func]) -> Markup:
    if isinstance(program, Branching):
        lines = _tree_lines(program, 0)
    else:
        funcs = [program] if isinstance(program, Func) else program.values()
        lines = (line for func in funcs for line in _func_lines(func))
    first = list(islice(lines, 2 * MOST_ROWS))
    return Markup().join([*first, "…" if next(lines, None) else ""])


@page.register
def _report(report: SpecializationReport) -> Markup:
    trees = table(("before", "after"), [report], lambda r: map(_program, (r.before, r.after)))
    changes = table(
        ("where", "change", "what", "by the facts"),
        report.changes,
        lambda c: (code(c.where), c.kind, code(c.what), listing(c.facts, term)),
    )
    return stack(trees, changes or "Nothing changed.")


@page.register
def _statement(report: StatementReport) -> Markup:
    def cells(access: AccessCheck) -> list[object]:
        place = code(f"{access.buffer}[{access.index}]")
        reason = stack(clip(access.reason), assignments(access.sizes()))
        return [access.line, verdict(access.status), access.kind, place, reason]

    accesses = sorted(report.accesses, key=bool)
    return stack(
        heading(report.source, report.summary),
        table(("line", "status", "kind", "access", "why"), accesses, cells),
        table(("line", "dead code"), report.dead, lambda dead: (dead.line, clip(dead))),
        folded("assumptions", stack(*report.assumptions)),
    )
