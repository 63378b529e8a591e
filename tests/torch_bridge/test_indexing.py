import pytest

torch = pytest.importorskip("torch")
bridge = pytest.importorskip("factfold.torch")


@pytest.mark.slow
def test_the_switch_saves_divisions_and_restores_everything():
    from torch._inductor import config

    from benchmarks.inductor import SizeVarAllocator, by_inductor, read_rows

    def state():
        return SizeVarAllocator._simplify_with_ranges, config.fx_graph_cache

    before, rows = state(), list(read_rows())[:20]
    with pytest.raises(KeyError), bridge.simplify_indexing() as report:
        with bridge.simplify_indexing():
            pass
        assert state()[0] is not before[0] and not config.fx_graph_cache
        results = [by_inductor(row) for row in rows]
        raise KeyError
    assert state() == before and 0 < report.divisions_after < report.divisions_before
    theirs = [by_inductor(row) for row in rows]
    assert report.changes == [(a, b) for a, b in zip(theirs, results, strict=True) if a != b]


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_shuffle_equals_eager(dynamic):
    from benchmarks.inductor import shuffled_patches

    torch.compiler.reset()
    with bridge.simplify_indexing() as report:
        compiled = torch.compile(shuffled_patches, dynamic=dynamic)
        for x in (torch.randn(2, 12, 14, 21), torch.randn(2, 12, 21, 28))[: 1 + dynamic]:
            assert torch.equal(compiled(x), shuffled_patches(x))
    assert report.changes


def test_a_size_through_a_square_root_is_imported():
    import factfold as ff

    class Square(torch.nn.Module):
        def forward(self, x):
            return x.new_ones(torch.sym_int(x.shape[0] ** 0.5) + (1 << x.shape[1])) * x.sum()

    shapes = {"x": {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}}
    program = torch.export.export(Square(), (torch.ones(17, 3),), dynamic_shapes=shapes)
    graph = bridge.import_graph(program)
    (size,) = graph.outputs[0].type.shape
    names = [next(iter(ff.free_variables(extent))) for extent in graph.inputs[0].type.shape]
    assert ff.evaluate(size, dict(zip(names, (50, 4), strict=True))) == 7 + 16
