"""The simplifier beside Halide's and SymPy's: ``python -m benchmarks.simplifier``.

Nodes are counted as a tree, with any ``let`` written out. Times are CPU time without parsing, with
the prover's caches emptied before each case; libraries and rules are loaded beforehand.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import sympy

import factfold as ff
from benchmarks.expressions import generate, generate_algebra
from benchmarks.halide_peer import HalidePeer, PeerUnavailable
from benchmarks.prover_inputs import HUGE_CLAIMS
from benchmarks.tables import OWN_DATA, add_data_option, print_table, print_targets
from factfold.ir import COMPARISONS, DIVISIONS, Op, Term, as_query
from factfold.solver.prover.scope import scope_of

PARTS = ("sizes", "suites", "stages", "sympy", "scale")
MAX_RATIO, MAX_LARGER = 0.70, 0.03
MAX_SUITE_RATIO, MAX_SUITE_LARGER = 0.99, 0.01
MIN_SPEEDUPS = {"normal": 4, "fast": 3}
PLAIN_OPERATORS = {Op.CONST, Op.VAR, Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX}
PLAIN_OPERATORS |= {Op.SELECT, Op.AND, Op.OR, Op.NOT, *COMPARISONS}
STAGES = {
    "All": "normal",
    "Normalization alone": ff.Effort(polynomials=0, failed_guesses=0, iterations=0),
    "Without SymPy": ff.Effort(polynomials=0),
    "Without shrinking": ff.Effort(failed_guesses=0),
    "Without egglog": ff.Effort(iterations=0),
    'effort="fast"': "fast",
    'effort="thorough"': "thorough",
}

# This runs in either checkout, so it uses only what the benchmark has always had.
_TIMER = """
import json, sys
from benchmarks.simplifier import Path, by_factfold, ff, measure, read_cases
cases = read_cases(Path(sys.argv[1]))[:: int(sys.argv[2])]
ff.simplify("min(a*b + a*c, a*a)/3 + b % 7"), ff.prove("a*a >= 0", check=True)
print(json.dumps({e: [r.seconds for r in measure(by_factfold(e), cases)] for e in sys.argv[3:]}))
"""


class Case(NamedTuple):
    family: str
    term: Term
    facts: tuple[Term, ...]


class Result(NamedTuple):
    term: Term
    seconds: float

    @property
    def nodes(self) -> int:
        return ff.tree_size(ff.inline_lets(self.term))


def read_cases(path: Path) -> list[Case]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return [
            Case(row["id"].rpartition("-")[0], *as_query(row["expression"], row["given"] or ()))
            for row in csv.DictReader(stream, delimiter="\t")
        ]


def read_suites(path: Path) -> tuple[list[Case], list[int]]:
    """Return the cases of other simplifiers' tests, and the nodes of each expected result."""
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    cases = []
    for row in rows:
        suite = row["source"].partition("/")[0]
        term, facts = as_query(row["expression"], row["given"] or ())
        divisors = (n.args[1] for n in ff.postorder(term) if n.op in DIVISIONS and suite == "tvm")
        # TVM takes it that no divisor is 0.
        cases.append(
            Case(suite, term, (*facts, *(d != 0 for d in divisors if d.op is not Op.CONST)))
        )
    return cases, [int(row["peer_nodes"]) for row in rows]


def measure(simplify: Callable[[Case], Term], cases: Iterable[Case]) -> list[Result]:
    results = []
    for case in cases:
        scope_of.cache_clear()
        start = time.process_time()
        results.append(Result(simplify(case), time.process_time() - start))
    return results


def by_factfold(effort: ff.Effort | str) -> Callable[[Case], Term]:
    return lambda case: ff.simplify(case.term, case.facts, effort=effort)


def by_sympy(case: Case) -> Term:
    """Use SymPy's own operators. It takes no facts, and the input is kept if it is smaller."""

    def visit(node: Term, args: list[sympy.Basic]) -> sympy.Basic:
        if node.op in DIVISIONS and args[1].is_Integer and args[1] > 0:
            return sympy.floor(args[0] / args[1]) if node.op is Op.DIV else sympy.Mod(*args)
        if node.op is Op.SELECT:
            return sympy.Piecewise((args[1], args[0]), (args[2], True))
        names = [ff.var(f"operand{place}", arg.sort) for place, arg in enumerate(node.args)]
        template = ff.to_sympy(ff.apply(node.op, *names) if args else node)
        return template.xreplace(dict(zip(map(ff.to_sympy, names), args, strict=True)))

    sorts = {name: variable.sort for name, variable in ff.free_variables(case.term).items()}
    try:
        result = ff.from_sympy(sympy.simplify(ff.fold(case.term, visit)), sorts=sorts)
    except ff.SortError:  # SymPy has left the integers.
        return case.term
    return min(case.term, result, key=ff.tree_size)


def is_wrong(case: Case, result: Term) -> bool:
    """Evaluate both terms at points that satisfy the facts."""
    return any(
        ff.evaluate(case.term, point, overflow="exact")
        != ff.evaluate(result, point, overflow="exact")
        for point in ff.Facts(case.facts).samples(case.term, result, count=16)
    )


def compare(ours: Sequence[Result], halide: Sequence[Result]) -> tuple[float, float, float]:
    """Return the ratio of nodes, the share of larger results and the median milliseconds."""
    ratio = sum(result.nodes for result in ours) / sum(result.nodes for result in halide)
    larger = statistics.mean(a.nodes > b.nodes for a, b in zip(ours, halide, strict=True))
    return ratio, larger, 1000 * statistics.median(result.seconds for result in ours)


def heading(first: str) -> None:
    print(f"\n| {first} | Cases | Nodes | Of Halide's | Larger | Median ms | Mean ms | Most ms |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")


def row(label: str, ours: Sequence[Result], halide: Sequence[Result]) -> None:
    ratio, larger, median = compare(ours, halide)
    times = [1000 * result.seconds for result in ours]
    sizes = f"{len(ours)} | {sum(result.nodes for result in ours)} | {ratio:.3f} | {larger:.1%}"
    costs = f"{median:.2f} | {statistics.mean(times):.2f} | {max(times):.0f}"
    print(f"| {label} | {sizes} | {costs} |", flush=True)


def report(title: str, cases: list[Case], peer: HalidePeer, sample: int) -> None:
    """With ``sample``, SymPy is given one case in that many."""
    answers = peer.simplify((case.term, case.facts) for case in cases)
    halide = [Result(ff.parse(text), seconds) for text, seconds in answers]
    ours = measure(by_factfold("normal"), cases)
    print(f"\n## {title}")
    heading("Simplifier")
    row("Input", [Result(case.term, 0) for case in cases], halide)
    row(f"Halide {peer.version}", halide, halide)
    row("factfold", ours, halide)
    for family in sorted({case.family for case in cases}):
        places = [place for place, case in enumerate(cases) if case.family == family]
        row(f"factfold: {family}", [ours[i] for i in places], [halide[i] for i in places])
    if sample:
        heading(f"One case in {sample}")
        row("factfold", ours[::sample], halide[::sample])
        row(f"SymPy {sympy.__version__}", measure(by_sympy, cases[::sample]), halide[::sample])

    ratio, larger, _ = compare(ours, halide)
    wrong = sum(is_wrong(case, result.term) for case, result in zip(cases, ours, strict=True))
    foreign = sum(any(n.op not in PLAIN_OPERATORS for n in ff.postorder(r.term)) for r in ours)
    targets = [
        (f"At most {MAX_RATIO} of Halide's nodes", f"{ratio:.3f}", ratio <= MAX_RATIO),
        (f"Larger on at most {MAX_LARGER:.0%}", f"{larger:.1%}", larger <= MAX_LARGER),
        ("No result with other operators than the inputs'", foreign, not foreign),
        ("No result that differs from its input at a sample point", wrong, not wrong),
    ]
    print_targets(targets)


def report_suites(cases: list[Case], expected: list[int]) -> None:
    ours = measure(by_factfold("normal"), cases)
    rows = []
    for suite in (*sorted({case.family for case in cases}), "all"):
        pairs = zip(cases, ours, expected, strict=True)
        sizes = [
            (result.nodes, nodes) for case, result, nodes in pairs if suite in (case.family, "all")
        ]
        larger, smaller = sum(a > b for a, b in sizes), sum(a < b for a, b in sizes)
        ratio = sum(a for a, _ in sizes) / sum(b for _, b in sizes)
        rows.append([suite, len(sizes), larger, smaller, f"{ratio:.3f}"])
    print_table("peer_simplify.tsv", ["Suite", "Rows", "Larger", "Smaller", "Of its nodes"], rows)
    pairs = zip(cases, ours, strict=True)
    proved = sum(ff.can_prove(case.term == result.term, case.facts) for case, result in pairs)
    share = larger / len(cases)
    targets = [
        (f"Larger on at most {MAX_SUITE_LARGER:.0%}", f"{share:.1%}", share <= MAX_SUITE_LARGER),
        (f"At most {MAX_SUITE_RATIO} of their nodes", f"{ratio:.3f}", ratio <= MAX_SUITE_RATIO),
        ("Each result is proved equal to its input, as a whole", proved, proved == len(cases)),
    ]
    print_targets(targets)


def report_stages(sets: dict[str, list[Case]]) -> None:
    rows = []
    for label, effort in STAGES.items():
        results = (measure(by_factfold(effort), cases) for cases in sets.values())
        rows.append([label, *(sum(result.nodes for result in each) for each in results)])
    header = ["Stages", *(f"{name}, {len(cases):,}" for name, cases in sets.items())]
    print_table("Nodes by stage", header, rows)


def report_speed(baseline: Path, every: int) -> None:
    """Time this checkout and another in turn. Each case's best of two runs counts."""
    command = [sys.executable, "-c", _TIMER, OWN_DATA / "simplify.tsv", str(every), *MIN_SPEEDUPS]
    runs: dict[Path, list[dict[str, list[float]]]] = {Path(__file__).parents[1]: [], baseline: []}
    for checkout in [*runs] * 2:
        paths = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        output = subprocess.check_output(command, cwd=checkout, env=paths)
        runs[checkout].append(json.loads(output))
    targets = []
    for effort, wanted in MIN_SPEEDUPS.items():
        now, before = (
            1000 * statistics.median(map(min, *(run[effort] for run in each)))
            for each in runs.values()
        )
        measured = f"{before / now:.1f} ({now:.2f} ms, from {before:.2f})"
        targets.append((f"{effort}: {wanted} times faster", measured, before / now >= wanted))
    print_targets(targets)


def report_growth() -> None:
    """Simplify the left side of each huge claim, at two sizes."""
    rows = []
    for name, (make, _) in HUGE_CLAIMS.items():
        cases = [Case(name, make(nodes).args[0], ()) for nodes in (10_000, 100_000)]
        small, large = (result.seconds for result in measure(by_factfold("normal"), cases))
        rows.append([name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"])
    header = ["Term", "Seconds at 10,000 nodes", "Seconds at 100,000 nodes", "Growth"]
    print_table("Huge terms", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--baseline", type=Path, help="a checkout of f7167a5, to compare times")
    parser.add_argument("--every", type=int, default=1, help="take one case in this many")
    parser.add_argument(
        "--sample", type=int, default=7, help="the same, for the stages and SymPy; 0 skips them"
    )
    parser.add_argument("--seed", type=int, default=2, help="for the generated expressions")
    options = parser.parse_args()
    if options.every < 1 or options.sample < 0:
        parser.error("--every is 1 or more, and --sample 0 or more")
    parts = set(options.only) - (set() if options.sample else {"stages", "sympy", "scale"})
    listed, count = read_cases(OWN_DATA / "simplify.tsv"), max(1, 100 // options.every)
    generated, algebra = (
        [Case(family, *as_query(text, facts)) for family, text, facts in make(count, options.seed)]
        for make in (generate, generate_algebra)
    )
    ff.simplify("min(a*b + a*c, a*a)/3 + b % 7")  # Loads every library and the rules.
    ff.simplify("min(a, b) + 0", effort="thorough")
    ff.prove("a*a >= 0", check=True)
    if parts & {"sizes", "sympy"}:
        try:
            peer = HalidePeer()
        except PeerUnavailable as error:
            parser.error(str(error))
        sample = options.sample * ("sympy" in parts)
        report("simplify.tsv", listed[:: options.every], peer, sample)
        report("Generated expressions", generated, peer, sample)
    if "suites" in parts:
        if (path := options.data / "peer_simplify.tsv").is_file():
            report_suites(*read_suites(path))
        else:
            print(f"\n{path} is missing, so other simplifiers' tests are left out.")
    if "stages" in parts:
        report_stages({"simplify.tsv": listed[:: options.sample], "Algebra": algebra})
    if "scale" in parts:
        report_growth()
    if options.baseline:
        report_speed(options.baseline, options.every)


if __name__ == "__main__":
    main()
