"""What differs on CUDA, as far as fake tensors and a stand-in allocator can show it."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import itertools
from collections import Counter

import torch
from torch import nn

import factfold as ff
import factfold.torch
from factfold.ir import known, tensor_type
from factfold.torch import CaptureError, measuring, passes
from factfold.torch.devices import check_devices, kernel_settings
from factfold.torch.measurement_files import Measurement
from factfold.torch.ranges.workspaces import bound_memory
from tests.torch_bridge.support import planned

HEADS = [2, 4, 32, 8]


def cuda_graph(name, shapes, attributes, device="cuda:0"):
    """A graph of one operator on tensors of a device that need not exist."""
    b = ff.GraphBuilder()
    kinds = (tensor_type(shape, "float32").on(device) for shape in shapes)
    inputs = [b.typed_input(f"x{n}", kind) for n, kind in enumerate(kinds)]
    with b.options(device=device):
        results = b.apply(name, *inputs, **attributes)
    return b.build(results)


@pytest.fixture
def kernel(monkeypatch):
    """Lets a test say what each kernel returns and allocates."""
    monkeypatch.setattr(measuring, "_measured", {})
    return lambda run: monkeypatch.setattr(
        measuring._Prober, "largest", lambda _, *args: run(*args)
    )


def test_results_that_a_kernel_leaves_on_the_host_stay_there(kernel):
    name = "aten._scaled_dot_product_efficient_attention.default"
    b = ff.GraphBuilder()
    q = b.typed_input("q", tensor_type(HEADS, "float32").on("cuda:0"))
    with b.options(device="cuda:0"):
        seed = b.apply(name, q, q, q, attn_bias=None, compute_log_sumexp=True, dropout_p=0.1)[2]
        graph = b.build(b.apply("aten.clone.default", seed))
    devices = []

    def run(node, types):
        devices.append([kind.device for kind in types.values()])
        kinds = [value.type for value in node.outputs]
        return Measurement([kind if kind.shape else kind.on("cpu") for kind in kinds], 0, 0)

    kernel(run)
    measuring.Meter(graph).memory()
    assert seed.type.device == "cuda:0" and devices[-1] == ["cpu"]


def test_rounding_is_exact_over_a_range(kernel):
    def rounded(size):
        return -(-size // 512) * 512

    def run(node, _):
        kind = node.outputs[0].type
        size = known(kind.nbytes)
        return Measurement([kind], rounded(size) + rounded(3 * size), 2)

    kernel(run)
    graph = cuda_graph("aten.exp.default", [[ff.var("n", "int64")]], {})
    samples = [{"n": 128 * k} for k in (1, 5, 40)]  # Nothing is rounded at these.
    node = measuring.with_measurements(graph, bound_memory(graph, samples, None, None)).nodes[-1]
    for n in range(1, 5000, 37):
        assert ff.evaluate(node.outputs[0].type.storage_bytes, {"n": n}) == rounded(4 * n)
        assert ff.evaluate(node.workspace, {"n": n}) >= rounded(12 * n)


def test_each_scalar_of_the_loss_takes_a_block():
    graph = cuda_graph("aten.mul.Tensor", [[], []], {})
    step = passes.split_at_backward(graph, 0, ["x1"])
    assert known(step.value(passes.SCALARS).type.nbytes) == 4 * 512


def test_what_a_library_keeps_is_counted_apart(monkeypatch):
    events = itertools.chain([[8 << 20, 512, -512]], itertools.repeat([512, -512]))
    monkeypatch.setattr(measuring, "allocations_during", lambda run, _: next(events))
    monkeypatch.setattr(measuring, "library_bytes", Counter())
    assert measuring._measure(list, torch.device("cuda:0")).peak == 512
    assert measuring.library_bytes == {"cuda:0": 8 << 20}


def test_the_autotuner_is_warned_of_and_other_devices_are_refused(monkeypatch):
    options = {"bias": None, "stride": [1], "padding": [0], "dilation": [1], "transposed": False}
    options |= {"output_padding": [0], "groups": 1}
    graph = cuda_graph("aten.convolution.default", [[2, 3, 9], [3, 3, 3]], options)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with pytest.warns(UserWarning, match="cudnn.benchmark"):
        check_devices(graph.nodes[-1:])
    with pytest.raises(CaptureError, match="runs on meta, whose memory cannot be measured"):
        planned(nn.Linear(2, 2, device="meta"), "1MiB")(torch.ones(2, device="meta"))


def test_precision_chooses_kernels():
    matmul, before = torch.backends.cuda.matmul, kernel_settings()
    precision, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    after, matmul.fp32_precision = kernel_settings(), precision
    assert after != before
