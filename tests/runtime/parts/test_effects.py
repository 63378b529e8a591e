import numpy as np
import pytest

import factfold as ff


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"budget": 1000}])
def test_parts_keep_writes_and_side_effects(options):
    b = ff.GraphBuilder()
    b.call("log", b.input("x", [2], "int64") * 3)
    b.input("steps", [1], "int64")[0].add_(1)

    kept = b.persistent("kept", [0], "int64")
    b.loop(2, [], lambda _: b.apply_all("add_", kept, right=5)[:0])
    y = (b.full([2], 1, "int64") + 1).named("y")
    log, steps = [], np.array([0])
    graph, functions = b.build(y, (y * 2).named("z")), {"log": log.append}
    parts = ff.compile_multi_part(graph, [["y"], ["z"]], functions=functions, **options)
    parts.run({"x": [1, 2], "steps": steps})
    assert [each.tolist() for each in (*log, steps, parts.state["kept"])] == [[3, 6], [1], [10]]


def test_running_all_parts_is_refused_beforehand_if_the_outputs_cannot_be_held():
    b, seen = ff.GraphBuilder(), []
    x = b.input("x", [1000])
    outputs = [x + i for i in (1, 2, 3)]
    wanted = [[(value, seen.append)] for value in outputs]
    parts = ff.compile_multi_part(b.build(*outputs), wanted, budget=4000, work_limit=100)
    with pytest.raises(ff.NotFoundError, match="every part's outputs"):
        parts.run({"x": np.ones(1000, "float32")})
    assert not seen
    assert parts[0]({"x": np.ones(1000, "float32")})[0][0] == 2


def test_running_all_parts_plans_for_the_held_outputs():
    b = ff.GraphBuilder()
    x = b.input("x", [1000])
    first, y = x + 1, x.exp()
    second = (y * (y * 2 * 3).sum()).sum()
    parts = ff.compile_multi_part(b.build(first, second), [[first], [second]], budget=12_100)
    results = parts.run({"x": np.ones(1000, "float32")})
    assert parts.measured_peak <= 12_100 < parts.plan.peak + 4000 and results[0][0][0] == 2

    graph, wish = b.build(first, second), {"keep": iter([y])}
    parts = ff.compile_multi_part(graph, [[first], [second]], budget=12_100, **wish)
    with pytest.raises(ff.NotFoundError, match="keep"):  # The second search has the wish too.
        parts.run({"x": np.ones(1000, "float32")})
