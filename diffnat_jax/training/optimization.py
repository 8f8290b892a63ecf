"""How gradients change the weights and their average."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array

OPTIMIZERS = ("muon", "adamw")
_ADAM_RMS = 0.2  # of an Adam update; scaled to it, Muon takes the same learning rates


def _rule_names(params: Any) -> Any:
    """Muon is for hidden matrices. The rest, and the layers that touch the image, stay Adam's."""
    return traverse_util.path_aware_map(
        lambda path, _: (
            "muon" if path[-1] == "kernel" and path[0] not in ("conv_in", "conv_out") else "adamw"
        ),
        params,
    )


def _orthogonalised_momentum(beta: float) -> optax.GradientTransformation:
    """optax's Muon on stacks of equal kernels, which takes a few large products, not hundreds."""
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    muon = optax.contrib.scale_by_muon(
        beta=beta, weight_dimension_numbers=lambda stacks: dict.fromkeys(stacks, axes)
    )

    def sides(kernel: Array) -> tuple[int, int]:
        return kernel.size // kernel.shape[-1], kernel.shape[-1]

    def stacked(kernels: Any) -> dict[str, Array]:
        groups: dict[str, list[Array]] = {}
        for kernel in jax.tree.leaves(kernels):
            groups.setdefault("{}x{}".format(*sides(kernel)), []).append(
                kernel.reshape(sides(kernel))
            )
        return {name: jnp.stack(group) for name, group in groups.items()}

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        stacks, state = muon.update(stacked(gradients), state)
        matrices = {stack.shape[1:]: iter(stack) for stack in jax.tree.leaves(stacks)}

        def own(gradient: Array) -> Array:
            matrix = next(matrices[sides(gradient)])
            return _ADAM_RMS * max(matrix.shape) ** 0.5 * matrix.reshape(gradient.shape)

        return jax.tree.map(own, gradients), state

    return optax.GradientTransformation(lambda params: muon.init(stacked(params)), update)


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

    def rate(self, updates: Any) -> Any:
        """Warm-up, then constant, so that a run of any length is valid and can be extended."""
        return self.learning_rate * jnp.minimum(1, (updates + 1) / max(1, self.warmup_steps))

    def transformation(self) -> optax.GradientTransformation:
        muon = self.name == "muon"
        rule = optax.adamw(
            self.rate, self.beta1, self.beta2, weight_decay=self.weight_decay, nesterov=muon
        )
        if muon:
            for_matrices = optax.chain(
                _orthogonalised_momentum(self.beta1),
                optax.add_decayed_weights(self.weight_decay),
                optax.scale_by_learning_rate(self.rate),
            )
            rule = optax.partition({"muon": for_matrices, "adamw": rule}, _rule_names)
        return optax.chain(optax.clip_by_global_norm(self.clip_norm or jnp.inf), rule)

    def ema_share(self, updates: Array) -> Array:
        """The new weights' share. The average starts short, to forget the random start."""
        return jnp.maximum(1 - self.ema_decay, 9 / (updates + 10))
