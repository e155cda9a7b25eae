"""Accelerate's own checkpoints, with the loader from `ndload.hf.prepare`."""

import job
import torch
import torch.distributed as dist
import torch_job
from accelerate import Accelerator

import ndload.hf


def train(run):
    batches, accelerator, model = run.batches(), Accelerator(cpu=True), torch_job.linear()
    model, optimizer = accelerator.prepare(model, torch_job.sgd(model))
    loader, rank, step = ndload.hf.prepare(accelerator, batches), accelerator.process_index, 0
    if saved := [int(folder.suffix[1:]) for folder in run.folder.glob("step.*")]:
        step = max(saved)
        accelerator.load_state(run.folder / f"step.{step}")
    for epoch in range(loader.epoch, job.EPOCHS):
        for batch in loader:
            step += 1
            run.record(rank, epoch, step, batch.index[batch.valid])
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.mse_loss(model(batch.data[0]), batch.label[0]))
            optimizer.step()
            if step % job.SAVE_EVERY == 0:
                accelerator.save_state(run.folder / f"step.{step}")
    run.finish(rank, model.module.weight.detach())
    accelerator.wait_for_everyone()


job.main(train)
dist.destroy_process_group()
