"""Tiled training steps beside the remedies in use: ``python -m benchmarks.tiling``.

Peaks come from the allocator's events and FLOPs from the operators that really run, on one thread.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor, nn

import factfold.torch
from benchmarks import large_tensors, models
from benchmarks.large_tensors import CHUNKS, WithHead, chunked_head, plain_head
from benchmarks.measure_peak import peak_bytes
from benchmarks.pytorch import Bench, Run
from benchmarks.tables import Target, print_table, print_targets
from factfold.solver import BudgetError

MIB = 2**20
EAGER, CHECKPOINTING, HAND = "eager", "checkpointing", "checkpointing + hand-chunked loss"
LINEAR, INDUCTOR = "checkpointing + F.linear_cross_entropy", "checkpointing + Inductor's chunker"
TILED, UNTILED = "factfold", "factfold's lowest peak without tiling"
MARKERS = {EAGER: "*", CHECKPOINTING: "s", HAND: "D", LINEAR: "^", INDUCTOR: "v"}
TIMED_STEPS = 3


@dataclass(frozen=True)
class Case:
    """A workload, its target's budget and most extra FLOPs, and more budgets for the plot."""

    build: Callable[[], models.Workload]
    budget: Callable[[dict[str, "Row"]], int]
    most_extra: Callable[[dict[str, "Row"]], float]
    more_budgets: tuple[int, ...] = ()


@dataclass
class Row:
    """A true peak, and extra FLOPs in percent. A planned step has the other fields too."""

    peak: int
    extra: float
    budget: int = 0
    error: float = 0.0
    seconds: float = 0.0
    tiles: str = ""


@dataclass
class Result:
    peers: dict[str, Row] = field(default_factory=dict)
    planned: list[Row] = field(default_factory=list)
    floor: int = 0
    time_ratio: float | None = None


def _like_hand(build: Callable[[], models.Workload], *more: int) -> Case:
    return Case(build, lambda rows: rows[HAND].peak, lambda rows: rows[HAND].extra, more)


CASES = {
    "vocabulary": Case(large_tensors.vocabulary, lambda _: 115 * MIB, lambda _: 10, (90, 280)),
    "attention": Case(large_tensors.attention, lambda _: 110 * MIB, lambda _: 13, (60, 300)),
    "distilgpt2": _like_hand(large_tensors.distilgpt2),
    "distilgpt2-lora": _like_hand(partial(large_tensors.distilgpt2, lora=True), 400),
    "unet": Case(models.unet, lambda rows: rows[EAGER].peak // 3, lambda _: 2),
}


def linear_cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    size = len(hidden) // CHUNKS
    options = nn.LinearCrossEntropyOptions(batch_chunk_size=size, chunking_method=None)
    return F.linear_cross_entropy(hidden, weight, labels, options=options)


def with_head(case: Case, head: large_tensors.Head) -> nn.Module:
    workload = case.build()
    workload.checkpoint_blocks()
    return WithHead(workload, head)


def pytorch_chunkers(case: Case, bench: Bench) -> Iterator[tuple[str, int]]:
    """Their peaks. Both compute the head's three products once, in kernels that hide the count."""
    module = with_head(case, linear_cross_entropy)
    yield LINEAR, peak_bytes(lambda: bench.step(module))
    # With its default threshold the chunker leaves all of these heads alone.
    chunker = {"enable": True, "num_chunk": CHUNKS, "amplify_ratio_threshold": 1}
    options = {f"auto_chunker.{key}": value for key, value in chunker.items()}
    module = with_head(case, torch.compile(plain_head, dynamic=False))
    with torch._inductor.config.patch(options):
        bench.step(module)
    module.zero_grad()
    yield INDUCTOR, peak_bytes(lambda: bench.step(module))


def largest_error(run: Run, eager: Run) -> float:
    """Of the loss and the gradients, each as a share of its largest entry."""
    pairs = zip(run.state, eager.state, strict=True)
    floats = ((ours, theirs) for ours, theirs in pairs if theirs.is_floating_point())
    errors = [(ours - theirs).abs().max() / theirs.abs().max() for ours, theirs in floats]
    return float(torch.stack(errors).max())


def compare(name: str, case: Case) -> Result:
    bench, result = Bench(case.build, peak_bytes), Result()
    module, inputs = bench.workload.module, bench.workload.inputs
    eager = bench.measure(module)

    def row(run: Run) -> Row:
        return Row(run.peak, 100 * (run.flops / eager.flops - 1))

    result.peers = {EAGER: row(eager), CHECKPOINTING: row(bench.measure(bench.checkpointed(1)))}
    hand = None
    if hasattr(module, "net"):
        workload = case.build()
        workload.checkpoint_blocks()
        hand = workload.module
        hand.forward = WithHead(workload, chunked_head).forward
        result.peers[HAND] = row(bench.measure(hand))
        for method, peak in pytorch_chunkers(case, bench):
            result.peers[method] = Row(peak, result.peers[CHECKPOINTING].extra)
    try:
        factfold.torch.compile(module, 1, tile=False).prepare(*inputs)
    except BudgetError as error:
        result.floor = error.smallest_peak

    for budget in (case.budget(result.peers), *(size * MIB for size in case.more_budgets)):
        step = factfold.torch.compile(module, budget, tile=True)
        step._entry.capture(inputs, {})
        start = time.perf_counter()
        regions = step.prepare(*inputs).plan.tiled_regions
        seconds, run = time.perf_counter() - start, bench.measure(step)
        tiles = ", ".join(map(str, sorted({region.count for region in regions}, reverse=True)))
        measured = run.peak, row(run).extra, budget, largest_error(run, eager), seconds, tiles
        result.planned.append(Row(*measured))
        if name == "vocabulary" and result.time_ratio is None:
            result.time_ratio = bench.time_ratio(step, hand, TIMED_STEPS)

    rows = [*result.peers.items(), *((f"{TILED}, tiles: {r.tiles}", r) for r in result.planned)]
    cells = [(method, f"{r.peak / MIB:.1f}", f"{r.extra:.1f}%") for method, r in rows]
    floor = UNTILED, f"{result.floor / MIB:.1f}", ""
    print_table(name, ["Method", "Peak (MiB)", "Extra FLOPs"], [*cells, floor])
    return result


def targets(results: dict[str, Result]) -> Iterator[Target]:
    for name, result in results.items():
        most, found = CASES[name].most_extra(result.peers), result.planned[0]
        target = f"{name} in {found.budget / MIB:.1f} MiB with under {most:.3g}% extra FLOPs"
        yield target, f"{found.extra:.1f}%", found.extra < most
        if (ratio := result.time_ratio) is not None:
            yield f"{name}: step time no longer than the hand recipe's", f"{ratio:.2f}x", ratio <= 1
    rows = [row for result in results.values() for row in result.planned]
    within = sum(row.peak <= row.budget for row in rows)
    yield "Measured peak within the budget", f"{within} of {len(rows)}", within == len(rows)
    error, seconds = max(row.error for row in rows), max(row.seconds for row in rows)
    yield "Gradients within 1e-4 of their largest entry", f"{error:.1e} at worst", error <= 1e-4
    yield "Planned in 60 s beyond tracing", f"{seconds:.0f} s at worst", seconds <= 60


def plot(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(2.6 * len(results) + 0.5, 3.6), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        ours = sorted((row.peak / MIB, row.extra) for row in result.planned)
        axes.plot(*zip(*ours, strict=True), "o-", color="C0", label=TILED, zorder=3)
        axes.axvline(result.floor / MIB, color="C0", linestyle=":", label=UNTILED)
        for colour, (method, marker) in enumerate(MARKERS.items(), start=1):
            if row := result.peers.get(method):
                axes.plot(row.peak / MIB, row.extra, marker, color=f"C{colour}", label=method)
        axes.set(title=name, xlabel="true peak (MiB)", xlim=(0, None))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("extra FLOPs (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), help="a subset to run")
    parser.add_argument("--plot", type=Path, help="docs/images/tiling.png for a full run")
    options = parser.parse_args()
    torch.set_num_threads(1)  # Some kernels allocate scratch space for each thread.
    results = {name: compare(name, CASES[name]) for name in options.only or CASES}
    print_targets(targets(results))
    if options.plot or not options.only:
        plot(results, options.plot or Path("docs/images/tiling.png"))


if __name__ == "__main__":
    main()
