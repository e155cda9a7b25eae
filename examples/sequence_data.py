"""The data of the framework examples: generated sentences, each leaning towards one topic."""

import numpy as np

VOCABULARY, TOPICS = 64, 4


def sentences(count):
    """Return lists of word numbers, of very uneven lengths, and the topic of each."""
    rng = np.random.default_rng(0)
    topics = rng.integers(TOPICS, size=count)
    lengths = np.clip(rng.lognormal(2.8, 0.6, count).astype(int), 4, 100)
    found = []
    for topic, length in zip(topics, lengths, strict=True):
        words = rng.integers(VOCABULARY, size=length)
        on_topic = words - words % TOPICS + topic
        found.append(np.where(rng.random(length) < 0.6, on_topic, words).tolist())
    return found, topics
