"""Trains a small PyTorch language model on bucketed sentences.

    python examples/language_model.py [FILE] [--epochs N]

FILE is UTF-8 text. Without it, the example reads the help topics that ship with Python.
It needs the `torch` extra.
"""

import argparse
import math
import re
from collections import Counter
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn

import ndload

PADDING = 0
WORDS = 1000


class Model(nn.Module):
    def __init__(self, words, width=64):
        super().__init__()
        self.embed = nn.Embedding(words, width, padding_idx=PADDING)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.predict = nn.Linear(width, words)

    def forward(self, tokens):
        return self.predict(self.lstm(self.embed(tokens))[0])


def read_sentences(text):
    """Return the sentences as ids, with one id for all rare words, and the number of ids."""
    parts = re.split(r"(?<=[.!?])\s+|\n\s*\n", text.lower())
    sentences = [["<s>", *words, "</s>"] for part in parts if (words := re.findall(r"\w+", part))]
    common = Counter(word for sentence in sentences for word in sentence).most_common(WORDS)
    words = ["<padding>", "<rare>", *dict(common)]
    vocab = {word: number for number, word in enumerate(words)}
    return ndload.encode_sentences(sentences, vocab, unknown_token="<rare>")[0], len(vocab)


def perplexity(model, batches, optimizer=None):
    """Run one epoch, which trains the model if there is an optimizer."""
    total = count = 0
    for batch in batches:
        tokens, labels = map(torch.from_numpy, batch)
        with torch.set_grad_enabled(optimizer is not None):
            scores = model(tokens).flatten(0, 1)
            loss = nn.functional.cross_entropy(scores, labels.flatten(), ignore_index=PADDING)
        if optimizer is not None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        predicted = batch.lengths["softmax_label"].sum()
        total, count = total + loss.item() * predicted, count + predicted
    return math.exp(total / count)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    text = arguments.file.read_text("utf-8") if arguments.file else "\n\n".join(topics.values())
    sentences, words = read_sentences(text)
    if len(sentences) < 2:
        parser.error("the text needs at least two sentences")

    # The budget shrinks the batches of long sentences, and cuts any that is longer than a batch.
    batches = partial(
        ndload.BucketSentenceIter,
        batch_size=32,
        max_tokens=2000,
        too_long="truncate",
        invalid_label=PADDING,
    )
    held_out = batches(sentences[::10])
    del sentences[::10]
    train = batches(sentences)
    bucketed, plain = train.padding_fraction, batches(sentences, buckets=1).padding_fraction
    print(train.summary())
    print(f"padding: {bucketed:.1%}, against {plain:.1%} in one bucket")

    torch.manual_seed(0)
    model = Model(words)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    print(f"untrained: held-out perplexity {perplexity(model, held_out):.1f}")
    for epoch in range(arguments.epochs):
        seen, unseen = perplexity(model, train, optimizer), perplexity(model, held_out)
        print(f"epoch {epoch}: training perplexity {seen:.1f}, held-out perplexity {unseen:.1f}")


if __name__ == "__main__":
    main()
