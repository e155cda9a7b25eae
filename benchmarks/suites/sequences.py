"""Bucketing

The data are 500,000 sentences with log-normal lengths (24 tokens on average), the 32,777 lines of
Tiny Shakespeare that have words, and 2,000 clips with 80 floats a frame (480 frames on average).
Batches have 64 sentences or 32 clips.

MXNet's `BucketSentenceIter` is given the buckets that ndload chooses, and the time to choose them
counts against ndload. An epoch includes the shuffle, and next-token labels on both sides. The
`DataLoader` has a list of tensors, a sampler that sorts runs of 50 batches by length, and
`pad_sequence`, with the better of 0 and 2 workers. ndload also makes lengths and masks.
"""

import numpy as np

from benchmarks import corpora
from benchmarks.harness import Case, Contender


def drain(batches):
    for _ in batches:
        pass


def ndload_sentences(path, buckets, work, layout="NT"):
    import ndload

    sentences = corpora.read_lists(path)

    def build():
        it = ndload.BucketSentenceIter(sentences, 64, layout=layout)
        len(it)  # Shuffles, as MXNet's constructor does.
        return it

    if work == "build":
        return lambda: drain([build()])
    it = build()
    return lambda: drain(it)


def mxnet_sentences(path, buckets, work, layout="NT"):
    import mxnet

    sentences = corpora.read_lists(path)

    def build():
        it = mxnet.rnn.BucketSentenceIter(sentences, 64, buckets, dtype="int32", layout=layout)
        mxnet.nd.waitall()
        return it

    if work == "build":
        return lambda: drain([build()])
    it = build()

    def epoch():
        it.reset()
        drain(it)
        mxnet.nd.waitall()

    return epoch


def ndload_padded(path, batch_size):
    import ndload

    it = ndload.BucketIter(corpora.read_arrays(path), batch_size=batch_size)
    return lambda: drain(it)


class LengthGrouped:
    def __init__(self, lengths, batch_size):
        self.lengths, self.batch_size = np.array(lengths), batch_size
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        order, size = self.rng.permutation(len(self.lengths)), self.batch_size
        for start in range(0, len(order), 50 * size):
            run = order[start : start + 50 * size]
            run = run[np.argsort(self.lengths[run])].tolist()
            yield from (run[at : at + size] for at in range(0, len(run), size))


def torch_padded(path, batch_size, workers):
    from functools import partial

    import torch

    tensors = list(map(torch.from_numpy, corpora.read_arrays(path)))
    loader = torch.utils.data.DataLoader(
        tensors,
        batch_sampler=LengthGrouped(list(map(len, tensors)), batch_size),
        collate_fn=partial(torch.nn.utils.rnn.pad_sequence, batch_first=True),
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    return lambda: drain(loader)


def with_buckets(path, **more):
    import ndload

    buckets = ndload.BucketSampler(np.diff(corpora.read(path)[1]), 64).buckets
    return {"path": path, "buckets": buckets, **more}


def against_mxnet(title, make, **more):
    contenders = [
        Contender("ndload", "ndload", ndload_sentences),
        Contender("MXNet", "mxnet", mxnet_sentences, package="mxnet"),
    ]
    return Case(title, contenders, lambda: with_buckets(make(), **more), rounds=3)


def against_torch(title, make, batch_size):
    contenders = [Contender("ndload", "ndload", ndload_padded)] + [
        Contender("DataLoader", "torch", torch_padded, {"workers": workers}, "torch")
        for workers in (0, 2)
    ]
    inputs = lambda: {"path": make(), "batch_size": batch_size}  # noqa: E731
    return Case(title, contenders, inputs, rounds=3)


def cases():
    texts = {"500k sentences": lambda: corpora.synthetic("log-normal", 500_000)}
    if corpora.SHAKESPEARE.exists():
        texts["Shakespeare"] = corpora.shakespeare
    for name, make in texts.items():
        yield against_mxnet(f"{name}: build from lists", make, work="build")
        yield against_mxnet(f"{name}: epoch with labels", make, work="epoch")
        yield against_mxnet(f"{name}: the same, time-major", make, work="epoch", layout="TN")
        yield against_torch(f"{name}: epoch", make, 64)
    yield against_torch("audio: epoch", lambda: corpora.synthetic("audio", 2000), 32)
