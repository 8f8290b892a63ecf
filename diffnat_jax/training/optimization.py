"""How gradients change the weights and their average. Each device updates its own pieces."""

import collections
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array

from diffnat_jax.arrays import AnyArray, Params, Shapes
from diffnat_jax.parallel import pieces

OPTIMIZERS = ("muon", "adamw")
_ADAM_RMS = 0.2  # of an Adam update; scaled to it, Muon takes the same learning rates
_NEWTON_SCHULZ_STEPS, _QUINTIC = 5, (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024


class MuonState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Params


def _orthogonalised(kernels: Array) -> Array:
    """Five Newton–Schulz steps X ← X·p(XᵀX) on a stack of kernels.

    They run on the small square XᵀX alone, which for a convolution is a third of the arithmetic.
    That squares the condition number, so the products need all of float32.
    """
    product = functools.partial(jnp.matmul, precision="highest")
    x = kernels.reshape(len(kernels), -1, kernels.shape[-1])
    wide = x.shape[1] < x.shape[2]
    gram = product(x, x.mT) if wide else product(x.mT, x)
    size = jnp.sqrt(jnp.trace(gram, axis1=1, axis2=2))[:, None, None] + 1e-8
    gram, identity = gram / size**2, np.eye(gram.shape[-1], dtype=np.float32)
    factors = []
    for _ in range(_NEWTON_SCHULZ_STEPS):
        a, b, c = _QUINTIC
        factors.append(a * identity + b * gram + c * product(gram, gram))
        gram = product(factors[-1], product(gram, factors[-1]))
    whole = functools.reduce(product, factors) * (_ADAM_RMS * max(x.shape[1:]) ** 0.5 / size)
    return (product(whole, x) if wide else product(x, whole)).reshape(kernels.shape)


def _muon(beta: float, like: Shapes) -> optax.GradientTransformation:
    """Nesterov's momentum on the pieces, then each whole kernel orthogonalised."""
    shapes = {path: whole.shape for path, whole in jax.tree.leaves_with_path(like)}

    def update(gradients: Params, state: MuonState, _: Params) -> tuple[Params, MuonState]:
        count, mu = state.count + 1, optax.tree.update_moment(gradients, state.mu, beta, 1)
        ahead = optax.tree.update_moment(
            optax.tree.bias_correction(gradients, beta, count),
            optax.tree.bias_correction(mu, beta, count + 1),
            beta,
            1,
        )
        groups = collections.defaultdict(list)
        for path, piece in jax.tree.leaves_with_path(ahead):
            groups[shapes[path]].append(piece)
        results = {
            shape: iter(pieces.map_whole(_orthogonalised, jnp.stack(group), shape))
            for shape, group in groups.items()
        }
        updates = jax.tree.map_with_path(lambda path, _: next(results[shapes[path]]), ahead)
        return updates, MuonState(count, mu)

    def init(params: Params) -> MuonState:
        return MuonState(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params))

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def _clipping(most: float, like: Shapes) -> optax.GradientTransformation:
    def clip(gradients: Params, _: Params) -> Params:
        return optax.tree.scale(jnp.minimum(1, most / pieces.norm(gradients, like)), gradients)

    return optax.stateless(clip) if most else optax.identity()  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Optimization:
    name: str
    learning_rate: float
    warmup_steps: int
    beta1: float
    beta2: float
    weight_decay: float
    clip_norm: float  # 0 turns clipping off
    ema_decay: float  # 0 keeps no average

    def warm_up(self, updates: AnyArray) -> AnyArray:
        """The share of the learning rate. It ends constant, so a run can be extended."""
        length = max(1, self.warmup_steps)
        return (updates + 1).clip(max=length) / length

    def transformation(
        self, learning_rate: AnyArray, like: Shapes, image_layers: tuple[str, ...]
    ) -> optax.GradientTransformation:
        """For the pieces of parameters whose whole shapes are `like`."""

        def rate(updates: AnyArray) -> AnyArray:
            return learning_rate * self.warm_up(updates)

        def rule_name(path: tuple[Any, ...], _: Array) -> str:
            """Muon is for hidden matrices. The rest stay Adam's."""
            return "muon" if path[-1] == "kernel" and path[0] not in image_layers else "adamw"

        muon = self.name == "muon"
        rule = optax.adamw(
            rate, self.beta1, self.beta2, weight_decay=self.weight_decay, nesterov=muon
        )
        if muon:
            for_matrices = optax.chain(
                _muon(self.beta1, like),
                optax.add_decayed_weights(self.weight_decay),
                optax.scale_by_learning_rate(rate),
            )
            names = traverse_util.path_aware_map(rule_name, like)
            rule = optax.partition({"muon": for_matrices, "adamw": rule}, names)
        return optax.chain(_clipping(self.clip_norm, like), rule)

    def ema_share(self, updates: Array) -> Array:
        """The new weights' share. The average starts short, to forget the random start."""
        return jnp.maximum(1 - self.ema_decay, 9 / (updates + 10))
