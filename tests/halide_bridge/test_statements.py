"""The check on what Halide prints for pipelines that use its features one at a time."""

import pytest

import factfold as ff

pipelines = pytest.importorskip("benchmarks.halide_pipelines", exc_type=ImportError)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(pipelines.PIPELINES)[::3])
def test_every_access_is_proved_unless_it_rests_on_what_is_not_modelled(name, tmp_path):
    for path in pipelines.write_statements(tmp_path, [name]):
        report = ff.check_statement(path)
        assert report.counts["proved"] >= 4
        assert report.status == ("unknown" if name in ("resized", "warped") else "proved")
