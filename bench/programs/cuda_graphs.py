"""Captures a training step as a CUDA graph, and launches it on new inputs."""

import perceptron
import rounds
import torch

model = perceptron.model()
batch = torch.randn(256, perceptron.WIDTH).cuda()

side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    perceptron.step(model, batch)
torch.cuda.current_stream().wait_stream(side)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    output = perceptron.step(model, batch)


def train() -> None:
    for _ in range(5):
        batch.copy_(torch.randn(batch.shape))
        for _ in range(40):
            graph.replay()
        assert output.cpu().isfinite().all()


rounds.run(train)
