"""DataLoader

The time for each batch of a shuffled epoch, with `ndload.torch.DataLoader` and with PyTorch's,
given the same dataset and arguments. The loop does nothing with a batch; workers are persistent.
"Rows" is a `Dataset` that returns 32 floats and a label, and "tensors" is a `TensorDataset` of the
same. "Sentences" have 1 to 40 tokens and a `collate_fn` that pads them. "Images" are 3 x 96 x 96
floats, cropped, flipped and scaled at random.
"""

from benchmarks.harness import Case, Contender
from benchmarks.suites.arrays import count_batches


class Rows:
    def __init__(self, size):
        import torch

        self.x = torch.rand(size, 32)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, number):
        return self.x[number], number % 10


class Images(Rows):
    def __init__(self, size):
        import torch

        self.x = torch.randint(256, (size, 3, 112, 112), dtype=torch.uint8)

    def __getitem__(self, number):
        import torch

        top, left = torch.randint(16, (2,)).tolist()
        image = self.x[number, :, top : top + 96, left : left + 96].float()
        if torch.rand(()) < 0.5:
            image = image.flip(2)
        return (image / 255 * (0.5 + torch.rand(3, 1, 1))).clamp(0, 1) - 0.5, number % 10


def loop(ours, kind, batch_size, batches, workers):
    import torch
    from torch.utils import data

    import ndload.torch

    torch.set_num_threads(1)  # As under torchrun. It suits both.
    size, collate_fn = batch_size * batches, None
    if kind == "tensors":
        dataset = data.TensorDataset(torch.rand(size, 32), torch.arange(size))
    elif kind == "sentences":
        dataset = [torch.arange(1 + number % 40) for number in range(size)]
        collate_fn = torch.nn.utils.rnn.pad_sequence
    else:
        dataset = Rows(size) if kind == "rows" else Images(size)
    loader = ndload.torch.DataLoader if ours else data.DataLoader
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": collate_fn}
    return count_batches(loader(dataset, batch_size, True, **options))


def cases():
    contenders = [
        Contender("ndload", "ndload", loop, {"ours": True}),
        Contender("DataLoader", "ndload", loop, {"ours": False}, "torch"),
    ]
    for kind, batch_size, batches in [
        ("rows", 4, 600),
        ("rows", 64, 300),
        ("tensors", 64, 300),
        ("sentences", 32, 300),
        ("images", 32, 40),
    ]:
        for workers in (0, 2):
            inputs = {"kind": kind, "batch_size": batch_size, "batches": batches}
            title = f"{batch_size} {kind}, {workers} workers"
            yield Case(title, contenders, (inputs | {"workers": workers}).copy)
