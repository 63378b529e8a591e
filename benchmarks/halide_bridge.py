"""Halide's statements, and Funcs in Halide: ``python -m benchmarks.halide_bridge``."""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import halide as hl
import numpy as np

import factfold as ff
import factfold.halide
from benchmarks.halide_pipelines import write_statements
from benchmarks.statement_oracle import admitted_sizes, mutants, try_mutant
from benchmarks.tables import OWN_DATA, print_table, print_targets

STORED = sorted((OWN_DATA / "halide" / "statements").glob("*.stmt"))
MOST_MUTANTS = 6  # Of each kind, in each file


def statements():
    rows, targets = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name, paths in (("Stored", STORED), ("Generated", [*write_statements(Path(folder))])):
            counts, dead, times = Counter(), Counter(), []
            for path in paths:
                start = time.process_time()
                report = ff.check_statement(path)
                times.append(time.process_time() - start)
                counts.update(report.counts)
                dead.update(code.kind == "assert" for code in report.dead)
            rows.append([name, len(paths), *counts.values(), dead[True], dead[False]])
            rows[-1].append(f"{max(times):.1f}")
            share = counts["proved"] / counts.total()
            is_met = share >= 0.98 and not counts["refuted"] and max(times) < 60
            targets.append(
                (f"{name}: 98% proved, none refuted, in a minute", f"{share:.1%}", is_met)
            )
    header = ["Statements", "Files", "Proved", "Refuted", "Unknown", "Dead asserts"]
    print_table("Accesses", [*header, "Dead branches", "Slowest, s"], rows)
    return targets


def mutation():
    counts = {kind: Counter() for kind in ("allocation", "loop", "assert")}
    for path in (path for path in STORED if "conceptual" not in path.name):
        text = path.read_text(encoding="utf-8")
        points = [sizes for extent in (37, 64) if (sizes := admitted_sizes(text, extent))]
        for kind, count in counts.items():
            own = [mutant for each, mutant in mutants(text) if each == kind]
            for mutant in own[:: -(-len(own) // MOST_MUTANTS) or 1]:
                report, wrong, missed = try_mutant(kind, mutant, points)
                count.update({"all": 1, report.status: 1, "wrong": bool(wrong)})
                count["missed"] += len(missed)
    keys = ("all", "refuted", "unknown", "proved", "wrong", "missed")
    header = ["Mutated", "Mutants", "Refuted", "Unknown", "Proved", "Seen to go wrong"]
    rows = [[kind, *(count[key] for key in keys)] for kind, count in counts.items()]
    print_table("Mutants", [*header, "Wrong accesses proved"], rows)
    missed = sum(count["missed"] for count in counts.values())
    return [("No access that goes wrong is proved", f"{missed} proved", missed == 0)]


def blur(lib, image, variables, width, radius):
    """The same text builds it in Halide and in factfold."""
    x, y, yo, yi = variables
    wide = hl.u16 if lib is hl else lambda value: ff.cast("uint16", value)
    tails = hl.TailStrategy
    rows, out = lib.Func("rows"), lib.Func("out")
    rows[x, y] = wide(image[x, y]) + wide(image[x + 1, y]) + wide(image[x + 2, y])
    total = rows[x, y] + rows[x, y + 1] + rows[x, y + 2]
    out[x, y] = lib.select(radius > 0, total / 9, rows[x, y + 1] / 3)
    out.split(y, yo, yi, 32)
    rows.store_at(out, yo).compute_at(out, yi).vectorize(x, 16)
    for condition, lanes in ((width % 32 == 0, 32), (width % 64 == 0, 64), (width >= 16, 16)):
        branch = out.specialize(condition).vectorize(x, lanes, tails.ShiftInwards)
        branch.specialize(radius > 0)
        branch.specialize(radius > 1).unroll(yi, 2)
    return out, rows


def _size(func, arguments):
    """Return the branches in the lowered statement, and the bytes of object code."""
    target = hl.get_host_target().with_feature(hl.TargetFeature.NoRuntime)
    with tempfile.TemporaryDirectory() as folder:
        text, code = Path(folder, "blur.stmt"), Path(folder, "blur.o")
        func.compile_to_lowered_stmt(str(text), arguments, target=target)
        func.compile_to_object(str(code), arguments, "blur", target)
        return text.read_text(encoding="utf-8").count("if ("), code.stat().st_size


def pipelines():
    names, domain = ("x", "y", "yo", "yi"), [2560, 1920]
    pixels = np.random.default_rng(0).integers(0, 256, (1922, 2562), np.uint8)
    values = {"image": pixels.T, "width": domain[0], "radius": 1}

    arguments = [hl.ImageParam(hl.UInt(8), 2), hl.Param(hl.Int(32)), hl.Param(hl.Int(32))]
    native, _ = blur(hl, arguments[0], [*map(hl.Var, names)], *arguments[1:])
    function = native.compile_to_callable(arguments)

    def run_native():
        result = np.empty(domain[::-1], np.uint16)
        function(pixels, domain[0], 1, result)
        return result.T

    versions = {"Written in Halide": (run_native, _size(native, arguments))}
    image = ff.Func.external("image", names[:2], "uint8")
    out, rows = blur(ff, image, [*map(ff.var, names)], ff.var("width"), ff.var("radius"))
    for name, func in (("Converted", out), ("After the pass", ff.simplify_specializations(out))):
        pipeline = factfold.halide.to_pipeline(func, [rows])
        size = _size(pipeline.output, list(pipeline.arguments.values()))
        versions[name] = (lambda pipeline=pipeline: pipeline.realize(domain, values), size)

    assert all(np.array_equal(run(), run_native()) for run, _ in versions.values())
    times = {name: [] for name in versions}
    for _ in range(200):
        for name, (run, _) in versions.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    medians = [statistics.median(own) for own in times.values()]
    table = [
        [name, f"{median * 1e3:.2f}", *size]
        for (name, (_, size)), median in zip(versions.items(), medians, strict=True)
    ]
    print_table("A 2560 by 1920 blur", ["", "ms", "Branches", "Object bytes"], table)
    ratio = medians[-1] / medians[0]
    return [("As fast as Halide's own, within 10%", f"{ratio:.2f} of its time", ratio <= 1.1)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["statements", "mutation", "pipelines"])
    only = parser.parse_args().only
    parts = [p for p in (statements, mutation, pipelines) if only in (None, p.__name__)]
    print_targets([target for part in parts for target in part()])
