"""Trains a Llama at PyTorch's default settings, whose attention is not deterministic.

A round is ten steps of a small model, or with `large` one step of half a billion weights.
"""

import sys

import rounds
import torch
from transformers import LlamaConfig, LlamaForCausalLM

IS_LARGE = "large" in sys.argv
WORDS, WIDTH, INNER, LAYERS, HEADS, TOKENS, STEPS = (
    (32000, 2048, 5504, 8, 16, 2048, 1)
    if IS_LARGE
    else (8192, 512, 1408, 4, 8, 1024, 10)
)

torch.manual_seed(0)
shape = LlamaConfig(
    vocab_size=WORDS,
    hidden_size=WIDTH,
    intermediate_size=INNER,
    num_hidden_layers=LAYERS,
    num_attention_heads=HEADS,
    use_cache=False,
)
# The small model's weights are uploaded, and the large one's are drawn on the GPU.
with torch.device("cuda" if IS_LARGE else "cpu"):
    model = LlamaForCausalLM(shape).cuda()
optimizer = torch.optim.AdamW(
    model.parameters(), lr=1e-4 if IS_LARGE else 1e-3, fused=True
)


def train() -> None:
    for _ in range(STEPS):
        with torch.cuda.nvtx.range("step"):
            text = (
                torch.randint(WORDS, (4, TOKENS)).pin_memory().cuda(non_blocking=True)
            )
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(input_ids=text, labels=text).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            assert loss.item() > 0


rounds.run(train)
print("live", torch.cuda.memory_allocated())
