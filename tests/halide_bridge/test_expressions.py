"""Halide's JIT is the oracle for what terms, intrinsics and printed vectors mean."""

import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factfold as ff
from factfold.testing import terms, values

hl = pytest.importorskip("halide")
fh = pytest.importorskip("factfold.halide")

TYPES = {f"int{n}": hl.Int(n) for n in (8, 16, 32, 64)}
TYPES |= {f"uint{n}": hl.UInt(n) for n in (8, 16, 32, 64)}
TYPES |= {"float32": hl.Float(32), "float64": hl.Float(64), "bool": hl.Bool()}
ROWS = 96
x = hl.Var("x")


def column(sort, seed):
    """Extremes, small numbers and any bits, in an order that depends on the seed."""
    rng, sort = np.random.default_rng(seed), ff.Sort(sort)
    dtype = np.ulonglong if sort is ff.Sort.UINT64 else sort.value
    if sort.is_float:
        pool = [0.0, -0.0, 0.5, 1.5, -2.5, 1e-6, 6e-8, 65519, 65520, 3e9, math.inf, math.nan]
        pool += [*rng.normal(size=8) * 300, *rng.random(8)]
    else:
        pool = [sort.min, sort.min + 1, sort.max - 1, sort.max, sort.max // 2, *range(-3, 9)]
        pool = [sort.wrap(int(n)) for n in (*pool, *rng.integers(-(2**63), 2**63 - 1, 12))]
    return np.array([pool[n] for n in rng.integers(len(pool), size=ROWS)], dtype)


def columns(variables):
    return {v.payload: column(v.sort.value, seed) for seed, v in enumerate(variables)}


def run(exprs, lanes=1):
    f = hl.Func()
    f[x] = hl.Tuple([*exprs, 0])
    if lanes > 1:
        f.vectorize(x, lanes)
    return [np.array(buffer) for buffer in f.realize([ROWS])[:-1]]


def agreements(term, inputs, results):
    """Compare at each row where the term has a value, and count those."""
    compared = 0
    for row, result in enumerate(results.tolist()):
        point = {name: array[row].item() for name, array in inputs.items()}
        with suppress(ff.EvaluationError):
            expected = ff.evaluate(term, point)
            assert repr(expected) == repr(result), (term, point)
            compared += 1
    return compared


def has_undefined_constant(term):
    """Halide refuses to compile an overflow that it can fold."""
    point = {name: v.sort is ff.Sort.BOOL or 1 for name, v in ff.free_variables(term).items()}
    try:
        ff.evaluate(term, point)
    except ff.EvaluationError:
        return True
    return False


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(terms(max_depth=2), min_size=8, max_size=8))
def test_terms_mean_the_same_in_halide(drawn):
    drawn = [term for term in drawn if not has_undefined_constant(term)]
    inputs = columns(ff.free_variables(*drawn).values())
    names = {name: hl.Buffer(array)[x] for name, array in inputs.items()}
    results = run([fh.to_expr(term, names) for term in drawn]) if drawn else []
    for term, result in zip(drawn, results, strict=True):
        assert result.dtype == term.sort.value
        agreements(term, inputs, result)


@pytest.mark.slow
@pytest.mark.parametrize("sort", ["int8", "uint8", "int32", "int64"])
def test_the_operators_in_which_halide_differs(sort):
    a, b, n = ff.var("a", sort), ff.var("b", sort), ff.var("n")
    divisions = (ff.Op.FLOOR_DIV, ff.Op.FLOOR_MOD, ff.Op.TRUNC_DIV, ff.Op.TRUNC_MOD)
    drawn = [ff.apply(op, a, by) for op in divisions for by in (b, 0, 3)]
    drawn += [a << n, a >> n, a * 0.1, ff.cast("bool", a), abs(a)]
    inputs = columns([a, b, n])
    names = {name: hl.Buffer(array)[x] for name, array in inputs.items()}
    for term, result in zip(drawn, run([fh.to_expr(t, names) for t in drawn]), strict=True):
        assert agreements(term, inputs, result) > 10


@settings(max_examples=150)
@given(terms(), st.data())
def test_a_term_comes_back_with_its_value(term, data):
    point = {name: data.draw(values(v.sort)) for name, v in ff.free_variables(term).items()}
    with suppress(ff.EvaluationError):
        expected = ff.evaluate(term, point)
        back = fh.from_expr(fh.to_expr(term))
        assert back.sort is term.sort and repr(ff.evaluate(back, point)) == repr(expected)


@pytest.mark.parametrize(
    "text",
    [
        "min(x*2 + 1, y) % 4",
        "select((uint1)b && x < 3, (uint8)a, (uint8)7)",
        "(float32)q*0.33333334f + 1e-12f",
        "(float64)d*0.1 - 123456.789012345",
        "(uint8)saturating_add((uint8)image(x, y), (uint8)a)",
        "(float32)sqrt_f32((float32)q)",
        "(uint64)u + (uint64)18446744073709551615",
    ],
)
@pytest.mark.parametrize("real_algebra", [False, True])
def test_what_halide_shares_comes_back_as_it_was(text, real_algebra):
    assert fh.from_expr(fh.to_expr(text, real_algebra=real_algebra)) is ff.parse(text)


def test_reduction_variables_and_funcs_are_read_by_name():
    f, r = hl.Func(), hl.RDom([(0, 4)], "k")
    f[x] = hl.f32(x)
    term = fh.from_expr(f[x + r.x] * hl.f32(1 / 3))
    read = ff.call(f.name(), ff.var("x") + ff.var("k$x"), sort="float32")
    assert term is read * ff.const(1 / 3, "float32")


def test_what_cannot_be_converted_is_refused():
    pair, q = hl.Func(), hl.Param(hl.Float(32), "q")
    pair[x] = (x, x + 1)
    for convert, message in (
        (lambda: fh.from_expr(pair[x][1]), "which value"),
        (lambda: fh.from_expr(q * hl.f32(0.3333333) + hl.f32(0.3333331)), "several constants"),
        (lambda: fh.from_expr(None), "expected one of Halide's"),
        (lambda: fh.to_expr("ramp(x, 1, 4)"), "split_lanes"),
        (lambda: fh.to_expr("q + 1", {"q": q}), "'q' is int32 here"),
    ):
        with pytest.raises(ff.FactfoldError, match=message):
            convert()


def intrinsics(a, b, wide, amount, shift, weight):
    kind = a.type()
    for name in ("saturating_add", "saturating_sub", "halving_add", "halving_sub"):
        yield getattr(hl, name)(a, b)
    yield from (hl.rounding_halving_add(a, b), hl.absd(a, b), hl.mux(amount, [a, b, a + b]))
    yield from (hl.popcount(a), hl.count_leading_zeros(a), hl.count_trailing_zeros(a))
    for by in (amount, shift, hl.cast(amount.type(), 3)):
        yield from (hl.rounding_shift_right(a, by), hl.rounding_shift_left(a, by))
    yield from (hl.saturating_cast(TYPES[name], a) for name in ("int8", "uint8", "uint32", "int32"))
    yield hl.saturating_cast(kind, weight * 1000)
    if kind.bits() < 64:
        yield from (hl.widening_add(a, b), hl.widening_sub(a, b), hl.widening_mul(a, b))
        yield from (hl.widening_shift_left(a, amount), hl.widening_shift_right(a, amount))
        for name in ("add", "sub", "mul"):
            yield getattr(hl, f"widen_right_{name}")(wide, b)
        yield from (hl.mul_shift_right(a, b, amount), hl.rounding_mul_shift_right(a, b, amount))
        yield from (hl.lerp(a, b, hl.cast(TYPES[name], wide)) for name in ("uint8", "uint16"))
        yield hl.lerp(a, b, hl.cast(amount.type(), wide))


def compare_with_halide(build, sorts, lanes):
    """Build on parameters to get the text, and on buffers to get the values."""
    inputs = columns([ff.var(f"v{n}", sort) for n, sort in enumerate(sorts)])
    printed = build(*(hl.Expr(hl.Param(TYPES[s], f"v{n}")) for n, s in enumerate(sorts)))
    results = run(list(build(*(hl.Buffer(array)[x] for array in inputs.values()))), lanes)
    for expr, result in zip(printed, results, strict=True):
        assert agreements(fh.from_expr(expr), inputs, result) > 5, expr


@pytest.mark.slow
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("kind", ["int", "uint"])
def test_integer_intrinsics_mean_what_they_do_in_halide(kind, bits):
    def build(a, b, wide, amount, weight):
        signed = hl.cast(hl.Int(bits), amount % (2 * bits - 1)) - (bits - 1)
        return intrinsics(a, b, wide, amount % bits, signed, weight)

    sorts = [f"{kind}{bits}"] * 2 + [f"{kind}{min(2 * bits, 64)}", f"uint{bits}", "float32"]
    compare_with_halide(build, sorts, lanes=8 if bits < 32 else 1)


@pytest.mark.slow
@pytest.mark.parametrize("half", [hl.Float(16), hl.BFloat(16)], ids=["float16", "bfloat16"])
def test_sixteen_bit_floats_round_as_in_halide(half):
    def build(p, q):
        a, b = hl.cast(half, p), hl.cast(half, q)
        return [hl.strict_float(hl.f32(value)) for value in (a, a + b, a * b, a / b, a < b)]

    compare_with_halide(build, ["float32", "float32"], lanes=1)
