"""Trains ResNet-50, uploading a fresh batch of 64 uint8 images each step. Uses cuDNN and cuBLAS."""

import rounds
import torch
import torchvision

STEPS = 10
BATCH = 64

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
images = torch.randint(256, (BATCH, 224, 224, 3), dtype=torch.uint8)
noise = torch.randint(256, images.shape, dtype=torch.uint8)


def train() -> None:
    for _ in range(STEPS):
        # Cheaper than drawing a batch, which would hide the cost of capture. Repeats after 256.
        images.numpy()[...] += noise.numpy()
        batch = images.cuda().permute(0, 3, 1, 2) / 255
        labels = torch.randint(1000, (BATCH,)).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(batch), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
    torch.cuda.synchronize()


rounds.run(train)
weights = torch.cat([weight.detach().flatten() for weight in model.parameters()]).cpu()
assert weights.isfinite().all()
