"""Funcs give the same values in Halide's machine code as in ``realize``."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factfold as ff
from factfold.ir.funcs.schedule import TAIL_STRATEGIES
from factfold.testing import funcs

hl = pytest.importorskip("halide")
fh = pytest.importorskip("factfold.halide")

x, y, xo, yo, xi, yi, r = map(ff.var, ("x", "y", "xo", "yo", "xi", "yi", "r"))
IMAGE = np.random.default_rng(0).integers(0, 256, (64, 48), np.uint8)
SETTINGS = [
    {"p": p, "q": q, "b": b} for p in (-1, 0, 1, 2, 3, 6) for q in (-1, 0, 2) for b in (False, True)
]


def outcome(realize, *arguments):
    try:
        return np.asarray(realize(*arguments)).tolist()
    except ff.SpecializationFailure as failure:
        return str(failure)


def assert_same(output, others, domain, values):
    expected = output.realize(domain, values, funcs=others)
    pipeline = fh.to_pipeline(output, others)
    np.testing.assert_array_equal(pipeline.realize(domain, values), expected, strict=True)
    return pipeline


def blur():
    image, rows, out = ff.Func.external("image", [x, y], "uint8"), ff.Func("rows"), ff.Func("out")
    rows[x, y] = ff.cast("uint16", image[x, y]) + image[x + 1, y] + image[x + 2, y]
    out[x, y] = (rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) / 9
    return rows, out


@pytest.mark.slow
@settings(max_examples=30)
@given(funcs())
def test_random_funcs_agree_before_and_after_the_pass(func):
    expected = []
    for values in SETTINGS:
        try:
            expected.append((values, outcome(func.realize, [range(-2, 7)], values)))
        except ff.EvaluationError:  # An overflow, which Halide leaves undefined
            return
    for version in (func, ff.simplify_specializations(func)):
        pipeline = fh.to_pipeline(version)
        for values, result in expected:
            assert outcome(pipeline.realize, [range(-2, 7)], values) == result


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.sampled_from(TAIL_STRATEGIES),
    st.sampled_from([xo, yo, yi]),
    st.integers(1, 40),
    st.booleans(),
)
def test_no_schedule_changes_the_values(tail, level, width, is_stored_outside):
    rows, out = blur()
    out.split(y, yo, yi, 4).split(x, xo, xi, 8, tail).reorder(xi, yi, xo, yo).vectorize(xi)
    rows.compute_at(out, level).unroll(x, 2)
    if is_stored_outside:
        rows.store_at(out, yo)
    assert_same(out, [rows], [range(8, 8 + width), range(3, 22)], {"image": IMAGE})


def test_the_schedule_and_the_pass_reach_the_statement():
    rows, out = blur()
    out.tile(x, y, xo, yo, xi, yi, 16, 4).parallel(yo)
    rows.compute_at(out, xo)
    out.specialize("n % 32 == 0").vectorize(xi)
    out.specialize("n % 64 == 0").vectorize(xi, 4)
    before, after = (
        fh.to_pipeline(f, [rows]).statement() for f in (out, ff.simplify_specializations(out))
    )
    assert "halide_do_par_for" in after and re.search(r"allocate rows\S*\[uint16 \* 16 \* 6", after)
    assert ", 1, 16)" in after and "% 64" in before and "% 64" not in after
    assert ff.check_statement(after)


@pytest.mark.slow
def test_updates_tuples_inputs_and_odd_names():
    pipeline = ff.parse_funcs("""
    `a.b`(v) = 0
    `a.b`((uint8)im(i, j)) = `a.b`(im(i, j)) + 1; over(i, 0, 64); over(j, 0, `a n`); where(i != j)
        atomic()
        parallel(j)
    total(v) = `a.b`(0)
    total(k) = total(k - 1) + `a.b`(k); over(k, 1, 255)
    total(v) = total(v)*2; where(v % 2 == 0)
    total(3) = total(3) + 1; over(unused, 0, 5)
    best() = 0, 0.0f
    best() = select(total(k) > best.1(), k, best.0()), max(best.1(), total(k)); over(k, 0, 256)
    out(v) = (float32)sqrt_f32(best.1())*(float32)gain(), uint64(total(v) + best.0()) + (uint64)v0
        vectorize(v)
    """)
    values = {"im": IMAGE, "a n": 40, "gain": 0.3, "v0": 2**63 + 5}
    for name, domain in (("out", [range(20, 1, -3)]), ("best", []), ("a.b", [5]), ("out", [0])):
        expected = pipeline[name].realize(domain, values, funcs=pipeline)
        found = fh.to_pipeline(pipeline[name], pipeline).realize(domain, values)
        np.testing.assert_equal(found, expected)


@pytest.mark.slow
def test_the_other_directives():
    pipeline = ff.parse_funcs("""
    a(x, y) = (uint8)image(x, y) + 1
        reorder_storage(y, x)
        prefetch(image, y, 2)
    b(x, y) = (uint8)image(x, y)*3
        compute_with(a, y)
    c(x) = x*x
        memoize()
    d(x) = x + 1
        compute_inline()
    out(x, y) = a(x, y) + b(x, y) + c(d(x))
        bound(x, 0, 8)
        fuse(x, y, xy)
        split(xy, o, i, n, GuardWithIf)
    """)
    assert_same(pipeline["out"], pipeline, [8, 5], {"image": IMAGE, "n": 3})


def update(text, *directives):
    with warnings.catch_warnings(action="ignore"):
        return ff.parse_funcs("\n  ".join([f"f(x) = x\n{text}", *directives]))["f"]


@pytest.mark.parametrize("kind", ["parallel", "vectorize"])
@pytest.mark.parametrize(
    "text",
    [
        "f(r) = f(r - 1) + 1; over(r, 1, 8)",
        "f(0) = f(0) + r; over(r, 0, 8)",
        "f(r/2) = r; over(r, 0, 8)",
        "f(clamp(a(r), 0, 7)) = r; over(r, 0, 8)",
        "f(r + s) = r; over(s, 0, 2); over(r, 0, 8)",
        "f(r) = 0; over(r, 0, 8); where(f(0) == 0)",
    ],
)
def test_a_race_is_refused(text, kind):
    with pytest.raises(ff.UsageError, match=r"may race: the step at r = \d"):
        fh.to_pipeline(update(text, f"{kind}(r)"))
    with pytest.raises(ff.UsageError, match="may race"):
        fh.to_pipeline(update(text, "specialize(p > 0)", f"  {kind}(r, 2)"))
    fh.to_pipeline(update(text, f"{kind}(r)", "allow_race_conditions()"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "f(2*r) = f(2*r + 1); over(r, 0, 8)",
        "f(r) = f(r + 8); over(r, 0, 8)",
        "f(r + s) = f(r + s)*2 + s; over(r, 0, 8); over(s, 0, 3)",
    ],
)
def test_independent_steps_may_run_together(text):
    assert_same(update(text, "vectorize(r)"), [], [20], {})


def test_schedules_that_halide_cannot_follow_are_explained():
    rows, out = blur()
    scan = "f(r) = f(r - 1)*s; over(r, 1, 8); over(s, 0, 2)"
    for convert, message in (
        (lambda: fh.to_pipeline(update(scan, "fuse(s, r, t)")), "changes the reduction's order"),
        (lambda: fh.to_pipeline(update(scan, "reorder(s, r)")), r"refuses f.reorder\(s, r\)"),
        (lambda: fh.to_pipeline(update(scan, "atomic()", "parallel(r)")), "associativ"),
        (lambda: fh.to_pipeline(update(scan, "unroll(r, 3, RoundUp)")), "Halide refuses"),
        (lambda: fh.to_pipeline(out, [blur()[0].compute_at(out, xo)]), "has no loop 'xo'"),
        (lambda: fh.to_pipeline(out, [blur()[0].compute_at("g", x)]), "no Func of this pipeline"),
        (lambda: fh.to_pipeline(out, target="abacus"), "the target 'abacus'"),
        (
            lambda: fh.to_pipeline(
                out.parallel(y), [rows.store_root().compute_at(out, y)]
            ).statement(),
            "race condition",
        ),
    ):
        with pytest.raises(ff.UsageError, match=message):
            convert()


@pytest.mark.slow
def test_bad_values_are_explained():
    pipeline = fh.to_pipeline(ff.Func("f", [x], "(uint8)a(x + n)"))
    frozen = np.arange(9, dtype="uint8")
    frozen.flags.writeable = False
    assert pipeline.realize([2], {"a": frozen, "n": 7}).tolist() == [7, 8]
    for values, message in (
        ({"a": [1, 2]}, "no value for the variable 'n'"),
        ({"n": 0}, "needs an array for the input 'a'"),
        ({"n": 0, "a": [1, 300]}, "cannot hold"),
        ({"n": 0, "a": [[1, 2]]}, "has 2 dimensions"),
        ({"n": 1, "a": [1, 2]}, "accessed at 2"),
    ):
        with pytest.raises(ff.EvaluationError, match=message):
            pipeline.realize([2], values)
