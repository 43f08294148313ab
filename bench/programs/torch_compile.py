"""Trains a model whose forward and backward kernels come from `torch.compile`."""

import perceptron
import rounds
import torch

# Tuning by the clock would launch other kernels in each run.
UNTUNED = {"triton.autotune_pointwise": False, "dynamic_scale_rblock": False}
model = torch.compile(perceptron.model(), options={**UNTUNED, "compile_threads": 1})


def train() -> None:
    batch = torch.randn(256, perceptron.WIDTH).cuda()
    for _ in range(100):
        output = perceptron.step(model, batch)
    assert output.cpu().isfinite().all()


rounds.run(train)
