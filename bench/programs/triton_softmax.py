"""Runs a softmax written in Triton, and checks it against PyTorch's."""

import rounds
import torch
import triton
import triton.language as tl

ROWS = 1024
COLUMNS = 1000


@triton.jit  # type: ignore[untyped-decorator]
def softmax(
    output: tl.tensor, source: tl.tensor, columns: tl.tensor, block: tl.constexpr
) -> None:
    column = tl.arange(0, block)
    at = tl.program_id(0) * columns + column
    row = tl.load(source + at, mask=column < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(output + at, powers / tl.sum(powers, axis=0), mask=column < columns)


def work() -> None:
    values = torch.randn(ROWS, COLUMNS)
    source = values.cuda()
    output = torch.empty_like(source)
    for _ in range(2000):
        softmax[(ROWS,)](output, source, COLUMNS, block=1024)
    assert torch.allclose(output.cpu(), values.softmax(1), atol=1e-6)


torch.manual_seed(0)
rounds.run(work)
