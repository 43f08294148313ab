"""Generates 16 tokens at a time with a Llama of 7 billion random weights, in bfloat16."""

import rounds
import torch
from transformers import LlamaConfig, LlamaForCausalLM

TOKENS = 16

torch.manual_seed(0)
torch.set_default_dtype(torch.bfloat16)
with torch.device("cuda"):
    model = LlamaForCausalLM(LlamaConfig()).eval()
assert sum(weight.numel() for weight in model.parameters()) > 6.7e9


def generate() -> None:
    prompt = torch.randint(32000, (1, 16)).cuda()
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=TOKENS,
        max_new_tokens=TOKENS,
        do_sample=False,
        pad_token_id=0,
    ).cpu()
    torch.cuda.synchronize()


rounds.run(generate)
