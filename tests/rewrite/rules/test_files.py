import pytest

import factfold as ff

TABLE = (
    "id\tpattern\tresult\tguard\ttypes\tnote\n"
    "Add.cpp:7\t(x + c0) + c1\tx + fold(c0 + c1)\t\tint32,uint8\tany text\n"
    "Min.cpp:9\tmin(x, y)\tx\tcan_prove(x <= y, this)\tint32\t\n"
    "And.cpp:2\t(uint1)x && (uint1)x\t(uint1)x\t\tbool\t\n"
)
EXPECTED = ff.RuleSet(
    ff.Rule("Add.cpp:7", "(x + c0) + c1", "x + (c0 + c1)", sorts=["int32", "uint8"]),
    ff.Rule("Min.cpp:9", "min(x, y)", "x", when="x <= y", sorts="int32"),
    ff.Rule("And.cpp:2", "(uint1)x && x", "x"),
)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **options):
        (tmp_path / "rules").write_bytes(text.encode(encoding))
        return ff.load_rules(tmp_path / "rules", **options)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_reads_alike_however_it_was_saved(load, encoding):
    assert load(TABLE, encoding) == EXPECTED
    assert load("My rules\n\n" + TABLE.replace("\n", "\r\n"), encoding) == EXPECTED
    rows = (line.split("\t") for line in TABLE.splitlines())
    assert load("\n".join(",".join(f'"{c}"' for c in row[::-1]) for row in rows)) == EXPECTED


def test_rule_text_with_default_and_chosen_types(load):
    text = "# id, pattern, result\nAdd.cpp:7: x + 0 => x\nown: (uint8)x*1 => x\nnot: !!p => p\n"
    rules = load(text, sorts=["int32", "int8"])
    assert [rule.sorts for rule in rules] == [(ff.Sort.INT32, ff.Sort.INT8), (), ()]
    assert ff.parse_rules(str(rules))["Add.cpp:7"].pattern is ff.parse("x + 0")
    assert [rule.name for rule in load(text, only="uint8, bool")] == ["own", "not"]
    assert [rule.sorts for rule in load(TABLE, only="uint8")] == [(ff.Sort.UINT8,)]


@pytest.mark.parametrize(
    ("guard", "meaning"),
    [
        ("can_prove(x < y) && fold(c0 > 0)", "x < y && c0 > 0"),
        ("!can_prove(x < y) && c0 > 0", "c0 > 0"),
        ("!(can_prove(x < y) || c0 > 0)", "!(c0 > 0)"),
        ("!is_const(y) && !overflows(c0*2) && c0 != 0", "c0 != 0"),
        ("is_const(y) || c0 > 0", "true"),
    ],
)
def test_a_test_that_fails_says_nothing_about_values(guard, meaning):
    assert ff.Rule("r", "x*c0 + y", "y", when=guard).when is ff.parse(meaning)


def test_a_function_that_the_pattern_calls_keeps_its_name():
    assert str(ff.Rule("r", "fold(fold(x))", "fold(x)").result) == "fold(x)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no rule"),
        ("a: x + 0 => x\nb: x + => x", "rules:2: rule 'b'"),
        ("a: x + 0 => x\na: x*1 => x", "rules:2: line 1 has a rule named 'a'"),
        ("pattern\tresult\nx + 0\t", "rules:2: it needs both"),
        ("pattern\tresult\ttypes\nx + 0\tx\tint7", "rules:2: unknown type 'int7'"),
        ("pattern\tresult\ttypes\nx + 300\tx\tuint8", "rules:2: .*300 does not fit uint8"),
        ("a: x + y => x if can_prove(x < y) == (y < 0)", "only under &&"),
    ],
)
def test_a_bad_file_says_where_and_why(load, text, message):
    with pytest.raises(ff.FileError, match=message):
        load(text)
