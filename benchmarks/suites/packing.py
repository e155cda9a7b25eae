"""Packing

Packing starts from an Arrow list column on both sides. ndload's time is that of building a
`PackedIter` and taking a whole epoch of batches of 32 rows, with labels, position ids and segment
ids. TRL's is that of `pack_dataset` with best fit, in the faster of its default chunks of 1,000
sequences and one chunk, and without reading the rows back. Its padding is for one chunk, which
packs tighter. With a mask, both also carry an int8 column that marks each sequence's second half.
"""

from functools import partial

import numpy as np

from benchmarks import corpora
from benchmarks.harness import Case, Contender


def arrow_column(path):
    import pyarrow

    values, offsets = corpora.read(path)
    return pyarrow.ListArray.from_arrays(offsets.astype(np.int32), values)


def mask_column(path):
    import pyarrow

    _, offsets = corpora.read(path)
    middles = np.repeat((offsets[:-1] + offsets[1:]) // 2, np.diff(offsets))
    mask = (np.arange(offsets[-1]) >= middles).astype(np.int8)
    return pyarrow.ListArray.from_arrays(offsets.astype(np.int32), mask)


def ndload_packing(path, length, figure, masked):
    import ndload

    column, mask = arrow_column(path), mask_column(path) if masked else None

    def run():
        it = ndload.PackedIter(column, length, 32, loss_mask=mask, too_long="truncate")
        for _ in it:
            pass
        return 100 * it.padding_fraction if figure else None

    return run


def trl_packing(path, length, figure, masked, chunk):
    import datasets
    import pyarrow
    from trl.data_utils import pack_dataset

    datasets.disable_progress_bars()
    columns = {"input_ids": arrow_column(path)}
    if masked:
        columns["completion_mask"] = mask_column(path)
    dataset = datasets.Dataset(pyarrow.table(columns))
    tokens = np.diff(corpora.read(path)[1]).clip(max=length).sum()

    def run():
        packed = pack_dataset(dataset, length, "bfd", {"batch_size": chunk})
        return 100 * (1 - tokens / (len(packed) * length)) if figure else None

    return run


def cases():
    corpus = {
        "500k sentences": (partial(corpora.synthetic, "log-normal", 500_000), 512),
        "50k documents": (partial(corpora.synthetic, "documents", 50_000), 2048),
    }
    if corpora.SHAKESPEARE.exists():
        corpus["Shakespeare"] = corpora.shakespeare, 128
    ours = Contender("ndload", "ndload", ndload_packing)
    trl = [Contender("TRL", "torch", trl_packing, {"chunk": n}, "trl") for n in (None, 1000)]
    for name, (make, length) in corpus.items():

        def inputs(figure, masked=False, make=make, length=length):
            return {"path": make(), "length": length, "figure": figure, "masked": masked}

        title = f"pack {name} into rows of {length}"
        yield Case(title, [ours, *trl], partial(inputs, False), rounds=3)
        with_mask = partial(inputs, False, masked=True)
        yield Case(f"{title}, with a mask", [ours, *trl], with_mask, rounds=3)
        alone = {"rounds": 1, "fresh": True, "timed": False, "unit": "%"}
        yield Case(f"{title}: padding", [ours, trl[0]], partial(inputs, True), **alone)
