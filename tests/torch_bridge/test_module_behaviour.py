"""A compiled step behaves as the plain module does."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import copy
import logging
import pickle
import warnings

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import factfold.torch
from tests.torch_bridge.support import (
    EFFORT,
    Formula,
    Loss,
    assert_budget_holds,
    assert_identical,
    batch,
    mlp,
    peak_of,
    planned,
    stack,
    state_after_step,
    with_twin,
)


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


def test_training_with_accumulation_frozen_and_unused_parameters():
    module = mlp()
    module.layers[0].requires_grad_(False)
    module.unused = nn.Linear(2, 2)
    step, plain = with_twin(module, "70%")
    batches = [batch() for _ in range(4)]
    for model in (step, plain):
        optimizer = torch.optim.AdamW(model.parameters())
        for pair in (batches[:2], batches[2:]):
            optimizer.zero_grad()
            for x in pair:
                (model(x) / 2).backward()
            optimizer.step()
    assert_identical(gradients(step), gradients(plain))
    assert_identical(step.state_dict(), plain.state_dict())
    assert module.unused.weight.grad is None
    assert peak_of(lambda: (step(x) / 2).backward()) <= step.plan.peak  # Onto old gradients.
    step.zero_grad()
    assert_budget_holds(step, lambda: step(x).backward())


def test_names_state_and_attributes_are_those_of_the_module():
    module = Loss(nn.Linear(16, 16), nn.BatchNorm1d(16))
    step = planned(module, "1MiB")
    assert list(dict(step.named_parameters())) == list(dict(module.named_parameters()))
    other = Loss(nn.Linear(16, 16), nn.BatchNorm1d(16))
    step.load_state_dict(other.state_dict())
    assert_identical(module.state_dict(), other.state_dict())
    parent = nn.Sequential(step)
    parent.load_state_dict(nn.Sequential(other).state_dict())
    step.temperature = 2
    assert (module.temperature, step.layers, step.original) == (2, module.layers, module)
    assert not parent.eval()[0].training and not module.training
    assert step.double() is step and module.layers[1].running_mean.dtype == torch.float64
    for twin in (copy.deepcopy(step), pickle.loads(pickle.dumps(step))):
        assert twin.original is not module
        assert_identical(twin.state_dict(), step.state_dict())


def test_eval_mode_no_grad_and_changed_attributes():
    step, plain = with_twin(Loss(*stack(nn.GELU, nn.Dropout, depth=3)), "80%")
    x = batch(1024)
    assert_identical(state_after_step(step, x), state_after_step(plain, x))
    step.layers[2].p = plain.layers[2].p = 0.1
    assert_identical(state_after_step(step, x), state_after_step(plain, x))
    assert_identical(state_after_step(step.eval(), x), state_after_step(plain.eval(), x))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_identical(step(x), plain(x))
            assert not step(x).requires_grad
            assert_budget_holds(step, lambda: step(x))


def test_a_hook_added_later_runs():
    step, x = planned(mlp(depth=1), "1MiB"), batch()
    assert step(x) > 0
    step.layers[1].register_forward_hook(lambda _module, _inputs, output: output * 0)
    assert step(x) == 0


def test_autocast():
    step, plain = with_twin(mlp(), "80%")
    x = batch()

    def train(model):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = model(x)
        loss.backward()
        return loss, gradients(model)

    assert_identical(train(step), train(plain))
    step.zero_grad()
    assert_budget_holds(step, lambda: train(step))


def test_structured_outputs_keywords_and_inputs_that_require_gradients():
    def forward(self, x, *, scale, shift=None):
        h = self.body(x * scale + shift["by"])
        extra = self.extra(h)
        return {"h": h, "views": (h[0], x.t()), "extra": extra, "best": h.argmax(), "rows": len(x)}

    module = Formula(forward, body=nn.Sequential(*stack(nn.GELU)), extra=nn.Linear(16, 2))
    step, plain = with_twin(module, "80%")
    x, by = batch().requires_grad_(), torch.randn(16, requires_grad=True)
    found = []
    for model in (step, plain):
        x.grad = by.grad = None
        out = model(x, scale=0.5, shift={"by": by})
        assert out["views"][0].data_ptr() == out["h"].data_ptr()
        (out["h"].t().sum(0).square().sum() + sum(view.sum() for view in out["views"])).backward()
        found.append((out, x.grad, by.grad, gradients(model)))
    torch.testing.assert_close(*found)
    assert module.extra.weight.grad is None


def test_a_tensor_output_and_its_tangent_are_within_the_budget():
    step, x = planned(nn.Sequential(*stack(nn.GELU)), "70%"), batch()

    def train():
        y = step(x)
        y.sum().backward()

    step.prepare(x)
    assert_budget_holds(step, train)


def test_gradients_that_autograd_would_copy_are_planned():
    def forward(self, x):
        return (x * (self.a + self.b) * self.transposed).sum() + self.summed.sum()

    tensors = {name: torch.randn(64, 64) for name in ("a", "b", "summed")}
    tensors["transposed"] = torch.randn(64, 64).t()
    module = Formula(forward, **{name: nn.Parameter(t) for name, t in tensors.items()})
    step, plain = with_twin(module, "100%")
    x = torch.randn(64, 64)
    step.prepare(x)
    assert_budget_holds(step, lambda: step(x).backward())
    assert_identical(gradients(step), state_after_step(plain, x)[1])
    assert len({gradient.data_ptr() for gradient in gradients(step)}) == 4


def test_writes_to_inputs_and_outputs():
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(16, 16))
    step, plain = with_twin(module, "1MiB")
    x, found = torch.randn(2, 4, 16, requires_grad=True), []
    for model in (step, plain):
        written = x * 2
        model(written).relu_().sum().backward()
        found.append((written, x.grad, gradients(model)))
        x.grad = None
    assert_identical(*found)
    output = step(x * 2)
    with torch.no_grad():
        module[1].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_new_shapes_are_planned_anew_from_one_symbolic_capture():
    step, plain = with_twin(mlp(), 100_000)
    captures = set()
    for rows in (64, 256, 300, 20, 256):
        x = batch(rows)
        assert_identical(state_after_step(step, x), state_after_step(plain, x))
        assert (step.plan.overhead > 0) == (rows > 64)
        step.zero_grad()
        assert_budget_holds(step, lambda x=x: step(x).backward())
        captures.add(step._entry.capture((x,), {}).capture)
    assert len(captures) == 2


@pytest.mark.slow
def test_many_steps_of_one_class_leave_dynamo_alone():
    settings = torch._dynamo.config.get_config_copy()
    graphs = []
    theirs = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    theirs(torch.ones(1))
    module, x = Loss(), batch().requires_grad_()
    for budget in range(100_000, 100_010):
        step = planned(module, budget)
        step(x).backward()
        assert step.plan.budget == budget
    theirs(torch.ones(1))
    assert len(graphs) == 1
    assert torch._dynamo.config.get_config_copy() == settings


def test_a_dispatch_mode_sees_the_planned_step():
    step, x = planned(mlp(), "60%"), batch()
    with FlopCounterMode(display=False) as counter:
        step(x).backward()
    assert step.plan.recomputed_flops > 0
    assert counter.get_total_flops() == step.plan.flops + step.plan.recomputed_flops
    step.zero_grad()
    assert_budget_holds(step, lambda: step(x).backward())


def test_backend_for_torch_compile():
    module, backend = mlp(), factfold.torch.backend("70%", **EFFORT)
    plain = copy.deepcopy(module)
    step = torch.compile(module, backend=backend, fullgraph=True, isolate_recompiles=True)
    for x in (batch(), batch(300)):
        assert_identical(state_after_step(step, x), state_after_step(plain, x))
        step.zero_grad()
        assert_budget_holds(backend, lambda x=x: step(x).backward())


def test_logging_and_warnings_do_not_break_the_graph():
    logger = logging.getLogger(__name__)

    def forward(self, x):
        logger.info("a batch of %d", len(x))
        logging.debug("through the root logger")
        warnings.warn("an old way", FutureWarning, stacklevel=1)
        return self.body(x)

    step, plain = with_twin(Formula(forward, body=mlp()), "80%")
    x = batch()
    with pytest.warns(FutureWarning):
        expected = state_after_step(plain, x)
    torch.testing.assert_close(state_after_step(step, x), expected)
    assert not torch._dynamo.config.ignore_logging_functions
