"""Training with the real frameworks gives the losses and the files of the plain model."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import copy
import json
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import factfold as ff
from factfold.torch import CaptureError, disable, enable, step_of
from tests.torch_bridge.support import EFFORT, Loss, batch, layers, mlp, peak_of, planned

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture
def hf():
    return pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def _accelerate_starts_afresh():
    yield
    if accelerate := sys.modules.get("accelerate"):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def language_model(hf, family="llama", **config):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = hf.AutoConfig.for_model(family, vocab_size=64, num_hidden_layers=1, **sizes | config)
    return hf.AutoModelForCausalLM.from_config(config).train()


def texts(count=16):
    source = torch.Generator().manual_seed(0)
    lengths = torch.randint(8, 64, (count,), generator=source).tolist()
    return [{"input_ids": torch.randint(1, 64, (n,), generator=source), "id": n} for n in lengths]


def padded(rows):
    assert all(list(row) == ["input_ids"] for row in rows)  # Trainer reads the signature for this.
    ids = nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    labels = ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


def train(hf, model, folder, resume=None, **options):
    """Return the losses that a short run logs."""
    arguments = hf.TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        max_steps=4,
        optim="sgd",
        learning_rate=0.5,
        logging_steps=1,
        save_steps=2,
        eval_strategy="steps",
        eval_steps=4,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    trainer = hf.Trainer(model, arguments, padded, texts(), texts(4))
    trainer.train(resume)
    trainer.save_model(folder / "final")
    names = ("loss", "grad_norm", "eval_loss")
    return [entry[name] for entry in trainer.state.log_history for name in names if name in entry]


def assert_same_files(ours, theirs, **tolerance):
    from safetensors.torch import load_file

    assert {path.name for path in ours.iterdir()} == {path.name for path in theirs.iterdir()}
    for path in ours.glob("*.json"):
        assert json.loads(path.read_text()) == json.loads((theirs / path.name).read_text())
    (weights,) = ours.glob("*.safetensors")
    torch.testing.assert_close(load_file(weights), load_file(theirs / weights.name), **tolerance)


def test_trainer_pads_accumulates_evaluates_saves_and_resumes(hf, tmp_path):
    expected = train(hf, language_model(hf), tmp_path / "plain")
    model = enable(language_model(hf), "150kB", outputs=["loss"], **EFFORT)
    assert len(expected) == 9 and train(hf, model, tmp_path / "ours") == pytest.approx(
        expected, 1e-4
    )
    assert step_of(model).plan.budget == 150_000
    assert_same_files(tmp_path / "ours/final", tmp_path / "plain/final")
    resumed = train(hf, model, tmp_path / "again", str(tmp_path / "ours/checkpoint-2"))
    assert resumed == pytest.approx(expected, 1e-4)

    reloaded = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "again/final")
    prompt, options = torch.tensor([[5, 6, 7]]), {"max_new_tokens": 5, "do_sample": False}
    assert torch.equal(model.generate(prompt, **options), reloaded.generate(prompt, **options))


def test_trainer_with_lora_bf16_and_checkpointing(hf, tmp_path):
    peft = pytest.importorskip("peft")

    def adapted():
        base = language_model(hf, "gpt2", bos_token_id=0, eos_token_id=0)
        base.enable_input_require_grads()
        config = peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True, lora_dropout=0.1)
        return peft.get_peft_model(base, config)

    options = {"bf16": True, "gradient_checkpointing": True}
    expected = train(hf, adapted(), tmp_path / "plain", **options)
    model = enable(adapted(), "400kB", outputs=["loss"], **EFFORT)
    assert train(hf, model, tmp_path / "ours", **options) == pytest.approx(expected, rel=0.05)
    assert_same_files(tmp_path / "ours/final", tmp_path / "plain/final", atol=1e-3, rtol=0.05)
    report = step_of(model).plan
    assert any(value.dtype == "bfloat16" for n in report.plan.graph.nodes for value in n.outputs)
    assert model.generate(torch.tensor([[5, 6]]), min_new_tokens=3, max_new_tokens=3).shape == (
        1,
        5,
    )


def test_checkpointing_gives_way_to_the_planner(hf):
    model, ids = language_model(hf), torch.randint(64, (2, 32))
    plain = copy.deepcopy(model)
    model.gradient_checkpointing_enable({"use_reentrant": True})
    model.get_input_embeddings().requires_grad_(False)
    plain.get_input_embeddings().requires_grad_(False)
    model.enable_input_require_grads()
    for each in (enable(model, "100%"), plain):
        each(input_ids=ids, labels=ids).loss.backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, plain)))
    assert step_of(model).plan.overhead == 0


def test_a_stock_model_fits_eagers_peak_and_its_experts_count(hf):
    experts = {"num_key_value_heads": 2, "num_local_experts": 4, "intermediate_size": 256}
    model, ids = language_model(hf, "mixtral", **experts), torch.randint(64, (2, 32))
    eager = peak_of(lambda: model(input_ids=ids, labels=ids).loss.backward())
    report = planned(model, eager, outputs=["loss"]).prepare(input_ids=ids, labels=ids)
    assert report.flops > 3 * (2 * 64) * (2 * 16 * 3 * 256)  # Two experts for each token.


@pytest.mark.parametrize("order", ["enable first", "prepare first", "compile"])
def test_accelerate_with_mixed_precision(order):
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True, mixed_precision="bf16")
    module, x = layers(4), batch()
    plain = accelerator.prepare(copy.deepcopy(module))
    if order == "prepare first":
        model = enable(accelerator.prepare(module), "90%", **EFFORT)
    else:
        model = accelerator.prepare((planned if order == "compile" else enable)(module, "90%"))
    losses = [each(x).square().mean() for each in (model, plain)]
    for loss in losses:
        accelerator.backward(loss)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, plain)))
    if order != "prepare first":
        unwrapped = accelerator.unwrap_model(model, keep_fp32_wrapper=False)
        assert torch.equal(unwrapped(x), type(module).forward(module, x))
        assert (unwrapped if order == "compile" else step_of(unwrapped)).plan is not None


def test_lightning(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.net = mlp(4)

        def forward(self, x):
            return self.net(x)

        def training_step(self, x):
            self.log("loss", loss := self(x))
            return loss

        def validation_step(self, x):
            self.log("validation", self(x))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    batches, seen = [batch() for _ in range(4)], []
    for model in (Regression(), enable(Regression(), "80%", **EFFORT)):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=1,
            accumulate_grad_batches=2,
            default_root_dir=tmp_path,
            **quiet,
        )
        trainer.fit(model, *(torch.utils.data.DataLoader(batches, None) for _ in range(2)))
        saved = Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
        seen.append((dict(trainer.callback_metrics), saved.state_dict()))
    torch.testing.assert_close(*seen)
    assert step_of(model).plan.overhead > 0


def test_two_processes(tmp_path):
    torch.multiprocessing.spawn(_process, (tmp_path / "store",), nprocs=2)


def _process(rank, store):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    from torch.distributed.fsdp import fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=2)
    torch.manual_seed(0)
    module = Loss(*layers(4, 128))
    plain = DistributedDataParallel(copy.deepcopy(module))
    model = DistributedDataParallel(enable(module, "90%", **EFFORT), bucket_cap_mb=0.05)
    waiting = []

    def reduce(state, bucket):
        waiting.append(module.layers[0].weight.grad is None)
        return allreduce_hook(state, bucket)

    model.register_comm_hook(None, reduce)
    torch.manual_seed(1 + rank)
    for x in torch.randn(3, 512, 128):
        waiting.clear()
        for each in (model, plain):
            each.zero_grad()
            each(x).backward()
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, plain)))
    assert waiting[0] and not waiting[-1]  # The first buckets left before backward had ended.
    assert step_of(module).plan.flops == (4 + 7) * 2 * 512 * 128 * 128  # It is one step, unsplit.

    enable(module, "100%", optimizer=torch.optim.SGD(module.parameters()))
    with pytest.raises(ff.UsageError, match="before DistributedDataParallel has averaged"):
        model(x)
    with pytest.raises(CaptureError, match=r"(?s)test_frameworks.py.*Swap the two"):
        enable(plain, "90%")
    sharded = enable(copy.deepcopy(disable(module)), "90%")
    fully_shard(sharded.layers[0])
    for attempt in (lambda: sharded(x), lambda: enable(sharded, "90%")):
        with pytest.raises(
            CaptureError, match=r"(?s)sharded by FSDP.*test_frameworks.py"
        ) as caught:
            attempt()
        assert len(str(caught.value).splitlines()) <= 10
    dist.destroy_process_group()
