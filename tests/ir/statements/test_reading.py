import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factfold as ff
from benchmarks.tables import OWN_DATA
from factfold.ir import Store

FOLDER = OWN_DATA / "halide" / "statements"


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
def test_every_store_is_read_with_its_type(path):
    module, lines = ff.load_statement(path), path.read_text().splitlines()
    stores = [each for each in module.statements() if isinstance(each, Store)]
    assert [s.line for s in stores] == [n for n, line in enumerate(lines, 1) if "] =" in line]
    assert all(s.value.sort is module.element_types[s.buffer].sort for s in stores)


@pytest.mark.parametrize(
    ("text", "lanes"),
    [
        ("ramp(x, 2, 3) + x3(1)", [11, 13, 15]),
        ("ramp(ramp(x, 1, 2), x2(5), 2)", [10, 11, 15, 16]),
        ("x2(ramp(0, 1, 2))", [0, 1, 0, 1]),
        ("slice_vectors(ramp(x, 1, 8), 1, 3, 3)", [11, 14, 17]),
        ("concat_vectors(ramp(0, 1, 2), x2(x))", [0, 1, 10, 10]),
        ("interleave_vectors(ramp(0, 1, 2), x2(x))", [0, 10, 1, 10]),
        ("shuffle(ramp(x, 1, 4), 3, 0)", [13, 10]),
        ("(int32x2)vector_reduce_add(ramp(x, 1, 4))", [21, 25]),
        ("uint8x2(ramp(255, 1, 2))", [255, 0]),
        ("f[ramp(x, 1, 2) aligned(2, 0)]", [100, 121]),
    ],
)
def test_lanes(text, lanes):
    functions = {"f[]": lambda index: index * index}
    assert [ff.evaluate(t, {"x": 10}, functions=functions) for t in ff.split_lanes(text)] == lanes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("for (x, 0, 4) {\n f[x] = 0", "<text>:1: this block is never closed"),
        ("f[0] = 0\n}", "<text>:2: this closes nothing"),
        ("\nf[0] = 1 +* 2", "<text>:2:11: expected an expression"),
        ("if (x) {\n}", "<text>:1: a condition must be boolean"),
        ("goto start\n", "<text>:1: expected a statement"),
        ("f[ramp(0, 1, 2) + x3(1)] = 0\n", "<text>:1: .* differ in their numbers of lanes"),
        ("\n", "no statement"),
    ],
)
def test_errors_give_the_line(text, message):
    with pytest.raises(ff.FactfoldError, match=message):
        ff.check_statement(text)


@settings(max_examples=40)
@given(st.integers(0, 8700), st.integers(0, 12), st.text('()[]{},="\n x1', max_size=2))
def test_only_factfold_errors_escape(start, removed, inserted):
    text = (FOLDER / "blur_scalar.stmt").read_text()
    try:
        report = ff.check_statement(text[:start] + inserted + text[start + removed :], work_limit=0)
    except ff.FactfoldError as error:
        assert "<text>:" in str(error)
    else:
        assert report.accesses
