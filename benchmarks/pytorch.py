"""Train five models within byte budgets, beside PyTorch's ways: ``python -m benchmarks.pytorch``.

Peaks come from the allocator's events and FLOPs from the operators that really run, on one thread.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from functorch.compile import default_partition, min_cut_rematerialization_partition
from matplotlib.figure import Figure
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode

import factfold.torch
from benchmarks import models
from benchmarks.measure_peak import peak_bytes
from benchmarks.tables import Target, print_targets
from factfold.solver import BudgetError
from factfold.torch.by_shape import ShapeByShape
from factfold.torch.effects import count_flops
from factfold.torch.planning import Options

MODELS = ("gpt2", "llama", "bert", "resnet", "unet")
MIN_CUT_BUDGETS = (0.7, 0.5, 0.3, 0.1)
EVERY_BLOCK, HALF = "checkpoint every block", "half of eager's peak"
HALF_PEAK_TARGETS = {"resnet": 3, "unet": 5, "llama": 8}
TIMED_STEPS = 9


class FlopCount(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self.total += count_flops(operator, args, kwargs or {}, result)
        return result


class Partitioned:
    """A back end that splits the joint graph with one of PyTorch's own partitioners."""

    def __init__(self, partition: Callable[..., Any]) -> None:
        self.mode: AbstractContextManager[Any] = nullcontext()
        self.backend = aot_autograd(
            fw_compiler=self._boxed, partition_fn=partition, keep_inference_input_mutations=True
        )

    def _boxed(self, module: torch.fx.GraphModule, _: Any) -> Callable[..., Any]:
        # Boxed code frees each saved tensor after its last use, which is the peer at its best.
        module.graph.set_codegen(torch.fx.graph._BoxedCodeGen())
        module.recompile()

        def run(arguments: list[Any]) -> Any:
            with self.mode:
                return module.forward(arguments)

        run._boxed_call = True
        return run


class Adjustable:
    """The planner of `factfold.torch.compile`, with a budget that changes without a new trace."""

    budget = 0

    def __call__(self, capture: Any) -> Callable[..., Any]:
        choosers = cache(lambda budget: ShapeByShape(Options(budget=budget, tile=False))(capture))
        return lambda inputs: choosers(self.budget)(inputs)


@dataclass
class Run:
    """One training step, measured."""

    peak: int
    flops: int
    state: list[torch.Tensor]  # The loss, the gradients, the buffers and the generator.


@dataclass
class Row:
    """A baseline, and the plan made for its peak. Extra FLOPs are in percent."""

    method: str
    budget: int
    extra: float | None
    peak: int = 0
    predicted: int = 0
    planned_extra: float = float("inf")
    bit_equal: bool = False
    close: bool = False


@dataclass
class Result:
    eager_peak: int
    rows: dict[str, Row] = field(default_factory=dict)
    time_ratio: float = float("inf")


class Bench:
    """Measures steps of one model, each from the same weights, buffers and seed."""

    def __init__(self, build: Callable[[], Any], peak_bytes: Callable[..., int]) -> None:
        self.build, self.peak_bytes = build, peak_bytes
        self.workload = build()
        self.start = {k: v.clone() for k, v in self.workload.module.state_dict().items()}

    def step(self, module: torch.nn.Module) -> torch.Tensor:
        loss = module(*self.workload.inputs)
        loss.backward()
        return loss.detach()

    def measure(self, module: torch.nn.Module, peer: Partitioned | None = None) -> Run:
        plain = getattr(module, "_orig_mod", module)
        plain.load_state_dict(self.start)
        plain.zero_grad()
        counter = FlopCount()
        torch.manual_seed(1)
        # A dispatch mode around a torch.compile function would make it run eagerly.
        if peer:
            peer.mode = counter
        with nullcontext() if peer else counter:
            loss = self.step(module)
        if peer:
            peer.mode = nullcontext()
        gradients = [p.grad for p in plain.parameters() if p.grad is not None]
        state = [t.clone() for t in (loss, *gradients, *plain.buffers(), torch.get_rng_state())]
        plain.zero_grad()
        return Run(self.peak_bytes(lambda: self.step(module)), counter.total, state)

    def checkpointed(self, every: int) -> torch.nn.Module:
        workload = self.build()
        workload.checkpoint_blocks(every)
        return workload.module

    def compiled(self, partition: Callable[..., Any], share: float = 1.0) -> Run:
        peer = Partitioned(partition)
        options = {"fullgraph": True, "dynamic": False, "isolate_recompiles": True}
        with torch._functorch.config.patch(activation_memory_budget=share):
            module = torch.compile(self.workload.module, backend=peer.backend, **options)
            return self.measure(module, peer)

    def baselines(self) -> Iterator[tuple[str, Run]]:
        yield "eager", self.measure(self.workload.module)
        yield "traced", self.compiled(default_partition)
        yield "checkpoint every 2nd block", self.measure(self.checkpointed(2))
        yield EVERY_BLOCK, self.measure(self.checkpointed(1))
        for share in MIN_CUT_BUDGETS:
            yield f"min-cut {share}", self.compiled(min_cut_rematerialization_partition, share)

    def time_ratio(
        self, ours: torch.nn.Module, theirs: torch.nn.Module, steps: int = TIMED_STEPS
    ) -> float:
        """The ratio of the fastest steps, timed in turn."""
        seconds: dict[torch.nn.Module, list[float]] = {ours: [], theirs: []}
        for module in [ours, theirs] * steps:
            module.zero_grad()
            start = time.process_time()
            self.step(module)
            seconds[module].append(time.process_time() - start)
        return min(seconds[ours]) / min(seconds[theirs])


def compare(name: str, bench: Bench) -> Result:
    """Plan the model at the peak of each baseline, and print a row for each."""
    runs = dict(bench.baselines())
    eager, traced = runs["eager"], runs.pop("traced")
    result, planner = Result(eager.peak), Adjustable()
    step = factfold.torch.CompiledStep(bench.workload.module, planner)
    rows = [Row(key, run.peak, 100 * (run.flops / eager.flops - 1)) for key, run in runs.items()]
    for row in [*rows, Row(HALF, eager.peak // 2, None)]:
        result.rows[row.method], planner.budget = row, row.budget
        try:
            row.predicted = step.prepare(*bench.workload.inputs).peak
        except BudgetError:
            print(f"| {name} | {row.method} | {row.budget / eager.peak:.3f} | | no plan | | |")
            continue
        run = bench.measure(step)
        row.peak, row.planned_extra = run.peak, 100 * (run.flops / eager.flops - 1)
        pairs = list(zip(run.state, traced.state, eager.state, strict=True))
        row.bit_equal = all(torch.equal(ours, theirs) for ours, theirs, _ in pairs)
        row.close = all(torch.allclose(ours, theirs, 1e-4, 1e-5) for ours, _, theirs in pairs)
        if row.method == EVERY_BLOCK:
            result.time_ratio = bench.time_ratio(step, bench.checkpointed(1))
        theirs = "" if row.extra is None else f"{row.extra:.1f}%"
        print(
            f"| {name} | {row.method} | {row.budget / eager.peak:.3f} | {theirs} | "
            f"{row.peak / eager.peak:.3f} | {row.planned_extra:.1f}% | "
            f"{row.predicted - row.peak:+} B |",
            flush=True,
        )
    return result


def plan_deep_llama() -> float:
    """Seconds to plan the 32-layer Llama at half its peak, once it has been traced."""
    workload = models.llama(layers=32)
    captured = factfold.torch.compile(workload.module, "50%")._entry.capture(workload.inputs, {})
    start = time.perf_counter()
    captured.choose()
    return time.perf_counter() - start


def targets(results: dict[str, Result]) -> Iterator[Target]:
    """Each target, what was measured, and whether it is met."""
    rows = [row for result in results.values() for row in result.rows.values()]
    ran = [row for row in rows if row.peak]
    for target, passed in {
        "Measured peak within the budget": [row.peak <= row.budget for row in ran],
        "Bit-equal to the traced graph": [row.bit_equal for row in ran],
        "Close to eager": [row.close for row in ran],
        "No more extra FLOPs than each baseline (+0.5)": [
            row.planned_extra <= row.extra + 0.5 for row in rows if row.extra is not None
        ],
    }.items():
        yield target, f"{sum(passed)} of {len(passed)}", all(passed)
    error = max(abs(row.predicted / row.peak - 1) for row in ran)
    yield "Prediction within 0.5%", f"{error:.4%} at worst", error <= 0.005
    blocks = [result.rows[EVERY_BLOCK] for result in results.values()]
    # One plan without extra FLOPs must not zero the mean.
    share = geometric_mean(max(row.planned_extra / row.extra, 0.01) for row in blocks)
    yield (
        "At most 0.4 of checkpointing's extra FLOPs (geometric mean)",
        f"{share:.2f}",
        share <= 0.4,
    )
    for name, result in results.items():
        ratio = result.time_ratio
        yield f"{name}: step time no longer than checkpointing's", f"{ratio:.2f}x", ratio <= 1
    for name, most in HALF_PEAK_TARGETS.items():
        if name in results:
            extra = results[name].rows[HALF].planned_extra
            yield f"{name}: {HALF} for at most {most}% (stretch)", f"{extra:.1f}%", extra <= most


def plot(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(2.6 * len(results) + 0.5, 3.2), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        rows, scale = result.rows.values(), result.eager_peak
        ours = sorted((row.peak / scale, row.planned_extra) for row in rows if row.peak)
        axes.plot(*zip(*ours, strict=True), "o-", markersize=4, label="factfold")
        for kind, marker in (("checkpoint", "s"), ("min-cut", "^"), ("eager", "*")):
            points = [(r.budget / scale, r.extra) for r in rows if r.method.startswith(kind)]
            axes.plot(*zip(*points, strict=True), marker, label=kind)
        axes.set(title=name, xlabel="true peak / eager's")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("extra FLOPs (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*MODELS, "llama32"], help="a subset to run")
    parser.add_argument("--plot", type=Path, help="docs/images/pytorch.png for a full run")
    options = parser.parse_args()
    torch.set_num_threads(1)  # Some kernels allocate scratch space for each thread.
    chosen = options.only or [*MODELS, "llama32"]

    print(
        "Peaks are shares of eager's. Each plan's budget is the peak of the baseline beside it.\n"
    )
    print(
        "| Model | Baseline | Peak | Extra FLOPs | Planned peak | Extra FLOPs | Predicted - true |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    results = {
        name: compare(name, Bench(models.BUILDERS[name], peak_bytes))
        for name in MODELS
        if name in chosen
    }
    verdicts = list(targets(results)) if results else []
    if "llama32" in chosen:
        seconds = plan_deep_llama()
        verdicts.append(("32-layer Llama planned in 30 s", f"{seconds:.1f} s", seconds <= 30))
    print_targets(verdicts)
    if results and (options.plot or not options.only):
        plot(results, options.plot or Path("docs/images/pytorch.png"))


if __name__ == "__main__":
    main()
