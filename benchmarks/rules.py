"""The rule workbench on Halide's simplifier rules: ``python -m benchmarks.rules``."""

import argparse
import csv
import itertools
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import factfold as ff
from benchmarks.tables import Target, add_data_option, print_table, print_targets
from factfold import Sort

PARTS = ("audit", "guards", "lint")
TYPES = (Sort.BOOL, Sort.INT32, Sort.INT8, Sort.UINT8)
MAX_AUDIT_SECONDS, MIN_WEAKER_SHARE, MAX_MEDIAN_SECONDS = 120, 0.8, 2

_CONSTANTS = (3, 5, 7, -1, 100)
_COMPILED_CASES = 4
_POINTS = 20_000


def with_uint32(rule: ff.Rule) -> ff.Rule:
    """Halide's rules for types that wrap are listed for 8 bits, but it uses them at 32 too."""
    sorts = [*rule.sorts, *[Sort.UINT32] * (Sort.UINT8 in rule.sorts)]
    return ff.Rule(rule.name, rule.pattern, rule.result, when=rule.when, sorts=sorts)


def audit_part(path: Path, jobs: int) -> list[Target]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    start = time.perf_counter()
    rules = [with_uint32(rule) for rule in ff.load_rules(path, only=TYPES)]
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        audit = ff.audit_rules(rules, executor=pool)
    seconds = time.perf_counter() - start
    counts = [[sort, *tally.values()] for sort, tally in audit.counts_by_sort.items()]
    print_table("Halide's rules", ["Type", "Proved", "Refuted", "Unknown"], counts)

    refuted = {(v.rule.name, str(sort)) for v in audit for sort in v.sorts("refuted")}
    listed = {(row["id"], sort) for row in rows for sort in row["refuted_for"].split(",") if sort}
    unknown = sum(len(verdict.sorts("unknown")) for verdict in audit)
    wrapping = [verdict for verdict in audit if verdict and Sort.INT8 in verdict.proofs]
    everywhere = f"{sum(verdict.every_width for verdict in wrapping)} of {len(wrapping)}"
    targets: list[Target] = [
        ("None unknown", unknown, not unknown),
        ("The listed refutations recur", len(listed & refuted), listed <= refuted),
        ("Further refutations", sorted(refuted - listed), None),
        (
            f"In {MAX_AUDIT_SECONDS} s, with {jobs} processes",
            f"{seconds:.0f}",
            seconds <= MAX_AUDIT_SECONDS,
        ),
        ("Of the proved rules for types that wrap, proved at every width", everywhere, None),
    ]
    if find_spec("halide") is None:
        print("\nWithout Halide's wheel, no miscompilation is confirmed.")
        return targets
    found = {v.rule.name: case for v in audit.failures if (case := miscompilation(v))}
    print_table("Miscompiled by Halide's JIT", ["Rule", "Case"], found.items())
    expected = {row["id"] for row in rows if row["miscompiles"]}
    return [*targets, ("The listed miscompilations recur", len(found), expected <= found.keys())]


def miscompilation(verdict: ff.RuleVerdict) -> str | None:
    """Describe a case of a refuted rule's pattern whose value Halide's simplifier changes."""
    for sort in (sort for sort in verdict.sorts("refuted") if sort.bits == 8):
        pattern, result, when = verdict.rule.parts_for(sort)
        names = ff.free_variables(pattern)
        constants = [name for name in names if name[0] == "c"]
        random = np.random.default_rng(0)
        inputs = {
            name: random.integers(sort.min, sort.max + 1, _POINTS).astype(sort.value)
            for name in names
            if name not in constants
        }
        # Halide folds a constant such as 0 before the rule can match, so ordinary ones are tried.
        choices = itertools.product(map(sort.wrap, _CONSTANTS), repeat=len(constants))
        points = (dict(zip(constants, values, strict=True)) for values in choices)
        failing = (
            (ff.substitute(pattern, point), {name: int(v[row]) for name, v in inputs.items()})
            for point in points
            for row in ff.evaluate_array(when & (pattern != result), inputs | point).nonzero()[0][
                :1
            ]
        )
        for term, values in itertools.islice(failing, _COMPILED_CASES):
            staged = run_in_halide(term, values, None, is_staged=True)
            # Halide orders operands by their kind, so a rule may match only if one is a load.
            for loaded in (None, *values):
                if (fused := run_in_halide(term, values, loaded, is_staged=False)) != staged:
                    at = ", ".join(f"{name} = {value}" for name, value in values.items())
                    return f"`{ff.compact(term)}` at {at} gives {fused}, not {staged}"
    return None


def run_in_halide(
    term: ff.Term, values: dict[str, int], loaded: str | None, is_staged: bool
) -> int:
    """If ``is_staged``, each operation has a Func of its own, so that no rule can match."""
    import halide as hl

    from factfold.halide import to_expr

    index = hl.Var("index")
    parameters = {
        name: hl.Buffer(np.array([values[name]], variable.sort.value))[index]
        if name == loaded
        else hl.Param(to_expr(variable).type(), name, values[name])
        for name, variable in ff.free_variables(term).items()
    }

    def stored(value: hl.Expr) -> hl.Func:
        func = hl.Func()
        func[index] = value
        return func.compute_root()

    def visit(node: ff.Term, args: list[hl.Expr]) -> hl.Expr:
        if not args:
            return to_expr(node, parameters, real_algebra=True)
        names = [ff.var(f"operand{place}", arg.sort) for place, arg in enumerate(node.args)]
        known = {name.payload: arg for name, arg in zip(names, args, strict=True)}
        value = to_expr(ff.apply(node.op, *names), known, real_algebra=True)
        return hl.Expr(stored(value)[index]) if is_staged else value

    return int(np.asarray(stored(ff.fold(term, visit)).realize([1]))[0])


def _infer(rule: ff.Rule, constants_only: bool) -> tuple[bool, bool, int, float]:
    start = time.process_time()
    found = ff.infer_guard(rule, constants_only=constants_only)
    seconds = time.process_time() - start
    return ff.can_prove(found.guard, rule.when), found.necessary, ff.tree_size(found.guard), seconds


def guards_part(path: Path, jobs: int, every: int) -> list[Target]:
    rules = [
        rule
        for rule in ff.load_rules(path, only="int32")
        if (names := ff.free_variables(rule.when)) and all(name[0] == "c" for name in names)
    ]
    rules = [
        rule for rule in rules[::every] if ff.can_prove(rule.pattern == rule.result, rule.when)
    ]
    rows, targets = [], []
    for label, constants_only in (("by default", False), ("constants_only", True)):
        with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
            found = pool.map(_infer, rules, itertools.repeat(constants_only))
            weaker, necessary, sizes, times = zip(*found, strict=True)
        share, median = statistics.mean(weaker), statistics.median(times)
        counts = [len(rules), sum(weaker), sum(necessary), statistics.median(sizes)]
        rows.append([label, *counts, f"{median:.2f}", f"{max(times):.1f}"])
        targets += [
            (f"As weak as Halide's guard, {label}", f"{share:.1%}", share >= MIN_WEAKER_SHARE),
            (f"Median seconds, {label}", f"{median:.2f}", median <= MAX_MEDIAN_SECONDS),
        ]
    theirs = statistics.median(ff.tree_size(rule.when) for rule in rules)
    header = ["Guard", "Rules", "As weak", "Necessary", f"Median nodes (Halide's: {theirs})"]
    print_table("Inferred guards", [*header, "Median seconds", "Most seconds"], rows)
    return targets


def lint_part(path: Path) -> None:
    rules = ff.load_rules(path, only=["bool", "int32"])
    start = time.process_time()
    lint = ff.lint_rules(rules)
    found = map(len, (rules, lint.impossible, lint.subsumed, lint.derived, lint.unordered))
    row = [*found, lint.termination, f"{time.process_time() - start:.0f}"]
    header = ["Rules", "Impossible", "Subsumed", "Derived", "Not smaller", "Termination", "Seconds"]
    print_table("Lint, for bool and int32", header, [row])
    print("", *lint.loop, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--jobs", type=int, default=2, help="processes")
    parser.add_argument("--every", type=int, default=1, help="infer one guard in this many")
    options = parser.parse_args()
    path = options.data / "halide" / "rules.tsv"
    if not path.is_file():
        parser.error(f"{path} is missing: name the benchmark data with --data")
    if options.jobs < 1 or options.every < 1:
        parser.error("--jobs and --every are 1 or more")
    targets = audit_part(path, options.jobs) if "audit" in options.only else []
    targets += guards_part(path, options.jobs, options.every) if "guards" in options.only else []
    if "lint" in options.only:
        lint_part(path)
    print_targets(targets)


if __name__ == "__main__":
    main()
