"""The small model that several PyTorch programs train."""

import torch
from torch import nn

WIDTH = 1024


def model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(WIDTH, 2 * WIDTH),
        nn.GELU(),
        nn.LayerNorm(2 * WIDTH),
        nn.Linear(2 * WIDTH, WIDTH),
    ).cuda()


def step(network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    """One step of gradient descent towards the identity. Returns the model's output."""
    output = network(batch)
    weights = list(network.parameters())
    gradients = torch.autograd.grad((output - batch).square().mean(), weights)
    with torch.no_grad():
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.sub_(gradient, alpha=0.01)
    return output.detach()
