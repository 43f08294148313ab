"""Trains a transformer with Flax and Optax. XLA tunes its kernels by timing them, as by default."""

from typing import Any

import jax
import numpy
import optax
import rounds
from flax import linen

WORDS, WIDTH, BATCH = 4096, 256, (16, 256)


class Transformer(linen.Module):  # type: ignore[misc]
    @linen.compact  # type: ignore[untyped-decorator]
    def __call__(self, text: jax.Array) -> jax.Array:
        state = linen.Embed(WORDS, WIDTH)(text)
        for _ in range(2):
            state += linen.MultiHeadDotProductAttention(num_heads=4)(
                linen.LayerNorm()(state)
            )
            wide = linen.Dense(4 * WIDTH)(linen.LayerNorm()(state))
            state += linen.Dense(WIDTH)(linen.gelu(wide))
        return linen.Dense(WORDS)(state)


model, optimizer = Transformer(), optax.adamw(0.001)
random = numpy.random.default_rng(0)


def error(weights: Any, text: jax.Array) -> jax.Array:
    guesses, following = model.apply(weights, text), jax.numpy.roll(text, -1, axis=1)
    return optax.softmax_cross_entropy_with_integer_labels(guesses, following).mean()


def descend(weights: Any, moments: Any, text: jax.Array) -> tuple[Any, Any, jax.Array]:
    loss, gradients = jax.value_and_grad(error)(weights, text)
    changes, moments = optimizer.update(gradients, moments, weights)
    return optax.apply_updates(weights, changes), moments, loss


step = jax.jit(descend)
initial = jax.jit(model.init)(jax.random.key(0), numpy.zeros(BATCH, numpy.int32))
learnt = [initial, jax.jit(optimizer.init)(initial)]


def train() -> None:
    for _ in range(25):
        *learnt[:], loss = step(
            *learnt, random.integers(WORDS, size=BATCH, dtype=numpy.int32)
        )
        assert float(loss) > 0


rounds.run(train)
