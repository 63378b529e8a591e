"""Notebook pages of memory plans, placements and plan trees."""

from collections.abc import Mapping

from markupsafe import Markup

from factfold.ir import const, format_bytes
from factfold.solver import FitProof, Frontier, Placement, Plan, SymbolicPeak, describe_search

from ..runtime import LargestFit, PlanTree, Regions, TreeProof
from .expression_pages import assignments
from .graph_pages import size_term
from .markup import clip, code, fields, folded, heading, listing, stack, table, verdict
from .pages import chart, page


def plan_page(plan: Plan, alive: Mapping[str, int], more: Mapping[str, object]) -> Markup:
    """Return a plan's page, with ``alive`` as what its peak holds, and ``more`` figures."""
    gap = verdict("optimal") if plan.optimal else plan.verdict
    summary: dict[str, object] = {
        "peak": f"{format_bytes(plan.peak)} in a budget of {format_bytes(plan.budget)} "
        f"(unplanned: {format_bytes(plan.unplanned_peak)})",
        "extra compute": Markup("{:.2%}; lower bound {:.2%}, {}").format(
            plan.overhead, plan.lower_bound, gap
        ),
        "steps": f"{len(plan.schedule):,}, of which {len(plan.repeats):,} recompute",
        **describe_search(plan.improvements, plan.wishes, plan.covered),
        "tiling": plan.tiling and stack(*map(str.strip, str(plan.tiling).splitlines())),
        **more,
    }
    held = table(
        ("holder", "size"), list(alive.items()), lambda row: (code(row[0]), format_bytes(row[1]))
    )
    arena = plan.arena and _placement(plan.arena)
    title = heading("Plan", Markup("for {}").format(code(plan.graph.name)))
    return stack(title, fields(summary), chart(plan), folded("alive at the peak", held), arena)


@page.register
def _plan(plan: Plan) -> Markup:
    return plan_page(plan, plan.alive_at_peak, {})


@page.register
def _frontier(frontier: Frontier) -> Markup:
    def cells(plan: Plan) -> list[object]:
        sizes = map(format_bytes, (plan.budget, plan.peak))
        shares = (f"{share:.3%}" for share in (plan.overhead, plan.lower_bound))
        return [*sizes, *shares, verdict("optimal") if plan.optimal else ""]

    plans = table(("budget", "peak", "extra compute", "lower bound", ""), frontier.plans, cells)
    unmet = fields({"no plan at": listing(map(format_bytes, frontier.unmet))})
    return stack(frontier.plans and chart(frontier), plans, unmet)


@page.register
def _placement(placement: Placement) -> Markup:
    sizes = (
        f"of {len(placement.buffers):,} buffers, {format_bytes(placement.height)} high; "
        f"at most {format_bytes(placement.load)} are in use at once"
    )
    return stack(heading("Arena", sizes), chart(placement))


@page.register
def _symbolic_peak(peak: SymbolicPeak) -> Markup:
    rows = list(zip(peak.steps, peak.memory, strict=True))
    steps = table(("step", "bytes"), rows, lambda row: (row[0], size_term(row[1])))
    return stack(heading("Peak:", "the largest of"), steps)


@page.register
def _fit(proof: FitProof) -> Markup:
    return fields(
        {
            f"fits in {format_bytes(proof.budget)}": verdict(proof.status),
            "counterexample": assignments(proof.counterexample),
            "peak there": proof.peak is not None and f"{proof.peak:,} bytes",
            "decided by": proof.tier,
            "reason": clip(proof.reason),
        }
    )


@page.register
def _tree_proof(proof: TreeProof) -> Markup:
    return table(
        ("obligation", "status", "decided by", ""),
        proof.obligations,
        lambda o: (clip(o.name), verdict(o.status), o.tier, assignments(o.counterexample)),
    )


@page.register
def _tree(tree: PlanTree) -> Markup:
    def cells(number: int) -> list[object]:
        condition, plan = tree.branches[number].condition, tree.branches[number].plan
        when = "otherwise" if condition is const(True) else size_term(condition)
        return [number, when, f"{plan.overhead:.2%}", assignments(plan.shape)]

    claim = Markup("{} within {} given {}").format(
        verdict("proved" if tree.proof else "not proved"),
        format_bytes(tree.budget),
        listing(tree.shapes.facts, size_term),
    )
    branches = table(("branch", "if", "extra compute", "at"), range(len(tree.branches)), cells)
    regions = tree.shapes.symbols and chart(tree)
    proof = folded("obligations", _tree_proof(tree.proof))
    return stack(heading("Plan tree,", claim), branches, regions, proof)


@page.register
def _regions(regions: Regions) -> Markup:
    return chart(regions)


@page.register
def _largest_fit(fit: LargestFit) -> Markup:
    return stack(clip(fit), folded("its plan", _plan(fit.plan)))
