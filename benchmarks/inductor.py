"""Inductor's indexing with and without factfold: ``python -m benchmarks.inductor``."""

import argparse
import json
import statistics
import time
from contextlib import nullcontext
from types import SimpleNamespace
from typing import NamedTuple

import sympy
import torch
from torch._inductor.codecache import PyCodeCache
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.utils import run_and_get_code
from torch._inductor.virtualized import V
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

import factfold as ff
import factfold.torch
from benchmarks.tables import OWN_DATA, print_table, print_targets
from factfold.rewrite import count_divisions


class Row(NamedTuple):
    expr: sympy.Expr
    extents: dict
    sizes: dict

    @property
    def facts(self):
        facts = [variable < extent for variable, extent in self.extents.items()]
        facts += [size >= low for size, (low, _) in self.sizes.items()]
        return facts + [size <= high for size, (_, high) in self.sizes.items() if high]


def read_rows():
    classes = {name: getattr(functions, name) for name in functions.__all__}
    for line in (OWN_DATA / "inductor.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        expr, *extents = (
            sympy.parse_expr(text, classes) for text in (row["expr"], *row["ranges"].values())
        )
        symbols = {s.name: s for each in (expr, *extents) for s in each.free_symbols}
        loops = [sympy.Symbol(name, integer=True, nonnegative=True) for name in row["ranges"]]
        sizes = {
            symbols[name]: ends for name, ends in row["size_bounds"].items() if name in symbols
        }
        yield Row(expr, dict(zip(loops, extents, strict=True)), sizes)


def by_inductor(row):
    allocator = SizeVarAllocator()
    for size, (low, high) in row.sizes.items():
        allocator.shape_env.var_to_range[size] = ValueRanges(low, high or int_oo)
    with V.set_graph_handler(SimpleNamespace(sizevars=allocator)):
        return allocator._simplify_with_ranges(row.expr, row.extents)


def timed(simplify, rows):
    """Return each result's distinct divisions and remainders, and the CPU seconds in all."""
    sympy.core.cache.clear_cache()
    start = time.process_time()
    results = [simplify(row) for row in rows]
    seconds = time.process_time() - start
    return [count_divisions(ff.from_sympy(result)) for result in results], seconds


def expressions():
    rows = list(read_rows())
    theirs, their_time = timed(by_inductor, rows)
    ours, our_time = timed(lambda row: ff.simplify_sympy(row.expr, row.facts), rows)
    with factfold.torch.simplify_indexing() as report:
        switched, _ = timed(by_inductor, rows)
    results = {
        "Inductor": (theirs, their_time),
        "simplify_sympy, in its place": (ours, our_time),
        "The switch, after it": (switched, report.seconds),
    }
    table, targets = [], []
    for name, (counts, seconds) in results.items():
        saved = 1 - sum(counts) / sum(theirs)
        worse = sum(a > b for a, b in zip(counts, theirs, strict=True))
        table.append([name, sum(counts), f"{saved:.0%}", worse, f"{seconds:.2f}"])
        if counts is not theirs:
            share = seconds / their_time
            measured = f"{saved:.0%} fewer, more on {worse} rows, {share:.2f} of Inductor's time"
            targets.append((name, measured, saved >= 0.22 and not worse and share <= 1))
    header = ["", "Divisions and remainders", "Fewer", "Rows with more", "Seconds"]
    print_table(f"{len(rows)} index expressions", header, table)
    return targets


def shifted_windows(x, size=7):
    """Swin's cyclic shift and window partition, then the split into heads."""
    batch, height, width, channels = x.shape
    x = torch.roll(x, (-3, -3), (1, 2)).view(batch, height // size, size, width // size, size, -1)
    windows = x.permute(0, 1, 3, 2, 4, 5).reshape(-1, size * size, 3, channels // 3)
    return windows.transpose(1, 2).contiguous() * 2


def shuffled_patches(x):
    """A pixel shuffle, then a cut into patches of another size."""
    x = torch.nn.functional.pixel_shuffle(x, 2)
    batch, channels, height, width = x.shape
    patches = x.view(batch, channels, height // 7, 7, width // 7, 7).permute(0, 2, 4, 1, 3, 5)
    return patches.reshape(batch, -1, channels * 49).transpose(1, 2).contiguous() + 1


def regrouped_heads(x):
    """Grouped-query heads are repeated and merged, and split again into heads of another width."""
    batch, groups, length, width = x.shape
    heads = x[:, :, None].expand(batch, groups, 3, length, width).reshape(batch, -1, length, width)
    merged = heads.transpose(1, 2).reshape(batch, length, -1, 36)
    return merged.transpose(1, 2).reshape(batch, -1, 24).transpose(1, 2).contiguous() - 1


PROGRAMS = {
    shifted_windows: (8, 56, 56, 96),
    shuffled_patches: (8, 48, 56, 56),
    regrouped_heads: (8, 4, 384, 48),
}


def compiled(program, x, context):
    """Return the compiled program, its result, and the divisions and remainders in its source."""
    torch.compiler.reset()
    with context:
        function = torch.compile(program)
        result, (source,) = run_and_get_code(function, x)
    kernel = PyCodeCache.load(source).call  # By itself it outlives a reset, and has no guards.
    return kernel, result, source.count("div_floor_integer(") + source.count(" % ")


def programs():
    table, are_equal = [], True
    torch.set_num_threads(1)
    for program, shape in PROGRAMS.items():
        x = torch.randn(shape)
        versions = [compiled(program, x, c) for c in (nullcontext(), ff.torch.simplify_indexing())]
        times = [[], []]
        for _ in range(40):
            for (kernel, _, _), own in zip(versions, times, strict=True):
                start = time.perf_counter()
                kernel([x])
                own.append(time.perf_counter() - start)
        are_equal &= all(torch.equal(result, program(x)) for _, result, _ in versions)
        medians = [f"{statistics.median(own) * 1e3:.2f}" for own in times]
        table.append([program.__name__, *(count for _, _, count in versions), *medians])
    header = [
        "Program",
        "Divisions in the source",
        "With the switch",
        "Kernel ms",
        "With the switch",
    ]
    print_table("Compiled for the CPU, one thread", header, table)
    return [("Three compiled programs equal eager's results", are_equal, are_equal)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["expressions", "programs"])
    only = parser.parse_args().only
    parts = [part for part in (expressions, programs) if only in (None, part.__name__)]
    print_targets([target for part in parts for target in part()])
