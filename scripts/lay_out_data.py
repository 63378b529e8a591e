"""Lay out the benchmarks' third-party data from clones of its repositories.

``python -m scripts.lay_out_data CLONES DATA``, where CLONES holds any of the folders ``caviar``,
``moccasin``, ``minimalloc`` and ``extraction-gym``. docs/benchmarks.md gives their addresses.
"""

import argparse
import csv
import graphlib
import gzip
import json
import operator
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import z3

from benchmarks.extraction import references

_QUERIES = {
    "evaluation": "evaluation.csv",
    "hard": "expressions_halide_cant_prove.csv",
    "unproved": "lasteval_notproved.csv",
}
_GRAPHS = {
    "fcn8_train": "fcn_8_vgg *_train_nx.json",
    "mobilenet_train": "MobileNet *_train_nx.json",
    "resnet50_train": "ResNet50 *_train_nx.json",
    "segnet_train": "segnet *_train_nx.json",
    "vgg16_train": "VGG16 *_train_nx.json",
    "vgg_unet_train": "vgg_unet *_train_nx.json",
    **{f"rl{count}": f"random_layered_n{count}_*.json" for count in (100, 250, 500, 1000)},
}
# Halide's meaning, stated here so that the verdicts owe nothing to factfold's prover.
_IN_Z3 = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: z3.If(b == 0, 0, a / b),
    "%": lambda a, b: z3.If(b == 0, 0, a % b),
    "min": lambda a, b: z3.If(a < b, a, b),
    "max": lambda a, b: z3.If(a < b, b, a),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": z3.And,
}


def read_prefix(tokens: Iterator[str]) -> tuple[str, Any]:
    """Return an S-expression as Halide's text and as a Z3 term."""
    token = next(tokens)
    if token != "(":
        return token, z3.Int(token) if token[0].isalpha() else z3.IntVal(int(token))
    name = next(tokens)
    (left, a), (right, b), _ = read_prefix(tokens), read_prefix(tokens), next(tokens)
    if name == "&&" and left == "1":  # Caviar writes true as 1.
        left, a = "true", True
    text = f"{name}({left}, {right})" if name.isalpha() else f"({left} {name} {right})"
    return text, _IN_Z3[name](a, b)


def verdict(claim: Any) -> str:
    can_fail, can_hold = (z3.SimpleSolver().check(each) for each in (z3.Not(claim), claim))
    if z3.unknown in (can_fail, can_hold):
        return "unknown"
    return (
        "valid"
        if can_fail == z3.unsat
        else "unsatisfiable"
        if can_hold == z3.unsat
        else "contingent"
    )


def caviar(clone: Path, data: Path) -> None:
    for name, source in _QUERIES.items():
        with (clone / "data/prefix" / source).open(newline="") as file:
            rows = list(csv.DictReader(file))
        lines = ["id\texpression\tverdict"]
        for row in rows:
            tokens = row["Expression"].replace("(", " ( ").replace(")", " ) ").split()
            text, claim = read_prefix(iter(tokens))
            lines.append(f"{row['ID']}\t{text}\t{verdict(claim)}")
        (_folder(data / "halide") / f"{name}.tsv").write_text("\n".join(lines) + "\n")


def moccasin(clone: Path, data: Path) -> None:
    for name, pattern in _GRAPHS.items():
        (source,) = (clone / "data").glob(pattern)
        graph = json.loads(source.read_text())
        is_random = "order" in graph["graph"]
        key, cost, size = (
            ("name", "duration", "out_cost") if is_random else ("id", "cost_cpu", "cost_ram")
        )
        tail, head = ("0", "1") if is_random else ("source", "target")
        nodes = {
            node[key]: {
                "name": f"n{node[key]}",
                "cost": node[cost],
                "size": node[size],
                "inputs": [],
            }
            for node in graph["nodes"]
        }
        for link in sorted(graph["links"], key=lambda link: link[tail]):
            nodes[link[head]]["inputs"].append(f"n{link[tail]}")
        # Like Moccasin, take the stated order, or else go through the graph level by level.
        sorter = graphlib.TopologicalSorter(dict.fromkeys(nodes, ()))
        for link in graph["links"]:
            sorter.add(link[head], link[tail])
        ordered = [nodes[n] for n in graph["graph"].get("order") or sorter.static_order()]
        text = json.dumps({"name": name, "nodes": ordered})
        (_folder(data / "graphs") / f"{name}.json").write_text(text)


def minimalloc(clone: Path, data: Path) -> None:
    for source in (clone / "benchmarks/challenging").glob("*.1048576.csv"):
        shutil.copy(source, _folder(data / "minimalloc"))


def extraction_gym(clone: Path, data: Path) -> None:
    for name, reference in references().items():
        source = (clone / reference.origin).read_bytes()
        contents = gzip.compress(source) if name.endswith(".gz") else source
        (_folder(data / "egraphs") / name).write_bytes(contents)


def _folder(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    return path


def main() -> None:
    z3.set_param(timeout=10_000)  # A harder query gets the verdict "unknown".
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    for convert in (extraction_gym, minimalloc, moccasin, caviar):
        clone = options.clones / convert.__name__.replace("_", "-")
        if clone.is_dir():
            convert(clone, options.data)
        print(f"{clone}: {'laid out' if clone.is_dir() else 'absent, so left out'}")


if __name__ == "__main__":
    main()
