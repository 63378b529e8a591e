"""Notebook pages of the rule workbench's reports."""

from markupsafe import Markup

from factfold.ir import const
from factfold.rewrite import Rule, RuleAudit, RuleVerdict

from .expression_pages import assignments
from .markup import clip, heading, stack, table, term, verdict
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
