"""Fine-tune distilgpt2 with Trainer and LoRA in 200 MiB, on the text of Python's own help pages.

It needs ``pip install transformers peft accelerate``, and downloads the model.
"""

import tempfile
from pydoc_data.topics import topics

from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

import factfold.torch

NAME = "distilbert/distilgpt2"

tokenizer = AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
texts = [tokenizer(text, truncation=True, max_length=256) for text in topics.values()]

lora = LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
model = get_peft_model(AutoModelForCausalLM.from_pretrained(NAME), lora)

factfold.torch.enable(model, "200MiB", outputs=["loss"], tile=True)  # The one added line.

with tempfile.TemporaryDirectory() as folder:
    trainer = Trainer(
        model,
        TrainingArguments(
            folder, per_device_train_batch_size=2, max_steps=8, learning_rate=2e-3, logging_steps=2
        ),
        DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=texts[4:],
        eval_dataset=texts[:4],
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    print(f"held-out loss: {before:.3f} before, {trainer.evaluate()['eval_loss']:.3f} after")

print(factfold.torch.step_of(model).plan)
