import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ndload import BucketIter, BucketSampler

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model.py"


def test_the_example_learns_and_saves_padding():
    printed = subprocess.check_output([sys.executable, EXAMPLE, "--epochs", "1"], text=True)
    before, after = map(float, re.findall(r"held-out perplexity ([\d.]+)", printed))
    assert after < before / 4
    bucketed, plain = map(float, re.search(r"padding: (.+)%, against (.+)%", printed).groups())
    assert bucketed < plain / 4


def test_a_data_loader_with_workers_resumes_at_the_next_batch():
    lengths = np.arange(60) % 7

    def loader():
        sampler = BucketSampler(lengths, 4)
        return torch.utils.data.DataLoader(range(60), batch_sampler=sampler, num_workers=1)

    first, states, batches = loader(), [], []
    for delivered, batch in enumerate(first, 1):
        batches.append(batch.tolist())
        states.append(first.batch_sampler.state_dict(delivered=delivered))
    assert batches == list(BucketSampler(lengths, 4)) and len(first) == len(batches)
    for delivered in (2, len(batches) - 1):
        resumed = loader()
        resumed.batch_sampler.load_state_dict(states[delivered - 1])
        assert [batch.tolist() for batch in resumed] == batches[delivered:]
    assert [batch.tolist() for batch in resumed] == [batch.tolist() for batch in first] != batches


def test_lists_of_tensors_pad_as_pad_sequence_does():
    clips = [torch.randn(length, 3) for length in (4, 0, 2)]
    batch = next(BucketIter(clips, torch.arange(3), 3, buckets=1, shuffle=False, layout="TNC"))
    assert torch.equal(torch.from_numpy(batch["data"]), torch.nn.utils.rnn.pad_sequence(clips))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_resumes_a_bucket_sampler_in_the_right_epoch_or_raises(tmp_path, workers):
    import lightning

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(batch.tolist())

        def configure_optimizers(self):
            return None

    def fit(epochs, resume=None):
        sampler = BucketSampler(np.arange(12) % 3, 4)
        loader = torch.utils.data.DataLoader(range(12), batch_sampler=sampler, num_workers=workers)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, **quiet)
        trainer.fit(Model(), loader, ckpt_path=resume)
        trainer.save_checkpoint(tmp_path / "last.ckpt")

    seen, sampler = [], BucketSampler(np.arange(12) % 3, 4)
    fit(2)
    if workers:
        with pytest.raises(RuntimeError, match="as when Lightning resumes"):
            fit(3, tmp_path / "last.ckpt")
    else:
        fit(3, tmp_path / "last.ckpt")
    assert seen == [batch for _ in range(2 if workers else 3) for batch in sampler]
