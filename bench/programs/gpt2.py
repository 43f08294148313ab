"""Generates 64 tokens at a time with a GPT-2 of 124 million random weights. Uses cuBLAS."""

import rounds
import torch
from transformers import GPT2Config, GPT2LMHeadModel

TOKENS = 64

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config()).eval().cuda()


def generate() -> None:
    prompt = torch.randint(50000, (1, 16)).cuda()
    tokens = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=TOKENS,
        max_new_tokens=TOKENS,
        do_sample=False,
        pad_token_id=0,
    ).cpu()
    torch.cuda.synchronize()
    assert tokens.numel() == prompt.numel() + TOKENS


rounds.run(generate)
with torch.no_grad():
    text = torch.randint(50000, (1, TOKENS)).cuda()
    assert model(text).logits.cpu().isfinite().all()
