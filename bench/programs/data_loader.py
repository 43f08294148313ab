"""Trains on batches from a DataLoader with forked workers and pinned memory."""

import perceptron
import rounds
import torch
from torch.utils.data import DataLoader, TensorDataset

model = perceptron.model()
loader = DataLoader(
    TensorDataset(torch.randn(8192, perceptron.WIDTH)),
    batch_size=128,
    shuffle=True,
    num_workers=2,
    multiprocessing_context="fork",
    persistent_workers=True,
    pin_memory=True,
)


def epoch() -> None:
    outputs = [
        perceptron.step(model, batch.cuda(non_blocking=True)) for (batch,) in loader
    ]
    assert torch.cat(outputs[-8:]).cpu().isfinite().all()


rounds.run(epoch)
loader = None  # Left until exit, each worker takes five seconds to end.
