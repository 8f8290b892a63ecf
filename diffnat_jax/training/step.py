"""The training state and the one step that advances it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from clu import metrics
from jax import Array

from diffnat_jax import parallel
from diffnat_jax.data.batches import Batch
from diffnat_jax.tasks.task import Task, Weights


class State(NamedTuple):
    step: Any
    params: Any
    ema: Any
    optimizer: Any
    skipped: Any  # non-finite steps so far
    skipped_in_a_row: Any


class Status(NamedTuple):
    """What the loop must know after every step. All hosts see the same."""

    skipped_in_a_row: Any
    stop_requested: Any


@dataclasses.dataclass(frozen=True)
class Optimization:
    learning_rate: float
    warmup_steps: int
    beta1: float
    beta2: float
    weight_decay: float
    clip_norm: float  # 0 turns clipping off
    ema_decay: float

    def rate(self, updates: Any) -> Any:
        """Warm-up, then constant, so that a run of any length is valid and can be extended."""
        return self.learning_rate * jnp.minimum(1, (updates + 1) / max(1, self.warmup_steps))

    def transformation(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm or jnp.inf),
            optax.adamw(self.rate, self.beta1, self.beta2, weight_decay=self.weight_decay),
        )

    def ema_share(self, updates: Array) -> Array:
        """The new weights' share. The average starts short, to forget the random start."""
        return jnp.maximum(1 - self.ema_decay, 9 / (updates + 10))


class Trainer:
    """`trainer.step((state, window), frozen, (batch, stop))` gives the next pair and a `Status`.

    The window holds the means of the logged values since it was last emptied, on the devices.
    """

    def __init__(
        self, task: Task, optimization: Optimization, seed: int, batch_size: int, accumulate: int
    ) -> None:
        self.task, self.optimization, self.seed = task, optimization, seed
        self.batch_size, self.accumulate = batch_size, accumulate
        self.parts = parallel.device_count() * accumulate
        names = ("loss", *task.loss_names, "grad_norm")
        self.window = metrics.Collection.create(
            **{n: metrics.Average.from_output(n) for n in names}
        )
        self.step = parallel.pmap_step(self._step)

    def _key(self, purpose: int) -> Array:
        return jax.random.fold_in(jax.random.key(self.seed), purpose)

    def initial_params(self) -> Any:
        return self.task.network.initial_params(self._key(0))

    def initial_state(self, params: Any) -> State:
        def zero() -> Array:
            return jnp.zeros((), jnp.int32)

        optimizer = self.optimization.transformation().init(params)
        return State(zero(), params, jax.tree.map(jnp.copy, params), optimizer, zero(), zero())

    def _gradients(self, weights: Weights, step: Array, batch: Batch) -> tuple[Any, Any]:
        """The mean loss terms and gradients over this device's examples."""
        key = jax.random.fold_in(self._key(1), step)

        def loss(params: Any, part: Batch) -> tuple[Array, dict[str, Array]]:
            terms = self.task.losses(weights._replace(params=params), key, part, self.batch_size)
            total = jnp.sum(jnp.stack(list(terms.values())))
            return total, {"loss": total, **terms}

        def evaluate(part: Batch) -> tuple[Any, Any]:
            return jax.grad(loss, has_aux=True)(weights.params, part)

        if self.accumulate == 1:
            return evaluate(batch)

        def add(total: Any, part: Batch) -> tuple[Any, Any]:
            gradients, terms = evaluate(part)
            return optax.tree.add_scale(total, 1 / self.accumulate, gradients), terms

        parts = jax.tree.map(lambda x: x.reshape(self.accumulate, -1, *x.shape[1:]), batch)
        gradients, terms = jax.lax.scan(add, optax.tree.zeros_like(weights.params), parts)
        return gradients, jax.tree.map(jnp.mean, terms)

    def _step(self, carry: tuple[State, Any], frozen: Any, inputs: tuple[Batch, Array]) -> Any:
        (state, window), (batch, stop) = carry, inputs
        local = self._gradients(Weights(state.params, frozen), state.step, batch)
        (gradients, values), stop = parallel.mean_over_devices((local, stop))
        values["grad_norm"] = optax.tree.norm(gradients)
        finite = jnp.isfinite(values["loss"] + values["grad_norm"])

        transformation = self.optimization.transformation()
        updates, optimizer = transformation.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        share = self.optimization.ema_share(state.step - state.skipped)
        ema = jax.tree.map(lambda old, new: old + share * (new - old), state.ema, params)
        params, ema, optimizer = optax.tree.where(
            finite, (params, ema, optimizer), (state.params, state.ema, state.optimizer)
        )

        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        state = State(state.step + 1, params, ema, optimizer, state.skipped + ~finite, in_a_row)
        latest = self.window.single_from_model_output(
            mask=finite[None], **{name: value[None] for name, value in values.items()}
        )
        return (state, window.merge(latest)), Status(in_a_row, stop > 0)
