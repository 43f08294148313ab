"""Trains attention layers while a side stream uploads the next batch."""

import rounds
import torch

torch.manual_seed(0)
layers = [
    torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True) for _ in range(2)
]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
side = torch.cuda.Stream()


def upload() -> torch.Tensor:
    with torch.cuda.stream(side):
        return torch.randn(4, 1024, 256).pin_memory().cuda(non_blocking=True)


waiting = [upload()]


def train() -> None:
    for _ in range(4):
        torch.cuda.current_stream().wait_stream(side)
        batch = waiting.pop()
        batch.record_stream(torch.cuda.current_stream())
        waiting.append(upload())
        with torch.autocast("cuda", torch.bfloat16):
            loss = (model(batch) - batch.flip(1)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert loss.item() > 0


rounds.run(train)
