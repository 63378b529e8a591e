"""factfold's prover beside Halide 21, z3py, tuned Z3 and SymPy: python -m benchmarks.prover

Times are CPU seconds without parsing or imports. factfold's caches are emptied before every run.
Each quick method runs several times, in turn with the others, and its best time counts.
"""

import argparse
import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import sympy
import z3

from benchmarks.halide_peer import HalidePeer, PeerUnavailable
from benchmarks.prover_inputs import (
    HALIDE_FILES,
    HUGE_CLAIMS,
    bounds_queries,
    halide_queries,
    shape_queries,
)
from benchmarks.prover_peers import TunedZ3, plain_z3, with_sympy
from benchmarks.tables import Target, add_data_option, print_table, print_targets
from factfold.ir import Op, Term
from factfold.solver import prove, to_smtlib
from factfold.solver.prover import scatter
from factfold.solver.prover.scope import scope_of
from factfold.solver.sampling.values import usual_column

PARTS = (*HALIDE_FILES, "bounds", "shapes", "scale")
FACTFOLD, HALIDE, TUNED, PLAIN, SYMPY = "factfold", "Halide 21 (C++)", "tuned Z3", "z3py", "SymPy"

_REPEATS = 3
_SYMPY_SAMPLE = 40
_SLOW_PEER_SAMPLE = 600
_SIZES = (10_000, 100_000)
_NEAR_LINEAR = 20  # Ten times the nodes may take this many times as long.


class Run(NamedTuple):
    answers: list[str]
    seconds: float


Method = Callable[[Sequence[Term]], Run]


def timed(decide: Callable[[Term], str], claims: Iterable[Term]) -> Run:
    gc.collect()
    start = time.process_time()
    answers = [decide(claim) for claim in claims]
    return Run(answers, time.process_time() - start)


def run_factfold(claims: Sequence[Term]) -> Run:
    usual_column.cache_clear()
    scatter.wide_column.cache_clear()
    scope_of.cache_clear()
    return timed(lambda claim: prove(claim).status, claims)


def methods() -> dict[str, Method]:
    found: dict[str, Method] = {FACTFOLD: run_factfold}
    try:
        halide = HalidePeer()

        def run_halide(claims: Sequence[Term]) -> Run:
            proved, seconds = zip(*halide.can_prove(claims), strict=True)
            return Run(["proved" if yes else "unknown" for yes in proved], sum(seconds))

        found[HALIDE] = run_halide
    except PeerUnavailable as error:
        print(f"Without Halide: {error}.\n")
    found[TUNED] = lambda claims: timed(TunedZ3(), claims)
    found[PLAIN] = lambda claims: timed(plain_z3, claims)
    found[SYMPY] = lambda claims: timed(with_sympy, claims)
    return found


def compare(
    title: str, queries: list[tuple[Term, bool]], peers: dict[str, Method], *, timing: bool
) -> tuple[dict[str, float], int]:
    """Print one table. Return each method's seconds, and how many factfold answered rightly."""
    sizes = {SYMPY: _SYMPY_SAMPLE} | ({} if timing else {PLAIN: _SLOW_PEER_SAMPLE})
    asked = {name: queries[:: -(-len(queries) // sizes.get(name, len(queries)))] for name in peers}
    runs: dict[str, Run] = {}
    for repeat in range(_REPEATS if timing else 1):
        for name, method in peers.items():
            if not repeat or name not in (PLAIN, SYMPY):
                run = method([claim for claim, _ in asked[name]])
                runs[name] = min(run, runs.get(name, run), key=lambda run: run.seconds)
    rows, right = [], {}
    for name, run in runs.items():
        tally = Counter(zip(run.answers, (valid for _, valid in asked[name]), strict=True))
        valid, count = sum(valid for _, valid in asked[name]), len(asked[name])
        right[name] = tally["proved", True] + tally["refuted", False]
        rows.append(
            [
                name if count == len(queries) else f"{name}, on a sample",
                count,
                f"{tally['proved', True]:,} of {valid:,}",
                f"{tally['refuted', False]:,} of {count - valid:,}",
                tally["proved", False] + tally["refuted", True],
                f"{run.seconds:.3f}",
            ]
        )
    print_table(title, ["Method", "Queries", "Proved", "Refuted", "Wrong", "Seconds"], rows)
    return {name: run.seconds for name, run in runs.items()}, right[FACTFOLD]


def halide_part(name: str, data: Path, peers: dict[str, Method]) -> list[Target]:
    queries = halide_queries(data, name)
    seconds, right = compare(f"{name}.tsv", queries, peers, timing=name == "evaluation")
    targets: list[Target] = [
        (
            f"{name}.tsv: all decided rightly",
            f"{right:,} of {len(queries):,}",
            right == len(queries),
        )
    ]
    if name == "evaluation":
        targets += speed_targets(seconds, "")
        rest = [
            (c, valid) for c, valid in queries if c.op is not Op.EQ or c.args[0] is not c.args[1]
        ]
        seconds, _ = compare(f"{name}.tsv without the `a == a` rows", rest, peers, timing=True)
        targets += [(*row[:2], None) for row in speed_targets(seconds, ", without `a == a`")[:-1]]
        if HALIDE in seconds:
            ratio = seconds[FACTFOLD] / seconds[HALIDE]
            target = "within 3.5 times Halide's time, without `a == a`"
            targets.append((target, f"{ratio:.2f}", ratio <= 3.5))
        tiers = Counter(prove(claim).tier for claim, _ in queries)
        print_table(f"{name}.tsv by tier", ["Tier", "Queries decided"], tiers.most_common())
    return targets


def speed_targets(seconds: dict[str, float], note: str) -> list[Target]:
    targets: list[Target] = []
    for peer, times in ((PLAIN, 20), (TUNED, 3)):
        if peer in seconds:
            ratio = seconds[peer] / seconds[FACTFOLD]
            target = f"{times} times faster than {peer}{note}"
            targets.append((target, f"{ratio:.1f}", ratio >= times))
    if HALIDE in seconds:
        ratio = seconds[FACTFOLD] / seconds[HALIDE]
        targets.append((f"within 2.5 times Halide's time{note}", f"{ratio:.2f}", ratio <= 2.5))
    return targets


def bounds_part() -> list[Target]:
    """Plain Z3 reads factfold's own export, whose writing is not timed."""
    queries, ours, theirs, proved = bounds_queries(), 0.0, 0.0, 0
    for claim, facts in queries:
        script = to_smtlib(claim, facts)
        scope_of.cache_clear()
        start = time.process_time()
        proved += bool(prove(claim, facts))
        middle = time.process_time()
        solver = z3.Solver(ctx=z3.Context())
        solver.from_string(script)
        solver.check()
        ours, theirs = ours + middle - start, theirs + time.process_time() - middle
    measured = f"{ours:.2f} s beside {theirs:.2f} s"
    return [
        ("slow_bounds.jsonl: all proved", f"{proved} of {len(queries)}", proved == len(queries)),
        ("slow_bounds.jsonl: no slower than plain Z3", measured, ours <= theirs),
    ]


def shapes_part() -> list[Target]:
    queries = shape_queries()
    start = time.process_time()
    proofs = [
        prove(condition if always else sympy.Not(condition, evaluate=False), facts)
        for condition, facts, always in queries
    ]
    seconds = time.process_time() - start
    tiers = Counter(proof.tier for proof in proofs if proof)
    title = f"shape_queries.jsonl ({seconds:.3f} s, conversion from SymPy included)"
    print_table(title, ["Tier", "Queries decided"], tiers.most_common())
    decided = tiers.total()
    return [("shape queries: all decided", f"{decided} of {len(queries)}", decided == len(queries))]


def scale_part() -> list[Target]:
    rows, growths = [], []
    for name, (build, status) in HUGE_CLAIMS.items():
        small, large = (run_factfold([build(size)]) for size in _SIZES)
        growth = large.seconds / small.seconds
        growths.append(growth if small.answers == large.answers == [status] else float("inf"))
        times = [f"{run.seconds:.2f}" for run in (small, large)]
        rows.append([name, large.answers[0], *times, f"{growth:.1f}"])
    sizes = [f"Seconds at {size:,} nodes" for size in _SIZES]
    print_table("Huge terms", ["Term", "Answer", *sizes, "Growth"], rows)
    target = f"10 times the nodes: decided, in at most {_NEAR_LINEAR} times the time"
    return [(target, f"{max(growths):.1f}", max(growths) <= _NEAR_LINEAR)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--skip", nargs="+", choices=[PLAIN, SYMPY], default=[], help="slow peers")
    options = parser.parse_args()
    if set(options.only) & set(HALIDE_FILES) and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder: name the benchmark data with --data")
    prove("x*x >= x", check=True)  # Loads Z3.
    peers = methods() if set(options.only) & set(HALIDE_FILES) else {}
    peers = {name: method for name, method in peers.items() if name not in options.skip}
    targets: list[Target] = []
    for part in options.only:
        if part in HALIDE_FILES:
            targets += halide_part(part, options.data, peers)
        else:
            targets += {"bounds": bounds_part, "shapes": shapes_part, "scale": scale_part}[part]()
    print_targets(targets)


if __name__ == "__main__":
    main()
