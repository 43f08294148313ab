"""Saves the inputs and outputs of two kernels, for comparison with what a trace gives.

With the argument `window`, only the last step is in `hrr.window()`.
"""

import contextlib
import sys
from typing import Any

import hrr
import numpy
import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def gated(q: tl.tensor, gate: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(q + at) * tl.load(gate + at).to(tl.float32))


def step(q: torch.Tensor, gate: torch.Tensor) -> dict[str, torch.Tensor]:
    out = torch.empty_like(q)
    gated[(len(q),)](q, gate, out, WIDTH=q.shape[1])
    scores = out @ q.T
    weights = torch.softmax(scores, dim=-1)
    return {"q": q, "gate": gate, "gated": out, "scores": scores, "weights": weights}


def main() -> None:
    q = torch.randn(128, 256, device="cuda") / 4
    gate = torch.randn(128, 256, device="cuda", dtype=torch.bfloat16)
    for _ in range(3):
        q = step(q, gate)["weights"] @ q
    with hrr.window() if sys.argv[1] == "window" else contextlib.nullcontext():
        tensors = {name: it.cpu() for name, it in step(q, gate).items()}
    arrays: dict[str, Any] = {name: it.float().numpy() for name, it in tensors.items()}
    numpy.savez("tensors.npz", **arrays)
    torch.randn(8, device="cuda")


main()
