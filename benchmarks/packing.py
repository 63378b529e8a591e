"""Place MiniMalloc's hard instances: ``python -m benchmarks.packing``.

The kernel is compiled afresh, and the first instance's time includes that.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

from benchmarks.tables import add_data_option, print_targets
from factfold.solver import NoPlacementError, Placement, load_buffers, pack

NEEDED = 9


def overlaps(placement: Placement) -> bool:
    """Compare every pair of buffers, without the product's own checker."""
    at = placement.offsets
    return any(
        max(a.lower, b.lower) < min(a.upper, b.upper)
        and max(at[a.id], at[b.id]) < min(at[a.id] + a.size, at[b.id] + b.size)
        for a, b in itertools.combinations(placement.buffers, 2)
    )


def solve(path: Path, time_limit: float, seed: int) -> bool:
    """Print one instance's row and return whether it was placed in time."""
    buffers, capacity = load_buffers(path), int(path.name.split(".")[1])
    greedy = pack(buffers, work_limit=0)
    start = time.perf_counter()
    try:
        placement = pack(buffers, capacity, time_limit=time_limit, seed=seed)
    except NoPlacementError as error:
        placement = error.best
    seconds = time.perf_counter() - start
    placed = placement.height <= capacity and not overlaps(placement) and seconds <= time_limit
    shares = " | ".join(
        f"{n / capacity:.1%}" for n in (greedy.load, greedy.height, placement.height)
    )
    verdict = "yes" if placed else "no"
    print(f"| {path.name[0]} | {len(buffers)} | {shares} | {seconds:.2f} | {verdict} |", flush=True)
    return placed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--only", default="ABCDEFGHIJK", help="the instances' letters")
    parser.add_argument("--time-limit", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    paths = sorted((options.data / "minimalloc").glob(f"[{options.only.upper()}].*.csv"))
    if not paths:
        parser.error(f"no such instances in {options.data / 'minimalloc'}")
    print("Heights are shares of the capacity.\n")
    print("| Instance | Buffers | Load | First fit | Search | Seconds | Placed |")
    print("|---|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["NUMBA_CACHE_DIR"] = empty_cache
        placed = sum(solve(path, options.time_limit, options.seed) for path in paths)
    target, met = f"At least {NEEDED} of 11 placed, each in time", placed >= min(NEEDED, len(paths))
    print_targets([(target, f"{placed} of {len(paths)}", met)])


if __name__ == "__main__":
    main()
