"""Trains a mixture of experts. The host reads how many tokens each one got, and sizes its work by that."""

import rounds
import torch
from torch import nn

WIDTH, EXPERTS = 512, 8

torch.manual_seed(0)
words, attention = (
    nn.Embedding(WIDTH, WIDTH),
    nn.MultiheadAttention(WIDTH, 8, batch_first=True),
)
router, experts = (
    nn.Linear(WIDTH, EXPERTS),
    [nn.Linear(WIDTH, WIDTH) for _ in range(EXPERTS)],
)
model = nn.ModuleList([words, attention, router, *experts]).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)


def predict(text: torch.Tensor) -> torch.Tensor:
    state = words(text)
    state = (state + attention(state, state, state, need_weights=False)[0]).flatten(
        0, 1
    )
    share, chosen = router(state).softmax(1).max(1)
    for number, expert in enumerate(experts):
        own = (chosen == number).nonzero()[:, 0]
        state = state.index_add(0, own, share[own, None] * expert(state[own]))
    return state


def train() -> None:
    for _ in range(20):
        text = torch.randint(WIDTH, (4, 1024)).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(
                predict(text), text.roll(-1, 1).flatten()
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert loss.item() > 0


rounds.run(train)
