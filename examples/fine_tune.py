"""Trains a small Llama on the answers in a Hugging Face data set, and not on the prompts.

    python examples/fine_tune.py FOLDER
    torchrun --standalone --nproc-per-node 2 examples/fine_tune.py FOLDER

The task is to repeat some digits backwards. Checkpoints go to FOLDER, and a second run resumes from
them, on any number of ranks. For real work, start from `from_pretrained` and a tokenizer's ids.
It needs the `hf` and `arrow` extras, and the `datasets` package.
"""

import argparse
import random
from pathlib import Path

import datasets
import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments

import ndload
import ndload.hf

EQUALS, END = 10, 11  # The tokens before these are the digits.


def conversations(count):
    rng, rows = random.Random(0), []
    for _ in range(count):
        digits = rng.choices(range(10), k=rng.randint(2, 3))
        prompt, answer = [*digits, EQUALS], [*reversed(digits), END]
        rows.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
    return datasets.Dataset.from_list(rows)


def packed(data, **targets):
    return ndload.PackedIter(data["input_ids"], 32, 8, num_parts="auto", **targets)


def share_right(model, sequences):
    """Return how often the model, given one prompt at a time, writes the whole answer."""
    right = 0
    for tokens in map(torch.tensor, sequences):
        prompt = tokens[None, : len(tokens) // 2].long().to(model.device)
        written = model.generate(prompt, max_new_tokens=5, pad_token_id=END)
        right += written[0].tolist() == tokens.tolist()
    return right / len(sequences)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    train, test = ndload.open_dataset(conversations(4000)).split(0.01, seed=0)
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=END + 1, eos_token_id=END, num_hidden_layers=2, **sizes)
    model = LlamaForCausalLM(config)
    trainer = ndload.hf.Trainer(
        model,
        TrainingArguments(
            str(folder),
            use_cpu=not torch.cuda.is_available(),
            num_train_epochs=2,
            learning_rate=3e-3,
            warmup_steps=20,
            save_steps=200,
        ),
        train_dataset=packed(train, labels=train["labels"]),
        eval_dataset=packed(test, labels=test["labels"]),
    )
    trainer.train(resume_from_checkpoint=any(folder.glob("checkpoint-*")))

    every = np.arange(len(test))
    in_prompt = [labels == -100 for labels in test["labels"].take(every)]
    on_answers = trainer.evaluate()["eval_loss"]
    on_prompts = trainer.evaluate(packed(test, loss_mask=in_prompt))["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"loss on answers: {on_answers:.3f}")
        print(f"loss on prompts: {on_prompts:.3f}")
        print(f"right answers: {share_right(model, test['input_ids'].take(every)):.0%}")


if __name__ == "__main__":
    main()
