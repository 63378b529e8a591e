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
