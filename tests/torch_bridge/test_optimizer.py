"""An optimizer that steps inside the backward pass."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import copy

import torch
from torch import nn
from torch.export import Dim
from torch.utils.checkpoint import checkpoint

import factfold as ff
from tests.torch_bridge.support import Loss, layers, mlp, peak_of, planned, recomputed


def adam(module):
    weights, biases = ([p for p in module.parameters() if p.ndim == rank] for rank in (2, 1))
    return torch.optim.AdamW([{"params": weights}, {"params": biases, "lr": 0.1}], lr=0.01)


@pytest.mark.parametrize(
    ("rows", "budget", "options"),
    [
        (16, "100%", {}),
        (1024, "65%", {}),
        pytest.param(16, "100%", {"dynamic_shapes": ({0: Dim("n", min=2, max=32)},)}),
    ],
)
def test_it_trains_as_a_later_step_would_within_the_budget(rows, budget, options):
    module = Loss(*layers(6, 128))
    plain, x = copy.deepcopy(module), torch.randn(rows, 128)
    ours, theirs = adam(module), adam(plain)
    schedulers = [torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in (ours, theirs)]
    step = planned(module, budget, optimizer=ours, **options)
    for _ in range(3):
        step(x).backward()
        assert all(parameter.grad is None for parameter in module.parameters())
        plain(x).backward()
        theirs.step()
        theirs.zero_grad()
        for scheduler in schedulers:
            scheduler.step()
    torch.testing.assert_close(module.state_dict(), plain.state_dict())
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])
    assert peak_of(lambda: step(x).backward()) <= step.plan.peak <= step.plan.budget

    parameters = sum(parameter.nbytes for parameter in module.parameters())
    state = sum(tensor.nbytes for each in ours.state.values() for tensor in each.values())
    footprint = {"parameters": parameters, "optimizer state": state, "budget": step.plan.budget}
    assert step.plan.footprint == footprint and "optimizer state" in str(step.plan)
    assert recomputed(step) if rows > 16 else step.plan.peak < 0.75 * parameters


def test_only_a_backward_pass_through_the_step_updates_and_only_once():
    module = mlp(2)
    plain, x = copy.deepcopy(module), torch.randn(8, 16)
    ours, theirs = (torch.optim.SGD(m.layers[0].parameters(), lr=1) for m in (module, plain))
    step = planned(module, "100%", optimizer=ours)
    torch.autograd.grad(step(x), list(module.parameters()))
    module(x).backward()
    torch.testing.assert_close(module.state_dict(), plain.state_dict())
    module.zero_grad()
    for model in (step, plain):
        (model(x) + model(-x) + model.layers[0].weight.square().sum()).backward()
    theirs.step()
    torch.testing.assert_close(module.state_dict(), plain.state_dict())
    torch.testing.assert_close(module.layers[2].weight.grad, plain.layers[2].weight.grad)


def test_a_parameter_frozen_after_the_forward_pass_is_left_alone():
    module = mlp(2)
    plain, x = copy.deepcopy(module), torch.randn(8, 16)
    ours, theirs = (torch.optim.SGD(m.parameters(), lr=1) for m in (module, plain))
    for model in (planned(module, "100%", optimizer=ours), plain):
        loss = model(x)
        model.layers[2].requires_grad_(False)
        loss.backward()
    theirs.step()
    torch.testing.assert_close(module.state_dict(), plain.state_dict())


def test_a_call_whose_parameters_a_fused_update_has_changed_is_an_error():
    module, x = mlp(2), torch.randn(8, 16)
    step = planned(module, "100%", optimizer=torch.optim.SGD(module.parameters(), fused=True))
    first, second = step(x), step(-x)
    first.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.backward()


def test_checkpoints_around_two_calls_step_once_or_are_refused():
    module = layers(1)
    plain, x = copy.deepcopy(module), torch.randn(8, 16, requires_grad=True)
    ours, theirs = (torch.optim.SGD(m.parameters(), lr=1) for m in (module, plain))
    step = planned(module, "100%", optimizer=ours)

    def twice(**options):
        checkpoint(step, checkpoint(step, x, **options), **options).sum().backward()

    with pytest.raises(ff.UsageError, match="use_reentrant=False"):
        twice(use_reentrant=True)
    twice(use_reentrant=False)
    plain(plain(x)).sum().backward()
    theirs.step()
    torch.testing.assert_close(module.state_dict(), plain.state_dict())


def test_parameters_may_share_a_storage_but_not_their_elements():
    module, x = mlp(2), torch.randn(8, 16)
    plain = copy.deepcopy(module)
    nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(module.parameters()), module.parameters()
    )
    ours, theirs = (torch.optim.SGD(m.parameters(), lr=1) for m in (module, plain))
    step = planned(module, "100%", optimizer=ours)
    for model in (step, plain):
        model(x).backward()
    theirs.step()
    torch.testing.assert_close(module.state_dict(), plain.state_dict())

    with pytest.raises(ff.UsageError, match="shares memory"):
        step(module.layers[2].weight.data[8:])
    module.layers[2].weight.data = module.layers[0].weight.data.T
    with pytest.raises(ff.UsageError, match="shares memory"):
        step(x)


def test_optimizers_that_cannot_step_there_are_refused():
    module, x = mlp(1), torch.randn(8, 16)
    with pytest.raises(ff.UsageError, match="must be a torch"):
        planned(module, "100%", optimizer=torch.optim.SGD)
    with pytest.raises(ff.UsageError, match="all the gradients at once"):
        planned(module, "100%", optimizer=torch.optim.LBFGS(module.parameters()))
    with pytest.raises(ff.UsageError, match="holds none of the parameters"):
        planned(module, "100%", optimizer=adam(nn.Linear(2, 2)))(x)
    with torch.autocast("cpu", torch.float16), pytest.raises(ff.UsageError, match="GradScaler"):
        planned(module, "100%", optimizer=adam(module))(x)
