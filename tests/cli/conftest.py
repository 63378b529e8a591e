import json
from pathlib import Path
from typing import NamedTuple

import pytest

from factfold.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def factfold(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, in which ``files`` have been written."""
    monkeypatch.chdir(tmp_path)

    def run(*words, files=None):
        for name, content in (files or {}).items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(list(map(str, words)))
        return Outcome(status, *capsys.readouterr())

    return run
