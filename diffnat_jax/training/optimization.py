"""How gradients change the weights and their average. Each device updates its own pieces."""

import collections
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array

from diffnat_jax.arrays import AnyArray, Params, Shapes
from diffnat_jax.parallel import pieces

OPTIMIZERS = ("muon", "adamw")
_ADAM_RMS = 0.2  # of an Adam update; scaled to it, Muon takes the same learning rates


class MuonState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Params


def _orthogonalised(kernels: Array) -> Array:
    """optax's Newton–Schulz iteration on a stack, which takes a few large products, not many."""
    matrices = kernels.reshape(len(kernels), -1, kernels.shape[-1])
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    muon = optax.contrib.scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    result = jnp.asarray(muon.update(matrices, muon.init(matrices))[0])
    return _ADAM_RMS * max(matrices.shape[1:]) ** 0.5 * result.reshape(kernels.shape)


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
