"""Every example in the docstrings, the README and docs/ runs, and every link leads somewhere."""

import doctest
import importlib
import inspect
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest

import factfold as ff
from factfold.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = [
    path.relative_to(ROOT)
    for layer in ("factfold", "ir", "solver", "rewrite")
    for path in sorted((ROOT / layer).rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    """Each fenced block, after as many blank lines as keep its line numbers right."""
    text = page.read_text(encoding="utf-8")
    for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.S | re.M):
        yield "\n" * text.count("\n", 0, match.start(1)) + match[1]


@pytest.mark.parametrize("path", SOURCES, ids=str)
def test_docstrings(path):
    for extra in {"torch", "halide"} & {*path.parts}:
        pytest.importorskip(extra, reason=f"the {extra} extra is not installed")
    parts = [part for part in path.with_suffix("").parts if part not in ("factfold", "__init__")]
    failed, tried = doctest.testmod(importlib.import_module(".".join(["factfold", *parts])))
    assert tried and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, capsys, monkeypatch):
    # Dynamo looks globals up by the module's name, and remembers what it found.
    script = ModuleType("example_" + page.stem.replace("-", "_"))
    monkeypatch.setitem(sys.modules, script.__name__, script)
    for code in blocks(page, "python"):
        if "import torch" in code and find_spec("torch") is None:
            pytest.skip("the torch extra is not installed")
        if re.search(r"import (factfold\.)?halide", code) and find_spec("halide") is None:
            pytest.skip("the halide extra is not installed")
        exec(compile(code, str(page), "exec"), vars(script))
    for session in blocks(page, "console"):
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M):
            capsys.readouterr()
            main(shlex.split(command)[1:])
            assert "".join(capsys.readouterr()) == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_reference_pages_are_current():
    from scripts.write_reference import pages

    for name, text in pages().items():
        current = (ROOT / "docs" / name).read_text(encoding="utf-8")
        assert current == text, "run python -m scripts.write_reference"


def test_every_public_name_has_a_docstring():
    assert not [name for name in ff.__all__ if not inspect.getdoc(getattr(ff, name))]
