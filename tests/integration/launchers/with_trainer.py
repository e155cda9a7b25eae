"""`ndload.hf.Trainer`, which counts the epochs and the steps itself."""

import job
import torch
import torch.distributed as dist
import torch_job
from transformers import TrainingArguments

import ndload.hf


class Model(torch.nn.Module):
    def __init__(self, record):
        super().__init__()
        self.linear, self.record = torch_job.linear(), record

    def forward(self, x, labels, index):
        self.record(index)
        return {"loss": torch.nn.functional.mse_loss(self.linear(x), labels)}


def train(run):
    def record(index):
        state = trainer.state
        run.record(dist.get_rank(), int(state.epoch or 0), state.global_step + 1, index)

    batches = run.batches().map(lambda b: {"x": b.data[0], "labels": b.label[0], "index": b.index})
    arguments = TrainingArguments(
        str(run.folder),
        use_cpu=True,
        num_train_epochs=job.EPOCHS,
        save_steps=job.SAVE_EVERY,
        optim="sgd",
        learning_rate=0.3,
        max_grad_norm=0,
        disable_tqdm=True,
    )
    model = Model(record)
    trainer = ndload.hf.Trainer(model, arguments, train_dataset=batches)
    trainer.train(resume_from_checkpoint=any(run.folder.glob("checkpoint-*")))
    run.finish(dist.get_rank(), model.linear.weight.detach())
    dist.barrier()


job.main(train)
dist.destroy_process_group()
