import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import FileError, load_graph
from factfold.solver import load_plan, plan
from tests.solver.remat.programs import chain

SAMPLE = Path(__file__).with_name("chain.plan.json")
GRAPH = load_graph(Path(__file__).with_name("chain.graph.json"))


def edited(folder, **changes):
    path = folder / "plan.json"
    path.write_text(json.dumps(json.loads(SAMPLE.read_text()) | changes))
    return path


@pytest.mark.parametrize("options", [{}, {"parts": [["loss"], ["g0"]], "arena": True}])
@pytest.mark.parametrize("budget", [None, "70%"])
def test_a_plan_comes_back_as_it_was_saved(tmp_path, budget, options):
    found = plan(GRAPH, budget, shape={"n": 10}, work_limit=5000, **options)
    found.save(tmp_path / "plan.json")
    assert load_plan(tmp_path / "plan.json", GRAPH) == found
    assert load_plan(tmp_path / "plan.json", found.model).model is found.model


def test_a_version_1_file_opens():
    found = load_plan(SAMPLE, GRAPH)
    assert (found.budget, found.shape, len(found.part_schedules)) == (352, {"n": 10}, 2)
    assert found.arena.height <= 352 and 0 < found.lower_bound <= found.overhead


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_opens_as_an_editor_saves_it(tmp_path, encoding):
    text = "// tuned\n\n" + json.dumps(json.loads(SAMPLE.read_text()), indent=2, sort_keys=True)
    (tmp_path / "plan.json").write_text(text, encoding, newline="\r\n")
    assert load_plan(tmp_path / "plan.json", GRAPH) == load_plan(SAMPLE, GRAPH)


def test_a_plan_is_tied_to_its_graph():
    with pytest.raises(FileError, match="made for another graph"):
        load_plan(SAMPLE, chain(6, width="n"))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"budget": 100}, "over the budget of 100"),
        ({"shape": {"n": 11}}, "over the budget"),
        ({"schedules": [["x", "a1"], []]}, "'a1' needs 'a0'"),
        ({"arena": {"alignment": 1, "offsets": []}}, "one offset for each"),
        ({"budget": "1GiB"}, "'budget' must be a whole number"),
        ({"version": 3}, "upgrade factfold"),
    ],
)
def test_a_plan_is_checked_again(tmp_path, changes, fault):
    with pytest.raises(FileError, match=f"plan.json: .*{fault}"):
        load_plan(edited(tmp_path, **changes), GRAPH)


def test_overlapping_offsets_are_refused(tmp_path):
    rows = json.loads(SAMPLE.read_text())["arena"]["offsets"]
    arena = {"alignment": 1, "offsets": [[name, step, 0] for name, step, _ in rows]}
    with pytest.raises(FileError, match="overlap"):
        load_plan(edited(tmp_path, arena=arena), GRAPH)


@pytest.mark.parametrize("changes", [{"budget": 10**6}, {"lower_bound": 9.0}])
def test_an_edit_cannot_make_a_plan_optimal(tmp_path, changes):
    found = load_plan(edited(tmp_path, peak=1, overhead=0, **changes), GRAPH)
    assert (found.lower_bound, found.optimal) == (0, False)
    assert found.peak == load_plan(SAMPLE, GRAPH).peak


LEAVES = st.none() | st.integers() | st.floats() | st.sampled_from(["n", "a0", "loss", "", True])
KEYS = st.sampled_from(["n", "offsets", "alignment"])
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner)
)


@settings(max_examples=80)
@given(st.sampled_from(["parts", "shape", "budget", "schedules", "arena", "stop_reason"]), JSON)
def test_a_damaged_file_gives_a_file_error_or_a_valid_plan(tmp_path, key, value):
    try:
        found = load_plan(edited(tmp_path, **{key: value}), GRAPH)
    except FileError as error:
        assert "plan.json" in str(error)
    else:
        assert found.peak <= found.budget


def test_any_true_value_of_keep_order_is_saved(tmp_path):
    found = plan(chain(4), "100%", keep_order=1)
    found.save(tmp_path / "plan.json")
    assert load_plan(tmp_path / "plan.json", found.graph).keep_order is True
