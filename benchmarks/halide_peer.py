"""Halide's own `can_prove` and `simplify`, from the `halide` wheel, as benchmark peers.

The wheel's Python module has neither, but its library exports both, so halide_peer.cpp is compiled
against it (with $CXX, or g++) and kept in the user's cache folder. Times are CPU seconds inside the
C++ call: building the expression is left out, as parsing is for factfold.
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from factfold.ir import Op, Sort, Term, inline_lets, parse, postorder

_SOURCE = Path(__file__).with_suffix(".cpp")


class PeerUnavailable(Exception):
    """The wheel or a C++ compiler is missing."""


class HalidePeer:
    """Takes int32 and bool terms over + - * / % min max select, comparisons and && || !."""

    def __init__(self) -> None:
        spec = importlib.util.find_spec("halide")
        if spec is None or spec.origin is None:
            raise PeerUnavailable("the Halide peer needs its wheel: pip install 'halide==21.*'")
        self.version = importlib.metadata.version("halide")
        self._program = _build(Path(spec.origin).parent, self.version)

    def can_prove(self, claims: Iterable[Term]) -> list[tuple[bool, float]]:
        """Whether Halide proves each claim, and the seconds it took."""
        answers = self._run("can_prove", [(claim, ()) for claim in claims])
        return [(bool(parse(text).payload), seconds) for text, seconds in answers]

    def simplify(self, cases: Iterable[tuple[Term, Sequence[Term]]]) -> list[tuple[str, float]]:
        """For each expression and its facts, Halide's result as text, and the seconds it took."""
        return self._run("simplify", cases)

    def _run(
        self, mode: str, cases: Iterable[tuple[Term, Sequence[Term]]]
    ) -> list[tuple[str, float]]:
        lines = "".join(f"{_serialize(expr, facts)}\n" for expr, facts in cases)
        done = subprocess.run(
            [self._program, mode], input=lines, stdout=subprocess.PIPE, text=True, check=True
        )
        rows = (line.split("\t") for line in done.stdout.splitlines())
        return [(text, float(seconds)) for seconds, text in rows]


def _build(wheel: Path, version: str) -> Path:
    digest = hashlib.sha256(_SOURCE.read_bytes() + f"{wheel} {version}".encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "factfold"
    program = cache / f"halide-peer-{digest[:16]}"
    if program.exists():
        return program
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    if compiler is None:
        raise PeerUnavailable("the Halide peer needs a C++17 compiler: install g++ or set CXX")
    library = next(wheel.glob("lib*/libHalide.*")).parent
    cache.mkdir(parents=True, exist_ok=True)
    unfinished = program.with_suffix(f".{os.getpid()}")
    flags = ["-std=c++17", "-O1", f"-I{wheel / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}"]
    subprocess.run([compiler, _SOURCE, *flags, "-lHalide", "-o", unfinished], check=True)
    return unfinished.replace(program)


def _serialize(expr: Term, facts: Sequence[Term]) -> str:
    """List the nodes, operands first and by number, so that Halide sees the same sharing."""
    roots = [inline_lets(root) for root in (expr, *facts)]
    number: dict[Term, int] = {}
    words: list[object] = []
    for node in postorder(*roots):
        if node.sort not in (Sort.INT32, Sort.BOOL):
            raise ValueError(f"the Halide peer takes int32 and bool only, not {node}")
        number[node] = len(number)
        words += [node.op.name, *(number[operand] for operand in node.args)]
        if not node.args:
            words += [node.sort.name, node.payload if node.op is Op.VAR else int(node.payload)]
    for position, root in enumerate(roots):
        words += ["fact" if position else "expr", number[root]]
    return " ".join(map(str, words))
