"""Training steps whose peak is set by a few large tensors, and the usual remedy written by hand."""

from __future__ import annotations

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from benchmarks.models import TokenLoss, Workload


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


def chunked_loss(workload: Workload, tokens: Tensor, labels: Tensor, chunks: int = 16) -> Tensor:
    """The loss with the output head recomputed chunk by chunk. Use with ``checkpoint_blocks``."""
    net = workload.module.net

    def piece(hidden: Tensor, wanted: Tensor) -> Tensor:
        return F.cross_entropy(net.lm_head(hidden), wanted, reduction="sum")

    hidden = net.model(tokens).last_hidden_state.flatten(0, 1)
    pairs = zip(hidden.chunk(chunks), labels.flatten().chunk(chunks), strict=True)
    return sum(checkpoint(piece, *pair, use_reentrant=False) for pair in pairs) / labels.numel()
