"""The e-graph with many rules, and beside plain egglog: ``python -m benchmarks.egraphs``."""

import argparse
import csv
import resource
import statistics
import time
from pathlib import Path

import factfold as ff
from benchmarks.tables import OWN_DATA, Target, add_data_option, print_targets

SUM_RULES = ["commute: x + y => y + x", "associate: (x + y) + z => x + (y + z)"]
SUM_IN_EGGLOG = """
(datatype E (Add E E) (Var String))
(rewrite (Add x y) (Add y x))
(rewrite (Add (Add x y) z) (Add x (Add y z)))
"""


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def halide_rules(data: Path) -> list[ff.Rule]:
    """The rules that are claimed, and not refuted, for int32 or bool."""
    rules = []
    for place, row in enumerate(rows_of(data / "halide/rules.tsv")):
        claimed = set(row["types"].split(",")) - set(row["refuted_for"].split(","))
        if claimed & {"int32", "bool"}:
            sorts = () if "int32" in claimed else ["bool"]
            parts = row["pattern"], row["result"]
            rules.append(ff.Rule(f"r{place}", *parts, when=row["guard"] or True, sorts=sorts))
    return rules


def timed(function, *args, **options) -> float:
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def many_rules(data: Path, count: int) -> list[Target]:
    rules = halide_rules(data)
    cases = [
        (row["expression"], row["given"] or ())
        for row in rows_of(OWN_DATA / "simplify.tsv")[:: 1200 // count]
    ]
    first = timed(ff.simplify, *cases[0], rules=rules)
    later = sorted(timed(ff.simplify, *case, rules=rules) for case in cases[1:])
    plain = sorted(timed(ff.simplify, *case) for case in cases[1:])
    changed = [ff.Rule("changed", "x*2 - x", "x"), *rules[1:]]
    again = timed(ff.simplify, *cases[0], rules=changed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def spread(seconds: list[float]) -> str:
        within = sum(each <= 0.05 for each in seconds) / len(seconds)
        median = 1000 * statistics.median(seconds)
        return f"median {median:.0f} ms, slowest {1000 * seconds[-1]:.0f} ms, {within:.0%} in 50 ms"

    return [
        (f"{len(rules):,} rules: under 1 GiB", f"{peak:.0f} MiB", peak < 1024),
        ("The first simplify, proofs included, within 5 s", f"{first:.1f} s", first < 5),
        ("The median of later ones within 50 ms", spread(later), statistics.median(later) < 0.05),
        ("The same without those rules", spread(plain), None),
        ("The first after changing one rule", f"{1000 * again:.0f} ms", again < first / 10),
    ]


def beside_egglog(names: str) -> Target:
    from egglog.bindings import EGraph

    text = f'(Var "{names[0]}")'
    for name in names[1:]:
        text = f'(Add {text} (Var "{name}"))'
    peer, graph = EGraph(), ff.EGraph(SUM_RULES)
    theirs = timed(peer.run_program, *peer.parse_program(f"{SUM_IN_EGGLOG} {text} (run 30)"))
    graph.add(" + ".join(names))
    ours = timed(graph.run, 30, 100_000)
    sizes = dict(peer.run_program(*peer.parse_program("(print-size)"))[0].sizes)
    assert graph.node_count == sum(sizes.values())
    measured = f"{ours:.2f} s, {ours / theirs:.1f} times egglog's"
    return f"Saturating a sum of {len(names)} terms, {graph.node_count:,} nodes", measured, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--cases", type=int, default=100)
    options = parser.parse_args()
    print_targets([*many_rules(options.data, options.cases), beside_egglog("abcdefghi")])


if __name__ == "__main__":
    main()
