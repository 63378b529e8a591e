"""The default planner beside the sublinear method, at its peak: ``python -m benchmarks.sublinear``.

Both keep the graph's order, and every figure comes from the reference checker.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.check_schedule import simulate
from benchmarks.tables import add_data_option, graph_files, print_targets
from factfold.ir import load_graph
from factfold.solver import MemoryModel, Sublinear, plan

Checker = Callable[..., dict[str, Any]]


def compare(path: Path, check: Checker, time_limit: float, generations: int) -> Iterator[bool]:
    """Print a row for each distinct sublinear plan; yield whether the default is no worse."""
    document, model = json.loads(path.read_text()), MemoryModel(load_graph(path))
    unplanned, seen = check(document)["peak"], set()
    for search, settings in (
        ("preset", Sublinear()),
        ("genetic", Sublinear(generations=generations)),
    ):
        start = time.perf_counter()
        schedule = plan(model, method=settings, keep_order=True, work_limit=0).schedule
        their_seconds = time.perf_counter() - start
        theirs = check(document, list(schedule))
        if theirs["peak"] in seen:
            continue
        seen.add(theirs["peak"])
        start = time.perf_counter()
        found = plan(model, theirs["peak"], keep_order=True, time_limit=time_limit, progress=False)
        seconds = time.perf_counter() - start
        ours = check(document, list(found.schedule), theirs["peak"])
        no_worse = ours["valid"] and ours["keeps_order"] and ours["cost"] <= theirs["cost"]
        print(
            f"| {path.stem} | {search} | {theirs['peak'] / unplanned:.1%} "
            f"| {theirs['overhead_pct']:.2f}% | {their_seconds:.1f} | {ours['overhead_pct']:.2f}% "
            f"| {found.lower_bound:.2%} | {seconds:.1f} | {'yes' if no_worse else 'no'} |",
            flush=True,
        )
        yield no_worse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--only", nargs="*", default=[], help="the graphs' names")
    parser.add_argument("--time-limit", type=float, default=6)
    parser.add_argument("--generations", type=int, default=5)
    options = parser.parse_args()
    paths = list(graph_files(options.data).values())
    paths = [path for path in paths if not options.only or path.stem in options.only]
    if not paths:
        parser.error(f"no such graphs in {options.data / 'graphs'}")
    plan(load_graph(paths[0]), work_limit=10_000)  # Compile the kernels outside the timings.
    print("Peaks are shares of the unplanned peak; the other shares are extra compute.\n")
    print("| Graph | Search | Peak | Sublinear | Seconds | Default | Bound | Seconds | No worse |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    rows = [
        row for p in paths for row in compare(p, simulate, options.time_limit, options.generations)
    ]
    measured = f"{sum(rows)} of {len(rows)}"
    print_targets([("Never worse than sublinear at its peak", measured, all(rows))])


if __name__ == "__main__":
    main()
