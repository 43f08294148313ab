"""One rank of a Llama's training under torchrun. Arguments: ddp or fsdp, the steps, and
optionally `repeatable`, for an attention whose backward pass adds in a fixed order.

Each rank claims another host, so that NCCL lets them share one GPU.
"""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

rank = int(os.environ["RANK"])
os.environ.update(
    NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1"
)
torch.cuda.set_device(0)
dist.init_process_group("nccl")
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=8192,
    hidden_size=512,
    intermediate_size=1408,
    num_hidden_layers=4,
    num_attention_heads=8,
    num_key_value_heads=8,
    use_cache=False,
    attn_implementation="eager" if "repeatable" in sys.argv else "sdpa",
)
model = LlamaForCausalLM(config).cuda()
if sys.argv[1] == "fsdp":
    for part in [*model.model.layers, model]:
        fully_shard(part)
else:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
torch.manual_seed(rank)
seconds = []
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    torch.cuda.nvtx.range_push("step")
    tokens = torch.randint(8192, (4, 1024)).cuda()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    torch.cuda.nvtx.range_pop()
    seconds.append(time.perf_counter() - start)
if rank == 0:
    print("step", statistics.median(seconds), flush=True)
dist.destroy_process_group()
