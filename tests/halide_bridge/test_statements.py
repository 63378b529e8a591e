"""The check on what Halide prints for pipelines that use its features one at a time."""

import pytest

import factfold as ff

pipelines = pytest.importorskip("benchmarks.halide_pipelines", exc_type=ImportError)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(pipelines.PIPELINES)[::3])
def test_every_access_is_proved_unless_floats_decide_it(name, tmp_path):
    for path in pipelines.write_statements(tmp_path, [name]):
        report = ff.check_statement(path)
        assert report.accesses and all(a or "floats" in a.reason for a in report.accesses)
