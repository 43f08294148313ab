"""Trains ResNet-50 with each batch prepared on a side stream. With `racy`, a wait is missing."""

import sys
import time

import torch
import torchvision

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
model = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
images = torch.rand(8, 3, 224, 224).pin_memory()
side = torch.cuda.Stream()

for step in range(40 if "long" in sys.argv else 3):
    torch.cuda.nvtx.range_push("step")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        batch = images.cuda(non_blocking=True) + step  # The side stream writes.
    if "racy" in sys.argv:
        time.sleep(0.2)
    else:
        torch.cuda.current_stream().wait_stream(side)
    output = model(batch)  # The default stream reads.
    loss = torch.nn.functional.cross_entropy(output, torch.arange(8).cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    assert loss.item() > 0 and model.fc.weight.cpu().isfinite().all()
    torch.cuda.nvtx.range_pop()
print("ok")
