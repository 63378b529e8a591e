"""Pipelines in Halide's own Python, which exercise its scheduling features one at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

import halide as hl

x, y, c, xo, yo, xi, yi = map(hl.Var, ("x", "y", "c", "xo", "yo", "xi", "yi"))
TARGET = "x86-64-linux-avx-avx2-f16c-fma-sse41"
PIPELINES: dict[str, Callable[..., hl.Func]] = {}


def pipeline(build):
    PIPELINES[build.__name__] = build
    return build


def _stencil(source):
    rows, out = hl.Func("rows"), hl.Func("out")
    rows[x, y] = source[x - 1, y] + source[x, y] + source[x + 1, y]
    out[x, y] = rows[x, y - 1] + rows[x, y] + rows[x, y + 1]
    return rows, out


@pipeline
def histogram(image):
    counts, total, out = hl.Func("counts"), hl.Func("total"), hl.Func("out")
    r, bins = hl.RDom([(0, image.width()), (0, image.height())]), hl.RDom([(1, 255)]).x
    counts[x] = 0
    counts[hl.i32(image[r.x, r.y])] += 1
    total[x] = counts[0]
    total[bins] = total[bins - 1] + counts[bins]
    out[x, y] = total[hl.i32(image[x, y])]
    counts.compute_root(), total.compute_root()
    return out.vectorize(x, 8)


@pipeline
def triangle(image):
    out, r = hl.Func("out"), hl.RDom([(0, image.width()), (0, image.height())])
    r.where(r.x <= r.y)
    out[x] = 0
    out[r.y] += hl.i32(image[r.x, r.y])
    return out


@pipeline
def factored(image):
    out, r, ro, ri = hl.Func("out"), hl.RDom([(0, image.width())]), hl.RVar("ro"), hl.RVar("ri")
    out[y] = 0
    out[y] += hl.i32(image[r, y])
    partial = out.update().split(r.x, ro, ri, 8).rfactor(ri, x)
    partial.compute_at(out, y).vectorize(x).update().vectorize(x)
    return out


@pipeline
def sliding(image):
    rows, out = _stencil(image)
    rows.store_root().compute_at(out, y).vectorize(x, 8)
    return out.vectorize(x, 8)


@pipeline
def folded(image):
    rows, out = _stencil(image)
    out.split(y, yo, yi, 8).parallel(yo)
    rows.store_at(out, yo).compute_at(out, yi).fold_storage(y, 3)
    return out


@pipeline
def asynchronous(image):
    rows, out = _stencil(image)
    rows.store_root().compute_at(out, y).fold_storage(y, 8).async_()
    return out


@pipeline
def fused_tiles(image):
    rows, out = _stencil(image)
    out.tile(x, y, xo, yo, xi, yi, 16, 4).fuse(xo, yo, c).parallel(c).vectorize(xi, 8)
    rows.compute_at(out, c).vectorize(x, 8)
    return out


@pipeline
def hoisted(image):
    rows, out = _stencil(image)
    out.tile(x, y, xo, yo, xi, yi, 8, 8, hl.TailStrategy.GuardWithIf)
    rows.compute_at(out, xo).hoist_storage(out, yo).reorder_storage(y, x).align_storage(y, 4)
    return out


@pipeline
def variable_split(image, factor):
    rows, out = _stencil(image)
    out.split(y, yo, yi, hl.max(factor, 1), hl.TailStrategy.GuardWithIf)
    rows.compute_at(out, yo)
    return out


def _with_tail(tail):
    def build(image):
        rows, out = _stencil(image)
        rows.compute_root().vectorize(x, 8)
        return out.vectorize(x, 8, getattr(hl.TailStrategy, tail))

    return build


for _tail in (
    *("RoundUp", "GuardWithIf", "Predicate", "PredicateLoads", "PredicateStores", "ShiftInwards"),
    *("ShiftInwardsAndBlend", "RoundUpAndBlend"),
):
    PIPELINES[f"tail_{_tail}"] = _with_tail(_tail)


def _with_boundary(kind):
    def build(image):
        extra = [0] if kind == "constant_exterior" else []
        rows, out = _stencil(getattr(hl.BoundaryConditions, kind)(image, *extra))
        rows.compute_at(out, y)
        return out.vectorize(x, 8)

    return build


for _kind in (
    "repeat_edge",
    "repeat_image",
    "mirror_image",
    "mirror_interior",
    "constant_exterior",
):
    PIPELINES[_kind] = _with_boundary(_kind)


@pipeline
def specialized(image, factor):
    rows, out = _stencil(image)
    image.dim(0).set_stride(hl.Expr())
    rows.compute_root().specialize(factor > 2).vectorize(x, 16)
    out.specialize(image.dim(0).stride() == 1).vectorize(x, 8)
    out.specialize(factor == 0).unroll(y, 2)
    out.specialize_fail("no such layout")
    return out


@pipeline
def tuples(image):
    best, out, r = hl.Func("best"), hl.Func("out"), hl.RDom([(0, 5)])
    best[x, y] = (0, hl.u8(0))
    value = image[x + r, y]
    best[x, y] = (hl.select(value > best[x, y][1], r, best[x, y][0]), hl.max(value, best[x, y][1]))
    out[x, y] = (best[x, y][0] + best[x, y + 1][0], hl.cast(hl.Float(16), best[x, y][1]) * 2)
    best.compute_root()
    return out.vectorize(x, 4)


@pipeline
def pyramid(image):
    down, up, out = hl.Func("down"), hl.Func("up"), hl.Func("out")
    down[x, y] = image[2 * x, 2 * y] + image[2 * x + 1, 2 * y + 1]
    up[x, y] = down[x // 2, y // 2] + down[(x + 1) // 2, y // 2]
    out[x, y] = up[x, y] - up[x, y + 1]
    down.compute_root().vectorize(x, 8), up.compute_root().vectorize(x, 16)
    return out.vectorize(x, 16)


@pipeline
def volume(image):
    cube, out = hl.Func("cube"), hl.Func("out")
    cube[x, y, c] = image[x + c, y]
    out[x, y, c] = cube[2 * x, y, c] + cube[2 * x, y + 1, c + 1]
    cube.compute_root().parallel(c)
    return out.vectorize(x, 8).parallel(y).parallel(c)


@pipeline
def interleaved(image):
    out = hl.Func("out")
    out[x, y, c] = hl.mux(c, [image[x, y], image[x + 1, y], image[x, y + 1]])
    out.output_buffer().dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
    image.dim(1).set_stride(image.dim(1).stride() // 16 * 16)
    return out.reorder(c, x, y).unroll(c).vectorize(x, 8)


@pipeline
def dense_rows(image):
    out = hl.Func("out")
    out[x, y] = image[y, x]
    image.dim(1).set_stride(image.dim(0).extent())
    return out.tile(x, y, xi, yi, 4, 4).vectorize(xi).vectorize(yi)


@pipeline
def table(image):
    curve, out = hl.Func("curve"), hl.Func("out")
    curve[x] = hl.sqrt(hl.f32(x))
    out[x, y] = curve[hl.i32(hl.clamp(hl.f32(image[x, y]) / 99, 0, 1) * 63)]
    curve.compute_root()
    return out.vectorize(x, 8)


@pipeline
def constant_table(image):
    squares, out = hl.Buffer(hl.Int(32), [256], "squares"), hl.Func("out")
    squares.fill(0)
    out[x, y] = squares[hl.i32(image[x, y])]
    return out.vectorize(x, 8)


@pipeline
def memoized(image, factor):
    curve, out = hl.Func("curve"), hl.Func("out")
    curve[x] = x * factor
    out[x, y] = curve[hl.i32(image[x, y])] + curve[x]
    curve.compute_root().memoize()
    return out


@pipeline
def external(image):
    rows, sorted_rows, out = hl.Func("rows"), hl.Func("sorted_rows"), hl.Func("out")
    rows[x, y] = image[x, y] + 1
    sorted_rows.define_extern("sort_rows", [rows], hl.UInt(8), 2)
    out[x, y] = sorted_rows[x, y] + sorted_rows[x + 1, y]
    rows.compute_root(), sorted_rows.compute_root()
    return out


@pipeline
def fused_stages(image):
    left, right, out = hl.Func("left"), hl.Func("right"), hl.Func("out")
    left[x, y], right[x, y] = image[x, y] + 1, image[x, y] * 2
    out[x, y] = left[x - 1, y] + right[x + 1, y + 1]
    left.compute_root().vectorize(x, 8), right.compute_root().vectorize(x, 8).compute_with(left, y)
    left.prefetch(image, y, y, 2)
    return out


@pipeline
def atomic_histogram(image):
    out, r = hl.Func("out"), hl.RDom([(0, image.width()), (0, image.height())])
    out[x] = 0
    out[hl.i32(image[r.x, r.y]) >> 2] += 1
    out.update().atomic().parallel(r.y)
    return out


@pipeline
def dot_product(image):
    out, r = hl.Func("out"), hl.RDom([(0, image.width() // 16 * 16)])
    out[y] = 0
    out[y] += hl.i32(image[r, y]) * image[r, y + 1]
    out.update().atomic().vectorize(r.x, 16)
    return out


@pipeline
def resized(image, factor):
    edge, rows, out = hl.BoundaryConditions.repeat_edge(image), hl.Func("rows"), hl.Func("out")
    r = hl.RDom([(0, 4)])
    rows[x, y] = hl.sum(hl.f32(edge[hl.i32(hl.floor((x + 0.5) / factor)) + r, y]))
    out[x, y] = hl.lerp(rows[x, y * 2 // 3], rows[x, y * 2 // 3 + 1], hl.f32(y % 3) / 3)
    rows.compute_at(out, y).vectorize(x, 8)
    return out.vectorize(x, 8).parallel(y, 8)


@pipeline
def strided(image, factor):
    rows, out = hl.Func("rows"), hl.Func("out")
    step = hl.clamp(factor, 1, 8)
    rows[x, y] = image[x * step, y]
    out[x, y] = rows[x, y // step] + rows[x % step, y]
    rows.compute_root()
    return out.vectorize(x, 4)


@pipeline
def bilateral_grid(image):
    edge, r = hl.BoundaryConditions.repeat_edge(image), hl.RDom([(0, 8), (0, 8)])
    grid, smooth, out = hl.Func("grid"), hl.Func("smooth"), hl.Func("out")
    value = hl.clamp(hl.f32(edge[x * 8 + r.x - 4, y * 8 + r.y - 4]) / 255, 0, 1)
    grid[x, y, c] = 0.0
    grid[x, y, hl.i32(value * 10 + 0.5)] += value
    smooth[x, y, c] = grid[x, y, c - 1] + grid[x - 1, y, c] + grid[x, y + 1, c + 1]
    level = hl.i32(hl.clamp(hl.f32(image[x, y]) / 255, 0, 1) * 10)
    out[x, y] = smooth[x // 8, y // 8, level] + smooth[x // 8 + 1, y // 8 + 1, level + 1]
    grid.compute_at(smooth, y), smooth.compute_root().reorder(x, c, y).parallel(y).vectorize(x, 8)
    return out.parallel(y).vectorize(x, 8)


@pipeline
def laplacian(image):
    levels = [hl.BoundaryConditions.repeat_edge(image)]
    for level in range(3):
        fine, coarse = levels[-1], hl.Func(f"down{level}")
        coarse[x, y] = fine[2 * x - 1, 2 * y] + fine[2 * x + 2, 2 * y + 1]
        levels.append(coarse.compute_root().parallel(y, 8).vectorize(x, 8))
    out = levels.pop()
    for level, fine in reversed(list(enumerate(levels))):
        coarse, out = out, hl.Func(f"up{level}")
        out[x, y] = fine[x, y] + coarse[x // 2 - 1 + 2 * (x % 2), y // 2 - 1 + 2 * (y % 2)]
        out.compute_root().vectorize(x, 8)
    return out


@pipeline
def convolution(image):
    total, out, r = hl.Func("total"), hl.Func("out"), hl.RDom([(0, 3), (0, 3)])
    total[c, x, y] = 0
    total[c, x, y] += hl.i32(image[x + r.x, y + r.y]) * image[c, r.x + 3 * r.y]
    out[c, x, y] = hl.max(total[c, x, y], 0)
    out.tile(c, x, yo, xo, yi, xi, 16, 3).vectorize(yi, 8).unroll(yi).unroll(xi).parallel(y)
    total.compute_at(out, yo).vectorize(c, 8).unroll(c).unroll(x)
    total.update().reorder(c, x, r.x, r.y).vectorize(c, 8).unroll(c).unroll(x)
    image.in_().compute_at(out, y)
    return out


@pipeline
def recursive_filter(image):
    scan, out, r = hl.Func("scan"), hl.Func("out"), hl.RDom([(1, image.height() - 1)])
    scan[x, y] = hl.undef(hl.Float(32))
    scan[x, 0] = hl.f32(image[x, 0])
    scan[x, r] = scan[x, r - 1] / 2 + image[x, r]
    scan[x, image.height() - 1 - r] += scan[x, image.height() - r]
    out[x, y] = scan[y, x]
    out.tile(x, y, xi, yi, 8, 16).vectorize(xi).parallel(y)
    scan.update(0).unscheduled(), scan.update(2).unscheduled()
    scan.compute_at(out, y).update(1).reorder(x, r.x).vectorize(x, 8)
    return out


@pipeline
def ring_buffered(image):
    rows, out = _stencil(image)
    out.tile(x, y, xo, yo, xi, yi, 16, 8, hl.TailStrategy.RoundUp)
    rows.compute_at(out, xo).hoist_storage(out, yo).ring_buffer(2).async_()
    return out


@pipeline
def warped(image):
    shift, out = hl.Func("shift"), hl.Func("out")
    shift[x, y] = hl.cast(hl.Int(8), image[x, y]) >> 5
    out[x, y] = image[hl.unsafe_promise_clamped(x, 0, 99) + shift[x, y], (y ^ 1) & 7]
    shift.compute_at(out, y)
    return out.vectorize(x, 8)


def write_statements(folder: Path, names=PIPELINES, target: str = TARGET) -> Iterator[Path]:
    """Write the lowered and the conceptual statement of each pipeline."""
    for name in names:
        build = PIPELINES[name]
        arguments = [hl.ImageParam(hl.UInt(8), 2, "image"), hl.Param(hl.Int(32), "factor")]
        arguments = arguments[: build.__code__.co_argcount]
        files = {
            hl.OutputFileType.stmt: folder / f"{name}.stmt",
            hl.OutputFileType.conceptual_stmt: folder / f"{name}.conceptual.stmt",
        }
        module = build(*arguments).compile_to_module(arguments, name, hl.Target(target))
        module.compile({kind: str(path) for kind, path in files.items()})
        yield from files.values()
