"""Real or synthetic: the held-out accuracy of a two-layer MLP on frozen features."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from diffnat_jax.arrays import AnyArray, Layer

_FOLDS, _HIDDEN, _STEPS, _BATCH, _MOST_IMAGES = 4, 128, 300, 64, 10_000


def _logits(params: list[Layer], features: Array) -> Array:
    (w1, b1), (w2, b2) = params
    return jax.nn.relu(features @ w1 + b1) @ w2 + b2


@jax.jit
def _correct(pairs: Array, held_out: Array) -> Array:
    """Trains on the other pairs, `[N, 2, D]` (synthetic, real), and counts the right answers."""
    share = ~held_out / jnp.sum(~held_out)
    centred = pairs - share @ pairs.mean(1)
    pairs = centred * jax.lax.rsqrt(share @ (centred**2).mean((1, 2)) + 1e-12)
    labels, width = jnp.array([0.0, 1.0]), pairs.shape[-1]
    first_key, batch_key = jax.random.split(jax.random.key(0))
    first = jax.random.normal(first_key, (width, _HIDDEN)) / width**0.5
    params = [(first, jnp.zeros(_HIDDEN)), (jnp.zeros(_HIDDEN), jnp.zeros(()))]
    optimizer = optax.adam(1e-3)

    def loss(params: list[Layer], rows: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(_logits(params, pairs[rows]), labels).mean()

    def step(carry: tuple[AnyArray, optax.OptState], rows: Array) -> tuple[tuple, None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, rows), state)
        return (optax.apply_updates(params, updates), state), None

    batches = jax.random.choice(batch_key, len(pairs), (_STEPS, _BATCH), p=share)
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), batches)
    return jnp.sum(((_logits(params, pairs) > 0) == labels) * held_out[:, None])


def accuracy(synthetic: np.ndarray, real: np.ndarray) -> float:
    """Cross-validated, on equally many of each. 0.5 means that they cannot be told apart."""
    count = min(len(synthetic), len(real), _MOST_IMAGES)
    chosen = [f[np.random.RandomState(0).permutation(len(f))[:count]] for f in (synthetic, real)]
    pairs, folds = jax.device_put(np.stack(chosen, axis=1)), np.arange(count) % _FOLDS
    with jax.default_matmul_precision("highest"):
        correct = [_correct(pairs, jax.device_put(folds == fold)) for fold in range(_FOLDS)]
    return int(sum(jax.device_get(correct))) / (2 * count)
