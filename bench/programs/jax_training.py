"""Trains a small convolutional network with JAX."""

import jax
import jax.numpy as jnp
import numpy
import rounds

assert jax.default_backend() == "gpu"
random = numpy.random.default_rng(0)


def normal(*shape: int) -> jax.Array:
    return jax.device_put(random.standard_normal(shape, dtype=numpy.float32) / 32)


def loss(weights: list[jax.Array], images: jax.Array) -> jax.Array:
    filters, first, second = weights
    features = jax.nn.relu(jax.lax.conv(images, filters, (2, 2), "SAME"))
    output = jnp.tanh(features.reshape(len(images), -1) @ first) @ second
    return jnp.mean((output - images.reshape(len(images), -1)) ** 2)


def descend(weights: list[jax.Array], images: jax.Array) -> list[jax.Array]:
    gradients = jax.grad(loss)(weights, images)
    return [old - 0.1 * slope for old, slope in zip(weights, gradients, strict=True)]


step = jax.jit(descend)
model = [normal(16, 4, 3, 3), normal(4096, 256), normal(256, 4096)]


def train() -> None:
    images = normal(64, 4, 32, 32)
    for _ in range(200):
        model[:] = step(model, images)
    assert all(numpy.isfinite(numpy.asarray(weight)).all() for weight in model)


rounds.run(train)
