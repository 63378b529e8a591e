"""Alias analysis beside TorchScript's AliasDb: ``python -m benchmarks.alias``.

In the precision table the truth comes from the real buffers of TorchScript's own results. Times
are CPU times, each the best of several runs.
"""

import argparse
import gc
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

import factfold as ff
from benchmarks.tables import Target, print_targets

_SIDE = 8
_BUILD_RATIO, _QUERY_RATIO, _GROWTH = 5, 2, 2
_QUERIES, _PROVED_QUERIES = 20_000, 200


class Pair(NamedTuple):
    """Two values made from a square tensor ``t`` and an integer ``k``, in both languages."""

    script: str
    build: Callable[[Any, Any, Any], Sequence[Any]]
    label: str = ""


def _swapped(least: int) -> Pair:
    def build(b: Any, t: Any, k: Any) -> Sequence[Any]:
        p, q = t + 1, t + 2
        return b.if_(k > 0, lambda: p, lambda: q), b.if_(k >= least, lambda: q, lambda: p)

    label = f"(p if k > 0 else q), (q if k >= {least} else p)"
    return Pair(f"p, q = t + 1, t + 2\nreturn {label}", build, label)


PAIRS = [
    Pair("t + 1, t + 2", lambda b, t, k: (t + 1, t + 2)),
    Pair("t[:4], t[4:]", lambda b, t, k: (t[:4], t[4:])),
    Pair("t[:k], t[k:]", lambda b, t, k: (t[:k], t[k:])),
    Pair("t[0::2], t[1::2]", lambda b, t, k: (t[0::2], t[1::2])),
    Pair("t[k], t[k + 1]", lambda b, t, k: (t[k], t[k + 1])),
    Pair("t[:, k], t[:, k + 1]", lambda b, t, k: (t[:, k], t[:, k + 1])),
    Pair("t.chunk(2)[0], t.chunk(2)[1]", lambda b, t, k: t.split(2)),
    Pair("t[:, :4], t[:, 4:]", lambda b, t, k: (t[:, :4], t[:, 4:])),
    Pair("t[:k, :k], t.t()[k:]", lambda b, t, k: (t[:k, :k], t.T[k:])),
    Pair("t[k:k], t", lambda b, t, k: (t[k:k], t)),
    _swapped(1),
    _swapped(2),
    Pair("t[:k], t[4:8]", lambda b, t, k: (t[:k], t[4:8])),
    Pair("t[k], t[:, k]", lambda b, t, k: (t[k], t[:, k])),
    Pair("t[0::2], t[1::3]", lambda b, t, k: (t[0::2], t[1::3])),
    Pair(
        "p = t + 1\nq = p\nfor _ in range(k):\n    q = q * 2\nreturn p, q",
        lambda b, t, k: (p := t + 1, b.loop(k, p, lambda i, q: q * 2)),
        "p, and p doubled k times",
    ),
]


def precision() -> Iterator[Target]:
    print("| Pair | Truth | TorchScript | factfold | factfold, ms |\n|---|---|---|---|--:|")
    words = {True: "may alias", False: "no"}
    rows = []
    for pair in PAIRS:
        body = pair.script if pair.label else f"return {pair.script}"
        source = "def f(t: Tensor, k: int):\n    " + body.replace("\n", "\n    ") + "\n"
        scripted = torch.jit.CompilationUnit(source).f
        theirs = scripted.graph.alias_db().may_contain_alias(
            *next(scripted.graph.outputs()).node().inputs()
        )
        with torch.jit.optimized_execution(False):
            runs = [scripted(torch.zeros(_SIDE, _SIDE), k) for k in range(_SIDE - 1)]
        truth = any(np.shares_memory(x.numpy(), y.numpy()) for x, y in runs)
        b = ff.GraphBuilder()
        values = pair.build(b, b.input("t", [_SIDE, _SIDE]), b.symbol("k", min=0, max=_SIDE - 2))
        db = ff.AliasDb(b.build(values))
        began = time.process_time()
        ours = db.may_contain_alias(*values)
        milliseconds = 1000 * (time.process_time() - began)
        print(
            f"| `{pair.label or pair.script}` | {'overlap' if truth else 'disjoint'} "
            f"| {words[theirs]} | {words[ours]} | {milliseconds:.1f} |"
        )
        rows.append((truth, theirs, ours))
    for truth, target in ((False, "Disjoint pairs proved so"), (True, "Overlaps reported")):
        theirs, ours = ([row[side] == truth for row in rows if row[0] == truth] for side in (1, 2))
        yield target, f"{sum(ours)} of {len(ours)} (TorchScript {sum(theirs)})", all(ours)


def steps(count: int) -> Iterator[tuple[str, int, int]]:
    """A straight program of arithmetic, views and writes, each step reading recent values."""
    draw = random.Random(0)
    for step in range(count):
        kind = draw.choice(("mul", "mul", "tanh", "view", "view", "mul_"))
        yield kind, step, draw.randint(max(step - 20, 0), step)


def our_graph(count: int) -> ff.Graph:
    b = ff.GraphBuilder()
    values = [b.input("t", [_SIDE, _SIDE])]
    for kind, first, second in steps(count):
        x, y = values[first], values[second]
        values.append(
            x.T if kind == "view" else x.tanh() if kind == "tanh" else b.apply(kind, x, y)
        )
    return b.build(values[-1])


def their_graph(count: int) -> Any:
    calls = {"view": "t(%v{0})", "tanh": "tanh(%v{0})"}
    lines = [
        f"  %v{x + 1} : Tensor = aten::" + calls.get(kind, kind + "(%v{0}, %v{1})").format(x, y)
        for kind, x, y in steps(count)
    ]
    return torch._C.parse_ir("\n".join(["graph(%v0 : Tensor):", *lines, f"  return (%v{count})"]))


def best_time(work: Callable[[], object], runs: int = 5) -> float:
    best = math.inf
    for _ in range(runs):
        gc.collect()
        began = time.process_time()
        result = work()
        best = min(best, time.process_time() - began)
        del result
    return best


def ask(db: Any, values: Sequence[Any], pairs: Sequence[tuple[int, int]]) -> Callable[[], object]:
    query, operands = db.may_contain_alias, [(values[a], values[b]) for a, b in pairs]
    return lambda: [query(a, b) for a, b in operands]


def speed(count: int) -> Iterator[Target]:
    graph, peer = our_graph(count), their_graph(count)
    # A copy of the graph has none of its indexes yet.
    builds = best_time(lambda: ff.AliasDb(replace(graph))), best_time(peer.alias_db)
    draw = random.Random(1)
    anywhere = [(draw.randrange(count), draw.randrange(count)) for _ in range(_QUERIES)]
    views = [(step - 1, step) for kind, step, _ in steps(count) if kind == "view" and step]
    sides = (
        (ff.AliasDb(graph), [node.outputs[0] for node in graph.nodes[1:]]),
        (peer.alias_db(), [node.output() for node in peer.nodes()]),
    )
    print(f"\n| {count:,} nodes | factfold | TorchScript | Ratio |\n|---|--:|--:|--:|")
    ratios = [row("Build, ms", builds, 1e3)]
    for label, pairs, rounds in (
        ("any two values", anywhere, 1),
        ("a view and its base", views[:_PROVED_QUERIES], _QUERIES // _PROVED_QUERIES),
    ):
        first = [best_time(ask(*side, pairs), runs=1) for side in sides]
        row(f"First query, {label}, µs", first, 1e6 / len(pairs))
        cached = [best_time(ask(*side, pairs * rounds)) for side in sides]
        ratios.append(row(f"Cached query, {label}, µs", cached, 1e6 / len(pairs) / rounds))
    build, query = ratios[0], max(ratios[1:])
    yield f"Build within {_BUILD_RATIO} times", f"{build:.2f} times", build <= _BUILD_RATIO
    yield f"Cached query within {_QUERY_RATIO} times", f"{query:.2f} times", query <= _QUERY_RATIO


def row(label: str, seconds: Sequence[float], scale: float) -> float:
    ours, theirs = seconds
    print(f"| {label} | {ours * scale:.2f} | {theirs * scale:.2f} | {ours / theirs:.2f} |")
    return ours / theirs


def growth(counts: Sequence[int]) -> Iterator[Target]:
    def analyse(graph: ff.Graph) -> int:
        db = ff.AliasDb(replace(graph))
        return sum(db.has_writers(node.outputs[0]) for node in graph.nodes)

    print("\n| Nodes | Build and query every value, s | µs a node |\n|--:|--:|--:|")
    rates = []
    for count in counts:
        graph = our_graph(count)
        seconds = best_time(lambda graph=graph: analyse(graph), runs=2)
        rates.append(1e6 * seconds / count)
        print(f"| {count:,} | {seconds:.2f} | {rates[-1]:.1f} |", flush=True)
    ratio = rates[-1] / rates[-2]
    target = f"Linear to {counts[-1]:,} nodes: time a node within {_GROWTH} times that at a tenth"
    yield target, f"{ratio:.2f} times", ratio <= _GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50_000)
    count = parser.parse_args().nodes
    ff.overlap(ff.View(0, ["n"], [2]), ff.View(1, ["m"], [4]))  # Load Z3 outside the timings.
    targets = [*precision(), *speed(count), *growth([count // 10, count, count * 10])]
    print_targets(targets)


if __name__ == "__main__":
    main()
