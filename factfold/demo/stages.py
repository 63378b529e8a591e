"""The demo's stages, each of which calls the library as a user would."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from textwrap import fill
from typing import Any

import numpy as np

from factfold.ir import format_bytes, parse_funcs, run
from factfold.rewrite import plan as plan_graph
from factfold.solver import AliasDb, Plan, check_plan

from ..runtime import MultiPart, PlanTree, compile_multi_part, plan_tree, run_plan
from .program import LAYERS, TrainingStep, batch_of, training_step
from .report import DemoReport, DemoStage

_FACTS = ["batch >= 16", "batch <= 256"]
_SHAPE = {"batch": 256}
_BUDGET_PERCENT = 70
_TILED_PERCENT = 25
_PASSES = 3
# The greedy start alone: annealing would have a fresh install compile its kernel first.
_WORK_LIMIT = 0


def run_demo() -> DemoReport:
    """Compile one training step under a budget, run it, and compare with the plain run."""
    step = training_step()
    before = check_plan(step.graph, shape=_SHAPE).peak
    budget = before * _BUDGET_PERCENT // 100
    parts = compile_multi_part(
        step.graph,
        list(step.parts.values()),
        given=_FACTS,
        budget=budget,
        shape=_SHAPE,
        work_limit=_WORK_LIMIT,
    )
    assert parts.plan is not None
    ran = _run(step, parts)
    tree = plan_tree(parts.graph, budget, max_branches=3, work_limit=_WORK_LIMIT)
    covered, tiled = _tree(step, tree), _tile(step, parts, before)
    stages = [
        _input(step),
        _specialize(step, parts),
        _alias(step, parts),
        _parts(step, parts),
        _plan(parts.plan, before),
        ran,
        covered,
        tiled,
    ]
    equal = all(stage.data["results_equal"] for stage in (ran, covered, tiled))
    return DemoReport(stages, before, ran.data["measured_peak"], equal)


def _input(step: TrainingStep) -> DemoStage:
    nodes = len(step.graph.nodes)
    lines = [f"given {' and '.join(_FACTS)}; its first operator is this Func:", str(step.func)]
    headline = f"a training step of {LAYERS} gated layers, {nodes} nodes"
    return DemoStage("input", headline, lines, {"nodes": nodes, "given": _FACTS})


def _specialize(step: TrainingStep, parts: MultiPart) -> DemoStage:
    name = step.func.name
    func = parse_funcs(parts.graph.node(name).attributes["source"])[name]
    before, after = (len(each.definition.specializations) for each in (step.func, func))
    headline = f"the facts simplify the Func and leave {after} of its {before} specializations"
    data = {"before": str(step.func), "after": str(func)}
    return DemoStage("specialize", headline, [str(func)], data)


def _alias(step: TrainingStep, parts: MultiPart) -> DemoStage:
    aliases = AliasDb(step.graph, _FACTS)
    pairs = [("value0", "gate0"), ("value0", "z0")]
    overlaps = {f"{a} and {b}": aliases.overlap(a, b).status for a, b in pairs}
    changes = [change for change in parts.rewritten.changes if change.action != "simplified"]
    counts = Counter(change.action for change in changes)
    examples = {change.action: change for change in changes}
    lines = [
        "value0 and gate0 are the column halves of z0; at every batch size:",
        *(f"  {pair}: {status}" for pair, status in overlaps.items()),
        *(f"{counts[a]} {a}, such as {node}: {why}" for a, node, why in examples.values()),
    ]
    nodes = len(parts.graph.nodes)
    headline = f"functionalization, CSE and DCE leave {nodes} nodes"
    data = {"overlaps": overlaps, "rewrites": dict(counts), "nodes": nodes}
    return DemoStage("alias", headline, lines, data)


def _parts(step: TrainingStep, parts: MultiPart) -> DemoStage:
    schedules = dict(zip(step.parts, parts.assignment.schedules, strict=True))
    lines = [
        f"{name:<8} {len(schedules[name]):>2} nodes, delivers {', '.join(v.name for v in values)}"
        for name, values in step.parts.items()
    ]
    data = {name: list(schedule) for name, schedule in schedules.items()}
    return DemoStage("parts", "each node goes to the first part that needs it", lines, data)


def _plan(plan: Plan, before: int) -> DemoStage:
    forward, backward, _ = plan.part_schedules
    repeats = [name for name in dict.fromkeys(forward) if name in backward]
    headline = f"one memory plan across the parts, at batch {_SHAPE['batch']}"
    lines = [
        f"budget {format_bytes(plan.budget)}, {_BUDGET_PERCENT}% of the unoptimized "
        f"{format_bytes(before)}; planned peak {format_bytes(plan.peak)}",
        f"{plan.overhead:.1%} extra compute; backward makes these forward values again:",
        fill(", ".join(repeats), 80, initial_indent="  ", subsequent_indent="  "),
    ]
    data = {"budget": plan.budget, "peak": plan.peak, "overhead": plan.overhead, "repeats": repeats}
    return DemoStage("plan", headline, lines, data)


def _run(step: TrainingStep, parts: MultiPart) -> DemoStage:
    inputs, state = batch_of(_SHAPE["batch"]), step.graph.initial_state()
    losses, peak, equal = [], 0, True
    for _ in range(_PASSES):
        results = list(chain.from_iterable(parts.run(inputs)))
        equal &= _same(results, run(step.graph, inputs, state=state))
        losses.append(float(results[0]))
        peak = max(peak, parts.measured_peak or 0)
    lines = [
        f"loss {' -> '.join(f'{loss:.4f}' for loss in losses)}",
        f"peak measured on the real arrays: {format_bytes(peak)}",
    ]
    data = {"losses": losses, "measured_peak": peak, "results_equal": equal}
    return DemoStage("run", f"{_PASSES} steps in NumPy, freeing and recomputing", lines, data)


def _tree(step: TrainingStep, tree: PlanTree) -> DemoStage:
    equal = True
    for branch in tree.branches:
        inputs = batch_of(branch.plan.shape["batch"])
        equal &= _same(tree.run(inputs).outputs, run(step.graph, inputs))
    data = {
        "branches": [str(branch) for branch in tree.branches],
        "obligations": {each.name: each.status for each in tree.proof.obligations},
        "results_equal": equal,
    }
    headline = "smaller batches recompute less, and every batch is proved to fit"
    return DemoStage("tree", headline, [str(tree), str(tree.proof)], data)


def _tile(step: TrainingStep, parts: MultiPart, before: int) -> DemoStage:
    options: dict[str, Any] = {"shape": _SHAPE, "work_limit": _WORK_LIMIT}
    floor = plan_graph(parts.graph, None, **options).peak
    plan = plan_graph(parts.graph, before * _TILED_PERCENT // 100, tile=True, **options)
    inputs = batch_of(_SHAPE["batch"])
    ran, expected = run_plan(plan, inputs), run(step.graph, inputs)
    pairs = zip(ran.outputs, expected, strict=True)
    error = max(float(np.abs(ours - plain).max() / np.abs(plain).max()) for ours, plain in pairs)
    lines = [
        f"budget {format_bytes(plan.budget)}, {_TILED_PERCENT}% of the unoptimized peak; "
        f"recomputing alone reaches {format_bytes(floor)}",
        str(plan.tiling),
        f"{plan.overhead:.1%} extra compute; peak measured on the real arrays: "
        f"{format_bytes(ran.peak)}",
        f"sums change their order, so results differ by up to {error:.0e} of their largest entry",
    ]
    data = {
        "budget": plan.budget,
        "untiled_peak": floor,
        "measured_peak": ran.peak,
        "tiles": [region.count for region in plan.tiled_regions],
        "results_equal": error < 1e-5,
    }
    return DemoStage("tile", "a tiled plan goes below what recomputing can reach", lines, data)


def _same(results: Sequence[Any], expected: Sequence[Any]) -> bool:
    return [array.tobytes() for array in results] == [array.tobytes() for array in expected]
