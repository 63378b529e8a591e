"""Plan trees for ranges of input shapes in PyTorch: ``python -m benchmarks.pytorch_shapes``.

The budget is 35% of eager's peak at the largest shape. Peaks come from the allocator's events, on
one thread. Extra FLOPs are summed over uniformly drawn shapes.
"""

import argparse
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim

import factfold as ff
import factfold.torch
from benchmarks import models
from benchmarks.measure_peak import peak_bytes
from benchmarks.tables import Target, print_table, print_targets
from factfold.torch.report import flops_of

SHARE = 0.35
BATCHES = (2, 8)
RANDOM_SHAPES = 50
PLANNED_SEPARATELY = 16

Shape = dict[str, int]


@dataclass(frozen=True)
class Case:
    """A model's second dimension, and the axes and inputs that follow from it."""

    dimension: str
    limits: tuple[int, int]
    dynamic_shapes: Callable[[Any, Any], Any]
    inputs: Callable[[int, int], tuple[torch.Tensor, ...]]


def cases() -> dict[str, Case]:
    text = Case("seq", (16, 512), lambda b, n: ({0: b, 1: n}, {0: b, 1: n}), models.tokens)
    images = Case(
        "side",
        (64, 160),
        lambda b, n: ({0: b, 2: n, 3: n}, {0: b}),
        lambda b, n: (torch.randn(b, 3, n, n), torch.randint(10, (b,))),
    )
    return {"gpt2": text, "llama": text, "resnet": images}


def boundaries(tree: ff.PlanTree, case: Case) -> Iterator[Shape]:
    """For each pair of neighbouring branches, shapes one step apart on either side."""
    seen = set()
    for batch in range(BATCHES[1], BATCHES[0] - 1, -1):
        for size in range(*case.limits):
            pair = [{"batch": batch, case.dimension: n} for n in (size, size + 1)]
            below, above = map(tree.select, pair)
            if below is not above and (below, above) not in seen:
                seen.add((below, above))
                yield from pair


def dispatch_seconds(step: Any, tree: ff.PlanTree, inputs: tuple[torch.Tensor, ...]) -> float:
    """From the arguments to the branch, with the check that their shape is in the range."""
    dynamic = step._planner.dynamic

    def dispatch() -> None:
        tree.select(dynamic.shape(dynamic.axes(step.original, inputs, {})))

    return min(timeit.repeat(dispatch, number=1000, repeat=5)) / 1000


def run(name: str, case: Case) -> tuple[list[object], list[Target]]:
    module = models.BUILDERS[name]().module

    def inputs_at(shape: Shape) -> tuple[torch.Tensor, ...]:
        return case.inputs(shape["batch"], shape[case.dimension])

    def peak(runner: torch.nn.Module, shape: Shape) -> int:
        inputs = inputs_at(shape)
        module.zero_grad()
        return peak_bytes(lambda: runner(*inputs).backward())

    largest = {"batch": BATCHES[1], case.dimension: case.limits[1]}
    budget = int(SHARE * peak(module, largest))
    limits = {"batch": BATCHES, case.dimension: case.limits}
    dims = [Dim(dim, min=low, max=high) for dim, (low, high) in limits.items()]
    step = factfold.torch.compile(module, budget, dynamic_shapes=case.dynamic_shapes(*dims))
    start = time.perf_counter()
    step.prepare(*inputs_at(largest))
    building = time.perf_counter() - start
    (tree,) = step.range_plan.trees
    start = time.perf_counter()
    proved = bool(tree.check()) and step.range_plan.uncovered is None
    checking = time.perf_counter() - start

    drawn = tree.shapes.sample(RANDOM_SHAPES, seed=1)
    tried = [*drawn, *boundaries(tree, case), largest]
    peaks = [(peak(step, shape), step.plan.peak) for shape in tried]
    fitting = sum(true <= predicted <= budget for true, predicted in peaks)

    worst = tree.select(largest).plan.schedule
    totals: Counter[str] = Counter()
    idle = []
    for number, shape in enumerate(drawn):
        flops = {node.name: flops_of(node, shape) for node in tree.model.graph.nodes}
        ours = tree.plan_at(shape)
        schedules = {"tree": ours.schedule, "worst": worst}
        if number < PLANNED_SEPARATELY:
            alone = ff.plan(tree.model, budget, shape=shape, work_limit=4_000_000, progress=False)
            schedules |= {"some": ours.schedule, "alone": alone.schedule}
        for key, schedule in schedules.items():
            totals[key] += sum(flops.get(call, 0) for call in schedule)
            totals[f"{key} once"] += sum(flops.values())
        if ours.unplanned_peak <= budget:
            idle.append(ours.overhead == 0)
    extra = {key: totals[key] / totals[f"{key} once"] - 1 for key in totals if "once" not in key}
    share = extra["tree"] / extra["worst"]
    dispatch = 1e6 * dispatch_seconds(step, tree, inputs_at(largest))
    shares = (f"{extra[key]:.2%}" for key in ("worst", "tree", "some", "alone"))
    highest = max(true for true, _ in peaks) / budget
    return [name, len(tree.branches), f"{highest:.3f}", *shares], [
        (f"{name}: proved over the whole range", proved, proved),
        (f"{name}: true peak in budget", f"{fitting} of {len(tried)}", fitting == len(tried)),
        (f"{name}: at most half the worst-case plan's extra FLOPs", f"{share:.2f}", share <= 0.5),
        (f"{name}: no recomputation where it fits", f"{sum(idle)} of {len(idle)}", all(idle)),
        (f"{name}: built in 120 s, tracing included", f"{building:.0f} s", building <= 120),
        (f"{name}: checked in 1 s", f"{checking:.2f} s", checking <= 1),
        (f"{name}: dispatch in 20 µs", f"{dispatch:.1f} µs", dispatch <= 20),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["gpt2", "llama", "resnet"])
    options = parser.parse_args()
    torch.set_num_threads(1)  # Some kernels allocate scratch space for each thread.
    chosen = {n: case for n, case in cases().items() if n in (options.only or [n])}
    results = [run(name, case) for name, case in chosen.items()]
    some = f"on {PLANNED_SEPARATELY} shapes"
    columns = ["Worst-case plan", "Tree", f"Tree {some}", f"Planned separately {some}"]
    header = ["Model", "Branches", "Highest true peak / budget", *columns]
    print_table("Extra FLOPs", header, [row for row, _ in results])
    print_targets([target for _, targets in results for target in targets])


if __name__ == "__main__":
    main()
