"""Extract from extraction-gym's e-graphs: ``python -m benchmarks.extraction``.

The reference is a greedy cost, and what a plain CP-SAT encoding reached in 10 s on one worker.
"""

import argparse
import csv
import time
from typing import NamedTuple

import factfold as ff
from benchmarks.tables import OWN_DATA, add_data_option, print_table, print_targets


class Reference(NamedTuple):
    origin: str
    greedy: float
    best: float
    bound: float


def references() -> dict[str, Reference]:
    columns = ("greedy_dag_cost", "best_dag_cost", "lower_bound")
    with (OWN_DATA / "egraphs/reference.tsv").open(newline="") as file:
        return {
            row["file"]: Reference(row["origin"], *(float(row[column]) for column in columns))
            for row in csv.DictReader(file, delimiter="\t")
        }


def checked_cost(nodes, roots, choices) -> float | None:
    """Add up the chosen nodes without the product's own checker; None if they form a cycle."""
    done, path = set(), {}
    stack = [(None, iter(roots))]
    while stack:
        eclass = next(stack[-1][1], None)
        if eclass is None:
            done.add(finished := stack.pop()[0])
            path.pop(finished, None)
        elif eclass in path:
            return None
        elif eclass not in done:
            node = path[eclass] = nodes[choices[eclass]]
            assert node["eclass"] == eclass
            stack.append((eclass, iter([nodes[child]["eclass"] for child in node["children"]])))
    return sum(nodes[choices[eclass]]["cost"] for eclass in done - {None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--only", nargs="*", default=[""], help="parts of file names")
    parser.add_argument("--time-limit", type=float, default=10)
    options = parser.parse_args()
    rows, results = [], []
    for name, reference in references().items():
        if any(part in name for part in options.only):
            egraph = ff.load_egraph(options.data / "egraphs" / name)
            start = time.perf_counter()
            found = ff.extract(egraph, time_limit=options.time_limit)
            seconds = time.perf_counter() - start
            cost = checked_cost(egraph.nodes, egraph.roots, found.choices)
            figures = (f"{x:.6g}" for x in (*reference[1:], cost, found.lower_bound))
            rows.append([name.partition(".json")[0], *figures, found.status, f"{seconds:.1f}"])
            results.append((reference, cost, found.status == "optimal"))
    header = ["E-graph", "Greedy", "Reference", "Its bound", "factfold", "Bound", "Status", "s"]
    print_table("Extraction with sharing", header, rows)
    above = sum(cost > r.greedy + 1e-6 for r, cost, _ in results)
    far = sum(cost > r.best + 0.01 * abs(r.best) for r, cost, _ in results)
    below = sum(cost < r.best - 1e-6 for r, cost, _ in results)
    proved = sum(is_optimal for *_, is_optimal in results)
    print_targets(
        [
            ("None above the greedy cost", above, not above),
            ("None more than 1% above the reference", far, not far),
            ("At least 12 of 17 proved optimal", f"{proved} of {len(results)}", proved >= 12),
            ("Below the reference", below, None),
        ]
    )


if __name__ == "__main__":
    main()
