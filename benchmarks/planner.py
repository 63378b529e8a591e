"""The planner beside published and reference results: ``python -m benchmarks.planner``.

Every peak and cost comes from the reference checker. A case is named like ``rl250-80-same``: the
graph, the budget as a percentage of its peak, and whether it keeps the same order or takes any.
Two more are named ``cold`` and ``large``.
"""

import argparse
import csv
import json
import math
import os
import re
import resource
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from multiprocessing import get_context
from pathlib import Path

import factfold as ff
from benchmarks.check_schedule import simulate
from benchmarks.tables import OWN_DATA, Target, add_data_option, graph_files, print_targets
from benchmarks.transformer_graph import transformer_graph

_NAMED_TARGETS = {"rl250-80-same": 4.3, "rl1000-80-same": 2.7}
_KERAS_CASES, _KERAS_PROOFS = 21, 12
_CASES, _PROOFS = 69, 60
_WIDEST, _WIDEST_GAP = "resnet50_train-15-same", (9.99 - 6.70) / 2
_LARGE_NODES, _LARGE_SECONDS, _LARGE_GIB = 35_000, 120, 2
_COLD_SECONDS = 2
_ROUNDING = 0.00005  # the reference figures have four decimals


@dataclass(frozen=True)
class Case:
    name: str
    graph: Path
    budget: int
    keep_order: bool
    time_limit: float
    best: float = math.nan
    paper: str = ""
    paper_seconds: str = ""
    method: str = "default"
    backend: str = "auto"

    @property
    def key(self) -> str:
        return f"{self.name} {self.method} {self.backend} {self.time_limit:g}"


@dataclass(frozen=True)
class Result:
    """``overhead`` and ``bound`` are percentages; the overhead is infinite for a failure."""

    case: Case
    overhead: float
    bound: float
    optimal: bool
    seconds: float
    stage: str = ""
    """The stage of the search that found the plan."""

    @property
    def ratio(self) -> float:
        return 1.0 if self.overhead == self.case.best else self.overhead / (self.case.best or 1e-9)

    @property
    def overshoot(self) -> float:
        return max(self.seconds / self.case.time_limit - 1, 0)


def reference_cases(graphs: Mapping[str, Path], time_limit: float) -> Iterator[Case]:
    with (OWN_DATA / "graphs/reference.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            for mode in ("same", "any"):
                best = row[f"best_{mode}_order_pct"]
                paper = (row["paper_pct"], row["paper_s"]) if mode == "same" else ()
                if best and row["graph"] in graphs:
                    name = f"{row['graph']}-{row['budget_pct']}-{mode}"
                    path, budget = graphs[row["graph"]], int(row["budget"])
                    yield Case(name, path, budget, mode == "same", time_limit, float(best), *paper)


def measure(case: Case) -> Result:
    graph, plan = ff.load_graph(case.graph), ff.plan
    began = time.perf_counter()
    try:
        found = plan(
            graph,
            case.budget,
            keep_order=case.keep_order,
            time_limit=case.time_limit,
            method=case.method,
            backend=case.backend,
            progress=False,
        )
    except ff.BudgetError:
        return Result(case, math.inf, 0, False, time.perf_counter() - began)
    seconds = time.perf_counter() - began
    checked = simulate(json.loads(case.graph.read_text()), found.schedule, case.budget)
    accepted = checked["valid"] and (checked["keeps_order"] or not case.keep_order)
    overhead = checked["overhead_pct"] if accepted else math.inf
    stage = found.improvements[-1].stage if found.improvements else ""
    optimal = accepted and found.optimal
    return Result(case, overhead, 100 * found.lower_bound, optimal, seconds, stage)


def measure_once(case: Case, log: Path | None) -> Result:
    """Measure a case, unless the log has it from an earlier run."""
    if log is None:
        return measure(case)
    known = json.loads(log.read_text()) if log.exists() else {}
    if case.key not in known:
        known[case.key] = astuple(measure(case))[1:]
        log.write_text(json.dumps(known))
    return Result(case, *known[case.key])


def measure_alone(case: Case, numba_cache: str = "") -> tuple[Result, float]:
    """Measure in a new process, and return its greatest resident size in GiB too."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure_with_memory, case, numba_cache).result()


def _measure_with_memory(case: Case, numba_cache: str) -> tuple[Result, float]:
    if numba_cache:
        os.environ["NUMBA_CACHE_DIR"] = numba_cache
    return measure(case), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def show(result: Result) -> Result:
    case = result.case
    best = "|" if math.isnan(case.best) else f"{case.best:.4f} | {result.ratio:.3f}"
    paper = f"{case.paper} in {case.paper_seconds} s" if case.paper else ""
    print(
        f"| {case.name} | {result.overhead:.4f} | {best} | {paper} | {result.bound:.4f} "
        f"| {'yes' if result.optimal else ''} | {result.stage} | {result.seconds:.1f} |",
        flush=True,
    )
    return result


def reference_targets(results: Sequence[Result]) -> Iterator[Target]:
    def every(target: str, met: Sequence[bool], note: str = "") -> Iterator[Target]:
        if met:
            yield target, f"{sum(met)} of {len(met)}{note}", all(met)

    yield from every("Accepted by the checker", [r.overhead < math.inf for r in results])
    papers = [round(r.overhead, 1) <= float(r.case.paper) for r in results if r.case.paper]
    yield from every("At or below the paper, to its one decimal", papers)
    for result in results:
        if most := _NAMED_TARGETS.get(result.case.name):
            measured = f"{result.overhead:.4f}%"
            yield f"{result.case.name} at most {most}%", measured, result.overhead <= most
    near = [r.overhead <= 1.02 * r.case.best + _ROUNDING for r in results]
    beaten = sum(r.overhead < r.case.best - _ROUNDING for r in results)
    yield from every("Within 2% of the best reference figure", near, f", {beaten} below it")
    for mode in ("same", "any"):
        keras = [r for r in results if re.search(f"_train-.*-{mode}", r.case.name)]
        if len(keras) == _KERAS_CASES:
            times = sorted(r.seconds for r in keras if r.optimal) or [math.nan]
            count = sum(r.optimal for r in keras)
            yield (
                f"{_KERAS_PROOFS} of {_KERAS_CASES} Keras cases proved optimal, {mode} order",
                f"{count}, median {times[len(times) // 2]:.2f} s, slowest {times[-1]:.1f} s",
                count >= _KERAS_PROOFS,
            )
    if len(results) == _CASES:
        count = sum(result.optimal for result in results)
        yield f"{_PROOFS} of {_CASES} cases proved optimal", count, count >= _PROOFS
    for gap in (r.overhead - r.bound for r in results if r.case.name == _WIDEST):
        yield f"{_WIDEST}: a gap of at most {_WIDEST_GAP:.2f}", f"{gap:.2f}", gap <= _WIDEST_GAP
    if results:
        worst = max(result.overshoot for result in results)
        yield "Time limit held within 10%", f"{worst:.1%} over at worst", worst <= 0.1


def cold_target(data: Path, folder: Path) -> Target:
    path = data / "graphs/rl1000.json"
    budget = simulate(json.loads(path.read_text()))["peak"] * 4 // 5
    case = Case("cold", path, budget, False, _COLD_SECONDS)
    result = show(measure_alone(case, str(folder / "numba"))[0])
    target = f"A limit of {_COLD_SECONDS} s held within 10% with nothing compiled"
    return target, f"{result.seconds:.2f} s", result.overshoot <= 0.1


def large_target(folder: Path, time_limit: float) -> Target:
    document, path = transformer_graph(_LARGE_NODES), folder / "large.json"
    path.write_text(json.dumps(document))
    case = Case("large", path, simulate(document)["peak"] // 2, False, time_limit)
    result, gib = measure_alone(case)
    show(result)
    return (
        f"{len(document['nodes']):,} nodes, half the peak: {_LARGE_SECONDS} s, {_LARGE_GIB} GiB",
        f"{result.overhead:.3f}% in {result.seconds:.1f} s and {gib:.2f} GiB",
        result.overhead < math.inf and result.seconds <= _LARGE_SECONDS and gib <= _LARGE_GIB,
    )


def read_cases(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[Case]]:
    """Parse the common options, and return the cases that they choose."""
    add_data_option(parser)
    parser.add_argument("--only", default="", help="a pattern for the names of cases")
    parser.add_argument("--time-limit", type=float, default=30)
    parser.add_argument("--log", type=Path, help="a file of results, from which a run resumes")
    options = parser.parse_args()
    if not (options.data / "graphs/rl1000.json").is_file():
        parser.error(f"there is no graphs/rl1000.json in {options.data}: see docs/benchmarks.md")
    cases = list(reference_cases(graph_files(options.data), options.time_limit))
    ff.plan(ff.load_graph(cases[0].graph), work_limit=200_000)  # Compile outside the timings.
    return options, [case for case in cases if re.search(options.only, case.name)]


def main() -> None:
    options, cases = read_cases(argparse.ArgumentParser(description=__doc__))
    data, wanted = options.data, re.compile(options.only).search
    print(f"Extra compute in percent, with time_limit={options.time_limit:g}.\n")
    print("| Case | Found | Reference | Ratio | Moccasin paper | Bound | Optimal | By | Seconds |")
    print("|---|--:|--:|--:|--:|--:|---|---|--:|")
    results = [show(measure_once(case, options.log)) for case in cases]
    targets = list(reference_targets(results))
    with tempfile.TemporaryDirectory() as folder:
        if wanted("cold"):
            targets.append(cold_target(data, Path(folder)))
        if wanted("large"):
            targets.append(large_target(Path(folder), options.time_limit))
    print_targets(targets)


if __name__ == "__main__":
    main()
