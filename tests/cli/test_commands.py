import json
import subprocess
import sys
from pathlib import Path

import pytest

import factfold as ff
from benchmarks.check_schedule import simulate
from tests.cli.samples import BUFFERS, FUNCS, GRAPH, NODES


def test_prove(factfold):
    assert factfold("prove", "x/4 <= x", "--given", "x >= 0").status == 0
    refuted = factfold("prove", "-1/y != 0", "--json")
    assert refuted.status == 1 and refuted.json["counterexample"] == {"y": 0}
    assert factfold("prove", "x + 1 > x", "--wrapping").status == 1
    unknown = factfold("prove", "x*x*x + y*y*y + z*z*z != 33", "--work-limit", 0)
    assert unknown.status == 1 and unknown.out.startswith("unknown")


def test_simplify(factfold):
    assert factfold("simplify", "(x*4 + y)/4", "--given", "0 <= y && y < 4").out == "x\n"
    assert factfold("simplify", "x + 0", "--explain", "--json").json["steps"]


def test_one_bad_line_is_reported_and_the_rest_go_on(factfold):
    files = {"claims.txt": "x <= x\n\nx +* 2\nx + 1\nx > 0\n"}
    outcome = factfold("prove", "--file", "claims.txt", "--json", files=files)
    statuses = [(row["line"], row["status"]) for row in outcome.json["results"]]
    assert statuses == [(1, "proved"), (3, "error"), (4, "error"), (5, "refuted")]
    assert outcome.status == 2 and "claims.txt:3:4:" in outcome.err
    assert "claims.txt:4: a claim must be boolean" in outcome.err


def test_specialize(factfold):
    outcome = factfold("specialize", "f.ff", "--output", "g.ff", files={"f.ff": FUNCS})
    assert outcome.status == 0 and "pruned" in outcome.out
    branches = ff.load_funcs("g.ff")["f"].definition.specializations
    assert len(branches) == 2 and str(branches[1].definition.values[0]) == "(0 - x)"


def test_plan(factfold):
    words = ["--budget", "250 b", "--work-limit", 0, "--output", "p.json", "--schedule", "s.json"]
    outcome = factfold("plan", "g.json", *words, "--json", files={"g.json": GRAPH})
    assert outcome.status == 0 and outcome.json["schedule"] == list("abcdae")
    assert json.loads(Path("s.json").read_text()) == list("abcdae")
    assert ff.load_plan("p.json", ff.load_graph("g.json")).peak == outcome.json["peak"] == 200


def test_pack(factfold):
    words = ["--capacity", 140, "--output", "out.csv", "--time-limit", 5]
    assert factfold("pack", "in.csv", *words, files={"in.csv": BUFFERS}).status == 0
    rows = Path("out.csv").read_text().splitlines()
    assert rows == ["id,lower,upper,size,offset", "a,0,2,100,0", "b,1,3,40,100", "c,2,4,100,0"]


def graph_with(**inputs):
    return json.dumps(
        [node | {"inputs": inputs.get(node["name"], node["inputs"])} for node in NODES]
    )


@pytest.mark.parametrize(
    ("words", "content", "status", "message"),
    [
        (["prove", "x +* 2"], "", 2, ":1:4: expected an expression"),
        (["prove", "select(x, 1, 2) > 0", "--given", "x > 0"], "", 2, "boolean"),
        (["prove", "--file", "absent"], "", 2, "absent: cannot read"),
        (["prove", "--file", "file"], "# Nothing.", 2, "no expression"),
        (["prove", "1" * 5000 + " > 0"], "", 2, "400"),
        (["simplify", "x", "--given", "x > 1 && x < 1"], "", 2, "contradictory"),
        (["specialize", "file"], "f(x) = x\n  specialize(x > 0)", 2, "file:2"),
        (["plan", "file"], graph_with(a=["c"]), 2, "cycle"),
        (["plan", "file"], graph_with(b=["nobody"]), 2, "'nobody'"),
        (["plan", "file", "--budget", "lots"], GRAPH, 2, "'lots'"),
        (["plan", "file", "--shape", "n"], GRAPH, 2, "seq=128"),
        (["plan", "file", "--output", "absent/plan.json"], GRAPH, 2, "cannot write"),
        (["plan", "file", "--budget", "10"], GRAPH, 1, "this is proved: step 'b'"),
        (["pack", "file", "--capacity", "139"], BUFFERS, 1, "140"),
    ],
)
def test_errors_say_where_and_why(factfold, words, content, status, message):
    outcome = factfold(*words, files={"file": content})
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err.startswith("factfold: ") and message in outcome.err


@pytest.mark.parametrize("command", ["demo", "prove", "simplify", "specialize", "plan", "pack"])
def test_help(factfold, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        factfold(command, "--help")
    assert "--json" in capsys.readouterr().out


def test_halides_queries(factfold, data):
    outcome = factfold("prove", "--json", "--file", data / "halide/evaluation.tsv")
    assert outcome.json["counts"] == {"proved": 4134, "refuted": 866}


def test_the_reference_checker_accepts_resnet_at_80_percent(factfold, data):
    path = data / "graphs/resnet50_train.json"
    found = factfold("plan", path, "--budget", "80%", "--work-limit", 4_000_000, "--json").json
    checked = simulate(json.loads(path.read_text()), found["schedule"], found["budget"])
    assert checked["valid"] and checked["overhead_pct"] <= 0.5


def test_a_cheap_proof_loads_no_heavy_library():
    script = "import sys, factfold; factfold.prove('x <= x + 1'); print(*sys.modules)"
    root = Path(__file__).parents[2]
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root).split()
    heavy = {"z3", "sympy", "numpy", "numba", "egglog", "ortools", "matplotlib", "torch"}
    assert "factfold.solver.prover" in loaded and heavy.isdisjoint(loaded)
