"""Reference checker: schedule -> validity, peak memory, total cost.

Model (the one Moccasin reports): a step computes one node. Memory at a step is
that node's output plus every earlier value still to be read, its inputs
included. Each computed copy is freed after its last read before the node's next
recomputation; a copy nobody reads (a sink, too) lives for its own step only.
No parameter, workspace or fragmentation memory. Every node must run once or more.

usage: check_schedule.py GRAPH.json [SCHEDULE.json [BUDGET]]   (schedule: list of names)
"""

import json
import sys
from pathlib import Path


def simulate(graph, schedule=None, budget=None):
    nodes = {n["name"]: n for n in graph["nodes"]}
    order = list(nodes)
    schedule = order if schedule is None else schedule
    newest = {}  # name -> step that made its current copy
    last_read = list(range(len(schedule)))
    for step, name in enumerate(schedule):
        if name not in nodes:
            return {"valid": False, "error": f"step {step}: unknown node {name!r}"}
        for src in nodes[name]["inputs"]:
            if src not in newest:
                return {"valid": False, "error": f"step {step}: {name!r} needs {src!r}"}
            last_read[newest[src]] = step
        newest[name] = step
    missing = [n for n in order if n not in newest]
    if missing:
        return {"valid": False, "error": f"never computed: {missing[:5]}"}
    freed = [0] * len(schedule)
    live = peak = 0
    for step, name in enumerate(schedule):
        live += nodes[name]["size"]
        freed[last_read[step]] += nodes[name]["size"]
        peak = max(peak, live)
        live -= freed[step]
    base = sum(n["cost"] for n in nodes.values())
    cost = sum(nodes[n]["cost"] for n in schedule)
    result = {
        "valid": budget is None or peak <= budget,
        "peak": peak,
        "cost": cost,
        "overhead_pct": 100 * (cost - base) / base if base else 0.0,
        "recomputations": len(schedule) - len(order),
        "keeps_order": list(dict.fromkeys(schedule)) == order,
    }
    if not result["valid"]:
        result["error"] = f"peak {peak} exceeds budget {budget}"
    return result


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    loaded = [json.loads(Path(p).read_text()) for p in sys.argv[1:3]]
    outcome = simulate(*loaded, budget=int(sys.argv[3]) if len(sys.argv) > 3 else None)
    print(json.dumps(outcome))
    sys.exit(0 if outcome["valid"] else 1)
