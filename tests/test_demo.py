import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import factfold as ff
from factfold.demo import program, run_demo, stages

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train_mlp.py"))


def test_every_stage_of_the_demo_does_something():
    report = run_demo()
    data = json.loads(json.dumps(report.as_dict()))
    _, specialize, alias, parts, plan, ran, tree, tile = data["stages"].values()
    assert "rows == 1" in specialize["before"] and "rows == 1" not in specialize["after"]
    assert "% 256" in specialize["after"] and "select" not in specialize["after"]
    assert alias["overlaps"] == {"value0 and gate0": "disjoint", "value0 and z0": "overlap"}
    assert alias["rewrites"] == {"made pure": 1, "merged": 4}
    assert list(parts) == ["forward", "backward", "update"]
    assert plan["repeats"] and set(plan["repeats"]) <= set(parts["forward"])
    assert 0 < data["peak_after"] <= plan["budget"] < data["peak_before"]
    assert ran["losses"] == sorted(ran["losses"], reverse=True)
    assert len(tree["branches"]) > 1 and set(tree["obligations"].values()) == {"proved"}
    assert tile["tiles"] and 0 < tile["measured_peak"] <= tile["budget"] < tile["untiled_peak"]
    assert data["results_equal"] is True and "The results equal" in str(report)


def test_the_demo_notices_a_wrong_result(monkeypatch):
    def nudged(*arguments, **options):
        *right, last = ff.run(*arguments, **options)
        return [*right, np.nextafter(last, 9)]

    monkeypatch.setattr(stages, "run", nudged)
    report = run_demo()
    assert not report.results_equal and "DIFFER" in str(report)


def test_the_example_trains_until_its_loss_has_fallen(capsys):
    EXAMPLE["main"]()
    printed = capsys.readouterr().out
    first, *_, last = map(float, re.findall(r"loss (\S+?),?\s", printed))
    assert first > 0.5 and last < 0.02 and " 0 repeats" not in printed


@pytest.mark.parametrize(
    ("graph", "inputs", "prefixes", "step", "tolerance"),
    [
        (EXAMPLE["training_step"]()[0], EXAMPLE["spirals"](), ("d_", ""), 1e-6, 1e-5),
        (program.training_step().graph, program.batch_of(16), ("grad", "w"), 1e-3, 1e-2),
    ],
    ids=["example", "demo"],
)
def test_the_gradients_match_finite_differences(graph, inputs, prefixes, step, tolerance):
    gradient_prefix, parameter_prefix = prefixes
    results = zip(graph.outputs, ff.run(graph, inputs), strict=True)
    gradients = {
        parameter_prefix + value.name.removeprefix(gradient_prefix): array
        for value, array in results
        if value.name.startswith(gradient_prefix)
    }
    assert len(gradients) >= 4
    for name, gradient in gradients.items():
        direction, losses = gradient / np.linalg.norm(gradient), []
        for shift in (-step, step):
            state = graph.initial_state()
            state[name] += shift * direction
            losses.append(ff.run(graph, inputs, state=state)[0])
        slope = (losses[1] - losses[0]) / (2 * step)
        assert slope == pytest.approx(np.linalg.norm(gradient), rel=tolerance), name
