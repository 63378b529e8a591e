import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import (
    Branching,
    EvaluationError,
    FactfoldError,
    Func,
    LimitError,
    SortError,
    SpecializationFailure,
    UsageError,
    load_funcs,
    parse_funcs,
    save_funcs,
    var,
)
from factfold.testing import funcs

SAVED = Path(__file__).with_name("version1.ff")


def test_the_first_true_condition_wins_recursively():
    f = Func("f", ["x"], "0")
    f.specialize("p > 0").define("1").specialize("p > 5").define("2")
    f.specialize("p > -5").define("3")
    assert [f.realize([1], {"p": p})[0] for p in (9, 1, -1, -9)] == [2, 1, 3, 0]


def test_a_branch_is_a_snapshot_and_a_repeat_returns_it():
    f = Func("f", ["x"], "x")
    f.definition.split("x", "xo", "xi", 4)
    branch = f.specialize("p > 0")
    f.definition.parallel("xo")
    assert f.specialize("(p > 0)") is branch
    assert [(loop.name, loop.kind) for loop in branch.schedule.loops] == [
        ("xi", "serial"),
        ("xo", "serial"),
    ]
    assert f.specialize("p < 0").specializations == ()


def test_a_bare_name_takes_its_type_from_the_func():
    f = Func("f", ["x"], "select((uint1)b, int32((uint8)p), x)")
    f.specialize("b && p > 200")
    assert str(f.definition.specializations[0].condition) == "((uint1)b && ((uint8)p > (uint8)200))"
    with pytest.raises(SortError, match="'p' is both"):
        f.specialize("(int16)p > 0")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda f: f.specialize("x > 0"), "loop variable 'x'"),
        (lambda f: f.update(["r"], "1", over={"r": (0, 3)}).specialize("r > 0"), "variable 'r'"),
        (lambda f: f.specialize("p"), "boolean condition"),
        (lambda f: f.specialize_fail(""), "not empty"),
        (lambda f: (f.specialize_fail("no"), f.specialize("p > 0")), "nothing may follow"),
        (lambda f: f.compute_inline().specialize("p > 0"), "is inlined"),
        (lambda f: (f.specialize("p > 0"), f.compute_inline()), "cannot be inlined"),
        (lambda f: f.update(["x"], "f(x - 1)"), "must pass it unchanged"),
        (lambda f: f.update(["x"], "(float32)q"), "f holds int32"),
        (lambda f: f.definition.vectorize("y"), "no loop 'y'"),
        (lambda f: f.vectorize("x", 8, "Wag"), "no tail strategy"),
        (lambda f: f.update(0), "has 0 updates"),
        (lambda f: Func("g")["x"], "g is not defined yet"),
        (lambda f: f.realize([2], funcs=[Func("g")]), "g is not defined yet"),
        (lambda f: f.realize([2]), "no value for the variable 'p'"),
        (lambda f: f.realize([2, 2]), "1 extents"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(FactfoldError, match=message):
        misuse(Func("f", ["x"], "x + p"))


def test_nesting_has_a_limit():
    tree = Branching(0)
    with pytest.raises(LimitError, match="64 deep"):
        for depth in range(100):
            tree = tree.specialize(f"p > {depth}")


def test_reductions_match_numpy():
    a, b = np.arange(12).reshape(3, 4), np.arange(8).reshape(4, 2) - 3
    product = Func("c", ["i", "j"], "0")
    product.update(["i", "j"], "c(i, j) + a(i, k)*b(k, j)", over={"k": (0, "n")})
    assert (product.realize([3, 2], {"a": a, "b": b, "n": 4}) == a @ b).all()

    data = np.array([3, 1, 3, 0, 7, 3])
    histogram = Func("h", ["v"], "0")
    histogram.update(["data(r)"], "h(data(r)) + 1", over={"r": (0, 6)}, where="r != 3")
    assert histogram.realize([4], {"data": data}).tolist() == [0, 1, 0, 3]


def test_funcs_call_funcs_outside_the_requested_region():
    scan = Func("scan", ["x"], "x")
    scan.update(["r"], "scan(r - 1) + scan(r)", over={"r": (1, 9)})
    window = Func("window", ["x"], scan("x + 2") - scan("x"))
    assert window.realize([range(5, 8)], funcs=[scan]).tolist() == [13, 15, 17]
    with pytest.raises(SortError, match="takes 1 integers and gives int32"):
        Func("g", ["x"], "(float32)scan(x)").realize([1], funcs=[scan])
    with pytest.raises(UsageError, match="cycle"):
        Func("a", ["x"], "b(x)").realize([1], funcs=[Func("b", ["x"], "a(x)")])
    with pytest.raises(EvaluationError, match="a is read at -1"):
        Func("g", ["x"], "a(x - 1)").realize([2], {"a": [1, 2]})


@settings(max_examples=60)
@given(funcs())
def test_text_and_pickles_round_trip(func):
    for copy in (parse_funcs(str(func))["f"], pickle.loads(pickle.dumps(func))):
        assert copy == func
        for stage, original in zip(copy.stages, func.stages, strict=True):
            for (_, a), (_, b) in zip(stage.paths(), original.paths(), strict=True):
                assert (a.values, a.args, a.schedule) == (b.values, b.args, b.schedule)


def test_a_version_1_file_opens_whole(tmp_path):
    pipeline = load_funcs(SAVED)
    values = {"input": np.float32([1, 2, 4]), "gain": 2.0, "n": 3, "mute": False}
    assert pipeline["total"].realize([], values, funcs=pipeline) == (10.0, 2)
    with pytest.raises(SpecializationFailure, match="n must be positive"):
        pipeline["total"].realize([], values | {"n": 0}, funcs=pipeline)
    save_funcs(pipeline, tmp_path / "again.ff")
    assert (tmp_path / "again.ff").read_text() == SAVED.read_text().replace(
        "version 1", "version 2"
    )


def test_files_as_people_save_them(tmp_path):
    text = "# gain\n" + SAVED.read_text().replace("    ", "\t").replace("\n", "  # note\r\n\r\n")
    (tmp_path / "f.ff").write_bytes(text.encode("utf-8-sig"))
    assert load_funcs(tmp_path / "f.ff") == load_funcs(SAVED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f(x) = x +", "<text>:1:11: expected an expression"),
        ("f(x) = x\n  specialize(x > 0)", "<text>:2: the condition"),
        ("f(x) = x\nspecialize(p > 0)", "<text>:2: specialize must be indented"),
        ("f(x) = x\n  twist(x)", "<text>:2: unknown directive 'twist'"),
        ("f(x) = x\n  split(x, 8)", "<text>:2: split takes 4 or 5 operands"),
        ("version 3\nf(x) = x", "format versions up to 2"),
        ("# nothing", "no Func is defined"),
    ],
)
def test_text_errors_give_the_line(text, message):
    with pytest.raises(FactfoldError, match=message):
        parse_funcs(text)


@settings(max_examples=300)
@given(st.integers(0, 500), st.integers(0, 12), st.text('()=,;:"`#\n x1', max_size=3))
def test_only_factfold_errors_escape(start, removed, inserted):
    text = SAVED.read_text()
    try:
        pipeline = parse_funcs(text[:start] + inserted + text[start + removed :])
    except FactfoldError as error:
        assert str(error)
    else:
        assert parse_funcs("\n".join(map(str, pipeline.values()))) == pipeline


def test_every_scheduling_call_is_kept_in_the_text_form():
    f = Func("f", ["x", "y"], "x + y")
    f.definition.fuse("x", "y", "xy").split("xy", "o", "i", 8).reorder("o", "i").parallel("o")
    f.definition.prefetch("g", "o", 2).compute_with("g", "o").atomic().allow_race_conditions()
    f.compute_at("h", "x").store_at("h", "y").reorder_storage("y", "x").memoize()
    text = str(f)
    assert "prefetch(g, o, 2)" in text and "store_at(h, y)" in text and text.count("\n") == 12
    assert str(parse_funcs(text)["f"]) == text
    assert "compute_root()\n    store_root()" in str(f.compute_root().store_root())


def test_what_a_halide_user_types():
    x, y, xi, yi = map(var, ("x", "y", "xi", "yi"))
    f, g = Func("f"), Func("g")
    f[x, y] = x + y
    g[x, y] = f[x, y] * 2
    g[x, 0] += 1
    assert g.tile(x, y, xi, yi, 8, 2, tail="guard_with_if").vectorize(xi, 4).parallel(y, 3) is g
    g.update().unroll(x, 2, "RoundUp")
    f.compute_at(g, x)
    assert g.realize([2, 2], funcs=[f]).tolist() == [[1, 2], [3, 4]]
    assert [(loop.name, loop.kind) for loop in g.definition.schedule.loops] == [
        *[("xi.v", "vectorize"), ("xi", "serial"), ("yi", "serial")],
        *[("x", "serial"), ("y.p", "serial"), ("y", "parallel")],
    ]
    text = """
    f(x, y) = x + y
        compute_at(g, x)
    g(x, y) = f(x, y)*2
        tile(x, y, xi, yi, 8, 2, GuardWithIf)
        vectorize(xi, 4)
        parallel(y, 3)
    g(x, 0) = g(x, 0) + 1
        unroll(x, 2, RoundUp)
    """
    assert parse_funcs(text) == parse_funcs(f"{f}\n{g}") == {"f": f, "g": g}


def test_a_loop_that_looks_racy_warns(recwarn):
    f = Func("f", ["x"], "x")
    f.update(["r"], "f(r) + 1", over={"r": (1, 8)}).parallel("r")
    f.update([0], "f(0) + r", over={"r": (1, 8)}).atomic().parallel("r")
    assert not recwarn
    with pytest.warns(UserWarning, match=r"parallel\(r, 2\) may race"):
        f.update(["r"], "f(r - 1) + 1", over={"r": (1, 8)}).parallel("r", 2)
