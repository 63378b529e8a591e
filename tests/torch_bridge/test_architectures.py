"""On many kinds of model, the budget holds, the prediction is right and nothing changes."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.torch_bridge.support import (
    Formula,
    Loss,
    assert_budget_holds,
    batch,
    peak_of,
    recomputed,
    stack,
    state_after_step,
    with_twin,
)


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
    return Loss(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)), torch.randn(4, 32, 16)


def vision_transformer():
    def forward(self, images):
        patches = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(images), -1, -1), patches], dim=1)
        return self.blocks(x)[:, 0].square().mean()

    options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
    blocks = nn.Sequential(*(nn.TransformerEncoderLayer(16, 2, 32, **options) for _ in range(2)))
    token = nn.Parameter(torch.randn(1, 1, 16))
    model = Formula(forward, patches=nn.Conv2d(3, 16, 2, 2), token=token, blocks=blocks)
    return model, torch.randn(4, 3, 16, 16)


def recurrent_cells():
    def forward(self, sequence):
        h = c = g = sequence.new_zeros(sequence.shape[1:])
        for x in sequence:
            h, c = self.lstm(x, (h, c))
            g = self.gru(h, g)
        return g.square().mean()

    model = Formula(forward, lstm=nn.LSTMCell(8, 8), gru=nn.GRUCell(8, 8))
    return model, torch.randn(3, 256, 8)


def recurrent_layers():
    def forward(self, x):
        return self.head(self.lstm(x)[0])

    lstm = nn.LSTM(16, 16, num_layers=2, dropout=0.3)
    return Formula(forward, lstm=lstm, head=Loss(*stack(nn.GELU))), torch.randn(2, 256, 16)


def convolutions():
    def block():
        return nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)

    model = Loss(*(layer for _ in range(4) for layer in block()), nn.MaxPool2d(2))
    images = torch.randn(4, 4, 32, 32)
    return model.to(memory_format=torch.channels_last), images.to(memory_format=torch.channels_last)


def tied_embedding():
    def forward(self, tokens):
        logits = self.head(self.body(self.embedding(tokens)))
        return nn.functional.cross_entropy(logits, tokens)

    embedding, head = nn.Embedding(20, 16), nn.Linear(16, 20)
    head.weight = embedding.weight
    body = nn.Sequential(*stack(nn.SiLU))
    return Formula(forward, embedding=embedding, body=body, head=head), torch.randint(20, (512,))


def already_checkpointed():
    def forward(self, x):
        y = checkpoint(self.body, x, use_reentrant=False)
        return nn.functional.mse_loss(y, x * torch.tensor(2.0))

    return Formula(forward, body=nn.Sequential(*stack(nn.GELU))), batch()


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        encoder,
        vision_transformer,
        recurrent_cells,
        recurrent_layers,
        convolutions,
        tied_embedding,
        already_checkpointed,
    ],
)
def test_step_fits_and_matches_eager(build):
    module, x = build()
    step, plain = with_twin(module, "75%")
    torch.testing.assert_close(state_after_step(step, x), state_after_step(plain, x))
    assert recomputed(step)
    step.zero_grad()
    assert_budget_holds(step, lambda: step(x).backward())


class NoisyGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x * 2

    @staticmethod
    def backward(_, gradient):
        return gradient + torch.rand_like(gradient)


def bags():
    def forward(self, indices):
        return sum(bag(indices, torch.arange(0, 400, 4)).sin().sum() for bag in self.bags)

    modules = nn.ModuleList(nn.EmbeddingBag(50, 16, mode=mode) for mode in ("sum", "max"))
    return Formula(forward, bags=modules), torch.randint(50, (400,))


def linear_algebra():
    def forward(self, x):
        y = self.linear(x)
        return torch.linalg.cholesky(y.T @ y).sum() + torch.fft.rfft(y).abs().mean()

    return Formula(forward, linear=nn.Linear(16, 16)), batch()


def random_backward():
    def forward(self, x):
        return NoisyGradient.apply(nn.functional.dropout(self.linear(x))).sin().sum()

    return Formula(forward, linear=nn.Linear(16, 16)), batch()


@pytest.mark.parametrize("build", [bags, linear_algebra, random_backward])
def test_kernels_that_differ_from_their_trace_are_predicted(build):
    module, x = build()
    step, plain = with_twin(module, "100%")
    torch.testing.assert_close(state_after_step(step, x), state_after_step(plain, x))
    step.zero_grad()
    assert_budget_holds(step, lambda: step(x).backward())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gpt2"])  # GPT-2 logs a warning as it finds its loss.
def test_language_model_with_keywords_and_a_structured_output(family):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    config = transformers.AutoConfig.for_model(
        family,
        num_hidden_layers=2,
        hidden_size=16,
        intermediate_size=32,
        num_attention_heads=2,
        vocab_size=32,
        use_cache=False,
    )
    step, plain = with_twin(transformers.AutoModelForCausalLM.from_config(config), "70%")
    tokens = torch.randint(32, (4, 64))
    outputs = []

    def train(model):
        torch.manual_seed(1)
        outputs.append(model(input_ids=tokens, labels=tokens))
        outputs[-1].loss.backward()

    step.prepare(input_ids=tokens, labels=tokens)
    assert peak_of(lambda: train(step)) <= step.plan.peak <= step.plan.budget
    train(plain)
    assert type(outputs[0]) is type(outputs[1])
    torch.testing.assert_close(*map(dict, outputs))
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (step, plain)))
