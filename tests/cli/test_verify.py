import pytest

TABLE = (
    "id,pattern,result,guard,types\n"
    "zero,x + 0,x,,int32 uint8\n"
    "halve,x*c0/c0,x,can_prove(c0 > 0),int32 uint8\n"
)


def test_one_rule(factfold):
    assert factfold("verify", "zero: x + 0 => x").status == 0
    outcome = factfold("verify", "halve: x*2/2 => x", "--types", "int32,uint8")
    assert outcome.status == 1 and "refuted for uint8 at x = 128" in outcome.out
    assert factfold("verify", "halve: x*2/2 => x", "--wrapping").status == 1


def test_a_table(factfold):
    outcome = factfold("verify", "--file", "r.csv", "--json", files={"r.csv": TABLE})
    assert outcome.status == 1
    assert outcome.json["counts"] == {"proved": 1, "refuted": 1, "unknown": 0}
    zero, halve = outcome.json["results"]
    assert zero["every_width"] and halve["types"]["int32"]["status"] == "proved"
    assert halve["counterexample"]["x"] * halve["counterexample"]["c0"] > 255
    assert factfold("verify", "--file", "r.csv", "--only", "int32").status == 0


def test_a_bad_line_does_not_stop_the_rest(factfold):
    files = {"r": "a: x + => x\nb: (float32)x + 0 => x\n"}
    outcome = factfold("verify", "--file", "r", "--json", files=files)
    assert outcome.status == 2 and "r:1:" in outcome.err
    assert [result["status"] for result in outcome.json["results"]] == ["error", "refuted"]
    assert factfold("verify", "--file", "absent").status == 2


@pytest.mark.slow
def test_processes_give_the_same_output(factfold):
    alone = factfold("verify", "--file", "r.csv", files={"r.csv": TABLE})
    assert factfold("verify", "--file", "r.csv", "--jobs", 2) == alone
