"""Token files and mixtures

The files are Megatron's, of uint16 tokens in documents of about 400, and are in the page cache. A
batch has 16 shuffled rows of 2,048 int64 tokens and their labels. With documents marked, it also
has position ids, and no label after a document's end; ndload's has segment ids and their bounds
too. Megatron-Core's `GPTDataset` and `BlendedDataset` make no attention mask, and are collated in
the same process. They also shuffle the documents, and always give position ids and a loss mask.
Grain slices a memory map, and does the rest with NumPy on whole batches, at the better of no
threads and two. The time to the first batch includes opening the files, but no imports. Grain never
reads the .idx files, whose ends ndload checks; Megatron-Core is timed with its indexes already
cached, and on a first run. The classes have 100 rows of 64 floats each, in batches of 256.
"""

import os
import struct
import tempfile
from functools import partial
from itertools import islice

import numpy as np

from benchmarks import corpora
from benchmarks.harness import Case, Contender, cached

LENGTH, ROWS, EOS, BATCHES = 2048, 16, 0, 200
WEIGHTS = [0.6, 0.3, 0.1]
CLASSES = 1000


def token_file(number, documents, blank):
    """Return the prefix of a pair of files. A blank .bin is sparse, and takes no room."""

    def write(path):
        lengths = corpora.lengths("documents", documents)
        ends = np.cumsum(lengths)
        with open(f"{path}.bin", "wb") as file:
            if blank:
                file.truncate(2 * ends[-1])
            else:
                tokens = np.random.default_rng(number).integers(1, 50_000, ends[-1], np.uint16)
                tokens[ends - 1] = EOS
                tokens.tofile(file)
        with open(f"{path}.idx", "wb") as file:
            file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, documents, documents + 1))
            for array in (lengths.astype(np.int32), 2 * (ends - lengths), np.arange(documents + 1)):
                array.tofile(file)

    return cached(f"tokens-{number}-{documents}", write)


def timed(build, first):
    """Return the function that takes a first batch from `build()`, or many later ones."""
    if first:
        return lambda: next(build()) and None
    batches = build()
    return lambda: sum(1 for _ in islice(batches, BATCHES))


def ndload_tokens(prefixes, marked, first):
    import ndload

    def build():
        columns = [ndload.open_dataset(f"{prefix}.bin")["tokens"] for prefix in prefixes]
        its = [
            ndload.TokenIter(each, LENGTH, ROWS, eos=EOS if marked else None) for each in columns
        ]
        if len(its) == 1:
            return iter(its[0])
        return iter(ndload.MixIter(dict(enumerate(its)), dict(enumerate(WEIGHTS)), ROWS))

    return timed(build, first)


def megatron_tokens(prefixes, marked, first, cache):
    from types import SimpleNamespace

    import torch
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # A blend needs a process group, here of one rank.
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    tokenizer = SimpleNamespace(eod=EOS, vocab_size=50_000, unique_identifiers={})
    # One pass over the source of most weight, of which a token takes two bytes.
    samples = os.path.getsize(f"{prefixes[0]}.bin") // 2 // LENGTH - 1

    def build():
        with tempfile.TemporaryDirectory() as empty:
            config = GPTDatasetConfig(
                random_seed=0,
                sequence_length=LENGTH,
                blend=(prefixes, WEIGHTS if len(prefixes) > 1 else None),
                split="1,0,0",
                path_to_cache=f"{prefixes[0]}.cache" if cache else empty,
                tokenizer=tokenizer,
                reset_position_ids=marked,
                reset_attention_mask=False,
                eod_mask_loss=marked,
                create_attention_mask=False,
            )
            builder = BlendedMegatronDatasetBuilder(
                GPTDataset, [samples, 0, 0], lambda: True, config
            )
            return iter(torch.utils.data.DataLoader(builder.build()[0], ROWS))

    if cache:
        build()
    return timed(build, first)


class Slices:
    def __init__(self, prefix):
        self.tokens = np.asarray(np.memmap(f"{prefix}.bin", np.uint16, "r"))

    def __len__(self):
        return (len(self.tokens) - 1) // LENGTH

    def __getitem__(self, row):
        return self.tokens[row * LENGTH : (row + 1) * LENGTH + 1]


def split(rows, marked):
    data, label = rows[:, :-1].astype(np.int64), rows[:, 1:].astype(np.int64)
    if not marked:
        return data, label
    ends, places = data == EOS, np.arange(LENGTH)
    label[ends] = -100
    starts = np.zeros_like(data)
    starts[:, 1:] = ends[:, :-1] * places[1:]
    return data, label, places - np.maximum.accumulate(starts, 1)


def grain_mixture(sources, weights, rows):
    import grain

    each = [grain.MapDataset.source(source).shuffle(seed=0).repeat() for source in sources]
    return (each[0] if len(each) == 1 else grain.MapDataset.mix(each, weights)).batch(rows)


def grain_tokens(prefixes, marked, first, threads):
    import grain

    def build():
        batches = grain_mixture(map(Slices, prefixes), WEIGHTS, ROWS)
        options = grain.ReadOptions(threads, 4 * threads)
        return iter(batches.map(partial(split, marked=marked)).to_iter_dataset(options))

    return timed(build, first)


def classes():
    return np.random.default_rng(0).random((CLASSES, 100, 64), np.float32)


def ndload_classes():
    import ndload

    sources = dict(enumerate(ndload.NDArrayIter(rows, shuffle=True) for rows in classes()))
    it = ndload.MixIter(sources, dict.fromkeys(sources, 1), 256, num_samples=10**6)
    return lambda: sum(1 for _ in islice(iter(it.next, None), 10))


def grain_classes():
    import grain

    dataset = grain_mixture(classes(), [1] * CLASSES, 256)
    batches = iter(dataset.to_iter_dataset(grain.ReadOptions(0, 0)))
    return lambda: sum(1 for _ in islice(batches, 10))


def cases():
    ours = Contender("ndload", "ndload", ndload_tokens)
    grain = [Contender("Grain", "grain", grain_tokens, {"threads": n}, "grain") for n in (0, 2)]
    megatron, uncached = (
        Contender(name, "megatron", megatron_tokens, {"cache": cache}, "megatron-core")
        for name, cache in [("Megatron-Core", True), ("Megatron-Core, first run", False)]
    )

    def inputs(files, marked=False, first=False):
        documents = 2_500_000 if first else 125_000
        prefixes = [token_file(number, documents, blank=first) for number in range(files)]
        return {"prefixes": prefixes, "marked": marked, "first": first}

    for name, files in [("one file", 1), ("a mixture of three", 3)]:
        yield Case(f"a batch from {name}", [ours, *grain, megatron], partial(inputs, files))
        title = f"a batch from {name}, documents marked"
        yield Case(title, [ours, *grain, megatron], partial(inputs, files, marked=True))
        title = f"first batch from {name}, 1B tokens a file"
        contenders = [ours, grain[0], megatron, uncached]
        yield Case(title, contenders, partial(inputs, files, first=True), rounds=3)
    by_class = [
        Contender("ndload", "ndload", ndload_classes),
        Contender("Grain", "grain", grain_classes, package="grain"),
    ]
    yield Case(f"a batch from {CLASSES:,} classes", by_class, rounds=3)
