"""Training steps whose peak is set by a few large tensors, and the usual remedy written by hand."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from benchmarks.models import TokenLoss, Workload

CHUNKS, IGNORED = 16, -100


def _llama(vocabulary: int, attention: str, seq: int = 2048) -> Workload:
    torch.manual_seed(0)
    config = hf.LlamaConfig(
        num_hidden_layers=4, hidden_size=256, intermediate_size=1024, num_attention_heads=8,
        num_key_value_heads=8, vocab_size=vocabulary, use_cache=False,
        attn_implementation=attention,
    )  # fmt: skip
    net = hf.LlamaForCausalLM(config)
    inputs = torch.randint(vocabulary, (1, seq)), torch.randint(vocabulary, (1, seq))
    return Workload(TokenLoss(net).train(), inputs, tuple(net.model.layers))


def vocabulary() -> Workload:
    """One logits tensor takes 250 MiB, and all the gradients 79 MiB."""
    return _llama(32_000, "sdpa")


def attention() -> Workload:
    """One tensor of attention scores takes 128 MiB, and all the gradients 18 MiB."""
    return _llama(1024, "eager")


class NextTokenLoss(nn.Module):
    """A stock language model's own loss, without its logits."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        return self.net(input_ids=tokens, labels=labels).loss


def distilgpt2(lora: bool = False) -> Workload:
    """Its architecture with random weights and no dropout, at 2 x 512 tokens."""
    torch.manual_seed(0)
    config = hf.GPT2Config(n_layer=6, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    net = hf.GPT2LMHeadModel(config)
    if lora:
        import peft

        adapters = peft.LoraConfig(
            target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
        )
        peft.inject_adapter_in_model(adapters, net)
    tokens = torch.randint(config.vocab_size, (2, 512))
    return Workload(NextTokenLoss(net).train(), (tokens, tokens.clone()), tuple(net.transformer.h))


Head = Callable[[Tensor, Tensor, Tensor], Tensor]
"""The mean cross-entropy, from the hidden states, the output head's weight and the labels."""


class WithHead(nn.Module):
    """A language model's loss, with the output head and the cross-entropy written another way."""

    def __init__(self, workload: Workload, head: Head) -> None:
        super().__init__()
        self.net, self.head = workload.module.net, head
        self.shifts = isinstance(workload.module, NextTokenLoss)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        hidden = self.net.base_model(tokens).last_hidden_state
        if self.shifts:
            labels = F.pad(labels[:, 1:], (0, 1), value=IGNORED)
        return self.head(hidden.flatten(0, 1), self.net.lm_head.weight, labels.flatten())


def plain_head(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight), labels, reduction=reduction)


def chunked_head(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """The hand recipe: each chunk's logits are recomputed in the backward pass."""
    pairs = zip(hidden.chunk(CHUNKS), labels.chunk(CHUNKS), strict=True)
    parts = (checkpoint(plain_head, x, weight, y, "sum", use_reentrant=False) for x, y in pairs)
    return sum(parts) / (labels != IGNORED).sum()
