"""Notebook pages of the rule workbench's reports."""

from markupsafe import Markup

from factfold.ir import const
from factfold.rewrite import InferredGuard, Rule, RuleAudit, RuleLint, RuleVerdict

from .expression_pages import assignments
from .markup import clip, fields, heading, stack, table, term, verdict
from .pages import page


def _statement(rule: Rule) -> Markup:
    text = Markup("{} ⇒ {}").format(term(rule.pattern), term(rule.result))
    return text if rule.when is const(True) else text + Markup(" if {}").format(term(rule.when))


def _verdict_cells(found: RuleVerdict) -> list[object]:
    outcomes = [
        Markup("{} for {}{}").format(
            verdict(proof.status),
            sort,
            Markup(" at {}").format(assignments(proof.counterexample))
            if proof.counterexample
            else f": {clip(proof.reason)}",
        )
        for sort, proof in found.proofs.items()
        if not proof
    ]
    if proved := ", ".join(map(str, found.sorts("proved"))):
        everywhere = " and at every width" * found.every_width
        outcomes.append(Markup("{} for {}{}").format(verdict("proved"), proved, everywhere))
    return [clip(found.rule.name), _statement(found.rule), Markup("<br>").join(outcomes)]


@page.register
def _rule_verdict(found: RuleVerdict) -> Markup:
    return table(("rule", "states", "verdict"), [found], _verdict_cells)


@page.register
def _audit(audit: RuleAudit) -> Markup:
    counts = list(audit.counts_by_sort.items())
    ordered = [*audit.failures, *filter(None, audit)]
    return stack(
        heading(f"Audit of {len(audit):,} rules:", verdict(audit.status)),
        table(("type", *audit.counts), counts, lambda row: [row[0], *row[1].values()]),
        table(("rule", "states", "verdict"), ordered, _verdict_cells),
    )


@page.register
def _guard(found: InferredGuard) -> Markup:
    return fields(
        {"rule": _statement(found.rule), "guard": term(found.guard), "which is": found.summary}
    )


@page.register
def _lint(lint: RuleLint) -> Markup:
    findings = table(
        ("rule", "states", "finding"),
        lint.findings,
        lambda row: [clip(row[0]), _statement(lint.rules[row[0]]), clip(row[1])],
    )
    loop = table(
        ("a loop: from", "to", "by"),
        lint.loop,
        lambda s: [term(s.old), term(s.new), clip(s.reason)],
    )
    termination = heading("Termination:", verdict(lint.termination))
    return stack(findings or "Every rule is needed.", termination, loop)
