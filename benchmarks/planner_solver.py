"""What the solver adds to the planner: ``python -m benchmarks.planner_solver ablation|alone``.

``ablation`` runs the default method with and without its solver. ``alone`` runs ``method="solver"``
on each backend beside the default method. The cases are those of ``benchmarks.planner``.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.planner import Case, Result, measure_once, read_cases
from benchmarks.tables import Target, print_table, print_targets

_MOST_NODES = {"cpsat": 100, "z3": 50}
_EQUAL = 0.001  # Points of extra compute, as in a plan's ``optimal``.


def _cell(result: Result) -> str:
    return f"{result.overhead:.4f}{'*' * result.optimal} in {result.seconds:.1f} s"


def _nodes(case: Case) -> int:
    return len(json.loads(case.graph.read_text())["nodes"])


def ablation(cases: Sequence[Case], log: Path | None) -> Iterator[Target]:
    pairs = [
        (measure_once(case, log), measure_once(replace(case, backend="none"), log))
        for case in cases
    ]
    rows = ((whole.case.name, _cell(whole), whole.stage, _cell(bare)) for whole, bare in pairs)
    print_table("Extra compute in percent; * is optimal", ["Case", "With", "By", "Without"], rows)
    better = sum(whole.overhead < bare.overhead - _EQUAL for whole, bare in pairs)
    worse = sum(bare.overhead < whole.overhead - _EQUAL for whole, bare in pairs)
    yield "Cheaper with the solver, and without it", f"{better} and {worse}", better > worse
    for title, results in zip(("With", "Without"), zip(*pairs, strict=True), strict=True):
        proofs, seconds = sum(r.optimal for r in results), sum(r.seconds for r in results)
        yield f"{title} the solver", f"{proofs} of {len(results)} optimal in {seconds:.0f} s", None


def alone(cases: Sequence[Case], log: Path | None, backends: Sequence[str]) -> Iterator[Target]:
    default = {case: measure_once(case, log) for case in cases}
    solved = {
        (case, backend): measure_once(replace(case, method="solver", backend=backend), log)
        for case in cases
        for backend in backends
    }
    rows = (
        (case.name, _nodes(case), _cell(default[case]), *(_cell(solved[case, b]) for b in backends))
        for case in sorted(cases, key=_nodes)
    )
    title = "Extra compute in percent; * is optimal"
    print_table(title, ["Case", "Nodes", "Default", *backends], rows)
    for backend in backends:
        most = _MOST_NODES[backend]
        keras = [case for case in cases if "_train" in case.name and _nodes(case) <= most]
        if met := [solved[c, backend].overhead <= default[c].overhead + _EQUAL for c in keras]:
            target = f"{backend} reaches the default's cost on Keras graphs of up to {most} nodes"
            yield target, f"{sum(met)} of {len(met)}", all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["ablation", "alone"])
    parser.add_argument("--backend", choices=list(_MOST_NODES), help="for 'alone': only this one")
    options, cases = read_cases(parser)
    if not cases:
        parser.error(f"no case matches {options.only!r}")
    if options.table == "ablation":
        print_targets(ablation(cases, options.log))
    else:
        backends = [options.backend] if options.backend else list(_MOST_NODES)
        print_targets(alone(cases, options.log, backends))


if __name__ == "__main__":
    main()
