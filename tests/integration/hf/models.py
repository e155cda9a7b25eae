"""Tiny models and data, and the losses that they should give."""

import numpy as np
import torch
import transformers

WORDS = 32


def language_model(kind="llama", attention="sdpa"):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": WORDS, "initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": 2}
    own = {"gpt2": dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)}
    own["lfm2"] = {"intermediate_size": 16, "num_key_value_heads": 2, "full_attn_idxs": [1]}
    own["llama"] = {"intermediate_size": 16}
    own["qwen2"] = own["llama"] | {"num_key_value_heads": 2}
    own["mistral"] = own["qwen2"] | {"sliding_window": 4}
    own["opt"] = {"ffn_dim": 16, "dropout": 0.0, "init_std": 0.3}
    own["roberta"] = own["megatron-bert"] = {"is_decoder": True}
    own["bart"] = {"decoder_layers": 1, "decoder_ffn_dim": 16}
    config = transformers.AutoConfig.for_model(kind, **sizes, **own.get(kind, {}))
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def conversations(count):
    """Return sequences, and masks that leave out a prompt of any length."""
    rng = np.random.default_rng(0)
    tokens = [rng.integers(1, WORDS, rng.integers(1, 13)) for _ in range(count)]
    return tokens, [np.arange(len(each)) >= rng.integers(len(each)) for each in tokens]


def loss_singly(model, tokens, masks=None):
    """Return the mean loss over all targets, from a plain call for each sequence."""
    losses = []
    for number, each in enumerate(map(torch.as_tensor, tokens)):
        logits = model(each[None, :-1]).logits[0] if len(each) > 1 else torch.empty(0, WORDS)
        own = torch.nn.functional.cross_entropy(logits, each[1:], reduction="none")
        losses.append(own if masks is None else own[torch.as_tensor(masks[number][1:])])
    return torch.cat(losses).mean()


class Regression(torch.nn.Module):
    """Notes the first feature of every row that it trains on, and has dropout to need its seed."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.dropout, self.seen = torch.nn.Linear(2, 1), torch.nn.Dropout(), []

    def forward(self, x, labels):
        if self.training:
            self.seen += x[:, 0].int().tolist()
        logits = self.linear(self.dropout(x) / 10)[:, 0]
        return {"loss": ((logits - labels) ** 2).mean(), "logits": logits}


def numbered(count):
    """Return data and labels for `Regression`, in which each row has its own number."""
    numbers = np.arange(count, dtype=np.float32)
    return {"x": np.stack([numbers, numbers % 3], 1)}, {"labels": numbers}


def arguments(folder, **own):
    plain = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "save_strategy": "no"}
    return transformers.TrainingArguments(
        str(folder), use_cpu=True, disable_tqdm=True, **plain | own
    )
