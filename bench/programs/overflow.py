"""Trains in float16 with a mask of minus infinity. With `bad`, a product overflows in step 6.

`graph` runs each step as a CUDA graph, and `compile` with torch.compile's graphs. `scaler` scales
the loss so far that the first steps are skipped, and logs their gradients' norms.
"""

import sys

import torch
from torch import nn

WIDTH = 256


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.inner = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("volume", torch.ones(()))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        scores = state @ state.T / WIDTH
        later = torch.ones_like(scores, dtype=torch.bool).triu(1)
        mixed = scores.masked_fill(later, -torch.inf).softmax(1) @ state
        active = self.inner(self.norm(mixed)).relu()
        loud = active * self.volume  # The product that overflows.
        return state + self.inner(loud)


torch.manual_seed(0)
model = nn.Sequential(Layer(), Layer(), Layer(), nn.LayerNorm(WIDTH)).cuda()
run = torch.compile(model, mode="reduce-overhead") if "compile" in sys.argv else model
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
scaler = torch.amp.GradScaler(
    init_scale=2.0**34, backoff_factor=1 / 64, enabled="scaler" in sys.argv
)
inputs, wanted = torch.randn(2, 128, WIDTH).cuda()


def step() -> torch.Tensor:
    with torch.autocast("cuda", torch.float16, cache_enabled=False):
        loss = (run(inputs) - wanted).square().mean()
    scaler.scale(loss).backward()
    if scaler.is_enabled():
        scaler.unscale_(optimizer)
        print("norm", nn.utils.clip_grad_norm_(model.parameters(), 1).item())
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    return loss.detach()


graph = torch.cuda.CUDAGraph()
if "graph" in sys.argv:
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        result = step()

for number in range(1, 9):
    with torch.cuda.nvtx.range("step"):
        model[1].volume.fill_(60000 if "bad" in sys.argv and number >= 6 else 2)
        if "graph" in sys.argv:
            graph.replay()
        else:
            result = step()
        print("loss", result.item())
