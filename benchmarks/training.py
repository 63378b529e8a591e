"""Train stock Hugging Face models under a budget: ``python -m benchmarks.training``.

The parts are ``architectures`` (beside each model's own checkpointing), ``lengths`` (planning over
batches of random length) and ``cache`` (a pretrained model's first call, which it downloads).
"""

import argparse
import copy
import multiprocessing
import random
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
import transformers as hf

import factfold.torch
from benchmarks.measure_peak import peak_bytes
from benchmarks.pytorch import FlopCount
from benchmarks.tables import Target, print_table, print_targets
from factfold.solver import BudgetError

BATCH, LENGTH, VOCABULARY, WIDTH, LAYERS, HEADS = 4, 128, 1000, 128, 4, 4
PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = _SIZES | _TOKENS | {"intermediate_size": 3 * WIDTH, "num_key_value_heads": 2}
_BOTH = _TOKENS | {"d_model": WIDTH, "decoder_start_token_id": 1}
_HALVES = {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {
        "layers": LAYERS // 2,
        "attention_heads": HEADS,
        "ffn_dim": 4 * WIDTH,
    }.items()
}
_CAUSAL, _SEQ2SEQ = hf.AutoModelForCausalLM, hf.AutoModelForSeq2SeqLM
ARCHITECTURES: dict[str, tuple[Any, dict[str, Any]]] = {
    "llama": (_CAUSAL, _DECODER),
    "qwen2": (_CAUSAL, _DECODER),
    "phi3": (_CAUSAL, _DECODER),
    "opt": (_CAUSAL, _SIZES | _TOKENS | {"ffn_dim": 4 * WIDTH, "word_embed_proj_dim": WIDTH}),
    "mixtral": (_CAUSAL, _DECODER | {"num_local_experts": 4, "intermediate_size": 2 * WIDTH}),
    "bart": (_SEQ2SEQ, _BOTH | _HALVES),
    "whisper": (hf.AutoModelForSpeechSeq2Seq, _BOTH | _HALVES | {"max_source_positions": 200}),
    "t5": (_SEQ2SEQ, _BOTH | {"num_layers": 2, "num_heads": HEADS, "d_kv": 32, "d_ff": 4 * WIDTH}),
    "vit": (
        hf.AutoModelForImageClassification,
        _SIZES | {"intermediate_size": 4 * WIDTH, "image_size": 112, "patch_size": 8},
    ),
    "swin": (
        hf.AutoModelForImageClassification,
        {"embed_dim": 48, "depths": [2, 2], "num_heads": [3, 6], "image_size": 112},
    ),
}


def build(name: str) -> Any:
    torch.manual_seed(0)
    auto, sizes = ARCHITECTURES[name]
    return auto.from_config(hf.AutoConfig.for_model(name, **sizes)).train()


def text_batch(length: int = LENGTH) -> dict[str, torch.Tensor]:
    """Tokens as a collator gives them: the first row is padded."""
    ids = torch.randint(3, VOCABULARY, (BATCH, length))
    ids[0, length * 3 // 4 :] = 0
    labels = ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


def batch_for(model: Any) -> dict[str, torch.Tensor]:
    if model.main_input_name == "pixel_values":
        return {
            "pixel_values": torch.randn(BATCH, 3, 112, 112),
            "labels": torch.randint(2, (BATCH,)),
        }
    if model.main_input_name == "input_features":
        return {"input_features": torch.randn(BATCH, 80, 400), "labels": text_batch(64)["labels"]}
    return text_batch()


class Run(NamedTuple):
    peak: int
    flops: int
    gradients: torch.Tensor


def measure(model: Any, batch: dict[str, torch.Tensor]) -> Run:
    def step() -> None:
        torch.manual_seed(1)
        model(**batch).loss.backward()

    with FlopCount() as counter:
        step()
    gradients = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    model.zero_grad()
    return Run(peak_bytes(step), counter.total, gradients)


def architectures(names: list[str]) -> Iterator[Target]:
    rows, wins, errors = [], 0, []
    for name in names:
        model = build(name)
        batch, checkpointed = batch_for(model), copy.deepcopy(model)
        checkpointed.gradient_checkpointing_enable()
        eager, theirs = measure(copy.deepcopy(model), batch), measure(checkpointed, batch)
        row = [name, f"{theirs.peak / eager.peak:.3f}", f"{theirs.flops / eager.flops - 1:.1%}"]
        try:
            ours = measure(factfold.torch.enable(model, theirs.peak, outputs=["loss"]), batch)
        except BudgetError:
            rows.append([*row, "no plan", "", ""])
            continue
        wins += ours.peak <= theirs.peak and ours.flops < theirs.flops
        errors.append((ours.gradients - eager.gradients).abs().max() / eager.gradients.abs().max())
        tiled = "yes" if factfold.torch.step_of(model).plan.plan.tiled_regions else "no"
        extra = f"{ours.flops / eager.flops - 1:.1%}"
        rows.append([*row, f"{ours.peak / eager.peak:.3f}", extra, tiled])
    header = [
        "Model",
        "Checkpointing's peak",
        "Extra FLOPs",
        "Planned peak",
        "Extra FLOPs",
        "Tiled",
    ]
    print_table("True peaks, as shares of eager's", header, rows)
    target = "Within checkpointing's peak, with fewer extra FLOPs"
    yield target, f"{wins} of {len(names)}", wins == len(names)
    worst = max(errors, default=float("inf"))
    yield "Gradients within 1e-4 of eager's largest", f"{worst:.1e}", bool(worst <= 1e-4)


def lengths() -> Iterator[Target]:
    """Time `prepare`, which traces and plans. Nothing in the process is cold but this step."""
    model, drawn = build("llama"), random.Random(0)
    budget = peak_bytes(lambda: model(**text_batch(256)).loss.backward()) * 2 // 5
    factfold.torch.compile(build("qwen2"), "70%").prepare(**text_batch())
    step, seconds, overheads, over = (
        factfold.torch.compile(model, budget, outputs=["loss"]),
        [],
        [],
        0,
    )
    batches = [text_batch(drawn.randint(16, 256)) for _ in range(50)]
    for batch in batches:
        start = time.perf_counter()
        overheads.append(step.prepare(**batch).overhead)
        seconds.append(time.perf_counter() - start)
    for batch in batches:
        model.zero_grad()
        over += peak_bytes(lambda batch=batch: step(**batch).loss.backward()) > budget
    alone = [step.frontier(**batch, budgets=[budget])[0].overhead for batch in batches[-8:]]
    first, second, *rest = seconds
    measured = f"{sum(rest):.1f} s, against {first:.1f} s (the second: {second:.1f} s)"
    yield "Shapes 3 to 50 are planned in the time of the first", measured, sum(rest) <= first
    yield "Every true peak within the budget", f"{50 - over} of 50", not over
    means = f"{sum(overheads[-8:]) / 8:.1%} and {sum(alone) / 8:.1%}"
    yield "Mean extra compute of the last 8, and of each planned alone", means, None


def first_call(folder: str) -> float:
    torch.set_num_threads(1)
    model = hf.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32).train()
    ids = torch.randint(model.config.vocab_size, (1, 512))
    step = factfold.torch.compile(model, "850MiB", outputs=["loss"], cache=folder)
    start = time.perf_counter()
    step.prepare(input_ids=ids, labels=ids)
    return time.perf_counter() - start


def cache() -> Iterator[Target]:
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes,
    ):
        cold, warm = processes.map(first_call, [folder] * 2)
    measured = f"{warm:.1f} s of {cold:.1f} s: {warm / cold:.2f}"
    yield "A warm cache cuts SmolLM2-135M's first call to a third", measured, 3 * warm <= cold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["architectures", "lengths", "cache"]
    parser.add_argument("--only", nargs="+", choices=[*parts, *ARCHITECTURES], default=parts)
    chosen = parser.parse_args().only
    torch.set_num_threads(1)  # Some kernels allocate scratch space for each thread.
    hf.logging.set_verbosity_error()
    warnings.simplefilter("ignore", FutureWarning)
    names = [name for name in ARCHITECTURES if name in chosen or "architectures" in chosen]
    targets = [*architectures(names)] if names else []
    targets += lengths() if "lengths" in chosen else ()
    targets += cache() if "cache" in chosen else ()
    print_targets(targets)


if __name__ == "__main__":
    main()
