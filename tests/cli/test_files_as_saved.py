"""Harmless changes to a file change no result, and damage raises only factfold's own errors."""

import contextlib
import json
import re
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factfold as ff
from tests.cli.samples import BUFFERS, CLAIMS, COMMANDS, FUNCS, NODES

HARMLESS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "comments": lambda text: "# A note.\n" + text.replace("\n", "\n# Another.\n"),
    "no last newline": str.rstrip,
}
REWRITTEN = [
    ("claims", CLAIMS.replace("\t", ";").replace("expression", "Expression")),
    ("claims", 'GIVEN,ID,CLAIM\nx >= 0,a,x/4 <= x\n,b,"min(x, y) <= x"\n,c,x*2 > x\n'),
    ("buffers", BUFFERS.replace(",", "\t").replace("lower", "LOWER")),
    ("funcs", FUNCS.replace("    ", "\t")),
    ("graph", json.dumps({"name": "chain", "nodes": NODES[::-1]})),
]
TOKENS = [
    *'(),;:=-*/%!<"`#\\{}[]\n\t\0é',
    *("&&", "||", "==", "0", "-1", "1e999", "0x", "3_u8", "1.5f", "9" * 30, "    "),
    *("let t = ", " in ", "select(", "(uint8)", "(float32)", "null", "true"),
]


def result(factfold, kind, content):
    return factfold(*COMMANDS[kind][1], "file", files={"file": content})


@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_changes(factfold, kind, change):
    text = COMMANDS[kind][0]
    expected = result(factfold, kind, text)
    assert expected.out and result(factfold, kind, HARMLESS[change](text)) == expected


@pytest.mark.parametrize(("kind", "text"), REWRITTEN)
def test_other_separators_headers_and_orders(factfold, kind, text):
    assert result(factfold, kind, text) == result(factfold, kind, COMMANDS[kind][0])


def damaged(text, random):
    pieces = re.findall(r"\w+|\W", text)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(pieces))
        new = [[], [random.choice(TOKENS)], [random.choice(pieces)]]
        pieces[start : start + random.randrange(3)] = random.choice(new)
    return "".join(pieces)


@pytest.mark.parametrize("kind", COMMANDS)
def test_damaged_files_never_crash(factfold, kind):
    random, statuses = Random(kind), set()
    for _ in range(2 * settings().max_examples):
        outcome = result(factfold, kind, damaged(COMMANDS[kind][0], random))
        assert outcome.status != 2 or outcome.err.startswith("factfold: ")
        statuses.add(outcome.status)
    assert 2 in statuses and len(statuses) > 1


@settings(max_examples=4 * settings().max_examples)
@given(st.lists(st.sampled_from([*TOKENS, "x", "x", "f(", "=>", " if "])).map("".join) | st.text())
def test_the_parsers_raise_only_their_own_errors(text):
    with contextlib.suppress(ff.FactfoldError):
        term = ff.parse(text)
        assert ff.parse(str(term)) is term
    for read in (ff.parse_funcs, ff.parse_rules):
        with contextlib.suppress(ff.FactfoldError):
            read(text)
            read(f"r: {text}")


@pytest.mark.parametrize(
    ("line", "expected", "warns"),
    [
        ("x + 1 // add one", "x + 1", False),
        ("x + 1 // increment", "x + 1", True),
        ("x + 1 // see f(x): it's odd", "x + 1", False),
        ("x // 2 // 2nd case", "x // 2", False),
        ("x // y", "x // y", False),
        ("(x // block)", "(x // block)", False),
        ("block + x // block", "block + x // block", False),
        ("x // stride + 1", "x // stride + 1", False),
    ],
)
def test_a_trailing_comment_is_not_a_division(factfold, line, expected, warns):
    outcome = factfold("simplify", "--file", "f", "--json", files={"f": line})
    assert outcome.json["results"][0]["expression"] == expected and bool(outcome.err) == warns
    read = factfold("specialize", "f", "--json", files={"f": f"f(x) = {line}"}).json["funcs"]
    assert read["f"] == f"f(x) = {ff.simplify(expected)}"


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["prove", "--file"], "id,expression\n#1,x < 0\nq2,x == x\n"),
        (["prove", "--file"], "id;expression\n//1;x < 0\nq2;x == x\n"),
        (["pack"], "id,lower,upper,size\n#1,0,2,1000\nb,0,2,8\n"),
        (["pack"], "\na,0,2,1000\nid,lower,upper,size\nb,0,2,8\n"),
    ],
)
def test_a_skipped_line_that_fits_the_header_is_reported(factfold, words, text):
    assert "f:2: skipped" in factfold(*words, "f", files={"f": text}).err


def test_a_quoted_cell_may_span_lines(factfold):
    text = 'id,expression,note\nq1,"x ==\nx","two\n\n# lines"\nq2,x < x,"open\nq3,x <= x,\n'
    rows = factfold("prove", "--file", "f", "--json", files={"f": text}).json["results"]
    assert [(row["line"], row["status"]) for row in rows] == [
        (2, "proved"),
        (6, "error"),
        (7, "proved"),
    ]


def test_costs_may_be_fractions(tmp_path):
    rows = [("a", 0.25, 8, ""), ("b", "1.5", 4, "a"), ("c", 2, 8, "b"), ("d", 0.25, 4, "c")]
    rows.append(("e", 1, 1, "ad"))
    nodes = [{"name": n, "cost": c, "size": s, "inputs": list(i)} for n, c, s, i in rows]
    (tmp_path / "g.json").write_text(json.dumps(nodes))
    ff.load_graph(tmp_path / "g.json").save(tmp_path / "full.json")
    found = ff.plan(ff.load_graph(tmp_path / "full.json"), 13)
    assert found.overhead == pytest.approx(0.05) and found.optimal


@pytest.mark.parametrize("key", ["cost", "size"])
@pytest.mark.parametrize("missing", ["n/a", "N/A", "NaN", "?", ""])
def test_a_placeholder_is_not_a_number(factfold, key, missing):
    text = json.dumps([{"name": "a", "cost": 1, "size": 4, key: missing}])
    assert "not a number" in factfold("plan", "g", files={"g": text}).err
